"""Finds a delimited file's separator and its header, below any title."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

import msgspec

from fleetfit.common.tables import cells
from fleetfit.common.tables.columns import UnreadableError
from fleetfit.common.tables.limits import MAX_COLUMNS, MAX_LINE_BYTES

ROW_NUMBER = "(row number)"
ROW_NUMBER_NAME = re.compile(r"id|index|idx|row|line|record|sample|counter|n|no|nr|seq(uence)?")
_SEPARATORS = "\t;|,"  # the comma last: it is also a decimal mark
_UNIT = re.compile(
    r"[\[(].*[\])]|.{0,4}[°%/].{0,4}|(?i:deg ?[cf]|ppm|lux|rpm|m?bar)|[mkhµ]?(s|V|A|Wh?|Pa|Hz|g)"
)
_SAMPLE_ROWS = 300
_SAMPLE_CELLS = 20_000

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))


class Header(msgspec.Struct, frozen=True):
    separator: str
    names: list[str]  # one for each field of a row; empty for a field that is not read
    lines: int  # up to the first row
    sample: list[list[str]]


def find_header(lines: Sequence[str]) -> Header:
    samples = {separator: _sample(lines, separator) for separator in _SEPARATORS}
    shares = {separator: _regularity(sample) for separator, sample in samples.items()}
    best = max(shares.values())
    errors: dict[str, UnreadableError] = {}
    for separator in _SEPARATORS:
        if best and shares[separator] >= 0.7 * best:
            try:
                header = _header(samples[separator], separator, lines)
            except UnreadableError as error:
                errors[separator] = error
                continue
            # Names that hold a likelier separator are a row of readings, which must not leave the device.
            if not any(refused in name for refused in errors for name in header.names):
                return header
    # A single column, perhaps with decimal commas.
    single = _sample(lines, ";")
    if errors and not (single and re.fullmatch(r"[^,;|\t]+", ";".join(single[0][1]))
                       and all(cells.is_number(row[0]) for _, row in single[1:])):  # fmt: skip
        raise next(iter(errors.values()))
    return _header(single, ";", lines)


def _sample(lines: Sequence[str], separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    sample, size = [], 0
    for row in islice((row for row in reader if "".join(row).strip()), _SAMPLE_ROWS):
        sample.append((reader.line_num, [cell.strip() for cell in row]))
        size += len(row)
        if size > _SAMPLE_CELLS and len(sample) >= 12:
            break
    return sample


def _width(rows: Sequence[list[str]]) -> tuple[int, int]:
    """The commonest number of fields above one, and how many rows have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _regularity(sample: list[tuple[int, list[str]]]) -> float:
    rows = [row for _, row in sample]
    return _width(rows)[1] if 3 * sum(len(row) > 1 for row in rows[-20:]) >= len(rows[-20:]) else 0


def _is_value(text: str) -> bool:
    return bool(text) and (cells.is_number(text) or cells.is_timestamp(text))


def _header(sample: list[tuple[int, list[str]]], separator: str, lines: Sequence[str]) -> Header:
    if not sample:
        raise UnreadableError("it has no header: the first line should name the columns")
    rows = [row for _, row in sample]
    width = _width(rows)[0]
    full = [row for row in rows if len(row) == width] or rows
    body = full[len(full) // 2 :]
    used = [any(column) for column in zip(*body, strict=False)]
    usual = sorted(sum(map(_is_value, row)) for row in body[-9:])[(len(body[-9:]) - 1) // 2]
    needed = max(min(2, sum(used)), (sum(used) + 1) // 2)

    def is_data(row: list[str]) -> bool:
        return len(row) >= min(width, 3) and 2 * sum(map(_is_value, row)) > usual and _filled(row) >= needed

    wide = [index for index, row in enumerate(rows) if _filled(row) >= needed and len(row) >= sum(used) - 1]
    if not wide:
        raise UnreadableError("no line names the columns of the rows below it", sample[0][0])
    first = next((index for index in wide if is_data(rows[index])), len(rows)) if usual else 0
    # Neither a title with more commas than the table, nor a first row without a single reading.
    above = [
        index
        for index in wide
        if index < first
        and (index + 1 == len(rows) or not any(rows[index][width:]))
        and (index == wide[0] or not _is_like(rows[index], body))
    ]
    if above:
        at = max(above, key=lambda index: (len(set(rows[index]) - {""}), not _has_units(rows[index]), index))
    else:
        at = wide[0]
        if usual and not _names_numbers(rows[at], body):
            raise UnreadableError("it has no header: add a line that names the columns", sample[at][0])
    below = rows[at + 1 :]
    last = at + 1 if usual and len(below) > 1 and _is_units(below[0], body) else at
    is_quoted = lines[sample[-1][0] - 1].startswith('"')
    names = _names(rows[at], rows[last + 1 :], sample[at][0], is_quoted)
    return Header(separator, names, sample[last][0], rows[last + 1 :])


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_like(row: list[str], body: list[list[str]]) -> bool:
    repeats = any(text and text == below for other in body for text, below in zip(row, other, strict=False))
    return repeats or any(cells.is_error_word(text) for text in row if text != "-")  # a dash is "no unit"


def _has_units(row: list[str]) -> bool:
    return 2 * sum(_UNIT.fullmatch(text) is not None for text in row) >= len(row)


def _names_numbers(row: list[str], body: list[list[str]]) -> bool:
    """Whether a row that is mostly numbers is a header all the same, as in 0,1,2,label."""
    numbers = [number for text in row if (number := cells.label_number(text)) is not None]
    words = [text for text in row if text and not cells.is_number(text)]
    seen = {text for other in body for text in other}
    if any(text in seen or cells.is_timestamp(text) or cells.is_gap(text) for text in words):
        return False
    counts = numbers == [numbers[0] + step for step in range(len(numbers))] if len(numbers) > 1 else False
    heads_values = any(
        text in words and all(_is_value(other[at]) for other in body if at < len(other))
        for at, text in enumerate(row)
    )
    return numbers == sorted(set(numbers)) and (
        heads_values or (counts and (bool(words) or len(numbers) > 3))
    )


def _is_units(row: list[str], body: list[list[str]]) -> bool:
    over_values = [text for text, below in zip(row, body[-1], strict=False) if _is_value(below)]
    words = {text for text in over_values if not cells.is_gap(text)}
    return not any(map(_is_value, row)) and bool(words) and not _is_like(row, body)


def _names(header: list[str], rows: list[list[str]], line: int, is_quoted: bool) -> list[str]:
    header = [header[0].lstrip("# ") or header[0], *header[1:]]
    width = _width(rows)[0] if len(header) > 1 or _width(rows)[1] > len(rows) / 2 else 1
    if 2 * sum(len(row) == len(header) for row in rows) >= len(rows) > 0:
        width = len(header)
    rows = [row for row in rows if len(row) == width]
    used = [any(column) for column in zip(*rows, strict=True)]
    if any(used[len(header) :]):
        if width != len(header) + 1 or not _are_row_names([row[0] for row in rows], header[0], is_quoted):
            cause = f"the header names {len(header)} columns but the rows have {width} fields"
            raise UnreadableError(f"{cause}: name every column, and quote any separator within a value", line)
        header = ["", *header]
    names = [
        name or ("" if at >= len(used) or not used[at] else f"(column {at + 1})" if at else ROW_NUMBER)
        for at, name in enumerate(header)
    ]
    while names and not names[-1]:
        names.pop()
    check_names(names, line)
    return names


def _are_row_names(texts: list[str], first_name: str, is_quoted: bool) -> bool:
    """As R writes them: a field before the named ones. Otherwise the header may lack its last name."""
    if ROW_NUMBER_NAME.fullmatch(cells.name_key(first_name)) or any(map(cells.is_timestamp, texts)):
        return False
    numbers = [int(text) for text in texts if text.isdecimal() and len(text) < 10]
    ones = sum(after == before + 1 for before, after in pairwise(numbers))
    return 2 * ones >= len(texts) - 1 or (is_quoted and len(set(texts)) == len(texts))


def check_names(names: Sequence[str], line: int | None) -> None:
    if len(names) > MAX_COLUMNS:
        raise UnreadableError(f"it has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}", line)
    seen: dict[str, int] = {}
    for at, name in enumerate(names, 1):
        if len(name) > 200 or re.search(r"[\x00-\x08\x0e-\x1f]", name):
            raise UnreadableError(f"column {at} has no usable name: is this a table with a header?", line)
        if name and (first := seen.setdefault(cells.name_key(name), at)) != at:
            raise UnreadableError(f"columns {first} and {at} have the same name: rename one", line)
