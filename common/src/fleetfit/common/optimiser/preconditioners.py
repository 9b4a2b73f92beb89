"""First guesses of the inverse Hessian, which the curvature memory then corrects."""

from itertools import product

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses import LOSSES
from fleetfit.common.optimiser.cholesky import Solver
from fleetfit.common.shape import ModelShape

_SAME_CURVATURE = 2.0
_REST_MARGIN = 3.0  # a few devices' directions explain less of all rows than of their own
_SAME_DAMPING = 4.0  # within this factor the factors are used again


def hessian_blocks(shape: ModelShape) -> tuple[int, int]:
    """The number and the width of the Hessian's diagonal blocks."""
    blocks = 1 if LOSSES[shape.loss].couples_outputs else shape.outputs
    return blocks, shape.parameters // blocks


def factorising_flops(shape: ModelShape) -> float:
    blocks, width = hessian_blocks(shape)
    return blocks * width**3 / 3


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

    _solver: Solver  # once damped

    def __init__(self, shape: ModelShape, penalty: Floats, grams: Floats) -> None:
        loss, width, outputs = LOSSES[shape.loss], shape.features + 1, shape.outputs
        self._shape = shape
        self._penalty = 2 * self._by_block(penalty)
        self._damping = 0.0
        self._matrices = grams
        if loss.couples_outputs:
            coupled = np.zeros((outputs, width, outputs, width))
            for axis, gram in zip(loss.axes(outputs), grams, strict=True):
                for first, second in product(np.flatnonzero(axis), repeat=2):
                    coupled[first, :, second] += axis[first] * axis[second] * gram
            self._matrices = coupled.reshape(1, shape.parameters, shape.parameters)

    def damp(self, damping: float) -> float:
        """Adds about this much curvature in every direction, and gives the FLOPs that it took."""
        if self._damping / _SAME_DAMPING < damping < self._damping * _SAME_DAMPING:
            return 0.0
        self._damping = damping
        damped = self._matrices.copy()
        np.einsum("bii->bi", damped)[:] += self._penalty + damping
        self._solver = Solver(damped)
        return factorising_flops(self._shape)

    def solve(self, vector: Floats) -> Floats:
        return self._solver.solve(self._by_block(vector)).reshape(self._shape.outputs, -1).T.ravel()

    def _by_block(self, vector: Floats) -> Floats:
        return vector.reshape(-1, self._shape.outputs).T.reshape(hessian_blocks(self._shape))
