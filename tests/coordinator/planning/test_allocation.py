import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from fleetfit.coordinator.planning.allocation import allocate


def slowest(batches, slope, fixed):
    return (fixed + batches * slope)[batches > 0].max()


def milp_seconds(total, slope, fixed, most, least):
    """The variables are the batches, whether each device is used, and the time."""
    count = len(slope)
    nothing, eye = np.zeros((count, 1)), np.eye(count)
    solved = milp(
        c=np.r_[np.zeros(2 * count), 1],
        constraints=[
            LinearConstraint(np.r_[np.ones(count), np.zeros(count + 1)], total, total),
            LinearConstraint(np.hstack([np.diag(slope), np.diag(fixed), nothing - 1]), ub=0),
            LinearConstraint(np.hstack([eye, -np.diag(most), nothing]), ub=0),
        ],
        integrality=np.r_[np.ones(2 * count), 0],
        bounds=Bounds(np.r_[least, np.zeros(count + 1)], np.r_[most, np.ones(count), np.inf]),
        options={"mip_rel_gap": 0},
    )
    return solved.fun


@pytest.mark.parametrize(
    ("fixed", "most", "expected"),
    [((1, 1, 20), (30, 30, 30), [20, 10, 0]), ((1, 1, 1), (5, np.inf, np.inf), [5, 8, 17])],
)
def test_worked_examples(fixed, most, expected):
    assert allocate(30, np.array([0.1, 0.2, 0.1]), np.array(fixed), np.array(most)).tolist() == expected


def test_equals_a_milp_on_random_fleets():
    random = np.random.default_rng(0)
    for _ in range(100):
        count = random.integers(1, 7)
        slope, fixed = 10 ** random.uniform(-2, 0.5, count), random.uniform(0, 8, count)
        most = random.integers(1, 80, count)
        least = random.integers(0, most + 1) * (random.random(count) < 0.3)
        total = random.integers(max(least.sum(), 1), most.sum() + 1)
        batches = allocate(total, slope, fixed, most, least)
        assert batches.sum() == total
        assert ((least <= batches) & (batches <= most)).all()
        assert slowest(batches, slope, fixed) == pytest.approx(
            milp_seconds(total, slope, fixed, most, least), abs=1e-4
        )


def test_large_fleets_of_very_unequal_speeds_get_every_row():
    random = np.random.default_rng(1)
    for total in (1, 4_999, 10**6, 10**10):
        slope, fixed = 10 ** random.uniform(-9, -2, 5000), random.uniform(0, 1, 5000)
        batches = allocate(total, slope, fixed, np.full(5000, np.inf))
        assert batches.sum() == total
        assert slowest(batches, slope, fixed) <= (fixed + (batches + 1) * slope).min() + 1e-9


def test_refuses_more_rows_than_fit():
    with pytest.raises(ValueError, match="do not fit"):
        allocate(11, np.ones(2), np.zeros(2), np.array([5, 5]))
