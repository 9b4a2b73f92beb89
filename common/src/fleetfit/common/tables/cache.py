"""Parsed files, kept in a folder so that only new lines are parsed.

Blocks are appended to one file, and the index that points to them is replaced only once they are on disk.
So a crash or a full disk leaves the last state whole.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import msgspec

from fleetfit.common.tables.blocks import Block, BlockFile, Extent
from fleetfit.common.tables.columns import UnreadableError
from fleetfit.common.tables.parsing import Progress
from fleetfit.common.tables.reader import FileReader
from fleetfit.common.version import __version__

_VERSION = f"1 {__version__}"  # another release may read the same file differently
_SPARE_BYTES = 1 << 24


class Entry(msgspec.Struct, array_like=True):
    stamp: tuple[int, int, int]  # the file's size and times of change
    progress: Progress
    checkpoint: Progress | None = None
    extents: list[Extent] = []
    problem: str | None = None


class _Index(msgspec.Struct):
    version: str
    cells: str  # the name of the BlockFile
    entries: dict[str, Entry]


class Cache:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._old = self._load_index()
        self._entries: dict[str, Entry] = {}
        self.file = BlockFile(folder / self._old.cells)
        self._size = self.file.size

    def _load_index(self) -> _Index:
        with suppress(OSError, msgspec.DecodeError):
            index = msgspec.msgpack.decode((self._folder / "index").read_bytes(), type=_Index)
            ends = (
                extent.offset + extent.size for entry in index.entries.values() for extent in entry.extents
            )
            if index.version == _VERSION and (self._folder / index.cells).stat().st_size >= max(
                ends, default=0
            ):
                return index
        return _Index(_VERSION, _new_name(), {})

    def read(self, path: Path, status: os.stat_result) -> Entry:
        """A file is known by its inode, which it keeps when rotation renames it."""
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        key = f"{status.st_dev}:{status.st_ino}"
        entry = self._old.entries.get(key)
        if entry is None or entry.stamp != stamp or entry.progress.held_back:
            entry = self._parse(path, stamp, entry)
        self._entries[key] = entry
        return entry

    def _parse(self, path: Path, stamp: tuple[int, int, int], before: Entry | None) -> Entry:
        reader = FileReader(path)
        extents: list[Extent] = []
        if before and before.checkpoint and reader.resume(before.checkpoint):
            rows = 0
            extents = [
                extent for extent in before.extents if (rows := rows + extent.rows) <= reader.progress.rows
            ]
        try:
            extents += [self.file.append(Block.of(cells)) for cells in reader.blocks()]
        except UnreadableError as error:
            # A file that could not even be opened is tried again.
            return Entry(stamp, Progress(held_back=not reader.progress.pieces), problem=str(error))
        return Entry(stamp, reader.progress, reader.checkpoint, extents)

    def commit(self) -> None:
        """Forgets the files that were not read this time."""
        if self._entries == self._old.entries and self.file.size == self._size:
            return
        entries = self._entries.values()
        if self.file.size > _SPARE_BYTES + 2 * sum(
            extent.size for entry in entries for extent in entry.extents
        ):
            fresh = BlockFile(self._folder / _new_name())
            for entry in entries:
                entry.extents = [fresh.append(self.file.load(extent)) for extent in entry.extents]
            self.file = fresh
        os.fsync(self.file.fileno())
        with (self._folder / "index.new").open("wb") as file:
            file.write(msgspec.msgpack.encode(_Index(_VERSION, self.file.path.name, self._entries)))
            file.flush()
            os.fsync(file.fileno())
        (self._folder / "index.new").replace(self._folder / "index")
        self._remove_all_but(self.file.path.name)

    def roll_back(self) -> None:
        """Gives back the space that was taken since the last commit."""
        with suppress(OSError):
            self._remove_all_but(self._old.cells)
            os.truncate(self._folder / self._old.cells, self._size)

    def _remove_all_but(self, name: str) -> None:
        for path in self._folder.glob("*.cells"):
            if path.name != name:
                path.unlink()


def _new_name() -> str:
    return f"{secrets.token_hex(4)}.cells"
