"""amqtt on loopback, behind one password: for the demo and tests, never for a network."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from amqtt.broker import Broker
from amqtt.plugins.base import BaseAuthPlugin


class OnePassword(BaseAuthPlugin):  # type: ignore[misc]
    @dataclass
    class Config:
        password: str

    async def authenticate(self, *, session: Any) -> bool:
        return secrets.compare_digest((session.password or "").encode(), self.config.password.encode())


def serve_broker(password: str, on_listening: Callable[[int], None]) -> None:
    """For ever, on a free port."""

    async def serve() -> None:
        broker = Broker(
            {
                "listeners": {"default": {"type": "tcp", "bind": "127.0.0.1:0"}},
                "plugins": {f"{__name__}.{OnePassword.__name__}": {"password": password}},
            }
        )
        await broker.start()
        # amqtt has no public way to tell which port it was given.
        on_listening(broker._servers["default"].instance.sockets[0].getsockname()[1])
        await asyncio.Event().wait()

    asyncio.run(serve())
