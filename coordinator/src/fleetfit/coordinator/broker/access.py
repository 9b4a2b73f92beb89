"""A broker for as long as the coordinator runs: the user's, or a Mosquitto that is kept alive."""

import logging
import stat
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from fleetfit.common.connection import Connection
from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.join_file import OPERATOR_FILE, encode_join_file
from fleetfit.common.private_files import write_private
from fleetfit.common.topics import Topics
from fleetfit.coordinator.broker.accounts import COORDINATOR, GATEWAY_OPERATOR
from fleetfit.coordinator.broker.addresses import Listener
from fleetfit.coordinator.broker.mosquitto import Mosquitto, find_program
from fleetfit.coordinator.broker.registry import Registry

_WATCH_SECONDS = 0.5
_RETRY_SECONDS = 5
CERTIFICATE_CHECK_SECONDS = 10.0

_log = logging.getLogger(__name__)


@contextmanager
def broker_access(
    state: Path, external: Connection | None, listen: str | None, prefix: str
) -> Iterator[Connection]:
    """Yields the coordinator's connection. The caller holds the lock on the state folder."""
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    if external:
        if listen:
            raise InputError("--listen is for the coordinator's own broker: leave it or --broker out")
        # This account reads every gradient, so the operators' group does not get it.
        write_private(state / OPERATOR_FILE, encode_join_file(external))
        yield external
        return

    listener = Listener.parse(listen)
    find_program()
    registry = Registry(state)
    record = registry.set_up(listener, Topics(prefix).prefix)
    with _supervised(registry, listener):
        # The installer marks the folder set-group-id to share it with the operators' group.
        mode = 0o640 if state.stat().st_mode & stat.S_ISGID else 0o600
        operator = encode_join_file(record.service_connection(GATEWAY_OPERATOR))
        write_private(state / OPERATOR_FILE, operator, mode=mode)
        _log.info(
            "Mosquitto listens with TLS on port %d of %s", listener.port, ", ".join(listener.public_hosts())
        )
        yield record.service_connection(COORDINATOR)


@contextmanager
def _supervised(registry: Registry, listener: Listener) -> Iterator[None]:
    started: Future[None] = Future()
    stopping = threading.Event()
    thread = threading.Thread(
        target=_supervise, args=(registry, listener, started, stopping), name="mosquitto", daemon=True
    )
    thread.start()
    try:
        started.result()
        yield
    finally:
        stopping.set()
        thread.join()


def _supervise(
    registry: Registry, listener: Listener, started: Future[None], stopping: threading.Event
) -> None:
    try:
        broker = Mosquitto(registry.mosquitto_folder, listener)
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(None)
    checked = time.monotonic()
    while not stopping.wait(_WATCH_SECONDS):
        try:
            if not broker.alive:
                _log.warning("Mosquitto has stopped; starting it again")
                broker = Mosquitto(registry.mosquitto_folder, listener)
            if time.monotonic() - checked >= CERTIFICATE_CHECK_SECONDS:
                checked = time.monotonic()
                registry.renew_certificate()
        except (FleetfitError, OSError) as error:
            _log.error("%s", error)
            stopping.wait(_RETRY_SECONDS)
    broker.stop()
