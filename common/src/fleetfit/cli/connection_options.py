"""The options that say which fleet a command talks to."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click
import platformdirs
from click.core import ParameterSource

from fleetfit.common.connection import Connection, Tls
from fleetfit.common.errors import InputError
from fleetfit.common.join_file import OPERATOR_FILE, read_join_file
from fleetfit.common.topics import DEFAULT_PREFIX

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def default_state(service: str) -> Path:
    """The installed service's folder for those who may enter it, and otherwise the user's own."""
    installed = _installed_state(service)
    return installed if os.access(installed, os.X_OK) else platformdirs.user_state_path("fleetfit") / service


def gateway_connection(state: Path) -> Connection:
    """How an operator on the gateway reaches the coordinator that uses this state folder."""
    try:
        return read_join_file(state / OPERATOR_FILE)
    except PermissionError:
        raise InputError(
            f"you may not read {state / OPERATOR_FILE}: use sudo, or pass --join FILE or --broker URL"
        ) from None
    except FileNotFoundError:
        installed = _installed_state("coordinator")
        if installed.exists() and not os.access(installed, os.X_OK):
            raise InputError(
                "only operators may use this machine's coordinator: "
                "run `sudo adduser $USER fleetfit` and log in again"
            ) from None
        raise InputError(
            f"no coordinator has run with the state folder {state}: "
            "start `fleetfit coordinator`, or pass --state DIR, --join FILE or --broker URL"
        ) from None


state_option = click.option(
    "--state",
    envvar="FLEETFIT_STATE",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    default=lambda: default_state("coordinator"),
    help="The coordinator's state folder, if it is not the default.",
)


def broker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `connection`: the broker that the user named, or None."""

    @click.option("--join", envvar="FLEETFIT_JOIN", type=_FILE, help="A file from `fleetfit enroll`.")
    @click.option(
        "--broker",
        envvar="FLEETFIT_BROKER",
        metavar="URL",
        help="A broker of your own: mqtt[s]://[USER@]HOST[:PORT]. The password is FLEETFIT_PASSWORD.",
    )
    @click.option("--ca", envvar="FLEETFIT_CA", type=_FILE, help="That broker's certificate authority.")
    @click.option("--cert", envvar="FLEETFIT_CERT", type=_FILE, help="A client certificate for it.")
    @click.option("--key", envvar="FLEETFIT_KEY", type=_FILE, help="The client certificate's key.")
    @click.option(
        "--prefix", envvar="FLEETFIT_PREFIX", default=DEFAULT_PREFIX, help="The topics' first level."
    )
    @wraps(command)
    def wrapper(
        join: Path | None,
        broker: str | None,
        ca: Path | None,
        cert: Path | None,
        key: Path | None,
        prefix: str,
        **rest: Any,
    ) -> None:
        if join and broker and _typed("join") == _typed("broker"):
            raise InputError("--join and --broker each name a broker: give only one")
        connection = None
        if join and not _typed("broker"):
            connection = read_join_file(join)
            if _typed("prefix") and prefix != connection.topics.prefix:
                raise InputError(f"{join} is for the prefix {connection.topics.prefix}: leave --prefix out")
        elif broker:
            connection = _with_certificates(_with_account(Connection.from_url(broker, prefix)), ca, cert, key)
        command(connection=connection, **rest)

    return wrapper


def operator_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `connection`: the broker that the user named, or else this machine's coordinator's."""

    @state_option
    @broker_options
    @wraps(command)
    def wrapper(connection: Connection | None, state: Path, **rest: Any) -> None:
        if connection is None or (_typed("state") and not _typed("join") and not _typed("broker")):
            connection = gateway_connection(state)
        connection.require_role("operator", "monitor")
        command(connection=connection, **rest)

    return wrapper


def _installed_state(service: str) -> Path:
    return Path(f"/var/lib/fleetfit-{service}")


def _typed(option: str) -> bool:
    """What is typed outranks what the environment says."""
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


def _with_account(connection: Connection) -> Connection:
    # These have no options, which would show in the process list.
    username = connection.username or os.environ.get("FLEETFIT_USERNAME") or None
    password = connection.password or os.environ.get("FLEETFIT_PASSWORD") or None
    if password and not username:
        raise InputError("a password needs a user name: set FLEETFIT_USERNAME")
    return replace(connection, username=username, password=password)


def _with_certificates(
    connection: Connection, ca: Path | None, cert: Path | None, key: Path | None
) -> Connection:
    if not (ca or cert or key):
        return connection
    if connection.tls is None:
        raise InputError("--ca, --cert and --key are for TLS: write mqtts:// in the broker's URL")
    if key and not cert:
        raise InputError("--key needs its certificate: pass --cert too")
    authority = ca.read_text("ascii", "ignore") if ca else None
    if authority == "":
        raise InputError(f"{ca} is empty: --ca takes a PEM certificate")
    cert_file, key_file = (str(path.absolute()) if path else None for path in (cert, key))
    return replace(connection, tls=Tls(authority, cert_file, key_file))
