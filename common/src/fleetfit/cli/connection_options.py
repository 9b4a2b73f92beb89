"""The options that say which fleet a command talks to."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
import platformdirs

from fleetfit.common.connection import Connection
from fleetfit.common.errors import InputError
from fleetfit.common.topics import DEFAULT_PREFIX


def default_state(service: str) -> Path:
    return platformdirs.user_state_path("fleetfit") / service


def broker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `connection`: the broker that the user named, or None."""

    @click.option("--broker", envvar="FLEETFIT_BROKER", metavar="URL", help="mqtt://HOST:PORT or mqtts://…")
    @click.option(
        "--prefix", envvar="FLEETFIT_PREFIX", default=DEFAULT_PREFIX, help="The topics' first level."
    )
    @wraps(command)
    def wrapper(broker: str | None, prefix: str, **rest: Any) -> None:
        command(connection=Connection.from_url(broker, prefix) if broker else None, **rest)

    return wrapper


def operator_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `connection`: the broker that the user named, or else this machine's coordinator's."""

    @broker_options
    @wraps(command)
    def wrapper(connection: Connection | None, **rest: Any) -> None:
        if connection is None:
            raise InputError("no coordinator here: pass --broker URL")
        command(connection=connection, **rest)

    return wrapper
