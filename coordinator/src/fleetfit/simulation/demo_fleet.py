"""A real fleet on loopback, for the length of one `with`."""

import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import amqtt  # noqa: F401  (absent from a plain install, which should fail here and not in a child)
import msgspec

from fleetfit.client import Client
from fleetfit.common.connection import Connection
from fleetfit.common.errors import FleetfitError
from fleetfit.common.tables import Table
from fleetfit.common.topics import ANY
from fleetfit.simulation.demo_process import ACCOUNT, Role
from fleetfit.simulation.fleet_file import DeviceSpec

_START_SECONDS = 120.0


@contextmanager
def demo_fleet(devices: Sequence[tuple[DeviceSpec, Table | None]]) -> Iterator[Client]:
    password = secrets.token_hex(16)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleetfit-demo-")))
        # All start at once, to load their libraries while the broker does.
        broker, coordinator, *agents = children = [
            stack.enter_context(_child()) for _ in range(len(devices) + 2)
        ]
        _tell(broker, Role("broker", password))
        for spec, table in devices:
            (folder / spec.name).mkdir()
            if table is not None:
                table.save(folder / spec.name / "table")
        assert broker.stdout
        if not (port := int(broker.stdout.readline() or 0)):
            raise FleetfitError("the demo's broker did not start")
        _tell(coordinator, Role("coordinator", password, port))
        fastest = max(spec.gflops for spec, _ in devices)
        for child, (spec, _) in zip(agents, devices, strict=True):
            _tell(child, Role("agent", password, port, str(folder / spec.name), fastest / spec.gflops))
        client = stack.enter_context(Client(Connection("127.0.0.1", port, ACCOUNT, password)))
        _await_start(client, {client.topics.device(spec.name, "state") for spec, _ in devices}, children)
        yield client


@contextmanager
def _child() -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that Ctrl-C reaches only us. It ends by itself if we are killed.
    command = [sys.executable, "-P", "-m", "fleetfit.simulation.demo_process"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def _tell(child: subprocess.Popen[bytes], role: Role) -> None:
    assert child.stdin
    child.stdin.write(msgspec.json.encode(role) + b"\n")
    child.stdin.flush()


def _await_start(client: Client, silent: set[str], children: Sequence[subprocess.Popen[bytes]]) -> None:
    silent.add(client.topics.coordinator_state())
    give_up_at = time.monotonic() + _START_SECONDS
    for message in client.watch(client.topics.device(ANY, "state")):
        if message:
            silent.discard(message.topic)
        if not silent:
            return
        if time.monotonic() > give_up_at or any(child.poll() is not None for child in children):
            raise FleetfitError("the demo's processes did not all start: try fewer --devices")
