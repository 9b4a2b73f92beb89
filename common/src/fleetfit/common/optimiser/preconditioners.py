"""First guesses of the inverse Hessian, which the curvature memory then corrects."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses import LOSSES
from fleetfit.common.shape import ModelShape

_SAME_CURVATURE = 2.0
_REST_MARGIN = 3.0  # a few devices' directions explain less of all rows than of their own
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
        self._most = LOSSES[shape.loss].most_curvature
        self._penalty = 2 * penalty[:: shape.outputs]
        if directions is None:
            self._directions, self._moments = np.zeros((0, shape.features + 1)), np.ones(shape.features + 1)
        else:
            self._directions = np.pad(directions.astype(np.float64), ((0, 0), (0, 1)))
            self._moments = np.append(np.full(shape.features, _REST_MARGIN * rest + 1e-6), 1.0)
        self._assume(self._most)

    def fit(self, step: Floats, change: Floats) -> float:
        """Adapts to a step and its change of gradient. Gives the factor that `solve` still lacks."""
        shortfall = float(step @ change / (change @ self.solve(change)))
        curvature = min(max(self._curvature / shortfall, 1e-9), self._most)
        if 1 / _SAME_CURVATURE < curvature / self._curvature < _SAME_CURVATURE:
            return shortfall
        self._assume(curvature)
        return float(step @ change / (change @ self.solve(change)))

    def _assume(self, curvature: float) -> None:
        """Woodbury's identity, as the square of one thin matrix, for rows of this mean curvature."""
        self._curvature = curvature
        self._diagonal = (curvature * self._moments + self._penalty)[:, None]
        scaled = self._directions / self._diagonal.T
        core = np.linalg.cholesky(scaled @ self._directions.T + np.eye(len(scaled)) / curvature)
        self._thin = np.linalg.inv(core) @ scaled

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

    def damp(self, damping: float) -> float:
        """Adds about this much curvature in every direction, and gives the FLOPs that it took."""
        if self._damping / _SAME_DAMPING < damping < self._damping * _SAME_DAMPING:
            return 0.0
        self._damping = damping
        damped = self._matrix.copy()
        diagonal = np.einsum("bii->bi", damped)
        diagonal += 1e-7 * diagonal + self._penalty + damping
        self._inverse = np.linalg.inv(damped)
        return 2.0 * damped.size * len(damped[0])

    def solve(self, vector: Floats) -> Floats:
        by_output = vector.reshape(-1, self._outputs).T
        solved: Floats = self._inverse @ by_output.reshape(len(self._inverse), -1, 1)
        return solved.reshape(self._outputs, -1).T.ravel()
