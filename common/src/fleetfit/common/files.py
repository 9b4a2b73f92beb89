"""State folders, and files that are either whole or absent."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from fleetfit.common.errors import InputError


@contextmanager
def own_folder(folder: Path, service: str) -> Iterator[Path]:
    """Makes the folder, and keeps a second service out of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{service} is using {folder} already: stop it, or pass another --state"
            ) from None
        yield folder


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` in one step once it is whole."""
    draft = path.with_name(f".draft-{secrets.token_hex(4)}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    # Such as /dev/stdout, which must not be replaced.
    is_special = path.exists() and not path.is_file()
    with path.open("wb") if is_special else replacing(path.resolve()) as file:
        file.write(content)
