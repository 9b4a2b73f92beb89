"""What is known of a file's columns besides their cells, and the step from text to cells."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import msgspec
import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.tables import cells
from fleetfit.common.tables.limits import MAX_CLASSES

_LONGEST_LABEL = 200


class UnreadableError(Exception):
    """Why a file cannot be read. It is published, so it quotes no cell."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)


class AmbiguousNumberError(Exception):
    def __init__(self, column: str, text: str) -> None:
        super().__init__(
            f"in column '{column}' a mark before three digits could be a decimal or a thousands "
            "separator: save the file with one kind of decimal mark and no thousands separators"
        )
        self.text = text


class Column(msgspec.Struct, array_like=True):
    name: str
    labels: dict[int, str] = {}  # by code
    counts: dict[int, int] = {}  # of each of `labels`
    crowded: bool = False  # it has more kinds of text than `labels` keeps
    texts: int = 0  # cells of text, timestamps included
    timestamps: int = 0
    example: str = ""  # of a number that is not written the plain way

    def note_manner(self, texts: Iterable[str]) -> None:
        if not self.example:
            for text in map(str.strip, dict.fromkeys(texts)):
                number = cells.label_number(text)
                if number is not None and text != cells.spell(number) and text == cells.spell(number, text):
                    self.example = text
                    return

    def remember(self, code: int, label: str, count: int) -> None:
        if code in self.labels or (len(self.labels) < MAX_CLASSES and len(label) <= _LONGEST_LABEL):
            before = self.counts.get(code, 0)
            self.counts[code] = before + count
            if count > before:  # the commoner spelling
                self.labels[code] = label
        else:
            self.crowded = True

    def absorb(self, other: "Column") -> None:
        for code, label in other.labels.items():
            self.remember(code, label, other.counts[code])
        self.crowded |= other.crowded
        self.texts += other.texts
        self.timestamps += other.timestamps
        self.example = self.example or other.example


class Notation(msgspec.Struct, array_like=True):
    """A file's decimal mark, which decides what 1,234 and 1.234 are."""

    mark: str = ""  # unknown until a number shows it
    semicolons: bool = False

    def learn(self, texts: Iterable[str]) -> None:
        if not self.mark:
            votes = _marks(cells.readings(text.strip()) for text in texts if "," in text or "." in text)
            self.mark = max(votes, key=votes.__getitem__, default="")

    def numbers(self, texts: Sequence[str]) -> Floats | None:
        """At once, if each is a number with the file's decimal mark and no grouping."""
        joined = "".join(texts)
        if "_" in joined or ("." in joined and self.mark != "."):
            return None
        try:
            pointed = (text.replace(",", ".") for text in texts) if self.mark == "," else texts
            return cells.settle(np.fromiter(map(float, pointed), np.float64, len(texts)))
        except ValueError:
            return None

    def convert(self, column: Column, texts: Sequence[str]) -> Floats:
        if (numbers := self.numbers(texts)) is not None:
            return numbers
        counts = Counter(texts)
        code_of = dict(zip(counts, self.codes(column, counts, counts.values()), strict=True))
        return np.fromiter(map(code_of.__getitem__, texts), np.int64, len(texts)).view(np.float64)

    def codes(self, column: Column, texts: Collection[str], counts: Iterable[int]) -> list[int]:
        """The codes of a column's distinct texts, which occur `counts` times."""
        self.learn(texts)
        tidied = [cells.tidy(text) for text in texts]
        readings = [cells.readings(text) for text in tidied]
        marks = _marks(readings)
        codes = []
        for text, count, (point, comma) in zip(tidied, counts, readings, strict=True):
            if point is not None and comma is not None and point != comma:
                point = point if self._mark_of(text, column, marks) == "." else None
            if (number := comma if point is None else point) is not None:
                codes.append(cells.number_code(number))
                continue
            code = cells.text_code(text)
            codes.append(code)
            if code == cells.TIMESTAMP:
                column.timestamps += count
            elif code != cells.MISSING:
                column.remember(code, text, count)
            column.texts += count * (code != cells.MISSING)
        return codes

    def _mark_of(self, text: str, column: Column, marks: Collection[str]) -> str:
        """The decimal mark for a number that reads both ways, where its column shows `marks`."""
        written = "," if "," in text else "."
        if not self.mark and (written == "." or self.semicolons):
            self.mark = written
        if written == self.mark or set(marks) == {written}:
            return written
        if not self.mark or written in marks:
            raise AmbiguousNumberError(column.name, text)
        return self.mark


def _marks(readings: Iterable[tuple[float | None, float | None]]) -> Counter[str]:
    return Counter(
        "," if point is None else "." for point, comma in readings if (point is None) != (comma is None)
    )


def from_values(column: Column, values: Sequence[object], notation: Notation) -> Floats:
    """Cells from Python's values, as JSON and callers give them."""
    if set(map(type, values)) <= {int, float, type(None)}:
        with suppress(OverflowError):
            return cells.settle(np.array(values, np.float64))
    texts = ["" if value is None else str(value) for value in values]
    column.note_manner(texts[:50])
    return notation.convert(column, texts)
