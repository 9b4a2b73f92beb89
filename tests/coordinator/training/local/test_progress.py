import math

import numpy as np
import pytest

from fleetfit.coordinator.training.local.progress import Judged, Progress


def after(*losses):
    progress = Progress()
    for loss in losses:
        progress.record(Judged(np.array([loss]), loss, loss), overflowed=False)
    return progress


def test_a_plateau_slows_the_pace_and_then_ends_the_job():
    assert after(1, 0.5, *[0.51] * 3).pace(math.inf, None) == 0.5
    assert not after(1, 0.5, *[0.51] * 14).exhausted
    assert after(1, 0.5, *[0.51] * 15).exhausted
    assert not after(1, 0.5, *[0.51] * 14, 0.4, 0.41).exhausted


def test_time_that_is_left_goes_into_one_more_descent():
    progress = after(1, *[1] * 15)
    progress.spend(40)
    assert not progress.exhausted
    assert not progress.overfits
    assert [progress.pace(left, 100) for left in (40, 20, 10)] == [1, 1, 0.5]


def test_overfitting_is_noticed_for_the_last_descent():
    progress = after(1)
    progress.record(Judged(np.zeros(1), loss=1, objective=0.1), overflowed=False)
    progress.spend(40)
    assert progress.overfits


@pytest.mark.parametrize(("loss", "overflowed"), [(5, False), (math.nan, False), (0.5, True)])
def test_divergence_goes_back_to_the_best_model_at_half_the_rate(loss, overflowed):
    progress = after(1, 0.4, 0.45)
    assert progress.record(Judged(np.zeros(1), loss, loss), overflowed)
    assert (progress.best.weights, progress.caution) == ([0.4], 0.5)


def test_the_bound_is_corrected_by_what_rounds_achieve():
    assert after().corrected_steps(4, 16) == 4
    assert after().corrected_steps(32, 3) == 3
    assert after(1, 0.9).corrected_steps(4, 16) > 4
    assert after(1, 1.1, 1.2, 1.3).corrected_steps(4, 16) < 4
