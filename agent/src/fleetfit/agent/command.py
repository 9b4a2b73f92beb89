"""`fleetfit agent`."""

import contextlib
import secrets
import socket
from pathlib import Path

import click

from fleetfit.agent.agent import Agent
from fleetfit.agent.machine import Machine, RealMachine
from fleetfit.cli.connection_options import broker_options, default_state
from fleetfit.common.connection import Connection
from fleetfit.common.errors import InputError
from fleetfit.common.files import own_folder
from fleetfit.common.logs import run_as_service
from fleetfit.common.memory import share_one_heap
from fleetfit.common.runtime import Runtime
from fleetfit.common.topics import check_name


@click.command()
@click.option("--name", envvar="FLEETFIT_NAME", help="With --broker: this device's name.")
@click.option(
    "--data", multiple=True, type=Path, metavar="PATH", help="A file, or a folder of logs. May be repeated."
)
@click.option("--share-rows", is_flag=True, help="Let rows move to other devices where that pays.")
@click.option("--state", type=Path, metavar="DIR", help="Where to keep parsed rows and finished models.")
@broker_options
def agent(
    connection: Connection | None,
    name: str | None,
    data: tuple[Path, ...],
    share_rows: bool,
    state: Path | None,
) -> None:
    """Run the service on a device. Without --data it lends its CPU."""
    if connection is None:
        raise InputError("say which fleet to join: --join FILE, or --broker URL --name NAME")
    connection.require_role("device")
    name = check_name(name or connection.username or socket.gethostname())
    for path in data:
        if not path.exists():
            raise InputError(f"{path} does not exist: give --data a file, or a folder of logs")
    run_as_service()
    with own_folder(state or default_state("agent") / name, f"an agent ({name})") as folder:
        serve(name, share_rows, RealMachine(data, folder), connection)


def serve(name: str, shares_rows: bool, machine: Machine, connection: Connection) -> None:
    share_one_heap()
    with contextlib.suppress(KeyboardInterrupt), Runtime() as runtime:
        node = Agent(name, secrets.token_hex(4), shares_rows, machine, connection.topics)
        runtime.add(node, connection, wait_for_broker=True)
        runtime.run()
