"""One of the demo's processes. It reads its role from standard input, and ends when that closes.

Each role imports only what it needs, which keeps the demo quick to start.
"""

import logging
import os
import sys
import threading
from pathlib import Path
from typing import Literal

import msgspec

from fleetfit.common.connection import Connection

ACCOUNT = "demo"


class Role(msgspec.Struct, frozen=True):
    kind: Literal["broker", "coordinator", "agent"]
    password: str
    port: int = 0
    folder: str = ""
    slowdown: float = 1.0


def main() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    role = msgspec.json.decode(line, type=Role)
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    logging.disable(logging.WARNING)
    if role.kind == "broker":
        from fleetfit.simulation.embedded_broker import serve_broker

        serve_broker(role.password, lambda port: print(port, flush=True))
        return

    from fleetfit.common.runtime import Runtime

    connection = Connection("127.0.0.1", role.port, ACCOUNT, role.password)
    with Runtime() as runtime:
        if role.kind == "coordinator":
            from fleetfit.coordinator.coordinator import Coordinator
            from fleetfit.coordinator.store import Store

            runtime.add(Coordinator("demo", connection.topics, Store(None)), connection)
        else:
            from fleetfit.simulation.slowed_agent import SlowedAgent

            runtime.add(SlowedAgent(Path(role.folder), role.slowdown, connection.topics), connection)
        runtime.run()


if __name__ == "__main__":
    main()
