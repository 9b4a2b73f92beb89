"""Rows of JSON Lines. Nested values become columns such as `sensor.temperature` and `axes.0`."""

import json
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.tables.columns import AmbiguousNumberError, UnreadableError, from_values
from fleetfit.common.tables.header import check_names
from fleetfit.common.tables.parsing import Progress

_BLOCK_CELLS = 1 << 19
_DECODER = msgspec.json.Decoder(dict[str, Any])


class JsonLinesReader:
    def __init__(self, progress: Progress, wanted: Collection[str] | None) -> None:
        self._progress = progress
        self._wanted = wanted

    def blocks(self, piece: bytes, first_line: int) -> Iterator[Floats]:
        progress = self._progress
        records = self._records(piece, first_line)
        names = list(dict.fromkeys(chain.from_iterable(records)))
        for name in names:
            check_names([name], first_line)
        places = progress.place(names, self._wanted, first_line)
        step = _BLOCK_CELLS // max(1, len(progress.columns))
        for start in range(0, len(records), step):
            some = records[start : start + step]
            columns: dict[int, list[object]] = {}
            for name, place in zip(names, places, strict=True):
                if place >= 0:
                    values = [record.get(name) for record in some]
                    columns[place] = _merge(columns[place], values, name) if place in columns else values
            block = np.full((len(progress.columns), len(some)), np.nan)
            for place, values in columns.items():
                column = progress.columns[place]
                if not column.example and any(type(value) is bool for value in values[:50]):
                    column.example = "true"
                try:
                    block[place] = from_values(column, values, progress.notation)
                except AmbiguousNumberError as error:
                    line = first_line + piece.count(b"\n", 0, max(0, piece.find(error.text.encode())))
                    raise UnreadableError(str(error), line) from None
            yield block

    def _records(self, piece: bytes, first_line: int) -> list[dict[str, Any]]:
        records = []
        for number, line in enumerate(piece.split(b"\n"), first_line):
            if line.strip() and not line.startswith((b"#", b"//")):
                try:
                    record = _decode(line)
                    nested = b"[" in line or line.count(b"{") > 1
                    records.append(dict(_flatten(record.items(), "")) if nested else record)
                except (ValueError, RecursionError):
                    self._progress.drop(number)
        return [record for record in records if record]


def _decode(line: bytes) -> dict[str, Any]:
    try:
        return _DECODER.decode(line)
    except msgspec.DecodeError:
        record = json.loads(line.rstrip(b", "))  # takes NaN, which Python's loggers write
        if not isinstance(record, dict):
            raise ValueError("not an object") from None
        return record


def _flatten(items: Iterable[tuple[object, object]], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in items:
        if isinstance(value, dict | list):
            yield from _flatten(
                value.items() if isinstance(value, dict) else enumerate(value), f"{prefix}{key}."
            )
        else:
            yield f"{prefix}{key}", value


def _merge(values: list[object], others: list[object], name: str) -> list[object]:
    """One column from two spellings of its name."""
    pairs = list(zip(values, others, strict=True))
    if any(value is not None and other is not None for value, other in pairs):
        raise UnreadableError(
            f"a record has two keys that differ from '{name}' only in case or spaces: rename one"
        )
    return [other if value is None else value for value, other in pairs]
