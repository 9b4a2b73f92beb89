"""Held-out metrics, from sums and histograms that add up across devices.

For a quantity, `Evaluation.sums` holds Σ error², Σ |error|, Σ target and Σ target², in standardised units.
For classes it holds the summed log loss, if the model gives probabilities, and `counts` holds, deflated:
each class's rows, predictions and hits, then for each output the histogram of its scores over the other
classes' rows and over its own.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.convex_work import Evaluation
from fleetfit.common.errors import BadMessageError
from fleetfit.common.losses import LOSSES
from fleetfit.common.shape import ModelShape

_ALL_BINS = 1024  # shared among the outputs, which keeps an evaluation to about a kilobyte
_FEWEST_BINS = 16


def class_count(shape: ModelShape) -> int:
    return max(shape.outputs, 2)


def bin_count(shape: ModelShape) -> int:
    return max(min(_ALL_BINS // shape.outputs, _ALL_BINS // 2), _FEWEST_BINS)


def score_bins(scores: Floats, typical: Floats, bins: int) -> Integers:
    """Narrow among the `typical` scores of each output, and ever wider away from them."""
    places: Floats = np.arcsinh(2 * (scores - typical.mean(axis=0)) / (typical.std(axis=0) + 1e-12)) / 9 + 0.5
    return np.clip(places * bins, 0, bins - 1).astype(np.intp)


def pack_counts(tallies: Integers, histograms: Integers) -> bytes:
    counts = np.concatenate([tallies.ravel(), histograms.ravel()]).astype("<u4")
    # Byte by byte rather than count by count: the high bytes are nearly all zero, and deflate to nothing.
    return zlib.compress(counts.view(np.uint8).reshape(-1, 4).T.tobytes())


def check_evaluation(evaluation: Evaluation, shape: ModelShape) -> None:
    if not evaluation.rows:
        return
    classifies = LOSSES[shape.loss].classifies
    expected = int(_has_probabilities(shape)) if classifies else 4
    if len(evaluation.sums) != expected or not all(abs(value) < 1e100 for value in evaluation.sums):
        raise BadMessageError("its sums are not those of this model")
    if any(value < 0 for value in evaluation.sums[:2]):
        raise BadMessageError("its errors are negative")
    if classifies:
        (actual, predicted, hits), histograms = _unpack_counts(evaluation.counts, shape)
        totals = {actual.sum(), predicted.sum(), *histograms.sum(axis=(1, 2))}
        if totals != {evaluation.rows} or (hits > np.minimum(actual, predicted)).any():
            raise BadMessageError("its counts do not add up")


def summarise(
    evaluations: Sequence[Evaluation], shape: ModelShape, classes: Sequence[str], target_scale: float
) -> dict[str, Any]:
    """A metric that these rows leave undefined is None."""
    evaluations = [evaluation for evaluation in evaluations if evaluation.rows]
    rows = sum(evaluation.rows for evaluation in evaluations)
    means = [math.fsum(column) / rows for column in zip(*(each.sums for each in evaluations), strict=True)]
    if not LOSSES[shape.loss].classifies:
        return {"rows": rows, **_for_quantity(means, target_scale)}
    tallies = np.zeros((3, class_count(shape)), np.int64)
    histograms = np.zeros((shape.outputs, 2, bin_count(shape)), np.int64)
    for evaluation in evaluations:
        more_tallies, more_histograms = _unpack_counts(evaluation.counts, shape)
        tallies += more_tallies
        histograms += more_histograms
    areas = [_area_under_curve(*pair) for pair in histograms if pair.any(axis=1).all()]
    return {
        "rows": rows,
        "accuracy": _ratio(int(tallies[2].sum()), rows),
        "log_loss": means[0] if means else None,
        "auc": _ratio(math.fsum(areas), len(areas)),
        "classes": {
            name: {"rows": actual, "precision": _ratio(hits, predicted), "recall": _ratio(hits, actual)}
            for name, (actual, predicted, hits) in zip(classes, tallies.T.tolist(), strict=True)
        },
    }


def _for_quantity(means: Sequence[float], scale: float) -> dict[str, float | None]:
    if not means:
        return dict.fromkeys(("rmse", "mae", "r2"))
    squared_error, absolute_error, target, squared_target = means
    variance = squared_target - target**2
    return {
        "rmse": scale * math.sqrt(squared_error),
        "mae": scale * absolute_error,
        "r2": 1 - squared_error / variance if variance > 1e-12 * squared_target + 1e-100 else None,
    }


def _area_under_curve(others: Integers, own: Integers) -> float:
    """The chance that a row of the class outscores another row. Within a bin that is taken as a half."""
    beaten = np.cumsum(others) - others / 2
    return float(own @ beaten) / int(own.sum()) / int(others.sum())


def _ratio(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _has_probabilities(shape: ModelShape) -> bool:
    return LOSSES[shape.loss].probabilities(np.zeros((1, shape.outputs))) is not None


def _unpack_counts(data: bytes, shape: ModelShape) -> tuple[Integers, Integers]:
    tallies = 3 * class_count(shape)
    size = 4 * (tallies + 2 * shape.outputs * bin_count(shape))
    try:
        planes = zlib.decompressobj().decompress(data, size + 1)
    except zlib.error:
        planes = b""
    if len(planes) != size:
        raise BadMessageError("its counts are not those of this model")
    counts = np.frombuffer(planes, np.uint8).reshape(4, -1).T.copy().view("<u4").ravel().astype(np.int64)
    return counts[:tallies].reshape(3, -1), counts[tallies:].reshape(shape.outputs, 2, -1)
