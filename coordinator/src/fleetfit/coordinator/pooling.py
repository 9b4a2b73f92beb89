"""Each column over the whole fleet: numbers or categories, its mean and deviation, and what was amiss."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import compress

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.errors import InputError
from fleetfit.common.summaries import RARE, Survey
from fleetfit.common.tables.cells import is_number, label_code, label_order, name_key
from fleetfit.common.tables.limits import MAX_CATEGORIES, MAX_COLUMNS
from fleetfit.common.tables.verdicts import REASONS, Verdict
from fleetfit.common.units import some_of

_ABSENT = -1


@dataclass
class PooledColumn:
    name: str
    means: Floats  # one, or one for each category
    deviations: Floats  # over all training rows, once gaps have taken the mean
    rare_features: float  # whose spread comes from a few rows; a fraction where the devices disagree
    lacking: tuple[str, ...] = ()  # devices
    categories: tuple[str, ...] = ()
    objection: str | None = None
    notes: list[str] = field(default_factory=list)


def by_device(counts: Mapping[str, int]) -> str:
    """Such as "12 (pi-1: 9, pi-2: 3)"."""
    parts = [f"{device}: {count:,}" for device, count in Counter(counts).most_common() if count]
    return f"{sum(counts.values()):,} ({some_of(parts)})"


def pool_labels(tallies: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Counts in the fleet's one order. Of several spellings, such as 1 and 1.0, the shortest stands."""
    written: Counter[str] = Counter()
    for tally in tallies:
        written.update(tally)
    spellings: dict[int, str] = {}
    counts: Counter[str] = Counter()
    for label in sorted(written, key=lambda label: (len(label), -written[label], label)):
        counts[spellings.setdefault(label_code(label), label)] += written[label]
    return {label: counts[label] for label in sorted(counts, key=label_order)}


def pool_columns(surveys: Mapping[str, Survey]) -> dict[str, PooledColumn]:
    """By the key of the name, in the order in which the devices have them."""
    names: dict[str, str] = {}
    order: dict[str, int] = {}

    @cache
    def places_of(own: tuple[str, ...]) -> list[int]:
        for name in own:
            names.setdefault(name_key(name), name)
        if len(names) > 2 * MAX_COLUMNS:
            raise InputError(
                f"the devices have over {2 * MAX_COLUMNS:,} different columns: choose some with --only"
            )
        return [order.setdefault(name_key(name), len(order)) for name in own]

    places = [np.array(places_of(survey.names), np.intp) for survey in surveys.values()]
    devices = np.array(list(surveys), object)
    rows = np.array([survey.training_rows for survey in surveys.values()], float)
    figures = np.zeros((4, len(names), len(devices)))
    figures[0] = rows
    verdicts = np.full(figures.shape[1:], _ABSENT, np.int8)
    steady = np.zeros(verdicts.shape, bool)
    tallies: dict[int, dict[int, dict[str, int]]] = {}
    for device, (survey, own) in enumerate(zip(surveys.values(), places, strict=True)):
        figures[:, own, device] = survey.moments
        verdicts[own, device] = np.frombuffer(survey.verdicts, np.int8)
        steady[own[list(survey.steady)], device] = True
        for place, tally in survey.categories.items():
            tallies.setdefault(int(own[place]), {})[device] = tally
    numbers, texts = rows - figures[0], figures[1]
    means, deviations = _pool_moments(numbers, figures[2], figures[3], rows.sum())
    # A column that only tells the devices apart is steady on each, but its values are not rare.
    within_devices = (numbers * figures[3] ** 2).sum(axis=1) / np.maximum(rows.sum() * deviations**2, 1e-300)
    rare = (within_devices * (steady @ rows) / rows.sum()).tolist()

    columns = {
        key: PooledColumn(name, means[at : at + 1], deviations[at : at + 1], rare[at])
        for at, (key, name) in enumerate(names.items())
    }
    # Most columns are whole and numeric everywhere, and there is no more to say of them.
    is_plain = ((verdicts == Verdict.USABLE) & (numbers == rows)).all(axis=1)
    for at, column in compress(enumerate(columns.values()), ~is_plain):
        name, column.lacking = column.name, tuple(devices[verdicts[at] < 0])
        strays, own_tallies = texts[at], tallies.get(at, {})
        labels = pool_labels(own_tallies.values())
        elsewhere = numbers[at].sum() - numbers[at, list(own_tallies)].sum()
        # One or two words beside other devices' numbers are a broken sensor's.
        is_varied = len(labels) > 2 or any(map(is_number, labels))
        if labels and (not elsewhere or (is_varied and sum(labels.values()) > elsewhere)):
            _make_categorical(column, labels, rows.sum())
            strays = numbers[at] + texts[at]
            strays[list(own_tallies)] -= [sum(tally.values()) for tally in own_tallies.values()]
        elif not numbers[at].any():
            column.objection = REASONS[Verdict.VARIED] if texts[at].any() else "it has no readings"
        objecting = verdicts[at] > Verdict.USABLE
        if (
            objecting.any()
            and 2 * rows[objecting].sum() >= rows[objecting | (numbers[at] + texts[at] > 0)].sum()
        ):
            votes = np.bincount(verdicts[at, objecting], rows[objecting])
            column.objection = REASONS[Verdict(int(votes.argmax()))]
        elif (withheld := objecting & (verdicts[at] != Verdict.COUNTER)).any():
            reason = REASONS[Verdict(verdicts[at, withheld][0])]
            column.notes.append(
                f"column '{name}' is scaled without {some_of(devices[withheld].tolist())} ({reason})"
            )
        if strays.any():
            kind = "values outside its categories" if column.categories else "stray values"
            count = by_device(dict(zip(devices, strays.astype(int).tolist(), strict=True)))
            column.notes.append(f"column '{name}': {kind} that count as missing: {count}")
        gaps = np.where(verdicts[at] == Verdict.USABLE, rows - numbers[at] - texts[at], 0)
        if gaps.any():
            count = by_device(dict(zip(devices, gaps.astype(int).tolist(), strict=True)))
            column.notes.append(f"column '{name}': missing readings that take the mean: {count}")
    return columns


def _pool_moments(counts: Floats, means: Floats, deviations: Floats, rows: float) -> tuple[Floats, Floats]:
    """From (columns, devices). Measured from one device's mean, so that a constant column stays constant."""
    origins = means[np.arange(len(means)), counts.argmax(axis=1)]
    offsets = means - origins[:, None]
    shift = (counts * offsets).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    squares = (counts * (deviations**2 + (offsets - shift[:, None]) ** 2)).sum(axis=1)
    return origins + shift, np.sqrt(squares / rows)


def _make_categorical(column: PooledColumn, labels: dict[str, int], rows: float) -> None:
    counts = np.array(list(labels.values()), float)
    column.categories = tuple(labels)
    column.means = counts / max(counts.sum(), 1)
    column.deviations = np.sqrt(counts * (1 - column.means) / rows)
    column.rare_features = float((counts < RARE * rows).sum())
    if len(labels) > MAX_CATEGORIES:
        column.objection = f"it has {len(labels):,} categories, and the limit is {MAX_CATEGORIES}"
