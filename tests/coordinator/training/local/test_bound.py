import pytest

from fleetfit.coordinator.training.local.bound import Landscape, best_steps

CYCLES = {steps: 10 + steps for steps in range(1, 200)}


def test_drift_solves_the_recursion_that_it_bounds():
    rate, smoothness, divergence = 0.01, 20.0, 3.0
    strayed = drift = 0.0
    for steps in range(1, 30):
        drift += rate * smoothness * strayed
        strayed += rate * (smoothness * strayed + divergence)
        assert Landscape(rate, smoothness, divergence).drift(steps) == pytest.approx(drift, abs=1e-12)


def test_devices_that_disagree_more_make_fewer_local_updates():
    chosen = [best_steps(Landscape(0.01, 20, divergence), CYCLES) for divergence in (0, 0.1, 10, 1e3)]
    assert chosen == sorted(set(chosen), reverse=True)
    assert (chosen[0], chosen[-1]) == (199, 1)


def test_free_communication_makes_one_update_best():
    assert best_steps(Landscape(0.01, 20, 1), {steps: steps for steps in CYCLES}) == 1


@pytest.mark.parametrize(("smoothness", "steps"), [(0, 199), (300, 1), (1e12, 1)])
def test_extreme_smoothness(smoothness, steps):
    assert best_steps(Landscape(0.01, smoothness, 1), CYCLES) == steps
