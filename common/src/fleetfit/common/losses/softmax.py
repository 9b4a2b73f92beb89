"""The cross-entropy of a softmax, with one output per class."""

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses.base import Loss


class Softmax(Loss):
    couples_outputs = True
    most_curvature = 0.5

    def value_and_slope(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        shifted = _shifted(scores)
        shares, totals = _normalised(shifted)
        true = targets.astype(np.intp), np.arange(len(targets))
        shares[true] -= 1
        return float((np.log(totals) - shifted[true]).sum(dtype=np.float64)), shares.T

    def curvature(self, scores: Floats, targets: Floats) -> Floats:
        shares = self.probabilities(scores).T
        first, second = np.triu_indices(len(shares), 1)
        products: Floats = shares[first] * shares[second]
        return products.T

    def axes(self, outputs: int) -> Floats:
        """One for each pair of classes."""
        first, second = np.triu_indices(outputs, 1)
        classes = np.eye(outputs)
        return classes[first] - classes[second]

    def axis_count(self, outputs: int) -> int:
        return outputs * (outputs - 1) // 2

    def without_slack(self, weights: Floats) -> Floats:
        centred: Floats = weights - weights.mean(axis=1, keepdims=True)
        return centred

    def probabilities(self, scores: Floats) -> Floats:
        return _normalised(_shifted(scores))[0].T


def _shifted(scores: Floats) -> Floats:
    """(classes, rows), at most 0. Numpy reduces across long rows many times faster than along short ones."""
    by_class = np.array(scores.T, order="C")
    by_class -= by_class.max(axis=0)
    return by_class


def _normalised(shifted: Floats) -> tuple[Floats, Floats]:
    # The floor keeps subnormal numbers, which are slow, out of the products that follow.
    shares = np.exp(np.maximum(shifted, -40))
    totals = shares.sum(axis=0)
    shares /= totals
    return shares, totals
