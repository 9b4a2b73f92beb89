"""½(target − score)², for a quantity."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses.base import Loss


class Squared(Loss):
    classifies = False
    is_quadratic = True
    most_curvature = 1.0

    def value_and_slope(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        errors = scores - targets[:, None]
        return 0.5 * float(np.square(errors).sum(dtype=np.float64)), errors

    def curvature(self, scores: Floats, targets: Floats) -> Floats:
        return np.ones_like(scores)
