"""`fleetfit enroll` and `fleetfit revoke`."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from fleetfit.cli.connection_options import gateway_connection, state_option
from fleetfit.common.connection import CONNECT_SECONDS, ConnectError, Connection
from fleetfit.common.errors import InputError
from fleetfit.common.join_file import OPERATOR_FILE, encode_join_file, read_join_file
from fleetfit.common.private_files import Owner, make_private_folder, write_private
from fleetfit.common.topics import check_name
from fleetfit.coordinator.broker.accounts import COORDINATOR, Role
from fleetfit.coordinator.broker.addresses import is_host
from fleetfit.coordinator.broker.registry import Record, Registry

STARTUP_SECONDS = 5.0


@click.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["device", "operator", "monitor"]),
    default="device",
    help="A device (the default) runs an agent, an operator submits jobs, and a monitor only watches.",
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Instead of NAME.json.")
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="HOST",
    help="A name or address of the gateway that it cannot see itself, as behind NAT or in a container.",
)
@state_option
def enroll(name: str, role: Role, out: Path | None, hosts: tuple[str, ...], state: Path) -> None:
    """Make an account, and write the join file that holds its password."""
    check_name(name)
    out = out or Path(f"{name}.json")
    for host in hosts:
        if not is_host(host):
            raise InputError(f"--host takes a host name or an address, without a port, not {host!r}")
    with _editing(state) as record:
        connection = record.enroll(name, role, list(hosts))
        _check_replaceable(out, name)
        try:
            write_private(out, encode_join_file(connection), _caller())
            usage = _usage(role, out, connection)
        except OSError as error:
            raise InputError(f"cannot write {out} ({error.strerror}): choose another --out") from None
    click.echo(f"Enrolled the {role} {name}. Its password is in {out}: keep that private.\n{usage}")


@click.command()
@click.argument("name")
@state_option
def revoke(name: str, state: Path) -> None:
    """Withdraw a join file, and disconnect whoever is using it."""
    with _editing(state) as record:
        record.revoke(name)
    _clear_device_topics(record.service_connection(COORDINATOR), name)
    click.echo(f"Revoked {name}.")


@contextmanager
def _editing(state: Path) -> Iterator[Record]:
    try:
        # A script may have started the coordinator only on the line before.
        deadline = time.monotonic() + STARTUP_SECONDS
        while not (state / OPERATOR_FILE).exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        if not gateway_connection(state).enrolled:
            raise InputError("this coordinator runs on a broker of your own: manage its accounts there")
        with Registry(state).editing() as record:
            yield record
    except PermissionError:
        raise InputError(f"only the owner of {state} may change its accounts: use sudo") from None


def _clear_device_topics(coordinator: Connection, name: str) -> None:
    """Mosquitto sends no will for a client that loses its account, so the device would seem ready."""
    client = coordinator.new_client(f"revoke-{name}")
    try:
        coordinator.connect(client)
    except ConnectError:
        return  # A broker that is not running retains nothing.
    for leaf in ("resources", "state"):
        sent = client.publish(coordinator.topics.device(name, leaf), qos=1, retain=True)
    deadline = time.monotonic() + CONNECT_SECONDS
    while not sent.is_published() and time.monotonic() < deadline and not client.loop(0.1):
        pass
    client.disconnect()


def _check_replaceable(out: Path, name: str) -> None:
    """Only this name's revoked join file may be overwritten."""
    if not out.exists():
        return
    try:
        if out.is_file() and read_join_file(out).username == name:
            return
    except (InputError, OSError):
        pass
    raise InputError(f"{out} exists: remove it, or choose another --out")


def _caller() -> Owner:
    """Under sudo, the person who typed the command, who will want to copy the file."""
    return int(os.environ.get("SUDO_UID", os.getuid())), int(os.environ.get("SUDO_GID", os.getgid()))


def _usage(role: Role, out: Path, connection: Connection) -> str:
    join = shlex.join(["--join", out.name])
    if role == "device":
        return f"Move it to the device, and run there:\n  fleetfit agent {join} --data readings.csv"
    if role == "operator":
        return f"Move it to the operator's machine, and run there:\n  fleetfit status {join}"
    return f"To watch the fleet:\n  {_subscriber_command(out.with_suffix('.mosquitto'), connection)}"


def _subscriber_command(folder: Path, connection: Connection) -> str:
    """mosquitto_sub reads options from a file in XDG_CONFIG_HOME, which keeps the password out of `ps`."""
    assert connection.tls and connection.tls.ca
    make_private_folder(folder, _caller())
    write_private(folder / "ca.crt", connection.tls.ca.encode())
    write_private(folder / "mosquitto_sub", f"-u {connection.username}\n-P {connection.password}\n".encode())
    where = ["-h", connection.host, "-p", str(connection.port), "--cafile", str(folder / "ca.crt")]
    command = shlex.join(["mosquitto_sub", *where, "-v", "-t", f"{connection.topics.root}/#"])
    return f"XDG_CONFIG_HOME={shlex.quote(str(folder))} {command}"
