"""Array types, and arrays as the raw little-endian bytes that messages carry."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetfit.common.errors import BadMessageError

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Rows:
    """Encoded rows, possibly memory-mapped and larger than memory."""

    features: Floats  # (rows, features), float32, C order, centred and scaled
    targets: Floats  # (rows,), float32: the class's index, or the standardised quantity

    def __len__(self) -> int:
        return len(self.targets)


def to_float32(values: Floats) -> bytes:
    return values.astype("<f4", copy=False).tobytes()


def from_float32(data: bytes, size: int) -> Floats:
    if len(data) != 4 * size:
        raise BadMessageError(f"expected {size} values, got {len(data)} bytes")
    values = np.frombuffer(data, "<f4")
    if not np.isfinite(values).all():
        raise BadMessageError("it holds NaN or infinity")
    return values
