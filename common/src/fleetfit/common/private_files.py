"""Files and folders that hold secrets."""

import os
from pathlib import Path

from fleetfit.common.files import replacing

Owner = tuple[int, int]
"""A user id and a group id."""


def owner_of(path: Path) -> Owner:
    status = path.stat()
    return status.st_uid, status.st_gid


def write_private(path: Path, content: bytes, owner: Owner | None = None, mode: int = 0o600) -> None:
    """Replaces the file in one step. Root hands it to `owner`, by default the owner of its folder."""
    with replacing(path, 0o600) as file:
        if os.geteuid() == 0:
            os.fchown(file.fileno(), *(owner or owner_of(path.parent)))
        os.fchmod(file.fileno(), mode)
        file.write(content)


def make_private_folder(path: Path, owner: Owner | None = None) -> None:
    path.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() == 0:
        os.chown(path, *(owner or owner_of(path.parent)), follow_symlinks=False)
