"""A file as pieces of UTF-8 that end with a whole line, whatever its compression and encoding."""

import codecs
import gzip
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from io import BufferedIOBase, BufferedReader
from pathlib import Path

import psutil

from fleetfit.common.tables.columns import UnreadableError
from fleetfit.common.tables.limits import MAX_LINE_BYTES

PIECE_BYTES = 1 << 18
_WINDOWS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949", "cp950"]
_NOT_TEXT = re.compile(rb"PK\x03|\xd0\xcf\x11|PAR1|SQLite format|\x93NUMPY|%PDF|BZh\d1|\xfd7z|\x28\xb5\x2f")
_SETTLING_SECONDS = 0.5


class LongLineError(Exception):
    pass


def pieces(file: BufferedReader) -> Iterator[bytes]:
    """Only the last piece can lack its line end. A file that grows gives the same pieces up to there."""
    rest, encoding = b"", ""
    for chunk in _chunks(file):
        data = rest + chunk
        if len(data) > MAX_LINE_BYTES:
            data = _without_padding(data)
        if cut := last_line_end(data):
            piece, encoding = _utf8(data[:cut], encoding)
            yield piece
        rest = data[cut:]
    if rest:
        yield _utf8(rest, encoding)[0]


def _chunks(file: BufferedReader) -> Iterator[bytes]:
    stream: BufferedIOBase = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    chunk = stream.read(PIECE_BYTES)
    if _NOT_TEXT.match(chunk):
        raise UnreadableError("it is not text: export it as CSV")
    encoding = _wide_encoding(chunk[:400])
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    while chunk:
        yield decoder.decode(chunk).encode() if decoder else chunk
        # Stopping at the first short read keeps the pieces the same when the file is read again.
        chunk = stream.read(PIECE_BYTES) if len(chunk) == PIECE_BYTES else b""


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf_32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf_16"
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) // 4:
        return "utf_16_be" if even > odd else "utf_16_le"
    return None


def _code_page(sample: bytes) -> str:
    from charset_normalizer import from_bytes  # an agent with UTF-8 logs saves its memory

    matches = from_bytes(sample, cp_isolation=_WINDOWS, threshold=1.0)
    # A few accents fit many code pages equally well: take the commonest.
    ranked = [
        (round(match.chaos, 1), _WINDOWS.index(name), name)
        for match in matches
        for name in match.could_be_from_charset
        if name in _WINDOWS
    ]
    if not ranked:
        raise UnreadableError("it is not text in a known encoding: save it as UTF-8")
    return min(ranked)[2]


def _utf8(piece: bytes, encoding: str) -> tuple[bytes, str]:
    if b"\r" in piece:
        piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    piece = piece.removeprefix(codecs.BOM_UTF8)
    if piece.isascii():
        return piece, encoding
    text = piece.decode(errors="replace")
    broken = text.count("\ufffd")
    # A character torn by a power cut does not make the rest another encoding.
    if 3 * broken <= len(text) - len(text.encode("ascii", "ignore")):
        return text.replace("\ufeff", "").encode(), encoding
    if not encoding:
        sample = b"\n".join(dict.fromkeys(line for line in piece.split(b"\n") if not line.isascii()))
        encoding = _code_page(sample[:20_000].rpartition(b"\n")[0] or sample)
    return piece.decode(encoding, "replace").encode(), encoding


def _without_padding(data: bytes) -> bytes:
    if data.endswith(b"\0"):
        data = data.rstrip(b"\0") + b"\0"
    if len(data) > MAX_LINE_BYTES and not any(end in data[:MAX_LINE_BYTES] for end in (b"\n", b"\r")):
        raise LongLineError
    return data


def last_line_end(data: bytes) -> int:
    """Outside quotes, if there is such a line end nearby."""
    end = b"\n" if b"\n" in data else b"\r"
    last = cut = data.rfind(end) + 1
    quotes = data.count(b'"', 0, cut) if b'"' in data else 0
    for _ in range(100):
        if quotes % 2 == 0:
            break
        before = data.rfind(end, 0, max(cut - 1, 0)) + 1
        quotes, cut = quotes - data.count(b'"', before, cut), before
    return cut if quotes % 2 == 0 and cut else last


def is_being_written(path: Path, size: int) -> bool:
    """Whether the file grows beyond `size` in a moment, or a process holds it open for writing."""
    age = time.time() - path.stat().st_mtime
    if 0 <= age < _SETTLING_SECONDS:
        time.sleep(_SETTLING_SECONDS - age)
    if path.stat().st_size != size:
        return True
    if age > 86_400:
        return False
    # One look at the processes serves a whole folder of older files.
    now = time.monotonic()
    return os.path.realpath(path) in _open_for_writing(now if age < 5 else now // 5)


@lru_cache(maxsize=1)
def _open_for_writing(_when: float) -> set[str]:
    paths: set[str] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            paths.update(file.path for file in process.open_files() if getattr(file, "mode", "r") != "r")
    return paths
