"""Finds the cells of delimited text with numpy, and hands its numbers to a JSON parser.

Nearly all numbers are written as JSON writes them, so with the other cells taken out they make one array.
"""

import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import count

import msgspec
import numpy as np
from numpy.typing import NDArray

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.tables import cells

Mask = NDArray[np.bool_]
_NEWLINE, _QUOTE, _COMMA, _FOREIGN = b'\n",?'
_NO_NUMBER = re.compile(rb"\?[^,]*|-(?<=\d-)|\.\d+\.")
_SAME_DIGITS = bytes.maketrans(b"0123456789", b"1" * 10)
_COMMON_GAPS = np.array([b"NA", b"NaN", b"nan", b"N/A", b"null", b"NULL", b'""'], "S4").view(np.uint32)
_WIDEST = 64
_HAS_SIMDJSON = find_spec("simdjson") is not None  # it is not built for every platform


class NotPlainError(Exception):
    """Some line needs a closer look."""


class Grid:
    """Where each cell of a piece ends, as (rows, fields)."""

    def __init__(self, piece: bytes, separator: str, fields: int) -> None:
        self._piece, self._separator = piece, separator
        self._bytes = data = np.frombuffer(piece + bytes(_WIDEST), np.uint8)
        is_line_end = data == _NEWLINE
        is_end = is_line_end | (data == ord(separator))
        ends: Integers = np.flatnonzero(is_end)
        self._enclosed: Integers = ends[:0]
        if _QUOTE in piece:
            ends, self._enclosed = self._outside_quotes(ends, is_end)
        self.rows = int(np.count_nonzero(is_line_end))
        width = len(ends) // self.rows
        if width < fields or len(ends) % self.rows or not is_line_end[ends[width - 1 :: width]].all():
            raise NotPlainError
        lengths = ends.copy()
        lengths[1:] -= ends[:-1]
        lengths[1:] -= 1
        self._ends, self.lengths = ends.reshape(-1, width), lengths.reshape(-1, width)
        if self.lengths[:, fields:].any():
            raise NotPlainError

    def _outside_quotes(self, ends: Integers, is_end: Mask) -> tuple[Integers, Integers]:
        is_quote = self._bytes == _QUOTE
        quotes = np.flatnonzero(is_quote)
        may_border = is_end | is_quote
        may_border[-1] = True  # stands before the first byte
        if len(quotes) % 2 or not (may_border[quotes[::2] - 1].all() and may_border[quotes[1::2] + 1].all()):
            raise NotPlainError
        inside = np.logical_xor.accumulate(is_quote)[ends]
        return ends[~inside], ends[inside]

    def numbers(self, places: list[int], mark: str) -> tuple[Floats, Mask]:
        """(wanted fields, rows), with gaps for the cells that are not plain numbers; and those cells."""
        table = _as_json(self._separator, mark)
        text = self._piece.translate(table)
        unwanted = np.ones(self.lengths.shape[1], bool)
        unwanted[: len(places)] = np.array(places) < 0
        skipped = unwanted | self._text_fields(text)
        odd = (self.lengths == 0) | skipped
        odd.flat[np.searchsorted(self._ends.ravel(), self._enclosed)] = True
        kept = self._without(text, odd)
        if _FOREIGN in kept:
            foreign = np.frombuffer(text, np.uint8) == _FOREIGN
            foreign &= self._bytes_outside(odd)
            odd.flat[np.searchsorted(self._ends.ravel(), np.flatnonzero(foreign))] = True
            kept = self._without(text, odd)
        if (values := _parse(kept)) is None:
            odd |= self._not_json(text)
            values = _parse(self._without(text, odd))
        if values is None or len(values) != odd.size - np.count_nonzero(odd):
            raise NotPlainError
        cells.settle(values)
        if len(values) == odd.size:
            return values.reshape(odd.shape).T, odd
        numbers = np.full((len(unwanted), self.rows), np.nan)
        if len(values) == self.rows * np.count_nonzero(~skipped):
            numbers[~skipped] = values.reshape(self.rows, -1).T
        else:
            numbers.T[~odd] = values
        return numbers[~unwanted] if unwanted.any() else numbers, odd

    def _text_fields(self, text: bytes) -> Mask:
        """Going by the first and the last row. A wrong guess only costs time."""
        width = self.lengths.shape[1]
        guess = np.ones(width, bool)
        for row in (0, -1):
            ends = self._ends[row]
            found = _NO_NUMBER.finditer(text, ends[0] - self.lengths[row, 0], ends[-1])
            guess &= (
                np.bincount(np.searchsorted(ends, [match.start() for match in found]), minlength=width) > 0
            )
        return guess

    def _not_json(self, text: bytes) -> Mask:
        """Such as 007, +1, .5, a lone dash, and whole numbers beyond 64 bits."""
        data = np.frombuffer(text + b",,", np.uint8)
        is_digit = (data >= ord("0")) & (data <= ord("9"))
        starts = self._ends - self.lengths
        starts += (data[starts] == ord(" ")) & (self.lengths > 0)
        starts += data[starts] == ord("-")
        padded = (data[starts] == ord("0")) & is_digit[starts + 1]
        return np.asarray(padded | ~is_digit[starts] | ~is_digit[self._ends - 1] | (self.lengths > 19))

    def _bytes_outside(self, chosen: Mask) -> Mask:
        at = np.flatnonzero(chosen)
        edges = np.empty(2 * len(at) + 2, np.intp)
        edges[0], edges[-1] = 0, len(self._piece)
        edges[2:-1:2] = self._ends.ravel()[at] + 1
        edges[1:-1:2] = edges[2:-1:2] - self.lengths.ravel()[at] - 1
        is_outside = np.ones(len(edges) - 1, bool)
        is_outside[1::2] = False
        return np.repeat(is_outside, np.diff(edges))

    def _without(self, text: bytes, odd: Mask) -> bytes:
        return np.frombuffer(text, np.uint8)[self._bytes_outside(odd)].tobytes() if odd.any() else text

    def _padded(self, ends: Integers, lengths: Integers, width: int) -> NDArray[np.bytes_]:
        windows = np.ndarray(len(self._piece), f"S{width}", self._bytes, strides=(1,))
        padded: NDArray[np.bytes_] = windows[ends - lengths]
        if lengths.min(initial=width) < width:
            masks = np.tri(width + 1, width, -1, np.uint8).take(lengths, axis=0)
            padded.view(np.uint8)[:] *= masks.ravel()
        return padded

    def filled(self, chosen: Mask) -> Mask:
        """Those of the chosen cells that are neither empty nor a common spelling of a gap."""
        filled = chosen & (self.lengths > 0)
        short = np.flatnonzero(filled & (self.lengths <= 4))
        words = self._padded(self._ends.ravel()[short], self.lengths.ravel()[short], 4)
        filled.ravel()[short[np.isin(words.view(np.uint32), _COMMON_GAPS)]] = False
        return filled

    def distinct(self, rows: Integers, field: int) -> tuple[list[bytes], Integers]:
        """The different texts of these cells, and which of them each cell has."""
        ends, lengths = self._ends[rows, field], self.lengths[rows, field]
        if lengths.max() <= 8:
            words = self._padded(ends, lengths, 8).view(np.uint64)
            found = cells.distinct(words)
            return found.view("S8").tolist(), np.searchsorted(found, words)
        bounds = zip((ends - lengths).tolist(), ends.tolist(), strict=True)
        texts = (
            self._padded(ends, lengths, int(lengths.max())).tolist()
            if lengths.max() <= _WIDEST
            else [self._piece[start:end] for start, end in bounds]
        )
        numbering = dict(zip(dict.fromkeys(texts), count()))
        return list(numbering), np.fromiter(map(numbering.__getitem__, texts), np.intp, len(texts))

    def timestamps(self, rows: Integers, field: int) -> Mask:
        """Most of the cells that are, going by the few patterns that are left when all digits are alike."""
        ends, lengths = self._ends[rows, field], self.lengths[rows, field]
        if lengths.max() > _WIDEST or not _is_timestamp(self._piece[ends[0] - lengths[0] : ends[0]]):
            return np.zeros(len(rows), bool)
        padded = self._padded(ends, lengths, int(lengths.max()))
        patterns = np.frombuffer(padded.tobytes().translate(_SAME_DIGITS), padded.dtype)
        found = np.ones(len(rows), bool)
        if patterns.tobytes() != patterns[:1].tobytes() * len(rows) or not _is_timestamp(patterns[0]):
            found = np.isin(patterns, list(filter(_is_timestamp, set(patterns.tolist()))) or b"")
        return found


def unquoted(cell: bytes) -> str:
    return (cell[1:-1].replace(b'""', b'"') if cell.startswith(b'"') else cell).decode()


def _is_timestamp(cell: bytes) -> bool:
    return cells.is_timestamp(cells.tidy(unquoted(cell)))


@cache
def _as_json(separator: str, mark: str) -> bytes:
    table = bytearray([_FOREIGN] * 256)
    for byte in b"0123456789+-eE ":
        table[byte] = byte
    table[_QUOTE] = ord(" ")
    if mark:
        table[ord(mark)] = ord(".")
    table[ord(separator)] = table[_NEWLINE] = _COMMA
    return bytes(table)


def _parse(numbers: bytes) -> Floats | None:
    """Each followed by a comma."""
    document = b"".join([b"[", memoryview(numbers)[:-1], b"]"])
    try:
        if _HAS_SIMDJSON:
            return np.frombuffer(import_module("simdjson").Parser().parse(document).as_buffer(of_type="d"))
        return np.array(msgspec.json.decode(document), np.float64)
    except (ValueError, RuntimeError, OverflowError):
        return None
