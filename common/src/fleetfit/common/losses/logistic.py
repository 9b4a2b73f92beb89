"""log(1 + exp(−y·score)) for two classes, with y = ±1 and one output, which speaks for class 1."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses.base import Loss


class Logistic(Loss):
    most_curvature = 0.25

    def value_and_slope(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        signs = 1 - 2 * targets[:, None]
        wrongness = signs * scores
        # Past 30 the loss is a straight line to within 1e-13, and float32 would soon overflow.
        capped = np.minimum(wrongness, 30)
        odds = np.exp(np.maximum(capped, -60))
        losses = np.log1p(odds)
        wrongness -= capped
        losses += wrongness
        signs = signs * odds
        odds += 1
        signs /= odds
        return float(losses.sum(dtype=np.float64)), signs

    def curvature(self, scores: Floats, targets: Floats) -> Floats:
        odds: Floats = np.exp(-np.minimum(np.abs(scores), 40))
        return odds / (1 + odds) ** 2

    def probabilities(self, scores: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, np.hstack([scores, -scores])))
