"""Counts and moments, added up a block at a time."""

from collections import Counter

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.schema import shortened
from fleetfit.common.tables import cells
from fleetfit.common.tables.columns import Column


class Tally:
    """How often each value occurs, until there are too many."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.counts: Counter[int] = Counter()
        self.is_full = False

    def add(self, column: Floats) -> None:
        if not self.is_full:
            found = cells.distinct(cells.codes(column))
            counts = np.bincount(np.searchsorted(found, cells.codes(column)))
            self.counts.update(dict(zip(found[: self._limit + 2].tolist(), counts.tolist(), strict=False)))
            del self.counts[cells.MISSING]
            self.is_full = len(self.counts) > self._limit

    def labels(self, column: Column) -> dict[str, int]:
        labels = {}
        for code, count in sorted(self.counts.items()):
            if code < cells.MISSING:
                labels[cells.spell(float(np.int64(code).view(np.float64)), column.example)] = count
            elif code in column.labels:
                labels[column.labels[code]] = count
        return labels


class Moments:
    """Sums taken from each column's first reading, so that readings near 1e9 keep their spread."""

    def __init__(self, columns: int) -> None:
        self.numbers, self.texts, self._means, self._squares = np.zeros((4, columns))
        self.departures = np.zeros(columns)  # readings that differ from a typical one
        self._typical: Floats | None = None
        self._origins = np.full(columns, np.nan)

    def add(self, block: Floats) -> None:
        gaps = np.isnan(block)
        if (unset := np.isnan(self._origins)).any():
            self._origins[unset] = block[np.flatnonzero(unset), gaps[unset].argmin(axis=1)]
        values = block - self._origins[:, None]
        counts = np.full(len(block), block.shape[1])
        if has_gaps := gaps.any():
            values[gaps] = 0
            counts -= gaps.sum(axis=1)
            self.texts += (cells.codes(block) > cells.MISSING).sum(axis=1)
        if self._typical is None:
            self._typical = values[:, -1:].copy()  # not the first, which is often a start-up value
        self.departures += (values != self._typical).sum(axis=1, dtype=np.uint32)
        means = values.sum(axis=1) / np.maximum(counts, 1)
        values -= means[:, None]
        if has_gaps:
            values[gaps] = 0
        share, change = counts / np.maximum(self.numbers + counts, 1), means - self._means
        self._squares += np.einsum("ij,ij->i", values, values) + change**2 * self.numbers * share
        self._means += change * share
        self.numbers += counts

    def figures(self, rows: int) -> Floats:
        deviations = shortened(np.sqrt(self._squares / np.maximum(self.numbers, 1)))
        return np.array(
            [rows - self.numbers, self.texts, np.nan_to_num(self._origins) + self._means, deviations]
        )
