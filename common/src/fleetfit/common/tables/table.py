"""Rows of named columns, read a block at a time. A table never changes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.errors import InputError
from fleetfit.common.tables import cells
from fleetfit.common.tables.blocks import Block, BlockFile, Extent
from fleetfit.common.tables.columns import (
    AmbiguousNumberError,
    Column,
    Notation,
    UnreadableError,
    from_values,
)
from fleetfit.common.tables.header import check_names
from fleetfit.common.tables.verdicts import Verdict, judge
from fleetfit.common.units import some_of

BLOCK_CELLS = 1 << 18
_SAMPLED_CELLS = 1 << 20
_VERSION = 1


@dataclass(frozen=True)
class Part:
    rows: int
    load: Callable[[], Block]
    places: Integers  # for each of the table's columns, the block's column or -1

    @classmethod
    def holding(cls, block: Block, places: Integers) -> "Part":
        return cls(block.rows, lambda: block, places)


class _Saved(msgspec.Struct):
    version: int
    columns: list[Column]
    verdicts: list[Verdict]
    extents: list[Extent]
    problems: list[str]
    notes: list[str]


class Table:
    def __init__(
        self,
        columns: Sequence[Column],
        parts: Sequence[Part],
        problems: Sequence[str] = (),
        notes: Sequence[str] = (),
        verdicts: Sequence[Verdict] | None = None,
    ) -> None:
        self.columns = columns
        self.problems = list(problems)  # files that could not be read
        self.notes = list(notes)  # lines that were dropped
        self._parts = [part for part in parts if part.rows]
        self._starts = np.cumsum([0, *(part.rows for part in self._parts)])
        self._verdicts = verdicts
        self.rows = int(self._starts[-1])

    @classmethod
    def from_columns(cls, values: Mapping[str, Any]) -> "Table":
        arrays = [np.asarray(values[name]) for name in values]
        if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
            raise InputError("the columns must be sequences of one length")
        columns = [Column(str(name).strip()) for name in values]
        block = np.empty((len(arrays), len(arrays[0])))
        try:
            check_names([column.name for column in columns], None)
            for column, array, row in zip(columns, arrays, block, strict=True):
                if array.dtype.kind in "iuf":
                    row[:] = cells.settle(array.astype(np.float64))
                else:
                    items = (array.astype(str) if array.dtype.kind in "MS" else array).tolist()
                    row[:] = from_values(column, items, Notation())
        except (UnreadableError, AmbiguousNumberError) as error:
            raise InputError(str(error)) from None
        return cls(columns, [Part.holding(Block.of(block), np.arange(len(columns)))])

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _places(self) -> dict[str, int]:
        """By key, and by the name as written, which is quicker to look up."""
        exact = {column.name: at for at, column in enumerate(self.columns)}
        return exact | {cells.name_key(name): at for name, at in exact.items()}

    def find(self, name: str) -> int:
        """The column's place, or -1."""
        return self._places[name] if name in self._places else self._places.get(cells.name_key(name), -1)

    def column(self, name: str) -> Floats:
        if (place := self.find(name)) < 0:
            raise InputError(no_such_column(name, self.names))
        return np.concatenate([np.empty(0), *(block[0] for block in self.blocks([place]))])

    def blocks(self, columns: ArrayLike, start: int = 0, stop: int | None = None) -> Iterator[Floats]:
        """New arrays of cells, (columns, rows), for the columns at these places."""
        chosen = np.asarray(columns, np.intp)
        stop = self.rows if stop is None else min(stop, self.rows)
        step = max(1, BLOCK_CELLS // max(1, len(chosen)))
        while start < stop:
            at = int(np.searchsorted(self._starts, start, "right")) - 1
            part, offset = self._parts[at], int(self._starts[at])
            block, end = part.load(), min(stop, offset + part.rows)
            places = np.where(chosen < 0, -1, part.places[chosen])
            for first in range(start, end, step):
                yield block.cells(places, slice(first - offset, min(first + step, end) - offset))
            start = end

    @property
    def verdicts(self) -> Sequence[Verdict]:
        if self._verdicts is None:
            everything = np.arange(len(self.columns))
            run = max(64, _SAMPLED_CELLS // max(1, len(everything)) // 8)
            starts = range(0, self.rows, max(run, -(-self.rows // 8)))
            samples = (block for start in starts for block in self.blocks(everything, start, start + run))
            self._verdicts = judge(self.columns, self.rows, samples)
        return self._verdicts

    def take(self, indices: ArrayLike) -> "Table":
        """These rows, in memory, with the whole table's verdicts on the columns."""
        block = self._whole.take(np.asarray(indices, np.intp))
        table = Table(
            self.columns, [Part.holding(block, np.arange(len(self.columns)))], verdicts=self.verdicts
        )
        table._places = self._places
        return table

    @cached_property
    def _whole(self) -> Block:
        everything = np.arange(len(self.columns))
        is_small = np.ones(len(everything), bool)
        for part in self._parts:
            known = part.load().is_small
            is_small &= np.append(known, False)[np.where(part.places < len(known), part.places, -1)]
        small = np.empty((is_small.sum(), self.rows), np.uint8)
        large = np.empty((len(everything) - len(small), self.rows))
        start = 0
        for block in self.blocks(everything):
            rows = slice(start, start := start + block.shape[1])
            small[:, rows], large[:, rows] = block[is_small], block[~is_small]
        return Block(is_small, small, large)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "cells").unlink(missing_ok=True)
        file = BlockFile(folder / "cells")
        extents = [file.append(Block.of(block)) for block in self.blocks(np.arange(len(self.columns)))]
        saved = _Saved(_VERSION, list(self.columns), list(self.verdicts), extents, self.problems, self.notes)
        (folder / "table").write_bytes(msgspec.msgpack.encode(saved))

    @classmethod
    def open(cls, folder: Path) -> "Table":
        try:
            saved = msgspec.msgpack.decode((folder / "table").read_bytes(), type=_Saved)
            file = BlockFile(folder / "cells", writable=False)
        except (OSError, msgspec.DecodeError):
            raise InputError(f"{folder} holds no saved table") from None
        if saved.version != _VERSION:
            raise InputError(f"{folder} was saved by another version of fleetfit")
        places = np.arange(len(saved.columns))
        parts = [Part(extent.rows, partial(file.load, extent), places) for extent in saved.extents]
        return cls(saved.columns, parts, saved.problems, saved.notes, saved.verdicts)


def no_such_column(name: str, names: Sequence[str]) -> str:
    by_key = {cells.name_key(known): known for known in names}
    if near := get_close_matches(cells.name_key(name), by_key, 3, 0.6):
        return f"there is no column '{name}': did you mean {' or '.join(repr(by_key[key]) for key in near)}?"
    return f"there is no column '{name}': the columns are {some_of(names, 13)}"
