from itertools import pairwise

import pytest

from fleetfit.agent.computing.svrg import SvrgCentre
from tests.coordinator.training.problems import MODELS, awkward, plain


@pytest.mark.parametrize(("model", "classes"), MODELS)
@pytest.mark.parametrize("split", ["skewed", "by class"])
def test_reaches_the_pooled_optimum(model, classes, split):
    problem = plain(model, classes, split=split)
    problem.assert_optimal(problem.train(solver="dsvrg", l2=0.01), l2=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_reaches_the_pooled_optimum_on_awkward_tables(seed):
    problem = awkward(seed, most_rows=3000)
    problem.assert_optimal(problem.train(solver="dsvrg", l2=0.01), l2=0.01)


def test_the_centre_rotates_and_values_travel_as_float32():
    trained = plain(columns=200).train(solver="dsvrg", l2=1.0)
    centres = [each.centre for each in trained.rounds[1:7]]
    assert sorted(centres[:3]) == ["d0", "d1", "d2"]
    assert centres[3:] == centres[:3]
    values = 2 * (3 + 1) * 201
    assert 4 * values < trained.rounds[1].bytes < 4.4 * values


def test_meets_the_finest_tolerance():
    result = plain().train(solver="dsvrg", tolerance=1e-7).result
    assert result.converged
    assert result.gradient_norm <= 1e-7


@pytest.mark.parametrize(("model", "classes"), MODELS)
def test_recovers_from_a_step_size_a_thousand_times_too_large(model, classes, monkeypatch):
    step = SvrgCentre.step
    monkeypatch.setattr(
        SvrgCentre,
        "step",
        lambda self, anchor, gradient, bold, seed: step(self, anchor, gradient, 1000 * bold, seed),
    )
    problem = plain(model, classes)
    trained = problem.train(solver="dsvrg", l2=0.01)
    problem.assert_optimal(trained, l2=0.01)
    objectives = [each.objective for each in trained.rounds]
    assert objectives[1] == pytest.approx(objectives[0])
    assert all(later <= earlier * (1 + 1e-5) for earlier, later in pairwise(objectives))
