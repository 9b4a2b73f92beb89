"""The fast way through delimited text in which every line is one row.

Numpy finds the cells. Those that are written as JSON writes numbers, which is nearly all, are joined into
one array for a JSON parser. The others are converted once for each distinct text, by the usual rules.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.tables import cells
from fleetfit.common.tables.columns import AmbiguousNumberError, Column
from fleetfit.common.tables.parsing import Progress

_Mask = NDArray[np.bool_]
_NEWLINE, _QUOTE, _COMMA, _FOREIGN = b'\n",?'
_SAME_DIGITS = bytes.maketrans(b"0123456789", b"1" * 10)
_WIDEST = 64
_HAS_SIMDJSON = find_spec("simdjson") is not None  # it is not built for every platform


class _NotPlainError(Exception):
    pass


def read_plain(piece: bytes, progress: Progress, keep_all_labels: bool) -> Floats | None:
    """None, with no column changed, if some line needs a closer look."""
    if piece.find(b"\n\n", 0, 2000) >= 0 and _QUOTE not in piece:
        piece = piece.replace(b"\n\n", b"\n")  # Python's csv module on Windows doubles line ends
    last_line = piece[piece.rfind(b"\n", 0, -1) + 1 :].decode().lstrip(progress.separator)
    if cells.is_total(last_line.partition(progress.separator)[0].strip('"')):
        return None
    try:
        grid = _Grid(piece, progress.separator, len(progress.fields))
        numbers, odd = grid.numbers(progress.fields, progress.notation.mark)
        block = np.empty((len(progress.columns), grid.rows))
        block[list(set(range(len(block))) - set(progress.fields))] = np.nan
        fields = [field for field, place in enumerate(progress.fields) if place >= 0]
        block[[progress.fields[field] for field in fields]] = numbers
        found = _convert_odd(grid, odd, block, progress, keep_all_labels)
    except (_NotPlainError, AmbiguousNumberError):
        return None
    for place, column in found.items():
        progress.columns[place].absorb(column)
    return block


def _convert_odd(
    grid: "_Grid", odd: _Mask, block: Floats, progress: Progress, keep_all_labels: bool
) -> dict[int, Column]:
    found, names, headings = {}, set(progress.names) - {""}, 0
    for field in np.flatnonzero(odd.any(axis=0)).tolist():
        if field >= len(progress.fields) or (place := progress.fields[field]) < 0:
            continue
        rows = np.flatnonzero(odd[:, field] & (grid.lengths[:, field] > 0))
        if not len(rows):
            continue
        known = progress.columns[place]
        column = found[place] = Column(known.name)
        if grid.are_timestamps(rows, field):
            cells.codes(block)[place, rows] = cells.TIMESTAMP
            column.texts = column.timestamps = len(rows)
            continue
        texts = grid.texts(rows, field)
        distinct = dict.fromkeys(texts, 0)
        # Identifiers and free text: nobody will ask which was which.
        if (
            known.crowded
            and not keep_all_labels
            and len(distinct) > 0.9 * grid.rows
            and grid.are_words(texts)
        ):
            cells.codes(block)[place, rows] = cells.OTHER_TEXT
            column.texts = len(rows)
            continue
        numbering = dict(zip(distinct, range(len(distinct)), strict=True))
        which = np.fromiter(map(numbering.__getitem__, texts), np.intp, len(texts))
        decoded = [_unquoted(text.decode()) for text in distinct]
        keys = set(map(cells.name_key, decoded))
        headings += 2 if progress.names[field] in keys else not names.isdisjoint(keys)
        if headings >= min(2, len(block)):
            raise _NotPlainError  # perhaps a repeated header
        codes = progress.notation.codes(column, decoded, np.bincount(which).tolist())
        cells.codes(block)[place, rows] = np.array(codes)[which]
    if (
        len(block)
        and (cells.codes(block)[:, cells.codes(block)[0] == cells.MISSING] == cells.MISSING).all(0).any()
    ):
        raise _NotPlainError  # perhaps an empty row
    return found


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if text.startswith('"') else text


class _Grid:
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
            raise _NotPlainError
        lengths = ends.copy()
        lengths[1:] -= ends[:-1]
        lengths[1:] -= 1
        self._ends, self.lengths = ends.reshape(-1, width), lengths.reshape(-1, width)
        if self.lengths[:, fields:].any():
            raise _NotPlainError

    def _outside_quotes(self, ends: Integers, is_end: _Mask) -> tuple[Integers, Integers]:
        is_quote = self._bytes == _QUOTE
        quotes = np.flatnonzero(is_quote)
        may_border = is_end | is_quote
        may_border[-1] = True  # stands before the first byte
        if len(quotes) % 2 or not (may_border[quotes[::2] - 1].all() and may_border[quotes[1::2] + 1].all()):
            raise _NotPlainError
        inside = np.logical_xor.accumulate(is_quote)[ends]
        return ends[~inside], ends[inside]

    def numbers(self, places: list[int], mark: str) -> tuple[Floats, _Mask]:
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
            foreign &= self._bytes_of(~odd)
            odd.flat[np.searchsorted(self._ends.ravel(), np.flatnonzero(foreign))] = True
            kept = self._without(text, odd)
        if (values := _parse(kept)) is None:
            odd |= self._not_json(text)
            values = _parse(self._without(text, odd))
        if values is None or len(values) != odd.size - np.count_nonzero(odd):
            raise _NotPlainError
        cells.settle(values)
        if len(values) == odd.size:
            return values.reshape(odd.shape).T, odd
        numbers = np.full((len(unwanted), self.rows), np.nan)
        if len(values) == self.rows * np.count_nonzero(~skipped):
            numbers[~skipped] = values.reshape(self.rows, -1).T
        else:
            numbers.T[~odd] = values
        return numbers[~unwanted] if unwanted.any() else numbers, odd

    def _text_fields(self, text: bytes) -> _Mask:
        """Going by the first and the last row. A wrong guess only costs time."""
        guess = np.ones(self.lengths.shape[1], bool)
        for row in (0, -1):
            ends = self._ends[row]
            start = ends[0] - self.lengths[row, 0]
            line = np.frombuffer(text[start : ends[-1] + 1], np.uint8)
            is_dash = (line[1:] == ord("-")) & (line[:-1] >= ord("0")) & (line[:-1] <= ord("9"))
            foreign, dashes, points = (
                np.bincount(np.searchsorted(ends - start, np.flatnonzero(found)), minlength=len(guess))
                for found in (line == _FOREIGN, is_dash, line == ord("."))
            )
            guess &= (foreign + dashes > 0) | (points > 1)
        return guess

    def _not_json(self, text: bytes) -> _Mask:
        """Such as 007, +1, .5 and a lone dash."""
        data = np.frombuffer(text + b",,", np.uint8)
        is_digit = (data >= ord("0")) & (data <= ord("9"))
        starts = self._ends - self.lengths
        starts += (data[starts] == ord(" ")) & (self.lengths > 0)
        starts += data[starts] == ord("-")
        padded = (data[starts] == ord("0")) & is_digit[starts + 1]
        return np.asarray(padded | ~is_digit[starts] | ~is_digit[self._ends - 1])

    def _bytes_of(self, chosen: _Mask) -> _Mask:
        return np.repeat(chosen.ravel(), self.lengths.ravel() + 1)

    def _without(self, text: bytes, odd: _Mask) -> bytes:
        return np.frombuffer(text, np.uint8)[self._bytes_of(~odd)].tobytes() if odd.any() else text

    def _padded(self, rows: Integers, field: int) -> NDArray[np.bytes_] | None:
        lengths = self.lengths[rows, field]
        if (width := int(lengths.max())) > _WIDEST:
            return None
        padded = sliding_window_view(self._bytes, width)[self._ends[rows, field] - lengths]
        if lengths.min() < width:
            padded *= np.arange(width) < lengths[:, None]
        return np.asarray(padded.view(f"S{width}")[:, 0])

    def texts(self, rows: Integers, field: int) -> list[bytes]:
        if len(rows) > 50 and (padded := self._padded(rows, field)) is not None:
            texts: list[bytes] = padded.tolist()
            return texts
        ends, lengths = self._ends[rows, field].tolist(), self.lengths[rows, field].tolist()
        return [self._piece[end - length : end] for end, length in zip(ends, lengths, strict=True)]

    def are_timestamps(self, rows: Integers, field: int) -> bool:
        """Each of them, going by the few patterns that are left when all digits are alike."""
        if not _is_timestamp(self.texts(rows[:1], field)[0]) or (padded := self._padded(rows, field)) is None:
            return False
        patterns = np.frombuffer(padded.tobytes().translate(_SAME_DIGITS), padded.dtype)
        others = patterns[patterns != patterns[0]].tolist()
        return all(map(_is_timestamp, {patterns[0], *others}))

    @staticmethod
    def are_words(texts: list[bytes]) -> bool:
        """None of them a number or a gap."""
        letters = b"\n".join(texts).translate(None, b"0123456789+-.,eE '\"()")
        return min(map(len, texts)) > 6 and b"\n\n" not in b"\n" + letters + b"\n"


def _is_timestamp(text: bytes) -> bool:
    return cells.is_timestamp(cells.tidy(_unquoted(text.decode())))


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
