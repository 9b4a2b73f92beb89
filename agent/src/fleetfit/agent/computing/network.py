"""Backpropagation and minibatch descent for a ReLU network. A linear model is one without hidden layers."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fleetfit.common.arrays import Floats, Rows
from fleetfit.common.losses import LOSSES
from fleetfit.common.shape import ModelShape

# No minibatch moves the weights further, whatever outlier it holds. The limit is on the step and not on the
# gradient, so it stops binding as the rate falls and leaves the optimum where it is.
LONGEST_STEP = 0.5
_DECAY_AT_ONCE = 0.001
_DROPOUT = 0.2
_NARROWEST_DROPPED = 64  # fewer inputs or units cannot spare any


class Network:
    """Weights that change in place, with room for one gradient."""

    def __init__(self, shape: ModelShape, weights: Floats) -> None:
        self.weights = weights.copy()
        self._loss = LOSSES[shape.loss]
        self._gradient = np.empty_like(self.weights)
        self._layers = [(layer[:-1], layer[-1]) for layer in shape.layers(self.weights)]
        self._slopes = [(layer[:-1], layer[-1]) for layer in shape.layers(self._gradient)]

    def gradient(
        self, rows: Rows, factor: float = 1.0, dropout: "np.random.Generator | None" = None
    ) -> Floats:
        """Of the mean loss, times `factor`. The next call overwrites it. `dropout` picks what to drop."""
        inputs: list[Floats] = []
        gates: list[Any] = []  # what the ReLU and dropout multiply each input by
        values = rows.features
        for matrix, intercept in self._layers:
            gate: Any = values > 0 if inputs else True
            if dropout and len(matrix) >= _NARROWEST_DROPPED:
                kept = dropout.random(values.shape, np.float32) >= _DROPOUT
                gate = (gate & kept) * np.float32(1 / (1 - _DROPOUT))
            inputs.append(values if gate is True else values * gate)
            gates.append(gate)
            values = inputs[-1] @ matrix
            values += intercept
        _, slope = self._loss.value_and_slope(values, rows.targets)
        # Scaling here is far cheaper than scaling the whole gradient.
        slope *= factor / len(rows)
        for depth in reversed(range(len(inputs))):
            by_matrix, by_intercept = self._slopes[depth]
            np.matmul(inputs[depth].T, slope, out=by_matrix)
            np.add.reduce(slope, axis=0, out=by_intercept)
            if depth:
                slope = slope @ self._layers[depth][0].T
                slope *= gates[depth]
        return self._gradient

    def descend(
        self,
        minibatches: Iterable[Rows],
        rate_per_row: float,
        penalty: Floats,
        dropout: "np.random.Generator | None" = None,
    ) -> None:
        """Steps down the mean loss + Σ penalty · w², once per minibatch; a short one counts for less."""
        # A weak penalty is applied for many steps at once, which saves passes over the weights.
        strongest, owed = float(penalty.max()), 0.0
        for rows in minibatches:
            rate = rate_per_row * len(rows)
            step = self.gradient(rows, rate, dropout)
            length = math.sqrt(step @ step)
            if length > LONGEST_STEP:
                step *= LONGEST_STEP / length
            self.weights -= step
            owed += 2 * rate
            if owed * strongest > _DECAY_AT_ONCE:
                self.weights /= 1 + owed * penalty
                owed = 0.0
        self.weights /= 1 + owed * penalty
