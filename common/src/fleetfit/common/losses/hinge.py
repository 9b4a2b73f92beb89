"""max(0, 1 − y·score)², with y = ±1. Beyond two classes, each output is one class against the rest."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses.base import Loss

_FADE = 0.01


class SquaredHinge(Loss):
    has_kink = True
    most_curvature = 2.0

    def value_and_slope(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        signs = _signs(scores, targets)
        shortfalls = np.maximum(1 - signs * scores, 0)
        return float(np.square(shortfalls).sum(dtype=np.float64)), -2 * signs * shortfalls

    def curvature(self, scores: Floats, targets: Floats) -> Floats:
        """Fades out past the margin. A step that ignored the rows just outside it would run into them."""
        clearances = np.clip(_signs(scores, targets) * scores - 1, 0, 1e3)
        return 2 * (_FADE / (_FADE + clearances)) ** 2


def _signs(scores: Floats, targets: Floats) -> Floats:
    outputs = scores.shape[1]
    classes = np.arange(outputs, dtype=targets.dtype) if outputs > 1 else 1
    signs: Floats = 2 * (targets[:, None] == classes).astype(scores.dtype) - 1
    return signs
