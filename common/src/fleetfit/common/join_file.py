"""A connection as a JSON file: what `enroll` writes and `--join` reads."""

from pathlib import Path
from typing import Annotated

import msgspec

from fleetfit.common.connection import Connection, Tls
from fleetfit.common.errors import InputError
from fleetfit.common.topics import Topics

VERSION = 1
OPERATOR_FILE = "operator.json"
"""In the coordinator's state folder: the join file of operator commands on the gateway."""
_MOST_BYTES = 1 << 20


class _Versioned(msgspec.Struct):
    version: int


class _JoinFile(_Versioned):
    name: str | None
    hosts: Annotated[list[Annotated[str, msgspec.Meta(min_length=1)]], msgspec.Meta(min_length=1)]
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    prefix: str
    password: str | None
    tls: Tls | None
    enrolled: bool
    role: str | None = None


def encode_join_file(connection: Connection) -> bytes:
    content = _JoinFile(
        version=VERSION,
        name=connection.username,
        hosts=list(connection.hosts),
        port=connection.port,
        prefix=connection.topics.prefix,
        password=connection.password,
        tls=connection.tls,
        enrolled=connection.enrolled,
        role=connection.role,
    )
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def read_join_file(path: Path) -> Connection:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MOST_BYTES)
    try:
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise InputError(f"{path} is from a newer fleetfit: upgrade this machine")
        content = msgspec.json.decode(text, type=_JoinFile)
        if content.enrolled and not (content.tls and content.tls.ca):
            raise msgspec.ValidationError("it has no CA")
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not a join file ({error}): copy the one that `fleetfit enroll` wrote"
        ) from None
    return Connection(
        content.hosts[0],
        content.port,
        content.name,
        content.password,
        Topics(content.prefix),
        content.tls,
        tuple(content.hosts[1:]),
        content.enrolled,
        content.role,
    )
