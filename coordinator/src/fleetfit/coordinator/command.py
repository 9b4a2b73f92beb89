"""`fleetfit coordinator`."""

import contextlib
import secrets
from pathlib import Path

import click

from fleetfit.cli.connection_options import broker_options, state_option
from fleetfit.common.connection import Connection
from fleetfit.common.files import own_folder
from fleetfit.common.logs import run_as_service
from fleetfit.common.memory import share_one_heap
from fleetfit.common.runtime import Runtime
from fleetfit.coordinator.broker.access import broker_access
from fleetfit.coordinator.coordinator import GATEWAY_MBIT, Coordinator
from fleetfit.coordinator.dashboard.server import DEFAULT_ADDRESS, parse_address, with_dashboard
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
@click.option(
    "--dashboard",
    envvar="FLEETFIT_DASHBOARD",
    metavar="HOST:PORT|off",
    default=DEFAULT_ADDRESS,
    show_default=True,
    help="Where to serve the dashboard and /metrics. They ask for no login.",
)
@broker_options
def coordinator(
    connection: Connection | None, state: Path, listen: str | None, gateway_mbit: float, dashboard: str
) -> None:
    """Run the service on the gateway, with a broker of its own unless --broker names one."""
    address = parse_address(dashboard)
    run_as_service()
    share_one_heap()
    prefix = click.get_current_context().params["prefix"]
    with (
        contextlib.suppress(KeyboardInterrupt),
        own_folder(state, "a coordinator"),
        broker_access(state, connection, listen, prefix) as access,
        Runtime() as runtime,
    ):
        jobs = state / "jobs.sqlite"
        node = Coordinator(secrets.token_hex(4), access.topics, Store(jobs), gateway_mbit)
        with with_dashboard(node, access.topics, jobs, address) as watched:
            runtime.add(watched, access, wait_for_broker=True)
            runtime.run()
