"""The fast way through delimited text in which every line is one row.

Cells that the grid does not read as numbers are converted once for each distinct text, by the usual rules.
"""

import re
from itertools import compress

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.tables import cells
from fleetfit.common.tables.columns import AmbiguousNumberError, Column
from fleetfit.common.tables.grid import Grid, NotPlainError, unquoted
from fleetfit.common.tables.parsing import Progress

_MAYBE_NUMBER_OR_GAP = re.compile(rb"""[ "]*+([-+.,'() e\d\x80-\xff]*+|-?[a-z/#<>]{1,5})[ "]*""", re.I)


def read_plain(piece: bytes, progress: Progress, keep_all_labels: bool) -> Floats | None:
    """None, with no column changed, if some line needs a closer look."""
    if piece.find(b"\n\n", 0, 2000) >= 0 and b'"' not in piece:
        piece = piece.replace(b"\n\n", b"\n")  # Python's csv module on Windows doubles line ends
    last_line = piece[piece.rfind(b"\n", 0, -1) + 1 :].decode().lstrip(progress.separator)
    if cells.is_total(last_line.partition(progress.separator)[0].strip('"')):
        return None
    try:
        return _Piece(piece, progress, keep_all_labels).read()
    except (NotPlainError, AmbiguousNumberError):
        return None


class _Piece:
    def __init__(self, piece: bytes, progress: Progress, keep_all_labels: bool) -> None:
        self._grid = Grid(piece, progress.separator, len(progress.fields))
        self._progress = progress
        self._keep_all_labels = keep_all_labels
        self._names = set(progress.names) - {""}
        self._headings = 0  # columns in which a column's name stands

    def read(self) -> Floats:
        progress = self._progress
        numbers, odd = self._grid.numbers(progress.fields, progress.notation.mark)
        block = np.empty((len(progress.columns), self._grid.rows))
        block[list(set(range(len(block))) - set(progress.fields))] = np.nan
        block[[place for place in progress.fields if place >= 0]] = numbers
        codes, found = cells.codes(block), {}
        odd = self._grid.filled(odd) if odd.any() else odd
        for field in np.flatnonzero(odd.any(axis=0)).tolist():
            if (place := progress.fields[field]) >= 0:
                rows = np.flatnonzero(odd[:, field])
                found[place] = Column("")
                codes[place, rows] = self._codes(rows, field, found[place])
        if len(block) and (codes[:, codes[0] == cells.MISSING] == cells.MISSING).all(axis=0).any():
            raise NotPlainError  # perhaps an empty row
        for place, column in found.items():
            progress.columns[place].absorb(column)
        return block

    def _codes(self, rows: Integers, field: int, column: Column) -> Integers:
        others = ~self._grid.timestamps(rows, field)
        codes = np.full(len(rows), cells.TIMESTAMP)
        column.texts = column.timestamps = len(rows) - int(others.sum())
        if others.any():
            texts, which = self._grid.distinct(rows[others], field)
            codes[others] = self._text_codes(texts, np.bincount(which), field, column)[which]
        return codes

    def _text_codes(self, texts: list[bytes], counts: Integers, field: int, column: Column) -> Integers:
        is_crowded = self._progress.columns[self._progress.fields[field]].crowded
        if not is_crowded or self._keep_all_labels or len(texts) < 0.9 * self._grid.rows:
            return self._exact_codes(texts, counts, field, column)
        # Identifiers and free text: nobody will ask which was which.
        codes = np.full(len(texts), cells.OTHER_TEXT)
        unsure = np.fromiter(map(bool, map(_MAYBE_NUMBER_OR_GAP.fullmatch, texts)), bool, len(texts))
        column.texts += int(counts[~unsure].sum())
        codes[unsure] = self._exact_codes(
            list(compress(texts, unsure.tolist())), counts[unsure], field, column
        )
        return codes

    def _exact_codes(self, texts: list[bytes], counts: Integers, field: int, column: Column) -> Integers:
        decoded, notation = list(map(unquoted, texts)), self._progress.notation
        if (numbers := notation.numbers(decoded)) is not None:
            return cells.codes(numbers)
        keys = set(map(cells.name_key, decoded))
        self._headings += not self._names.isdisjoint(keys)
        if self._progress.names[field] in keys or self._headings >= min(2, len(self._progress.columns)):
            raise NotPlainError  # perhaps a repeated header
        return np.array(notation.codes(column, decoded, counts.tolist()), np.int64)
