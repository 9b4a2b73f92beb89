from dataclasses import replace

import numpy as np
import pytest

from fleetfit.common.public import Round
from fleetfit.coordinator.planning.calibration import rounds_left, worth_a_look
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.forecast import Forecaster
from fleetfit.coordinator.planning.planner import plan_job, replan
from fleetfit.coordinator.planning.types import Share
from tests.coordinator.planning.fleets import device, workload
from tests.coordinator.planning.test_planner import check

EVEN = [device(name, 20_000, gflops=0.5, mbit=50, memory=1.6e8) for name in "abcd"]
JOB = workload()


def history(count, *, total, seconds=lambda number: 1.0):
    """The last 50 of `count` rounds, of a job that will reach 1e-5 in `total`."""
    common = {"job": "j", "objective": 1, "bytes": 0, "centre": None, "devices": {}}
    return [
        Round(round=n, gradient_norm=1e-5 ** (n / total), seconds=seconds(n), elapsed=n, **common)
        for n in range(max(count - 49, 1), count + 1)
    ]


def slowed(devices, factor):
    return [replace(devices[0], flops=devices[0].flops / factor), *devices[1:]]


def test_rounds_left_extends_a_steady_fall():
    assert rounds_left(history(300, total=400), 1e-5, expected=60) == pytest.approx(100, rel=0.02)


def test_looks_are_rare_until_the_time_of_a_round_shifts():
    def looks(seconds):
        return [n for n in range(1, 201) if worth_a_look(history(n, total=500, seconds=seconds))]

    steady = looks(lambda n: 1.0)
    assert len(steady) <= 10
    assert looks(lambda n: 9.0 if n % 7 == 0 else 1.0) == steady
    assert 73 in looks(lambda n: 3.0 if n > 70 else 1.0)


def test_a_slowed_device_gets_a_smaller_batch_if_enough_rounds_are_left():
    current, devices = plan_job(EVEN, JOB), slowed(EVEN, 5)
    assert current.summary.moves == []
    better = replan(devices, JOB, current, [], history(16, total=200))
    check(better, devices, JOB)
    assert better.summary.batches.get("a", 0) < 8_000
    assert replan(devices, JOB, current, [], history(16, total=18)) is None


def test_a_device_whose_link_has_collapsed_leaves_the_rounds():
    devices = [replace(EVEN[0], downlink_bytes=500), *EVEN[1:]]
    assert "a" not in replan(devices, JOB, plan_job(EVEN, JOB), [], history(16, total=200)).summary.batches


def test_a_recovered_device_takes_its_own_rows_back_without_a_transfer():
    current = plan_job(slowed(EVEN, 20), JOB)
    better = replan(EVEN, JOB, current, current.shares, history(16, total=200))
    assert better.summary.batches["a"] > 19_000
    assert sum(move.rows for move in better.summary.moves) < 1000


def test_taking_back_any_number_of_rows_is_no_move():
    fleet = Fleet([device("a", 100), device("b", 100)], JOB, [Share("a", 0, 25, "b")])
    for rows in range(26):  # in floats, 25 * (7 / 25) is more than 7
        forecast = Forecaster(fleet).forecast(np.array([75 + rows, 125 - rows]))
        assert (forecast.move_seconds, forecast.bytes.rows) == (0, 0)


def test_rows_that_are_not_shared_never_move():
    private = [replace(each, shares_rows=False) for each in EVEN]
    assert replan(slowed(private, 50), JOB, plan_job(private, JOB), [], history(16, total=200)) is None


def test_noisy_timings_change_no_plan():
    random, current = np.random.default_rng(0), plan_job(EVEN, JOB)
    for _ in range(20):
        noisy = [replace(each, flops=each.flops * random.uniform(0.88, 1.12)) for each in EVEN]
        assert replan(noisy, JOB, current, [], history(16, total=2000)) is None


def test_a_close_call_starts_in_place_and_moves_only_if_the_job_proves_long():
    job = workload(784, 1, minimize="traffic")
    fleets = ([device(f"d{i:02}", rows) for i in range(20)] for rows in range(300, 1500, 20))
    devices = next(fleet for fleet in fleets if plan_job(fleet, job).summary.calibrating)
    current = plan_job(devices, job)
    expected = current.summary.predicted.rounds
    assert current.summary.moves == []
    assert replan(devices, job, current, [], history(8, total=expected / 5)) is None
    assert replan(devices, job, current, [], history(8, total=2 * expected)).summary.moves
