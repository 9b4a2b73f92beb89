"""Reads one file, a piece at a time, and can go on where an earlier reading stopped."""

import copy
import re
import zlib
from collections.abc import Collection, Iterator
from gzip import BadGzipFile
from itertools import islice
from pathlib import Path

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.memory import keep_freed_memory
from fleetfit.common.tables import text
from fleetfit.common.tables.columns import UnreadableError
from fleetfit.common.tables.delimited import DelimitedReader
from fleetfit.common.tables.json_lines import JsonLinesReader
from fleetfit.common.tables.limits import MAX_LINE_BYTES
from fleetfit.common.tables.parsing import Progress

_JSON = "{"
_LOOKS_LIKE_JSON = re.compile(rb'^\s*\{\s*"[^\n]*\}[ ,]*$', re.M)


class FileReader:
    """`wanted` holds the keys of the only columns to read."""

    def __init__(self, path: Path, wanted: Collection[str] | None = None) -> None:
        self._path = path
        self._wanted = wanted
        self.progress = Progress()
        self.checkpoint: Progress | None = None  # before the end of the file, which growth changes

    def resume(self, checkpoint: Progress) -> bool:
        """Takes up `checkpoint` if the file still begins with what was read then."""
        checksum = 0
        try:
            with self._path.open("rb") as file:
                for piece in islice(text.pieces(file), checkpoint.pieces):
                    checksum = zlib.crc32(piece, checksum)
        except (OSError, EOFError, zlib.error, UnreadableError, text.LongLineError):
            return False
        if checksum == checkpoint.checksum:
            self.progress = copy.deepcopy(checkpoint)
        return checksum == checkpoint.checksum

    def blocks(self) -> Iterator[Floats]:
        """Cells for the columns of `progress`, which later blocks may add to."""
        progress = self.progress
        piece = last_line = b""
        keep_freed_memory()
        try:
            with self._path.open("rb") as file:
                for following in islice(text.pieces(file), progress.pieces, None):
                    if piece and not following.endswith(b"\n"):
                        last_line += following
                        continue
                    yield from self._read(piece)
                    piece = following
                self.checkpoint = copy.deepcopy(progress) if progress.pieces else None
                if last_line and file.seekable():
                    progress.held_back = text.is_being_written(self._path, file.tell())
            piece += b"" if progress.held_back else last_line
            yield from self._read(piece and piece.removesuffix(b"\n") + b"\n")
        except text.LongLineError:
            cause = f"it is longer than the limit of {MAX_LINE_BYTES >> 20} MB: is this a table?"
            raise UnreadableError(cause, progress.lines + piece.count(b"\n") + 1) from None
        except (EOFError, zlib.error, BadGzipFile):
            raise UnreadableError("its compressed data is cut short or damaged") from None
        except OSError as error:
            raise UnreadableError(error.strerror or "it cannot be read") from None
        if progress.damaged > 3 + progress.rows // 20:
            raise self._too_damaged()

    def _read(self, piece: bytes) -> Iterator[Floats]:
        if not piece:
            return
        progress = self.progress
        progress.pieces += 1
        progress.checksum = zlib.crc32(piece, progress.checksum)
        first_line = progress.lines + 1
        progress.lines += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
        tail = piece[-10_000:]
        progress.last_filled = progress.lines + 1 - tail.count(b"\n", len(tail.rstrip()))
        if b"\0" in piece:
            piece = self._without_torn_lines(piece, first_line)
        delimited = DelimitedReader(progress, self._wanted)
        if not progress.separator:
            if piece.isspace():
                return
            if re.match(rb"\s*(\[\s*[{\[]|\{\s*\n)", piece):
                raise UnreadableError(
                    "it is one JSON document: write one object a line (JSON Lines)", first_line
                )
            if _LOOKS_LIKE_JSON.search(piece, 0, piece.find(b"\n", 1000) + 1 or len(piece)):
                progress.separator = _JSON
            else:
                skipped = delimited.start(piece)
                piece, first_line = b"".join(piece.split(b"\n", skipped)[skipped:]), first_line + skipped
        reader = JsonLinesReader(progress, self._wanted) if progress.separator == _JSON else delimited
        for block in reader.blocks(piece, first_line):
            progress.rows += block.shape[1]
            yield block
        if progress.damaged > 1000 + progress.rows:
            raise self._too_damaged()

    def _without_torn_lines(self, piece: bytes, first_line: int) -> bytes:
        """A power cut leaves the start of a line, then NULs, then whatever was written after the restart."""
        lines = re.sub(rb'(?<=[^\0\n])\0++(?=[,;\t|]|"[,;\t|\n])', b"", piece).split(b"\n")  # padded cells
        for at, line in enumerate(lines):
            if b"\0" in line:
                self.progress.drop(first_line + at)
                lines[at] = line.rpartition(b"\0")[2]
        return b"\n".join(lines)

    def _too_damaged(self) -> UnreadableError:
        progress = self.progress
        fault = "is not a JSON object" if progress.separator == _JSON else (
            f"does not have the header's {len(progress.fields)} fields"
        )  # fmt: skip
        return UnreadableError(
            f"it {fault}, like {progress.damaged - 1:,} more: repair or remove those lines",
            progress.first_damaged,
        )


def damage_note(progress: Progress) -> str | None:
    if not progress.damaged:
        return None
    if progress.damaged == 1:
        return f"dropped line {progress.first_damaged}, which is cut short or not a row"
    lines = f"{progress.damaged:,} lines that are cut short or not rows"
    return f"dropped {lines}, the first being line {progress.first_damaged}"
