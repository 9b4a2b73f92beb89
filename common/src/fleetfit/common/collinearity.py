"""How far a table's columns repeat each other, as one number. The rounds of a job rise with it."""

import math

import numpy as np

from fleetfit.common.arrays import Floats

_MOST_VECTORS = 48
_FLOOR = 0.01  # under each eigenvalue, so that one duplicate column does not outweigh the rest


def collinearity(sample: Floats) -> float:
    """Of (columns, rows) with NaN for gaps: the mean of −log over the correlation matrix's eigenvalues.

    That is near 0 for unrelated columns, and 3 or more when a few causes explain nearly all of them.
    """
    gaps = np.isnan(sample)
    values = np.where(gaps, 0, sample - np.fmin.reduce(sample, axis=1, keepdims=True))
    values -= ~gaps * values.sum(axis=1, keepdims=True) / np.maximum((~gaps).sum(axis=1, keepdims=True), 1)
    lengths = np.linalg.norm(values, axis=1)
    values = values[lengths > 0] / lengths[lengths > 0, None]
    # The rows' products have the same eigenvalues as the columns'. Centring used up one row.
    vectors = values if len(values) < values.shape[1] else values.T[1:]
    count = min(len(vectors), vectors.shape[1] // 2, _MOST_VECTORS)
    vectors = vectors[np.linspace(0, len(vectors), count, endpoint=False, dtype=int)]
    total = np.square(vectors).sum()
    if count < 2 or total < _FLOOR:
        return 0.0
    products = vectors @ vectors.T
    products *= (1 - _FLOOR) * count / total
    seen = -np.linalg.slogdet(products + _FLOOR * np.eye(count))[1] / count
    # Unrelated columns show this much by chance, by the Marchenko-Pastur law.
    ratio = count / vectors.shape[1]
    return max(float(seen) - 1 - (1 / ratio - 1) * math.log(1 - ratio), 0.0)
