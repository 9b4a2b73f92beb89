"""What a batch says of the objective's curvature: its Hessian, or just its main directions."""

import numpy as np

from fleetfit.common.arrays import Floats, Rows
from fleetfit.common.curvature_coding import DIRECTION_ROWS, directions_flops
from fleetfit.common.losses import LOSSES
from fleetfit.common.shape import ModelShape

_FEWEST_SAMPLED = 200  # a smaller sample would show single rows


class GramSums:
    """Visits the blocks of a gradient pass, and sums curvature · x · xᵀ for each axis of the loss.

    It samples rows by their size, so rare large values are not missed, and by the root of their curvature.
    By the curvature itself it would miss the few rows that alone hold up a rare column's weight.
    """

    def __init__(self, shape: ModelShape, rows: int, share: float, seed: int) -> None:
        self._loss, self._random = LOSSES[shape.loss], np.random.default_rng(seed)
        width = shape.features + 1
        self._share = max(share, max(_FEWEST_SAMPLED, 4 * width) / rows)
        self.grams = np.zeros((self._loss.axis_count(shape.outputs), width, width))
        self.flops = 0.0

    def __call__(self, block: Rows, scores: Floats) -> None:
        features = block.features
        curvatures = self._loss.curvature(scores, block.targets).T.astype(np.float32, order="C")
        chances = np.sqrt(curvatures) * (np.einsum("ij,ij->i", features, features) + 1)
        chances *= self._share * len(block) / (chances.sum(axis=1, keepdims=True) + 1e-20)
        draws = self._random.random(len(block), np.float32)
        self.flops += 2 * features.size + 5 * curvatures.size
        for gram, curvature, chance in zip(self.grams, curvatures, chances, strict=True):
            chosen = np.flatnonzero(draws < chance)
            roots = np.sqrt(curvature[chosen] / np.minimum(chance[chosen], 1))
            weighted = features.take(chosen, axis=0)
            weighted *= roots[:, None]
            edge = roots @ weighted
            gram[:-1, :-1] += weighted.T @ weighted
            gram[-1, :-1] += edge
            gram[:-1, -1] += edge
            gram[-1, -1] += roots @ roots
            self.flops += len(chosen) * gram.size


def main_directions(batch: Rows, count: int, seed: int) -> tuple[Floats, float, float]:
    """By a randomised sketch: (count, features), the mean square per feature that is left, and the FLOPs."""
    sample = np.array(batch.features[:: -(-len(batch) // DIRECTION_ROWS)])
    squares = np.einsum("ij,ij->i", sample, sample) + 1e-20
    # An outlying row would otherwise pass for a direction of the whole fleet.
    sample *= np.sqrt(np.minimum(np.median(squares) / squares, 1) / len(sample))[:, None]
    mixes = np.random.default_rng(seed).standard_normal((len(sample), count), np.float32)
    mixes = np.linalg.qr(sample @ (sample.T @ mixes))[0]
    directions = mixes.T @ sample
    rest = max(float(squares.mean() - np.square(directions).sum()), 0) / sample.shape[1]
    return directions, rest, directions_flops(count, sample.shape[1], len(sample))
