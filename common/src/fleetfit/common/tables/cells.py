"""A cell is one float64: a number, or a NaN whose spare bits say which text it was.

So a column needs no type until the fleet has agreed on one, a stray word does not spoil a column of
numbers, and equal labels have equal bits in every file on every device. Those bits are the cell's code.
Blocks of cells are (columns, rows).
"""

import re
import struct
import unicodedata
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from fleetfit.common.arrays import Floats, Integers

MISSING = 0x7FF8 << 48
TIMESTAMP = MISSING + 1
OTHER_TEXT = MISSING + 2  # text that is not worth telling apart
_LABEL = MISSING + (1 << 50)
LARGEST = 1e100  # beyond it squares overflow, and no sensor means it

_WORDS = {"true": 1.0, "false": 0.0}
_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null"}
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.I | re.A)
_NEGATIVE = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-")
_WITH_POINT = re.compile(r"[+-]?[1-9]\d{0,2}([,' ]\d{3})+(\.\d*)?", re.A)
_WITH_COMMA = re.compile(r"[+-]?(([1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?|\d*,\d+(e[+-]?\d+)?)", re.I | re.A)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIMESTAMP = re.compile(
    rf"""\[?([a-z]{{3,9}},?\ )?(
        \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]\d{{4}} | \d\d?/\d\d?/\d\d | \d\d[-.]\d\d[-.]\d\d
        | (19|20)\d\d-[01]\d$ | \d{{8}}[T_ -]\d{{4,6}} | \d\d?:\d\d(?=$|:\d\d($|[^:])|[ .,]|[ap]m)
        | \d\d?[-/ ]{_MONTH}[-/, ]+\d{{2,4}} | {_MONTH}\ +\d\d?,?\ \d{{2,4}}
    )(?![\d-]|\.\d+\.)""",
    re.I | re.X,
)


def name_key(name: str) -> str:
    """Columns whose names have the same key are the same column."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().replace("\xa0", " "))


def readings(text: str) -> tuple[float | None, float | None]:
    """The number that `text` is with a decimal point, and with a decimal comma."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    point = comma = None
    if _PLAIN.fullmatch(text):
        point = float(text)
        if "." not in text:
            return point, point
    elif _WITH_POINT.fullmatch(text):
        point = float(re.sub("[,' ]", "", text))
    elif (word := _WORDS.get(text.lower())) is not None:
        return word, word
    if _WITH_COMMA.fullmatch(text):
        comma = float(re.sub("[.' ]", "", text).replace(",", "."))
    return point, comma


def is_number(text: str) -> bool:
    return readings(text) != (None, None)


def is_gap(text: str) -> bool:
    return text.lower() in _GAPS


def is_timestamp(text: str) -> bool:
    return _TIMESTAMP.match(text) is not None


def is_total(text: str) -> bool:
    return re.fullmatch(r"(grand )?totals?:?|sum:?", text.strip(), re.I) is not None


def is_error_word(text: str) -> bool:
    """What a logger or a spreadsheet writes where a number should be."""
    return re.fullmatch(r"err(or)?|#.*[!?]|[?-]+|[+-]?inf(inity)?|none", text, re.I) is not None


def number_code(value: float) -> int:
    if not abs(value) <= LARGEST:
        return OTHER_TEXT
    code: int = struct.unpack("q", struct.pack("d", value + 0.0))[0]
    return code


def text_code(text: str) -> int:
    if is_gap(text):
        return MISSING
    if is_timestamp(text):
        return TIMESTAMP
    # OK and ok are one label, but single letters may be told apart by their case.
    key = name_key(text) if len(text) > 1 else text
    return _LABEL + int.from_bytes(blake2b(key.encode(errors="replace"), digest_size=6).digest())


def label_number(label: str) -> float | None:
    """The value of a label or of a `--missing` spelling. Neither has its digits grouped."""
    point, comma = readings(label)
    return comma if point is None or (comma is not None and "," in label) else point


def label_code(label: str) -> int:
    number = label_number(label := tidy(label))
    return text_code(label) if number is None else number_code(number)


def label_order(label: str) -> tuple[bool, float, str]:
    number = label_number(label)
    return number is None, number or 0.0, label


def codes(cells: Floats) -> Integers:
    return cells.view(np.int64)


def distinct(values: Integers) -> Integers:
    """As np.unique, which would load another megabyte of numpy into an agent."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def settle(numbers: Floats) -> Floats:
    """Makes cells of any floats, in place: one zero, one NaN, and no infinity."""
    with np.errstate(invalid="ignore"):
        numbers += 0.0
    if numbers.size and not (numbers.min() >= -LARGEST and numbers.max() <= LARGEST):
        codes(numbers)[np.isnan(numbers)] = MISSING
        codes(numbers)[np.abs(numbers) > LARGEST] = OTHER_TEXT
    return numbers


def blank_out(cells: Floats, spellings: Sequence[str]) -> None:
    for spelling in spellings:
        codes(cells)[codes(cells) == label_code(spelling)] = MISSING


def spell(value: float, example: str = "") -> str:
    """A number, written in the manner of `example`: such as 1.0, 007, +1 or True."""
    plain = str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    if example.lower() in _WORDS and value in (0, 1):
        word = "true" if value else "false"
        return word.upper() if example.isupper() else word.title() if example.istitle() else word
    manner = re.fullmatch(r"(\+?)-?(\d+)(?:([.,])(\d+))?", example)
    if not manner:
        return plain
    sign, whole, mark, decimals = manner.groups("")
    width = len(example) if whole.startswith("0") and len(whole) > 1 else 1
    text = f"{value:{sign}0{width}.{len(decimals) if decimals.endswith('0') else 0}f}"
    return (text if float(text) == value else plain).replace(".", mark or ".")
