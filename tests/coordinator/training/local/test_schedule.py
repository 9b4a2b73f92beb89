import math

import numpy as np
import pytest

from fleetfit.coordinator.training.local import schedule


def costs(per_visit, transfer=(1, 1, 1), held=(10_000,) * 3, equal=False):
    held = np.array(held)
    return schedule.Costs(np.array(per_visit), np.array(transfer), held, held / held.sum(), equal)


def test_unequal_devices_finish_together():
    fleet = costs([0.001, 0.004, 0.002], transfer=[3, 1, 2])
    work = schedule.share_out(fleet, 3000, 4)
    assert work.batches.sum() == 3000
    assert np.ptp(fleet.fixed + fleet.per_visit * work.visits) <= 4 * 0.004


def test_equal_batches_are_equal():
    assert schedule.share_out(costs([1, 9, 3], equal=True), 300, 2).batches.tolist() == [100] * 3


def test_no_device_sits_a_round_out():
    assert schedule.share_out(costs([1e-3] * 3, transfer=[1, 1, 1000]), 3000, 1).batches[2] > 32


def test_a_device_with_few_rows_works_as_much_as_the_average_one():
    work = schedule.share_out(costs([1e-3] * 3, held=[20, 9000, 9000]), 3020, 3)
    assert (work.batches.tolist(), work.visits.tolist()) == ([20, 1500, 1500], [3020, 4500, 4500])


def test_the_scan_ends_where_an_equal_split_fits_three_rounds():
    assert max(schedule.cycles(costs([0.001, 0.004, 0.002]), 3000, seconds_left=3 * (1 + 8 * 4))) == 8


def test_dear_rounds_are_made_longer():
    fleets = [costs([1e-3] * 3, transfer=[seconds] * 3) for seconds in (0.01, 3, 1000)]
    assert [schedule.worthwhile_steps(f, schedule.cycles(f, 3000, math.inf)) for f in fleets] == [1, 3, 16]


@pytest.mark.parametrize("seed", range(20))
def test_a_round_survives_a_slowdown_of_five_within_the_grace(seed):
    random = np.random.default_rng(seed)
    fleet, left = costs(random.uniform(1e-4, 1e-2, 3), random.uniform(0, 1, 3)), random.uniform(1.2, 30)
    work = schedule.fit_in(fleet, 3000, 8, left, grace=1)
    assert fleet.seconds(work.visits) <= left
    assert fleet.seconds(5 * work.visits) <= left + 1


def test_no_round_starts_that_would_be_late():
    assert schedule.fit_in(costs([1e-3] * 3), 3000, 1, seconds_left=0.9, grace=1) is None


def test_every_device_reaches_equally_far_unless_that_is_unsafe():
    visits, parts, safe = np.array([4000, 4000, 100]), np.full(3, 1 / 3), np.full(3, 0.1)
    assert schedule.learning_rates(visits, parts, safe, pace=1).max() == pytest.approx(0.2)
    assert np.ptp(schedule.learning_rates(visits, parts, safe, pace=0.5) * visits) < 1e-9
