"""A model's shape, and its forward pass. A linear model is a network without hidden layers.

The weights are one flat vector: for each layer an (inputs + 1, outputs) matrix in C order, whose last
row is the intercept.
"""

from itertools import pairwise

import msgspec
import numpy as np

from fleetfit.common.arrays import Floats


class ModelShape(msgspec.Struct, frozen=True):
    loss: str  # a key of `losses.LOSSES`
    features: int
    outputs: int  # 1 for a quantity or two classes, otherwise the number of classes
    hidden: tuple[int, ...] = ()

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        return [
            (inputs + 1, width) for inputs, width in pairwise((self.features, *self.hidden, self.outputs))
        ]

    @property
    def parameters(self) -> int:
        return sum(rows * columns for rows, columns in self.layer_shapes)

    @property
    def gradient_flops(self) -> int:
        """Per row: a product forwards and two backwards in each layer, but only one back in the first."""
        rows, columns = self.layer_shapes[0]
        return 6 * self.parameters - 2 * rows * columns

    def layers(self, weights: Floats) -> list[Floats]:
        """Views of `weights`, one matrix per layer."""
        views, start = [], 0
        for rows, columns in self.layer_shapes:
            views.append(weights[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return views

    def scores(self, weights: Floats, features: Floats) -> Floats:
        """(rows, outputs), before the loss's link function."""
        *hidden, last = self.layers(weights)
        for layer in hidden:
            features = np.maximum(features @ layer[:-1] + layer[-1], 0)
        scores: Floats = features @ last[:-1] + last[-1]
        return scores
