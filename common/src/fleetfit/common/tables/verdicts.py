"""Which columns are no features, judged on the device so that their values need not leave it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.tables.columns import Column
from fleetfit.common.tables.header import ROW_NUMBER, ROW_NUMBER_NAME
from fleetfit.common.tables.limits import MAX_CATEGORIES


class Verdict(IntEnum):
    USABLE = 0
    TIMESTAMP = 1
    IDENTIFIER = 2
    FREE_TEXT = 3
    VARIED = 4
    UNITS = 5
    UNNAMED = 6
    # `--features` overrules these guesses.
    COUNTER = 7
    CLOCK = 8
    NAMED_ID = 9

    @property
    def is_guess(self) -> bool:
        return self >= Verdict.COUNTER


REASONS = {
    Verdict.TIMESTAMP: "a timestamp",
    Verdict.IDENTIFIER: "an identifier",
    Verdict.FREE_TEXT: "free text",
    Verdict.VARIED: f"an identifier or free text: its values seldom repeat, or number over {MAX_CATEGORIES}",
    Verdict.UNITS: "numbers with a unit in each cell: move the unit to the header to use them",
    Verdict.UNNAMED: "it has no name in the header",
    Verdict.COUNTER: "a row counter",
    Verdict.CLOCK: "a timestamp, going by its name or its size",
    Verdict.NAMED_ID: "an identifier, going by its name",
}

_IDENTIFIER = re.compile(
    r"[0-9a-f]{8}-[0-9a-f-]{27}|([0-9a-f]{2}[:-]){5,7}[0-9a-f]{2}|(0x)?[0-9a-f]{12,}|\S+@\S+\.\w+|(\d+\.){3}\d+",
    re.I,
)
_WITH_UNIT = re.compile(r"[$€£]\s?-?[\d.,]+|[+-]?\d[\d.,]*\s?[^\d\s.,+-][^\d\s]{0,5}")
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid|imei|eui|serial( (number|no|nr))?|mac address)|mac|unnamed 0|index"
)
_STAMP_NAME = re.compile(r"(.* )?(time ?stamp|date ?time|unix ?time)( .*)?|\w+ed at|date")
_CLOCK_NAME = re.compile(
    r"((unix|utc|local|log|event) )?(time|ts|epoch|millis)( (utc|s|ms|us|ns|sec|seconds))?"
)
_METER_NAME = re.compile(r"meter|energy|wh\b|total|count|bytes|pulses|volume|reading")


@dataclass(frozen=True)
class _Trend:
    """Of one column's numbers in the samples. A step leads from one row to the next."""

    numbers: float
    steps: float
    ones: float  # steps of one, in the direction that has more of them
    rises: float  # steps that do not fall
    falls: float  # steps that do not rise
    fractions: float
    low: float
    high: float


def judge(columns: Sequence[Column], rows: int, samples: Iterable[Floats]) -> list[Verdict]:
    """`samples` are runs of consecutive rows."""
    sums, sampled = np.zeros((7, len(columns))), 0
    low, high = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    for cells in samples:
        step = np.diff(cells)
        found = (
            cells == cells,
            step == step,
            step == 1,
            step == -1,
            step >= 0,
            step <= 0,
            cells > np.floor(cells),
        )
        sums += [mask.sum(axis=1) for mask in found]
        sampled += cells.shape[1]
        low = np.fmin(low, np.fmin.reduce(cells, axis=1))
        high = np.fmax(high, np.fmax.reduce(cells, axis=1))
    trends = np.array([*sums[:2], sums[2:4].max(axis=0), *sums[4:], low, high]).T.tolist()
    return [
        _judge(column, _Trend(*trend), column.texts * sampled > trend[0] * rows, rows)
        for column, trend in zip(columns, trends, strict=True)
    ]


def _judge(column: Column, trend: _Trend, is_text: bool, rows: int) -> Verdict:
    if column.name == ROW_NUMBER:
        return Verdict.UNNAMED if is_text else Verdict.COUNTER
    if re.fullmatch(r"\(column \d+\)", column.name):
        return Verdict.UNNAMED
    if is_text and (verdict := judge_text(column, rows)):
        return verdict
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name))).lower()
    one_way = max(trend.rises, trend.falls)
    runs_on = trend.steps >= 2 and one_way >= 0.95 * trend.steps and trend.high > trend.low
    in_epoch = any(1.2e9 * unit < trend.low <= trend.high < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    if (
        _STAMP_NAME.fullmatch(words)
        or (_CLOCK_NAME.fullmatch(words) and (in_epoch or runs_on))
        or (in_epoch and runs_on and not _METER_NAME.search(words))
    ):
        return Verdict.CLOCK
    if trend.fractions:
        return Verdict.USABLE
    # The hour and the minute also go in steps of one, but soon start again.
    is_cycle = one_way < trend.steps and trend.high - trend.low <= 60 and not ROW_NUMBER_NAME.fullmatch(words)
    if trend.ones >= max(4, 0.9 * trend.steps, 0.8 * trend.numbers) and not is_cycle:
        return Verdict.COUNTER
    return Verdict.NAMED_ID if _ID_NAME.fullmatch(words) else Verdict.USABLE


def has_units(column: Column, at_least: int) -> bool:
    with_unit = sum(_WITH_UNIT.fullmatch(label) is not None for label in column.labels.values())
    return with_unit >= max(at_least, 0.9 * len(column.labels))


def judge_text(column: Column, rows: int) -> Verdict:
    labels = list(column.labels.values())
    if 2 * column.timestamps > column.texts:
        return Verdict.TIMESTAMP
    if any(map(_IDENTIFIER.fullmatch, labels)):
        return Verdict.IDENTIFIER
    if has_units(column, 13):
        return Verdict.UNITS
    # Labels must repeat, unless there are hardly any rows.
    if column.crowded or len(labels) > min(MAX_CATEGORIES, max(2 * (column.texts == rows), column.texts / 2)):
        return Verdict.VARIED
    # Remarks among a repeated "ok": several words, written once.
    remarks = [label for code, label in column.labels.items() if column.counts[code] == 1 and " " in label]
    if len(remarks) > max(2, len(labels) / 2) or any(len(label.split()) > 4 for label in remarks):
        return Verdict.FREE_TEXT
    return Verdict.FREE_TEXT if any(len(label) > 80 for label in labels) else Verdict.USABLE
