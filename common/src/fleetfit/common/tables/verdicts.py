"""Which columns are no features, judged on the device so that their values need not leave it."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.tables.columns import Column
from fleetfit.common.tables.header import ROW_NUMBER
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
    Verdict.CLOCK: "a timestamp, written as a number",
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
_CLOCK_NAME = re.compile(
    r"(.* )?(timestamp|datetime|epoch|unixtime)( .*)?|\w+ed at"
    r"|((unix|utc|local|date|log|event) )?(time|ts|date|millis)( (stamp|utc|s|ms|us|ns|sec|seconds))?"
)


def judge(columns: Sequence[Column], rows: int, samples: Iterable[Floats]) -> list[Verdict]:
    """`samples` are runs of consecutive rows."""
    steps, ones, rises, numbers = np.zeros((4, len(columns)))
    sampled = 0
    low, high = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    whole = np.ones(len(columns), bool)
    for cells in samples:
        change = np.diff(cells)
        steps += (change == change).sum(axis=1)
        ones += (change == 1).sum(axis=1)
        rises += (change >= 0).sum(axis=1)
        numbers += (cells == cells).sum(axis=1)
        sampled += cells.shape[1]
        whole &= ~(cells > np.floor(cells)).any(axis=1)
        low, high = np.fmin(low, np.fmin.reduce(cells, axis=1)), np.fmax(high, np.fmax.reduce(cells, axis=1))
    verdicts = []
    for at, column in enumerate(columns):
        words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name))).lower()
        rising = steps[at] >= 2 and rises[at] >= 0.95 * steps[at] and high[at] > low[at]
        in_epoch = any(1.2e9 * unit < low[at] <= high[at] < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
        # The hour and the minute also go in steps of one, but soon start again.
        counts = (
            steps[at] >= 4
            and ones[at] >= 0.9 * steps[at]
            and (rises[at] == steps[at] or high[at] - low[at] > 60)
        )
        if column.name == ROW_NUMBER:
            verdict = Verdict.COUNTER if numbers[at] else Verdict.UNNAMED
        elif re.fullmatch(r"\(column \d+\)", column.name):
            verdict = Verdict.UNNAMED
        elif column.texts > numbers[at] * rows / max(sampled, 1) and (found := _judge_text(column)):
            verdict = found
        elif (in_epoch and rising) or (_CLOCK_NAME.fullmatch(words) and (in_epoch or rising)):
            verdict = Verdict.CLOCK
        elif counts and whole[at]:
            verdict = Verdict.COUNTER
        else:
            verdict = Verdict.NAMED_ID if _ID_NAME.fullmatch(words) and whole[at] else Verdict.USABLE
        verdicts.append(verdict)
    return verdicts


def _judge_text(column: Column) -> Verdict:
    labels = list(column.labels.values())
    if 2 * column.timestamps > column.texts:
        return Verdict.TIMESTAMP
    if any(map(_IDENTIFIER.fullmatch, labels)):
        return Verdict.IDENTIFIER
    with_unit = [label for label in labels if _WITH_UNIT.fullmatch(label)]
    if len(with_unit) > max(12, 0.9 * len(labels)):
        return Verdict.UNITS
    if column.crowded or len(labels) > min(MAX_CATEGORIES, max(2, column.texts / 2)):
        return Verdict.VARIED
    if any(len(label) > 60 or len(label.split()) > 6 for label in labels):
        return Verdict.FREE_TEXT
    return Verdict.USABLE
