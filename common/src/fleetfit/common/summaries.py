"""What a device tells the coordinator about its rows: names, counts, sums, and the labels that repeat."""

from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from fleetfit.common.arrays import Floats
from fleetfit.common.schema import from_planes
from fleetfit.common.tables.cells import LARGEST
from fleetfit.common.tables.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_COLUMNS
from fleetfit.common.tables.verdicts import Verdict
from fleetfit.common.wire import Message

FEW_VALUES = 30  # a target with no more whole numbers than this could be classes or a quantity
RARE = 0.01  # of the rows

Count = Annotated[int, Meta(ge=0, le=1 << 40)]
Label = Annotated[str, Meta(max_length=400)]
Remarks = Annotated[tuple[Annotated[str, Meta(max_length=5000)], ...], Meta(max_length=30)]


class TargetSummary(Message, frozen=True):
    place: Count  # among the survey's names
    labels: Annotated[dict[Label, Count], Meta(max_length=MAX_CLASSES)]  # training rows; empty if withheld
    distinct: Count  # counted up to one past MAX_CLASSES
    is_text: bool
    is_whole: bool
    gaps: Count  # rows dropped for having no target
    strays: Count  # rows dropped for text in place of a number


class Survey(Message, frozen=True, dict=True):
    source_rows: Count
    training_rows: Count
    holdout_rows: Count
    packed_row_bytes: Annotated[float, Meta(ge=0, le=1e7)]
    names: Annotated[tuple[Label, ...], Meta(max_length=MAX_COLUMNS)]
    verdicts: bytes  # a Verdict for each name
    # Four planes over the names, of the training rows: cells that are not numbers, those of them that are
    # text, and the numbers' mean and deviation. A column that is withheld has only gaps.
    packed_moments: bytes
    categories: dict[int, Annotated[dict[Label, Count], Meta(max_length=MAX_CATEGORIES)]]  # by place
    target: TargetSummary | None  # None if the device lacks the column
    problems: Remarks = ()
    notes: Remarks = ()
    steady: tuple[Count, ...] = ()  # places of the columns in which next to no row differs
    collinearity: Annotated[float, Meta(ge=0, le=10)] = 0.0  # of its first rows

    def __post_init__(self) -> None:
        count, rows = len(self.names), self.training_rows
        if len(self.verdicts) != count or len(self.packed_moments) != 32 * count:
            raise ValueError("the columns' figures do not fit their names")
        others, texts, means, deviations = self.moments
        sound = (texts >= 0) & (texts <= others) & (others <= rows) & (np.abs(means) <= 2 * LARGEST)
        if not (sound & (deviations >= 0) & (deviations <= 2 * LARGEST)).all():
            raise ValueError("a column's figures are impossible")
        if max(self.verdicts, default=0) > max(Verdict) or rows + self.holdout_rows > self.source_rows:
            raise ValueError("the verdicts or the counts of rows are impossible")
        if any(not 0 <= at < count or sum(labels.values()) > rows for at, labels in self.categories.items()):
            raise ValueError("the categories do not fit the columns")
        if max(self.steady, default=-1) >= count:
            raise ValueError("the steady columns do not fit the names")
        target = self.target
        if (
            (target.place >= count or (target.labels and sum(target.labels.values()) != rows))
            if target
            else rows
        ):
            raise ValueError("the target does not fit the rows")

    @cached_property
    def moments(self) -> Floats:
        return from_planes(self.packed_moments).reshape(4, -1)
