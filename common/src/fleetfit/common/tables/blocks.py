"""Blocks of cells as they are kept: in memory, or one after another in a file."""

import threading
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.errors import FleetfitError


@dataclass(frozen=True)
class Block:
    """Flags and pixels take one byte each, and other columns eight."""

    is_small: NDArray[np.bool_]  # for each column
    small: NDArray[np.uint8]
    large: Floats

    @classmethod
    def of(cls, cells: Floats) -> "Block":
        with np.errstate(invalid="ignore"):
            is_small = (cells[:, :8].astype(np.uint8) == cells[:, :8]).all(axis=1)
            likely = cells[is_small]
            small = likely.astype(np.uint8)
        fits = (small == likely).all(axis=1)
        is_small[is_small] = fits
        return cls(is_small, small[fits], cells[~is_small])

    @property
    def rows(self) -> int:
        return int(self.small.shape[1])

    def cells(self, columns: Integers, rows: slice = slice(None)) -> Floats:
        """A new array. A column that the block lacks, such as -1, is all gaps."""
        small, large = self.small[:, rows], self.large[:, rows]
        cells = np.empty((len(columns), small.shape[1]))
        present = (columns >= 0) & (columns < len(self.is_small))
        cells[~present] = np.nan
        for kind, source in ((self.is_small, small), (~self.is_small, large)):
            chosen = present.copy()
            chosen[present] = kind[columns[present]]
            cells[chosen] = source[(np.cumsum(kind) - 1)[columns[chosen]]]
        return cells

    def take(self, rows: Integers) -> "Block":
        return Block(self.is_small, self.small.take(rows, axis=1), self.large.take(rows, axis=1))


class Extent(msgspec.Struct, frozen=True, array_like=True):
    """Where a block lies in a BlockFile."""

    offset: int
    size: int
    rows: int
    columns: int
    checksum: int


class BlockFile:
    """Only ever appended to, and held open, so that a table outlives the file's replacement."""

    def __init__(self, path: Path, writable: bool = True) -> None:
        self.path = path
        self._file = path.open("a+b" if writable else "rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def fileno(self) -> int:
        return self._file.fileno()

    @property
    def size(self) -> int:
        with self._lock:
            return self._file.seek(0, 2)

    def append(self, block: Block) -> Extent:
        parts: Sequence[NDArray[np.generic]] = (block.large, block.small, block.is_small)
        offset, checksum = self.size, 0
        with self._lock:
            for part in parts:
                data = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
                checksum = zlib.crc32(data, checksum)
                while data:
                    data = data[self._file.write(data) :]
        return Extent(offset, self.size - offset, block.rows, len(block.is_small), checksum)

    def load(self, extent: Extent) -> Block:
        with self._lock:
            self._file.seek(extent.offset)
            data = self._file.read(extent.size)
        if zlib.crc32(data) != extent.checksum:
            self.path.unlink(missing_ok=True)
            raise FleetfitError(f"{self.path} was damaged on disk and has been removed: run the job again")
        is_small = np.frombuffer(data, np.bool_, offset=extent.size - extent.columns)
        small, rows = int(is_small.sum()), extent.rows
        large = np.frombuffer(data, np.float64, (extent.columns - small) * rows).reshape(-1, rows)
        return Block(
            is_small, np.frombuffer(data, np.uint8, small * rows, large.nbytes).reshape(-1, rows), large
        )
