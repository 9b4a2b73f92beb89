"""The two forms in which curvature leaves a device, and the batches that may send them.

A Hessian is one Gram matrix for each axis of the loss. Each travels as its Cholesky factor: whatever the
rounding, the product stays positive, and its error in flat directions is the square of the rounding.
"""

import math
from functools import lru_cache

import numpy as np

from fleetfit.common.arrays import Floats, Integers, from_float32, to_float32
from fleetfit.common.errors import BadMessageError
from fleetfit.common.losses import LOSSES
from fleetfit.common.optimiser.cholesky import factorise
from fleetfit.common.optimiser.preconditioners import hessian_blocks
from fleetfit.common.quantise import FLOAT32, decode, encode, encoded_bytes
from fleetfit.common.shape import ModelShape

_MOST_HESSIAN_VALUES = 1_300_000
_BYTES_PER_VALUE = 80  # of memory, for the copies made while it is summed, factorised and coded
_MOST_AXES = 200
_SAMPLED_PER_COLUMN = 400
_FEWEST_ROWS = 50
_ROWS_PER_DIRECTION = 6
_MOST_DIRECTIONS = 36
DIRECTION_ROWS = 400  # the most that are sampled for them


def hessian_fits(shape: ModelShape, memory_bytes: float = math.inf) -> bool:
    blocks, width = hessian_blocks(shape)
    axes = LOSSES[shape.loss].axis_count(shape.outputs)
    return (
        blocks * width**2 <= min(_MOST_HESSIAN_VALUES, memory_bytes / _BYTES_PER_VALUE) and axes <= _MOST_AXES
    )


def hessian_share(shape: ModelShape, rows: float) -> float:
    """Of the fleet's rows, enough to sample for each axis. Axes that overlap need fewer each."""
    overlap = max(LOSSES[shape.loss].axis_count(shape.outputs) / shape.outputs, 1)
    return _SAMPLED_PER_COLUMN * (shape.features + 1) / overlap / rows


def fewest_hessian_rows(features: int) -> int:
    """With fewer rows than columns, a Gram matrix would show the space that the rows span."""
    return max(_FEWEST_ROWS, features + 1)


def most_directions(rows: int, features: int) -> int:
    """Far fewer than rows, so that each direction blends many of them."""
    return min(rows // _ROWS_PER_DIRECTION, features, _MOST_DIRECTIONS) if rows >= _FEWEST_ROWS else 0


def directions_flops(count: int, features: int, rows: float) -> float:
    """Three products with the sample."""
    return 6.0 * min(rows, DIRECTION_ROWS) * features * count


def hessian_bytes(axes: int, width: int, bits: int) -> int:
    return axes * width + encoded_bytes(axes * width * (width + 1) // 2, bits)


def encode_hessian(grams: Floats, bits: int) -> bytes:
    """One byte per row of each matrix for its scale, in half octaves, then the scaled lower triangles."""
    width = grams.shape[1]
    diagonals = np.einsum("aii->ai", grams)
    exponents = np.ceil(np.log2(np.clip(diagonals, 2.0**-100, 2.0**127))).astype(np.int8)
    scales = _scales(exponents)
    scaled = grams / scales[:, :, None]
    scaled /= scales[:, None, :]
    triangles = factorise(scaled).reshape(len(grams), -1)[:, _lower(width)]
    return bytes(exponents.ravel()) + encode(triangles.ravel(), bits)


def check_hessian(data: bytes, axes: int, width: int) -> None:
    if np.abs(decode(data[axes * width :], axes * len(_lower(width)))).max() > 100:
        raise BadMessageError("its Hessian is out of scale")


def decode_hessian(data: bytes, axes: int, width: int) -> Floats:
    """The Gram matrices, (axes, width, width)."""
    lower = _lower(width)
    values = decode(data[axes * width :], axes * len(lower))
    factors = np.zeros((axes, width * width))
    factors[:, lower] = values.reshape(axes, -1)
    scales = _scales(np.frombuffer(data, np.int8, axes * width))
    scaled = factors.reshape(axes, width, width) * scales.reshape(axes, width, 1)
    return scaled @ scaled.transpose(0, 2, 1)


def directions_bytes(count: int, features: int, gradient_bits: int) -> int:
    return 4 + encoded_bytes(count * features, _direction_bits(gradient_bits))


def encode_directions(directions: Floats, rest: float, gradient_bits: int) -> bytes:
    """`directions` is (count, features); `rest` is the mean square per feature that they leave out."""
    return to_float32(np.array([rest])) + encode(directions.ravel(), _direction_bits(gradient_bits))


def decode_directions(data: bytes, count: int, features: int) -> tuple[Floats, float]:
    directions = decode(data[4:], count * features).reshape(count, features)
    return directions, abs(float(from_float32(data[:4], 1)[0]))


def _direction_bits(gradient_bits: int) -> int:
    """Rough directions do as well as exact ones."""
    return FLOAT32 if gradient_bits == FLOAT32 else 4


def _scales(exponents: Integers) -> Floats:
    return np.exp2(exponents / 2)


@lru_cache(maxsize=1)
def _lower(width: int) -> Integers:
    """Column by column, since a column's entries are alike in size and share a quantiser's block."""
    columns, rows = np.triu_indices(width)
    return rows * width + columns
