"""Scratch space for a job's rows."""

import io
import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from fleetfit.common.arrays import Floats, Rows


def open_spool(folder: Path | None) -> IO[bytes]:
    """A file without a name, so that not even a crash leaves another device's rows behind."""
    return tempfile.TemporaryFile(dir=folder) if folder else io.BytesIO()


def spool_rows(blocks: Iterable[Rows], features: int, folder: Path | None) -> Rows:
    """Joins blocks into memory-mapped rows.

    It writes first and maps afterwards: on a full disk a write raises, but a map kills the process.
    """
    with open_spool(folder) as feature_file, open_spool(folder) as target_file:
        for block in blocks:
            feature_file.write(np.ascontiguousarray(block.features, np.float32).data)
            target_file.write(np.ascontiguousarray(block.targets, np.float32).data)
        targets = _mapped(target_file)
        return Rows(_mapped(feature_file).reshape(len(targets), features), targets)


def _mapped(file: IO[bytes]) -> Floats:
    file.flush()
    if isinstance(file, io.BytesIO):
        return np.frombuffer(file.getvalue(), np.float32)
    if not file.tell():
        return np.empty(0, np.float32)
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.float32)
