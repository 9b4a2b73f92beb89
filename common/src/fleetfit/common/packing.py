"""Rows as few bytes, without loss.

A column of short decimals travels as whole numbers counted from its smallest, in as few bits as they
need. Any other travels as float64. Columns of one width lie together, and zlib takes what is left.
"""

import struct
import zlib

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.errors import BadMessageError
from fleetfit.common.schema import RawRows, Schema, from_planes, to_planes
from fleetfit.common.tables.cells import LARGEST, distinct

# The time for one value, in FLOPs of a float32 matrix-vector product, from tests/benchmarks/reading.py.
PACK_FLOPS_PER_VALUE = 250.0
UNPACK_FLOPS_PER_VALUE = 60.0
ENCODE_FLOPS_PER_VALUE = 20.0

_VERSION = 1
_HEAD = struct.Struct("<BII")  # version, columns, rows
_MAX_VALUES = 1 << 23
_MAX_DECIMALS = 9
_BITS = np.array([0, 1, 8, 16, 24, 32, 40, 64])
_FLOAT = 64


def pack(raw: RawRows) -> bytes:
    values = raw.values
    decimals = _decimals(values)
    whole = np.rint(values * 10.0 ** decimals[:, None])
    gaps = np.isnan(whole)
    has_gaps = gaps.any(axis=1)
    # Where a column has gaps, 0 stands for them.
    bases = np.fmin.reduce(whole, axis=1, initial=np.inf) - has_gaps
    bases[np.isinf(bases)] = 0
    whole -= bases[:, None]
    whole[gaps] = 0
    bits = _BITS[np.searchsorted(2.0 ** _BITS[:-1], whole.max(axis=1, initial=0), "right")]
    bits[decimals < 0] = _FLOAT
    bases[bits == _FLOAT] = 0
    parts = [np.array([bits, np.maximum(decimals, 0), has_gaps], np.uint8).tobytes(), to_planes(bases)]
    for width in distinct(bits[bits > 0]):
        if width == _FLOAT:
            parts.append(values[bits == width].astype("<f8").tobytes())
        elif width == 1:
            parts.append(np.packbits(whole[bits == width].astype(bool)).tobytes())
        else:
            numbers = whole[bits == width].astype(np.int64)
            parts += [(numbers >> shift).astype(np.uint8).tobytes() for shift in range(0, width, 8)]
    return _HEAD.pack(_VERSION, *values.shape) + zlib.compress(b"".join(parts), 1)


def _decimals(values: Floats) -> Integers:
    """For each column the fewest decimals that give it back exactly, or -1."""
    decimals = np.full(len(values), -1)
    for count in range(_MAX_DECIMALS + 1):
        chosen = np.flatnonzero(decimals < 0)
        chosen = chosen[_is_exact(values[chosen, :16], count)]
        decimals[chosen[_is_exact(values[chosen], count)]] = count
    return decimals


def _is_exact(values: Floats, decimals: int) -> np.ndarray:
    whole = np.rint(values * 10.0**decimals)
    wrong = (np.abs(whole / 10.0**decimals - values) > 0) | (np.abs(whole) > 2.0**52)
    return np.asarray(~wrong.any(axis=1))


def unpack(data: bytes, schema: Schema) -> RawRows:
    try:
        values = _unpack(data, len(schema.columns) + 1)
    except (ValueError, struct.error, zlib.error) as error:
        raise BadMessageError(f"damaged rows: {error}") from None
    if np.isnan(values[-1]).any() or (np.abs(values) > LARGEST).any():
        raise BadMessageError("the rows lack a target or hold infinity")
    labelled = schema.categories | ({-1: schema.classes} if schema.classes else {})
    for at, labels in labelled.items():
        if ((values[at] < 0) | (values[at] >= len(labels)) | (values[at] > np.floor(values[at]))).any():
            raise BadMessageError("the rows hold an unknown class or category")
    return RawRows(values)


def _unpack(data: bytes, expected_columns: int) -> Floats:
    version, columns, rows = _HEAD.unpack_from(data)
    if version != _VERSION or columns != expected_columns or columns * rows > _MAX_VALUES:
        raise ValueError("they do not fit the job's columns")
    inflater = zlib.decompressobj()
    body = np.frombuffer(inflater.decompress(data[_HEAD.size :], columns * (12 + 8 * rows)), np.uint8)
    bits, decimals, has_gaps = body[: 3 * columns].reshape(3, columns)
    bases, body = from_planes(body[3 * columns : 11 * columns].tobytes()), body[11 * columns :]
    if not inflater.eof or not np.isin(bits, _BITS).all() or not (np.abs(bases) <= 2.0**53).all():
        raise ValueError("they are cut short, or of an unknown kind")
    values = np.zeros((columns, rows))
    for width in distinct(bits[bits > 0]).tolist():
        chosen = bits == width
        shape = (int(chosen.sum()), rows)
        size = -(-shape[0] * rows * width // 8)
        part, body = body[:size], body[size:]
        if len(part) < size:
            raise ValueError("they are cut short")
        if width == _FLOAT:
            values[chosen] = part.view("<f8").reshape(shape)
        elif width == 1:
            values[chosen] = np.unpackbits(part, count=shape[0] * rows).reshape(shape)
        else:
            planes = part.reshape(width // 8, *shape)
            values[chosen] = sum((plane * 256.0**at for at, plane in enumerate(planes[1:], 1)), planes[0])
    gapped = (has_gaps > 0) & (bits != _FLOAT)
    with np.errstate(invalid="ignore"):
        values[gapped] = np.where(values[gapped] == 0, np.nan, values[gapped])
        values += bases[:, None]
        values /= 10.0 ** np.where(bits == _FLOAT, 0, decimals)[:, None]
    return values
