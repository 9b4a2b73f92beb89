"""`fleetfit coordinator`."""

import contextlib
import secrets
from pathlib import Path

import click

from fleetfit.cli.connection_options import broker_options, state_option
from fleetfit.common.connection import Connection
from fleetfit.common.files import own_folder
from fleetfit.common.logs import run_as_service
from fleetfit.common.runtime import Runtime
from fleetfit.coordinator.broker.access import broker_access
from fleetfit.coordinator.coordinator import GATEWAY_MBIT, Coordinator
from fleetfit.coordinator.store import Store


@click.command()
@state_option
@click.option("--listen", envvar="FLEETFIT_LISTEN", metavar="HOST:PORT", help="Where its own broker listens.")
@click.option(
    "--gateway-mbit",
    envvar="FLEETFIT_GATEWAY_MBIT",
    type=click.FloatRange(0.001, 1e6),
    default=GATEWAY_MBIT,
    show_default=True,
    help="The rate of the link that all devices share.",
)
@broker_options
def coordinator(connection: Connection | None, state: Path, listen: str | None, gateway_mbit: float) -> None:
    """Run the service on the gateway, with a broker of its own unless --broker names one."""
    run_as_service()
    prefix = click.get_current_context().params["prefix"]
    with (
        contextlib.suppress(KeyboardInterrupt),
        own_folder(state, "a coordinator"),
        broker_access(state, connection, listen, prefix) as access,
        Runtime() as runtime,
    ):
        store = Store(state / "jobs.sqlite")
        node = Coordinator(secrets.token_hex(4), access.topics, store, gateway_mbit)
        runtime.add(node, access, wait_for_broker=True)
        runtime.run()
