"""Hundreds of MQTT-connected agents in a few processes, since each process costs 40 MB.

As a program: `python -m tests.fleet.crowd URL TABLE COUNT FIRST STEP` runs every STEP-th of COUNT agents.
"""

import resource
import secrets
import sys
from pathlib import Path

from fleetfit.agent.agent import Agent
from fleetfit.common.connection import Connection
from fleetfit.common.runtime import Runtime
from fleetfit.common.tables import Table
from fleetfit.simulation.fleet_file import mixed_fleet
from fleetfit.simulation.splits import deal
from fleetfit.simulation.virtual_fleet import VirtualMachine
from tests.benchmarks.datasets import TARGET

PROCESSES = 2
IN_PROJECT = ["env", "-C", Path(__file__).parents[2], sys.executable, "-m"]


def allow_many_sockets():
    """Child processes inherit it."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def start_crowd(fleet, table, count):
    table.save(folder := fleet.folder / "table")
    for first in range(PROCESSES):
        fleet.start(
            f"crowd-{first}", [*IN_PROJECT, "tests.fleet.crowd", fleet.url, folder, count, first, PROCESSES]
        )
    fleet.await_ready(count)


def main(url, table, count, first, step):
    connection = Connection.from_url(url)
    shards = deal(Table.open(Path(table)), "skewed", [1] * int(count), TARGET, seed=0)
    with Runtime() as runtime:
        for spec, shard in list(zip(mixed_fleet(int(count)), shards, strict=True))[int(first) :: int(step)]:
            # Speeds and links are the fleet file's: on two cores, measuring would show only the crowding.
            agent = Agent(
                spec.name, secrets.token_hex(4), True, VirtualMachine(spec, shard), connection.topics
            )
            runtime.add(agent, connection)
        runtime.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
