"""First guesses of the inverse Hessian, which the curvature memory then corrects."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses import LOSSES
from fleetfit.common.shape import ModelShape

_TYPICAL_CURVATURE = 0.2  # of a row near the optimum, as a share of the loss's greatest
_REST_MARGIN = 1.5  # a few devices' directions explain less of all rows than of their own
_SAME_DAMPING = 4.0  # within this factor an inverse is used again


def hessian_blocks(shape: ModelShape) -> tuple[int, int]:
    """The number and the width of the Hessian's diagonal blocks."""
    blocks = 1 if LOSSES[shape.loss].couples_outputs else shape.outputs
    return blocks, shape.parameters // blocks


class Spread:
    """Takes the features' second moments to be directionsᵀ · directions + rest, for every output alike."""

    def __init__(
        self, shape: ModelShape, penalty: Floats, directions: Floats | None = None, rest: float = 1.0
    ) -> None:
        loss = LOSSES[shape.loss]
        curvature = loss.most_curvature * (1 if loss.is_quadratic else _TYPICAL_CURVATURE)
        moments = np.append(np.full(shape.features, _REST_MARGIN * rest + 1e-6), 1.0)
        self._diagonal = (curvature * moments + 2 * penalty[:: shape.outputs])[:, None]
        known = np.zeros((0, shape.features)) if directions is None else directions.astype(np.float64)
        known = np.pad(known, ((0, 0), (0, 1)))
        # Woodbury's identity, as the square of one thin matrix.
        scaled = known / self._diagonal.T
        core = np.linalg.cholesky(scaled @ known.T + np.eye(len(known)) / curvature)
        self._thin = np.linalg.solve(core, scaled)

    def solve(self, vector: Floats) -> Floats:
        matrix = vector.reshape(len(self._diagonal), -1)
        solved: Floats = matrix / self._diagonal - self._thin.T @ (self._thin @ matrix)
        return solved.ravel()


class Hessian:
    """Built from the mean Gram matrix of each axis, (axes, features + 1, features + 1)."""

    def __init__(self, shape: ModelShape, penalty: Floats, grams: Floats) -> None:
        loss, width, outputs = LOSSES[shape.loss], shape.features + 1, shape.outputs
        blocks, size = hessian_blocks(shape)
        self._outputs = outputs
        self._penalty = 2 * penalty.reshape(width, outputs).T.reshape(blocks, size)
        self._matrix = grams
        if loss.couples_outputs:
            coupled = np.zeros((outputs, width, outputs, width))
            for axis, gram in zip(loss.axes(outputs), grams, strict=True):
                for first in np.flatnonzero(axis):
                    for second in np.flatnonzero(axis):
                        coupled[first, :, second] += axis[first] * axis[second] * gram
            self._matrix = coupled.reshape(1, size, size)
        self._damping = 0.0
        self._inverse = np.zeros(0)
        self.flops = 0.0

    def damp(self, damping: float) -> None:
        """Adds about this much curvature in every direction."""
        if self._damping / _SAME_DAMPING < damping < self._damping * _SAME_DAMPING:
            return
        self._damping = damping
        damped = self._matrix.copy()
        diagonal = np.einsum("bii->bi", damped)
        diagonal += 1e-7 * diagonal + self._penalty + damping
        self._inverse = np.linalg.inv(damped)
        self.flops += 2 * damped.size * damped.shape[1]

    def solve(self, vector: Floats) -> Floats:
        by_output = vector.reshape(-1, self._outputs).T
        solved: Floats = self._inverse @ by_output.reshape(len(self._inverse), -1, 1)
        return solved.reshape(self._outputs, -1).T.ravel()
