"""A file as pieces of UTF-8 that end with a whole line, whatever its compression and encoding."""

import codecs
import gzip
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase, BufferedReader
from pathlib import Path

from fleetfit.common.tables.columns import UnreadableError
from fleetfit.common.tables.limits import MAX_LINE_BYTES

PIECE_BYTES = 1 << 19
_WIDE = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_WINDOWS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949", "cp950"]
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"SQLite format", b"\x93NUMPY", b"%PDF", b"\x89", b"BZh9",
             b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # fmt: skip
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
    if chunk.startswith(_NOT_TEXT):
        raise UnreadableError("it is not text: export it as CSV")
    head, decoder = chunk[:400], None
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or head.count(b"\0,") + head.count(b"\0\n") > 1 \
            or (head.count(0) > len(head) // 4 and b"\0\0" not in head):  # fmt: skip
        decoder = codecs.getincrementaldecoder(_detect(head[: len(head) // 4 * 4], _WIDE))("replace")
    chunk = chunk.removeprefix(codecs.BOM_UTF8)
    while chunk:
        yield decoder.decode(chunk).encode() if decoder else chunk
        chunk = stream.read(PIECE_BYTES)


def _detect(sample: bytes, encodings: list[str]) -> str:
    from charset_normalizer import from_bytes  # an agent with UTF-8 logs saves its memory

    matches = from_bytes(sample, cp_isolation=encodings, threshold=1.0)
    # A few accents fit many code pages equally well: take the commonest.
    ranked = [
        (round(match.chaos, 1), encodings.index(name), name)
        for match in matches
        for name in match.could_be_from_charset
        if name in encodings
    ]
    if not ranked:
        raise UnreadableError("it is not text in a known encoding: save it as UTF-8")
    return min(ranked)[2]


def _utf8(piece: bytes, encoding: str) -> tuple[bytes, str]:
    if b"\r" in piece:
        piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if piece.isascii():
        return piece, encoding
    text = piece.decode(errors="replace")
    broken = text.count("\ufffd")
    # A character torn by a power cut does not make the rest another encoding.
    if 3 * broken <= len(text) - len(text.encode("ascii", "ignore")):
        return text.replace("\ufeff", "").encode(), encoding
    if not encoding:
        sample = b"\n".join(dict.fromkeys(line for line in piece.split(b"\n") if not line.isascii()))
        encoding = _detect(sample[:20_000].rpartition(b"\n")[0] or sample, _WINDOWS)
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
    import psutil

    age = time.time() - path.stat().st_mtime
    if 0 <= age < _SETTLING_SECONDS:
        time.sleep(_SETTLING_SECONDS - age)
    if path.stat().st_size != size:
        return True
    if age > 86_400:
        return False
    name = os.path.realpath(path)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(file.path == name and getattr(file, "mode", "r") != "r" for file in process.open_files()):
                return True
    return False
