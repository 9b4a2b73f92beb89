"""Passes over a batch, in blocks that stay in the cache between the product forwards and the one back."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from fleetfit.common.arrays import Floats, Rows
from fleetfit.common.losses import LOSSES
from fleetfit.common.shape import ModelShape

_BLOCK_VALUES = 250_000
_MOST_BLOCK_ROWS = 16_384
_FEWEST_BLOCK_ROWS = 64

Visitor = Callable[[Rows, Floats], None]  # a block and its scores


def blocks(rows: Rows, values_per_row: int) -> Iterator[Rows]:
    size = min(max(_BLOCK_VALUES // values_per_row, _FEWEST_BLOCK_ROWS), _MOST_BLOCK_ROWS)
    # A plain view: slicing a memory map, and every product with one, costs microseconds more.
    features, targets = np.asarray(rows.features), np.asarray(rows.targets)
    for start in range(0, len(targets), size):
        yield Rows(features[start : start + size], targets[start : start + size])


def loss_and_gradient(
    shape: ModelShape, weights: Floats, batch: Rows, precise: bool = False, visit: Visitor | None = None
) -> tuple[float, Floats]:
    """Of a linear model, summed over the rows. Overflow shows as values that are not finite."""
    loss = LOSSES[shape.loss]
    total, gradient = 0.0, np.zeros((shape.features + 1, shape.outputs))
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = weights.reshape(gradient.shape).astype(np.float64 if precise else np.float32)
        for block in blocks(batch, shape.features + shape.outputs):
            features = block.features.astype(matrix.dtype, copy=False)
            scores = features @ matrix[:-1]
            scores += matrix[-1]
            value, slopes = loss.value_and_slope(scores, block.targets)
            total += value
            gradient[:-1] += features.T @ slopes
            gradient[-1] += np.einsum("ij->j", slopes)
            if visit and np.isfinite(value):
                visit(block, scores)
    return total, gradient.ravel()


def measure_speed(seconds: float, outputs: int = 1) -> float:
    """FLOPs per second by the wall clock, so that whatever else keeps the device busy counts."""
    shape, rows = ModelShape("logistic" if outputs == 1 else "softmax", 100, outputs), 10_000
    features = np.resize(np.sin(np.arange(1009, dtype=np.float32)), (rows, shape.features))
    batch = Rows(features, (features[:, 0] > 0).astype(np.float32))
    weights = np.full(shape.parameters, 0.1)
    loss_and_gradient(shape, weights, batch)
    passes, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds or not passes:
        loss_and_gradient(shape, weights, batch)
        passes += 1
    return passes * rows * shape.gradient_flops / elapsed
