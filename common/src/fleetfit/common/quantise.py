"""Vectors in a few bits per value, coded as the difference from what the receiver already holds.

The sender subtracts what it has really delivered, so each message also corrects the rounding of the
last one and errors do not add up. That needs every message to arrive exactly once and in order, which
tasks do; after a restart both sides begin again from zero.

A message is one byte for the bits per value, a float32 step for each block of 256 values, then the values
as signed multiples of their step. With 32 bits there are no steps, and the values are float32.
"""

import numpy as np
from numpy.typing import DTypeLike

from fleetfit.common.arrays import Floats, Integers, from_float32, to_float32
from fleetfit.common.errors import BadMessageError

FLOAT32 = 32
WIDTHS = (*range(2, 17), FLOAT32)
_BLOCK = 256
_SMALLEST_STEP = 1e-36


def encoded_bytes(size: int, bits: int = 8) -> int:
    return 1 + (0 if bits == FLOAT32 else 4 * _blocks(size)) + -(-size * bits // 8)


def encode(values: Floats, bits: int = 8) -> bytes:
    return bytes([bits]) + to_float32(values) if bits == FLOAT32 else _round(values, bits)[0]


def _round(values: Floats, bits: int) -> tuple[bytes, Floats, Floats]:
    """The message, and its steps and levels."""
    largest = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), _BLOCK))
    steps = (largest / (2 ** (bits - 1) - 1) + _SMALLEST_STEP).astype("<f4")
    levels = values / _spread(steps, len(values))
    np.rint(levels, out=levels)
    return bytes([bits]) + steps.tobytes() + _pack(levels, bits), steps, levels


def decode(data: bytes, size: int) -> Floats:
    """In float32, and bit for bit the same on every machine."""
    if not data or data[0] not in WIDTHS or len(data) != encoded_bytes(size, data[0]):
        raise BadMessageError(f"{len(data)} bytes are not {size} coded values")
    bits, blocks = data[0], _blocks(size)
    if bits == FLOAT32:
        return from_float32(data[1:], size)
    steps = np.frombuffer(data, "<f4", blocks, offset=1)
    return _scaled(_unpack(data, 1 + 4 * blocks, size, bits), steps)


def _scaled(levels: Floats | Integers, steps: Floats) -> Floats:
    if not all(0 <= step < 1e33 for step in steps.tolist()):
        raise BadMessageError("it holds NaN or infinity")
    return levels.astype(np.float32) * _spread(steps, len(levels))


class Mirror:
    """One end's copy of a vector that both ends hold alike. `held` is replaced, never changed in place."""

    def __init__(self, size: int, dtype: DTypeLike = np.float64) -> None:
        self.held: Floats = np.zeros(size, dtype)

    def send(self, values: Floats, bits: int = 8) -> bytes:
        """The message that brings both ends close to `values`."""
        if bits == FLOAT32:
            self.receive(data := encode(values - self.held, bits))
        else:
            data, steps, levels = _round(values - self.held, bits)
            self.held = self.held + _scaled(levels, steps)
        return data

    def receive(self, data: bytes) -> Floats:
        self.held = self.held + decode(data, len(self.held))
        return self.held


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _spread(steps: Floats, size: int) -> Floats:
    return steps if size <= _BLOCK else np.repeat(steps, _BLOCK)[:size]


def _pack(levels: Floats, bits: int) -> bytes:
    if bits in (8, 16):
        return levels.astype(f"<i{bits // 8}").tobytes()
    pairs = levels.astype("<i2").view(np.uint8).reshape(-1, 2)
    return np.packbits(np.unpackbits(pairs, axis=1, count=bits, bitorder="little")).tobytes()


def _unpack(data: bytes, offset: int, size: int, bits: int) -> Integers:
    if bits in (8, 16):
        return np.frombuffer(data, np.int8 if bits == 8 else np.dtype("<i2"), offset=offset)
    digits = np.unpackbits(np.frombuffer(data, np.uint8, offset=offset), count=size * bits)
    worths = 1 << np.arange(bits, dtype=np.int16)
    worths[-1] *= -1  # two's complement
    levels: Integers = digits.reshape(size, bits) @ worths
    return levels
