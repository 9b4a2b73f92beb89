"""The planner, judged by what happens in simulation."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from fleetfit.cli.plan import describe_plan
from fleetfit.common.options import JobOptions
from fleetfit.common.public import Round
from fleetfit.common.tables import Table
from fleetfit.simulation.fleet_file import DeviceSpec, mixed_fleet
from fleetfit.simulation.simulate_command import simulate
from fleetfit.simulation.splits import deal
from fleetfit.simulation.sweep import sweep
from fleetfit.simulation.synthetic import SYNTHETIC_TARGET, sensor_readings
from fleetfit.simulation.virtual_fleet import VirtualFleet
from tests.benchmarks import planner as benchmark


def dealt(table, specs, target):
    return list(zip(specs, deal(table, "iid", [spec.data for spec in specs], target, 0), strict=True))


def pumps(specs, rows=6000):
    return dealt(sensor_readings(rows, 0), specs, SYNTHETIC_TARGET)


def long_job(rows, features=100, classes=10):
    """Columns and options of a job that takes many rounds, and computes much for the bytes of a row."""
    random = np.random.default_rng(0)
    values = np.rint(random.normal(size=(rows, features)) @ random.normal(size=(features, features)) / 4)
    labels = (values @ random.normal(size=(features, classes)) + random.gumbel(0, 5, (rows, classes))).argmax(
        1
    )
    columns = {f"x{at}": column for at, column in enumerate(values.T)}
    return columns | {"y": labels}, JobOptions(target="y", task="classify", holdout=0)


@pytest.mark.parametrize("minimize", ["time", "traffic", "cost"])
def test_the_planners_run_is_near_the_best_count(minimize):
    devices = pumps(mixed_fleet(6))
    swept = sweep(lambda: VirtualFleet(devices), JobOptions(target=SYNTHETIC_TARGET, minimize=minimize))
    assert [point.collection_points for point in swept.points] == [1, 2, 3, 4, 5, 6]
    assert swept.overhead < 0.15
    for point in swept.points:
        assert point.predicted["seconds"] == pytest.approx(point.seconds, rel=0.5)
        assert point.predicted["traffic"] == pytest.approx(point.traffic, rel=0.5)


def test_a_sweep_leaves_out_counts_that_would_move_private_rows():
    devices = pumps([replace(spec, share_rows=at > 1) for at, spec in enumerate(mixed_fleet(4))])
    swept = sweep(lambda: VirtualFleet(devices), JobOptions(target=SYNTHETIC_TARGET))
    assert [point.collection_points for point in swept.points] == [2, 3, 4]


def test_a_plan_names_the_devices_that_it_leaves_out():
    devices = pumps(mixed_fleet(3))
    (spec, _), other = devices[0], Table.from_columns({"level": np.sin(np.arange(50))})
    plan = VirtualFleet([(spec, other), *devices[1:]]).plan(JobOptions(target=SYNTHETIC_TARGET))
    assert spec.name not in plan.rows
    assert f"Note: {spec.name} was left out" in describe_plan(plan)
    assert VirtualFleet(devices).plan(JobOptions(target=SYNTHETIC_TARGET)).notes == []


def test_simulate_prints_the_sweep_and_repeats_exactly(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "log.csv").write_text(
        "x,y\n" + "".join(f"{x:.3f},{int(x + e > 0)}\n" for x, e in random.normal(size=(600, 2)))
    )
    words = [
        tmp_path / "log.csv",
        "--devices",
        3,
        "--target",
        "y",
        "--sweep",
        "--json",
        "--out",
        tmp_path / "m",
    ]
    first, second = (CliRunner().invoke(simulate, list(map(str, words))) for _ in range(2))
    assert first.stdout == second.stdout
    report = json.loads(first.stdout)
    assert len(report["sweep"]) == 3
    assert {"collection_points", "seconds", "traffic", "cost", "predicted"} <= report["planned"].keys()
    assert "planned: " in first.stderr


@pytest.mark.parametrize("part", ["speed", "link"])
def test_a_device_that_slows_down_mid_job_is_relieved_and_the_job_ends_sooner(part):
    columns, options = long_job(6000)

    def train(share_rows):
        specs = [DeviceSpec(name, 0.2, 50, 50, 1, share_rows=share_rows) for name in "abcd"]
        fleet = VirtualFleet(dealt(Table.from_columns(columns), specs, "y"))

        def slow_down(update):
            if isinstance(update, Round) and update.round == 5:
                fleet.hosts["a"].cpu.rate /= 8 if part == "speed" else 1
                fleet.hosts["a"].latency *= 100 if part == "link" else 1

        return fleet.train(options, slow_down)

    relieved, stuck = train(True), train(False)
    assert relieved.plan.batches.get("a", 0) < 500
    assert relieved.plan.after_round < 20, "the plan keeps changing"
    assert relieved.result.seconds < 0.6 * stuck.result.seconds
    assert relieved.result.objective == pytest.approx(stuck.result.objective, rel=1e-5)


def test_binary_covtype_behind_slow_links_moves_nothing(real_data):
    devices, options = benchmark.prepare(real_data, "Covtype 7", benchmark.two_speeds(1), "iid")
    assert VirtualFleet(devices).train(options).result.rows_moved == 0


@pytest.mark.slow
def test_moving_ten_class_mnist_to_the_fast_devices_halves_the_time(real_data):
    planned, in_place = benchmark.mnist_on_two_speeds(real_data)
    assert planned.converged
    assert planned.seconds <= in_place.seconds / 2


@pytest.mark.slow
def test_a_close_call_moves_early_once_its_rounds_show_a_long_job(real_data):
    swept = benchmark.run_sweep(real_data, "MNIST 3, 5 or 8", mixed_fleet(3), "ordered", "traffic")
    assert 0 < swept.planned.plan.after_round <= 8
    assert swept.overhead < 0.15
