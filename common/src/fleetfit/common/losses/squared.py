"""½(target − score)², for a quantity."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses.base import Curvature, Loss


class Squared(Loss):
    classifies = False
    most_curvature = 1.0

    def value_and_slope(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        errors = scores - targets[:, None]
        return 0.5 * float(np.square(errors).sum(dtype=np.float64)), errors

    def curvature(self, scores: Floats, targets: Floats) -> Curvature:
        return Curvature(np.ones_like(scores))
