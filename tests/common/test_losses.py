import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from fleetfit.common.losses import LOSSES

CASES = [("logistic", 1), ("softmax", 4), ("squared", 1), ("hinge", 1), ("hinge", 4)]


def sample(name, outputs, spread=2.0):
    random = np.random.default_rng(0)
    targets = random.normal(size=50) if name == "squared" else random.integers(max(outputs, 2), size=50)
    return spread * random.normal(size=(50, outputs)), targets.astype(np.float32)


@pytest.mark.parametrize(("name", "outputs"), CASES)
def test_derivatives_match_finite_differences(name, outputs):
    loss = LOSSES[name]
    scores, targets = sample(name, outputs)
    nudge = 1e-6 * np.random.default_rng(1).normal(size=scores.shape)
    above, slope_above = loss.value_and_slope(scores + nudge, targets)
    below, slope_below = loss.value_and_slope(scores - nudge, targets)
    assert (above - below) / 2 == pytest.approx((loss.value_and_slope(scores, targets)[1] * nudge).sum())
    axes = loss.axes(outputs)
    assert len(axes) == loss.axis_count(outputs)
    bent = (loss.curvature(scores, targets) * (nudge @ axes.T)) @ axes
    # The hinge's curvature fades out past the margin, rather than end there.
    clear = np.abs(np.abs(scores) - 1) > 0.3
    slack = 1e-8 if name == "hinge" else 1e-13
    np.testing.assert_allclose(bent[clear], (slope_above - slope_below)[clear] / 2, atol=slack)
    assert (bent * nudge).sum() <= loss.most_curvature * (nudge**2).sum() * (1 + 1e-9)


@pytest.mark.parametrize(("name", "outputs"), CASES[:2])
def test_log_losses_match_scikit_learn(name, outputs):
    scores, targets = sample(name, outputs)
    expected = softmax(scores, axis=1) if outputs > 1 else expit(np.hstack([-scores, scores]))
    np.testing.assert_allclose(LOSSES[name].probabilities(scores), expected)
    assert LOSSES[name].value_and_slope(scores, targets)[0] == pytest.approx(50 * log_loss(targets, expected))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "outputs"), CASES)
def test_huge_float32_scores_stay_finite_and_untouched(name, outputs):
    scores, targets = sample(name, outputs, spread=1e6)
    narrow = scores.astype(np.float32)
    value, slope = LOSSES[name].value_and_slope(narrow, targets)
    assert value == pytest.approx(LOSSES[name].value_and_slope(scores, targets)[0])
    assert slope.dtype == np.float32
    assert np.isfinite(slope).all()
    assert np.isfinite(LOSSES[name].curvature(narrow, targets)).all()
    np.testing.assert_array_equal(narrow, scores.astype(np.float32))
