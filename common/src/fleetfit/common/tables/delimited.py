"""Rows of CSV and its relatives, with whatever a logger or a spreadsheet has put between them."""

import csv
from collections.abc import Collection, Iterator

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.tables import cells
from fleetfit.common.tables.columns import AmbiguousNumberError, UnreadableError
from fleetfit.common.tables.header import ROW_NUMBER, check_names, find_header
from fleetfit.common.tables.parsing import Progress
from fleetfit.common.tables.plain import read_plain
from fleetfit.common.tables.text import last_line_end

_SMALL_PIECE = 1 << 14


class DelimitedReader:
    def __init__(self, progress: Progress, wanted: Collection[str] | None) -> None:
        self._progress = progress
        self._wanted = wanted

    def start(self, piece: bytes) -> int:
        """Reads the header, and returns the number of lines before the first row."""
        progress = self._progress
        header = find_header(piece.decode().split("\n"))
        progress.separator = header.separator
        progress.notation.semicolons = header.separator == ";"
        progress.notation.learn({text for row in header.sample for text in row})
        self._adopt(header.names, header.lines)
        rows = [row for row in header.sample if len(row) >= len(header.names)]
        for place, texts in zip(progress.fields, zip(*rows, strict=False), strict=False):
            if place >= 0:
                progress.columns[place].note_manner(texts)
        return header.lines

    def _adopt(self, names: list[str], line: int) -> None:
        self._progress.fields = self._progress.place(names, self._wanted, line)
        self._progress.names = [cells.name_key(name) for name in names]

    def blocks(self, piece: bytes, first_line: int) -> Iterator[Floats]:
        """Halves the piece around any line that the fast way cannot take."""
        if not piece:
            return
        if (block := read_plain(piece, self._progress, keep_all_labels=self._wanted is not None)) is not None:
            yield block
        elif len(piece) > _SMALL_PIECE and (cut := last_line_end(piece[: len(piece) // 2])):
            yield from self.blocks(piece[:cut], first_line)
            yield from self.blocks(piece[cut:], first_line + piece.count(b"\n", 0, cut))
        else:
            yield from self._line_by_line(piece, first_line)

    def _line_by_line(self, piece: bytes, first_line: int) -> Iterator[Floats]:
        progress = self._progress
        rows: list[list[str]] = []
        lines: list[int] = []
        names = set(progress.names) - {""}
        for line, row in self._records(piece.decode().split("\n")[:-1], first_line):
            width = len(progress.fields)
            if not "".join(row).strip():
                progress.blank += len(row) > 1
                continue
            # Two cheap looks rule out nearly every row as a header.
            may_be_header = (
                cells.name_key(row[0].lstrip("#")) in names or cells.name_key(row[len(row) // 2]) in names
            )
            if may_be_header and (header := self._as_header(row, names)):
                if [cells.name_key(name) for name in header] != progress.names:
                    yield from self._convert(rows, lines)
                    rows, lines = [], []
                    check_names(header, line)
                    self._adopt(header, line)
                    names = set(progress.names) - {""}
            elif len(row) == width or (len(row) > width and not "".join(row[width:]).strip()):
                rows.append(row)
                lines.append(line)
            elif not row[0].startswith("#"):
                progress.drop(line)
        if len(rows) > 2 and _is_total(rows[-1], rows[:-1]):
            rows.pop()
            progress.drop(lines.pop())
        yield from self._convert(rows, lines)

    def _records(self, lines: list[str], first_line: int) -> Iterator[tuple[int, list[str]]]:
        """Each with its line number. A quote that is never closed costs one line, and not those after it."""
        start = 0
        while start < len(lines):
            offset = start
            rest = map(lines.__getitem__, range(start, len(lines)))
            reader = csv.reader(
                (line + "\n" for line in rest), delimiter=self._progress.separator, skipinitialspace=True
            )
            for row in reader:
                end = offset + reader.line_num
                if (end > start + 1 or (row and row[-1].endswith("\n"))) and not self._is_whole(
                    lines[start:end]
                ):
                    self._progress.drop(first_line + start)
                    start += 1
                    break
                yield first_line + start, row
                start = end

    def _is_whole(self, lines: list[str]) -> bool:
        reader = csv.reader(lines, delimiter=self._progress.separator, skipinitialspace=True, strict=True)
        try:
            return len(next(reader)) >= len(self._progress.fields)
        except csv.Error:
            return False

    def _as_header(self, row: list[str], known: set[str]) -> list[str] | None:
        """The names in a header that a restarted logger wrote, perhaps with other columns than before."""
        names = [row[0].strip().lstrip("# ") or row[0].strip(), *(name.strip() for name in row[1:])]
        while not names[-1]:
            names.pop()
        keys = [cells.name_key(name) for name in names]
        if [key for key in keys if key] == [key for key in self._progress.names if key and key[0] != "("]:
            return self._progress.names
        words = [key for key in keys if key and not cells.is_number(key)]
        if len(words) < len(keys) - keys.count("") or 2 * len(known.intersection(words)) <= len(words):
            return None
        if len(words) < 2 or any(map(cells.is_timestamp, words)):
            return None
        return [ROW_NUMBER, *filter(None, names)] if self._progress.names[0] == ROW_NUMBER else names

    def _convert(self, rows: list[list[str]], lines: list[int]) -> Iterator[Floats]:
        if not rows:
            return
        progress = self._progress
        block = np.full((len(progress.columns), len(rows)), np.nan)
        for place, texts in zip(progress.fields, zip(*rows, strict=False), strict=False):
            if place >= 0:
                try:
                    block[place] = progress.notation.convert(progress.columns[place], texts)
                except AmbiguousNumberError as error:
                    line = lines[[cells.tidy(text) for text in texts].index(error.text)]
                    raise UnreadableError(str(error), line) from None
        yield block


def _is_total(row: list[str], others: list[list[str]]) -> bool:
    """A spreadsheet's line of sums."""
    at, text = next((at, text.strip()) for at, text in enumerate(row) if text.strip())
    return cells.is_total(text) and all(other[at].strip() != text for other in others)
