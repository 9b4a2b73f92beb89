"""A trained model, for use offline.

>>> model = fleetfit.model.load("model.json")
>>> model.predict([{"Temperature": 21.5, "Light": 430}])
"""

import os
import re
import warnings
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.errors import InputError
from fleetfit.common.losses import LOSSES
from fleetfit.common.model_file import parse_model
from fleetfit.common.tables import Table, cells
from fleetfit.common.tables.columns import Column, UnreadableError
from fleetfit.common.tables.reader import FileReader, damage_note
from fleetfit.common.tables.table import BLOCK_CELLS
from fleetfit.common.tables.verdicts import has_units
from fleetfit.common.units import counted, some_of

# A file's path, a mapping of names to columns, a DataFrame, or a list of dicts.
Data = Any


class Model:
    """A gap, a stray word and an unseen category each take the training mean."""

    def __init__(self, data: bytes) -> None:
        self.job, self._schema, self._shape, self._weights = parse_model(data)
        self.target = self._schema.target
        self.columns = self._schema.columns  # that the data must have
        self.classes = self._schema.classes  # as the training files wrote them; empty for a quantity

    def predict(self, data: Data) -> NDArray[Any]:
        """For each row the quantity or the class: as text, unless all classes are plain whole numbers."""
        scores = self._all_scores(data)
        if not self.classes:
            return self.quantities(scores)
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,15}", label) for label in self.classes)
        return np.array(self.classes).astype(np.int64 if are_whole else str)[self.choices(scores)]

    def predict_proba(self, data: Data) -> Floats:
        """(rows, classes), in the order of `classes`."""
        return self.probabilities(self._all_scores(data))

    def choices(self, scores: Floats) -> Integers:
        chosen: Integers = (
            scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)
        )
        return chosen

    def quantities(self, scores: Floats) -> Floats:
        return scores[:, 0] * self._schema.target_scale + self._schema.target_mean

    def probabilities(self, scores: Floats) -> Floats:
        probabilities = LOSSES[self._shape.loss].probabilities(scores)
        if probabilities is None:
            kind = "an SVM" if self.classes else "a model of a quantity"
            raise InputError(f"{kind} gives no probabilities: train classes with --model logistic for those")
        return probabilities

    @property
    def no_scores(self) -> Floats:
        return np.empty((0, self._shape.outputs))

    def _all_scores(self, data: Data) -> Floats:
        notes: list[str] = []
        scores = np.concatenate([self.no_scores, *self.scores(data, notes)])
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return scores

    def scores(self, data: Data, notes: list[str]) -> Iterator[Floats]:
        """(rows, outputs), a block at a time. At the end `notes` gains what the caller should be told."""
        is_file = isinstance(data, str | os.PathLike)
        unusable: Counter[str] = Counter()
        step = max(1, BLOCK_CELLS // max(self._shape.layer_shapes)[0])
        for block in self._file_blocks(Path(data), notes) if is_file else self._memory_blocks(data):
            cells.blank_out(block, self._schema.missing)
            filled = (cells.codes(block) != cells.MISSING).sum(axis=1)
            for start in range(0, block.shape[1], step):
                raw = self._schema.raw(block[:, start : start + step])
                filled -= (raw.values == raw.values).sum(axis=1)
                yield self._shape.scores(self._weights, self._schema.scaled(raw).T)
            unusable.update({self.columns[at]: int(filled[at]) for at in np.flatnonzero(filled)})
        notes += [
            f"column '{name}': the mean stands in for {count:,} stray or unseen values"
            for name, count in unusable.most_common(10)
        ]

    def _file_blocks(self, path: Path, notes: list[str]) -> Iterator[Floats]:
        keys = [cells.name_key(name) for name in self.columns]
        reader = FileReader(path, set(keys))
        progress = reader.progress
        try:
            for block in reader.blocks():
                places = {cells.name_key(column.name): at for at, column in enumerate(progress.columns)}
                if progress.names:  # the records of JSON Lines may bring a column later
                    self._require(places)
                padded = np.vstack([block, np.full(block.shape[1], np.nan)])
                yield padded[[*(places.get(key, -1) for key in keys), -1]]
            if not progress.separator:
                raise UnreadableError("it is empty")
            # Predictions are matched to rows by position, so lines may be dropped only at the end.
            if progress.damaged_midway:
                cause = "it is cut short, too long or not a row: repair or remove it"
                raise UnreadableError(cause, progress.first_damaged)
            self._check_columns(progress.columns, progress.rows)
        except (UnreadableError, InputError) as error:
            raise InputError(f"{path}: {error}") from None
        notes += filter(None, [damage_note(progress)])
        if progress.blank:
            notes.append(
                f"skipped {counted(progress.blank, 'row')} without any value, which get no prediction"
            )
        if progress.held_back:
            notes.append("left out the last line, which is still being written")

    def _memory_blocks(self, data: Data) -> Iterator[Floats]:
        if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
            if not data:
                return
            rows = [{cells.name_key(str(name)): value for name, value in row.items()} for row in data]
            data = {key: [row.get(key) for row in rows] for key in set().union(*rows)}
        if not hasattr(data, "keys"):
            raise InputError("give a file's path, a DataFrame, a dict of columns or a list of dicts")
        keys = {cells.name_key(name) for name in self.columns}
        names = [name for name in data if cells.name_key(str(name)) in keys]
        self._require({cells.name_key(str(name)) for name in names})
        table = Table.from_columns({name: np.atleast_1d(data[name]) for name in names})
        self._check_columns(table.columns, table.rows)
        yield from table.blocks([*map(table.find, self.columns), -1])

    def _check_columns(self, columns: Sequence[Column], rows: int) -> None:
        found = {cells.name_key(column.name): column for column in columns}
        self._require(found)
        for at, name in enumerate(self.columns):
            column = found[cells.name_key(name)]
            if at not in self._schema.categories and 2 * column.texts > rows and has_units(column, 1):
                raise InputError(f"column '{name}' has a unit in its cells: give the numbers alone")

    def _require(self, keys: Container[str]) -> None:
        if lacking := [repr(name) for name in self.columns if cells.name_key(name) not in keys]:
            names = some_of(lacking)
            raise InputError(f"the model needs the column {names}: add it, empty if there are no readings")


def loads(data: bytes) -> Model:
    return Model(data)


def load(path: str | os.PathLike[str]) -> Model:
    try:
        return loads(Path(path).read_bytes())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
