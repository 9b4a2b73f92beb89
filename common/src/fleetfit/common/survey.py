"""One job's view of a device's table: which rows train, which are held out, and what may be said of them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fleetfit.common.arrays import Floats
from fleetfit.common.collinearity import collinearity
from fleetfit.common.options import JobOptions
from fleetfit.common.packing import pack
from fleetfit.common.schema import RawRows, Schema, to_planes
from fleetfit.common.summaries import FEW_VALUES, RARE, Survey, TargetSummary
from fleetfit.common.tables import Table, cells
from fleetfit.common.tables.columns import Column
from fleetfit.common.tables.limits import MAX_CATEGORIES, MAX_CLASSES
from fleetfit.common.tables.table import BLOCK_CELLS
from fleetfit.common.tables.verdicts import Verdict, judge_text
from fleetfit.common.tallies import Moments, Tally

__all__ = ["Snapshot", "Survey", "settled_task"]

_HOLDOUT_RUNS = 20
_SHORTEST_RUN = 5
_PACKED_SAMPLE_CELLS = 1 << 16
_STRIP_COLUMNS, _STRIP_ROWS = 128, 400


def settled_task(options: JobOptions) -> str | None:
    by_model = {"logistic": "classify", "svm": "classify", "linear": "regress"}
    return options.task or by_model.get(options.model)


class Snapshot:
    """Usable rows are those with a target. They are numbered in order, and runs of them are held out."""

    def __init__(self, table: Table, options: JobOptions, seed: int, row_limit: int | None = None) -> None:
        self._table = table
        self._options = options
        self._rows = table.rows if row_limit is None else min(row_limit, table.rows)
        self._target = table.find(options.target)
        self._tally = Tally(2 * MAX_CLASSES)
        self._is_whole = True
        sizes, numbers, texts = [0], [0], [0]
        for (block,) in table.blocks([self._target], 0, self._rows):
            cells.blank_out(block, options.missing)
            self._tally.add(block)
            self._is_whole &= not (block > np.floor(block)).any()
            sizes.append(len(block))
            numbers.append(int((block == block).sum()))
            texts.append(int((cells.codes(block) > cells.MISSING).sum()))
        self._numbers, self._texts = sum(numbers), sum(texts)
        self._is_text = self._has_text_classes()
        # Landmarks, so that a range of rows is found without reading all before it.
        self._row_marks = np.cumsum(sizes)
        self._usable_marks = np.cumsum(numbers) + self._is_text * np.cumsum(texts)
        self._usable = int(self._usable_marks[-1])
        self._held = _holdout_runs(self._usable, options.holdout, seed)
        self._trained = np.concatenate([[0], self._held.ravel(), [self._usable]]).reshape(-1, 2)

    def _has_text_classes(self) -> bool:
        """Whether text in the target names classes, or is a stray where a number should be."""
        task = settled_task(self._options)
        if not self._texts or task == "regress":
            return False
        names = self._table.columns[self._target].labels
        labels = [names[code] for code in self._tally.counts if code in names]
        values = len(self._tally.counts) - len(labels)
        if self._numbers and (self._tally.is_full or (values > 2 and all(map(cells.is_error_word, labels)))):
            return self._texts > 10 * self._numbers
        if self._texts > self._numbers:
            return True
        if all(map(cells.is_error_word, labels)):
            return False
        is_quantity = values > FEW_VALUES or not self._is_whole
        return task == "classify" or not (is_quantity or (values > 1 and 100 * self._texts < self._numbers))

    def training(self, schema: Schema, start: int = 0, stop: int | None = None) -> Iterator[RawRows]:
        """The training rows numbered from `start` up to `stop`."""
        lengths = self._trained[:, 1] - self._trained[:, 0]
        before = np.cumsum(lengths) - lengths
        bounds = np.array([start, self._usable if stop is None else stop])
        return self._raw(
            schema, self._trained[:, :1] + np.clip(bounds - before[:, None], 0, lengths[:, None])
        )

    def holdout(self, schema: Schema) -> Iterator[RawRows]:
        """Without the rows of a class that no device trains on, so perhaps fewer than the survey says."""
        return self._raw(schema, self._held)

    def _raw(self, schema: Schema, runs: NDArray[np.int64]) -> Iterator[RawRows]:
        step = max(1, 2 * BLOCK_CELLS // (schema.features + 1))
        for block in self._blocks([self._table.find(name) for name in schema.columns], runs):
            values = schema.raw(block).values
            if (unknown := np.isnan(values[-1])).any():
                values = values.compress(~unknown, axis=1)
            for start in range(0, values.shape[1], step):
                yield RawRows(values[:, start : start + step])

    def _blocks(self, columns: Sequence[int], runs: NDArray[np.int64]) -> Iterator[Floats]:
        """The cells of these columns and the target, for these runs of usable rows."""
        runs = runs[runs[:, 0] < runs[:, 1]]
        if not len(runs):
            return
        mark = int(np.searchsorted(self._usable_marks, runs[0, 0], "right")) - 1
        position, first_row = int(self._usable_marks[mark]), int(self._row_marks[mark])
        if self._usable == self._rows:
            position = first_row = int(runs[0, 0])
        for block in self._table.blocks([*columns, self._target], first_row, self._rows):
            cells.blank_out(block[-1], self._options.missing)
            keep = cells.codes(block[-1]) != cells.MISSING if self._is_text else ~np.isnan(block[-1])
            numbers = np.arange(position, position := position + int(keep.sum()))
            keep[keep] = np.searchsorted(runs.ravel(), numbers, "right") % 2 == 1
            if keep.any():
                yield block if keep.all() else block.compress(keep, axis=1)
            if position >= runs[-1, 1]:
                return

    @cached_property
    def survey(self) -> Survey:
        table, held = self._table, int(np.diff(self._held).sum())
        rows = self._usable - held
        verdicts, places = self._candidates()
        moments, classes, sample = Moments(len(places) + 1), Tally(MAX_CLASSES), None
        tallies = {at: Tally(MAX_CATEGORIES) for at, place in enumerate(places) if table.columns[place].texts}
        # Of a very wide table, a block has too few rows to show how the columns are related.
        spacing = 1 + len(places) // _STRIP_COLUMNS
        strip = np.empty((len(places[::spacing]), 0))
        for block in self._blocks(places, self._trained):
            cells.blank_out(block, self._options.missing)
            moments.add(block)
            classes.add(block[-1])
            for at, tally in tallies.items():
                tally.add(block[at])
            if strip.shape[1] < _STRIP_ROWS:
                strip = np.hstack([strip, block[:-1:spacing, :_STRIP_ROWS]])
            if sample is None:
                sample = block[:, : max(16, _PACKED_SAMPLE_CELLS // len(block))].copy()
        figures = np.zeros((4, len(table.columns)))
        figures[0] = rows
        if rows:
            figures[:, [*places, self._target]] = moments.figures(rows)
        categories = {}
        for at, tally in tallies.items():
            column = table.columns[places[at]]
            if 4 * moments.texts[at] > moments.numbers[at] and _are_categories(tally, column, table.rows):
                categories[places[at]] = tally.labels(column)
        return Survey(
            source_rows=self._rows,
            training_rows=rows,
            holdout_rows=held,
            packed_row_bytes=0.0 if sample is None else _packed_row_bytes(sample),
            names=tuple(table.names),
            verdicts=bytes(verdicts),
            packed_moments=to_planes(figures),
            categories=categories,
            target=self._summarise_target(classes) if self._target >= 0 else None,
            problems=tuple(table.problems),
            notes=tuple(table.notes),
            steady=tuple(compress(places, moments.departures < _steady_limit(rows))),
            collinearity=round(collinearity(strip), 1) if rows else 0.0,
        )

    def _candidates(self) -> tuple[list[Verdict], list[int]]:
        """The verdicts under this job's options, and the places of the columns to report on."""
        table = self._table
        named = {table.find(name) for name in self._options.features}
        unwanted = {self._target, *(table.find(name) for name in self._options.ignore)}
        verdicts = [
            Verdict.USABLE if at in named and verdict.is_guess else verdict
            for at, verdict in enumerate(table.verdicts)
        ]
        # What counts in steps of one here may be the hour of day elsewhere, so its sums are needed.
        return verdicts, [
            at
            for at, verdict in enumerate(verdicts)
            if verdict in (Verdict.USABLE, Verdict.COUNTER)
            and at not in unwanted
            and (not named or at in named)
        ]

    def _summarise_target(self, training: Tally) -> TargetSummary:
        column, task = self._table.columns[self._target], settled_task(self._options)
        seen = [code for code in self._tally.counts if self._is_text or code < cells.MISSING]
        distinct = MAX_CLASSES + 1 if self._tally.is_full else min(len(seen), MAX_CLASSES + 1)
        if self._is_text:
            verdict = self._table.verdicts[self._target]
            is_personal = verdict in (Verdict.TIMESTAMP, Verdict.IDENTIFIER) or (
                verdict == Verdict.VARIED and distinct > max(5, 0.8 * self._usable)
            )
            tell = not is_personal and all(code < cells.MISSING or code in column.labels for code in seen)
        elif task is None:
            tell = distinct <= 2 or (self._is_whole and distinct <= min(FEW_VALUES, self._usable / 2))
        else:
            tell = task == "classify" and (self._is_whole or distinct <= max(2, self._usable / 2))
        training.counts.update(dict.fromkeys(seen, 0))
        return TargetSummary(
            place=self._target,
            labels=training.labels(column) if tell and distinct <= MAX_CLASSES else {},
            distinct=distinct,
            is_text=self._is_text,
            is_whole=self._is_whole,
            gaps=self._rows - self._numbers - self._texts,
            strays=0 if self._is_text else self._texts,
        )


def _steady_limit(rows: int) -> float:
    """Never so low as to say that just one row differs: its reading would follow from the sums."""
    return max(RARE * rows, 5) if RARE * rows > 1 else 1


def _holdout_runs(rows: int, share: float, seed: int) -> NDArray[np.int64]:
    """(runs, 2): one run at a random place in each of some equal stretches of the rows."""
    held = min(round(rows * share), max(rows - 1, 0))
    count = min(_HOLDOUT_RUNS, max(1, held // _SHORTEST_RUN))
    held_before, kept_before = (np.arange(count + 1) * total // count for total in (held, rows - held))
    starts = held_before[:-1] + np.random.default_rng(seed).integers(kept_before[:-1], kept_before[1:] + 1)
    return np.stack([starts, starts + np.diff(held_before)], axis=1)


def _are_categories(tally: Tally, column: Column, rows: int) -> bool:
    """Rather than readings from a sensor that mostly wrote an error."""
    numbers = [code for code in tally.counts if code < cells.MISSING]
    values = np.array(numbers, np.int64).view(np.float64)
    words = [column.labels[code] for code in tally.counts if code in column.labels]
    is_broken_sensor = len(values) and (
        all(map(cells.is_error_word, words)) or len(values) > 2 * len(words) + 8
    )
    return not (tally.is_full or is_broken_sensor or judge_text(column, rows))


def _packed_row_bytes(sample: Floats) -> float:
    for at in np.flatnonzero((cells.codes(sample) > cells.MISSING).mean(axis=1) > 0.5):
        sample[at] = np.searchsorted(cells.distinct(cells.codes(sample[at])), cells.codes(sample[at]))
    return len(pack(RawRows(sample))) / int(sample.shape[1])
