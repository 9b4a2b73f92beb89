"""Events in, actions out.

The agent, the coordinator and the client are nodes. A node does no I/O and reads no clock: a driver
hands it events with the time, and carries out the actions that it returns. `runtime.Runtime` drives
nodes over MQTT, and `simulation.network` drives the same ones on a virtual clock.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from fleetfit.common.errors import FleetfitError

T = TypeVar("T")


class Connected(msgspec.Struct, frozen=True):
    pass


class Disconnected(msgspec.Struct, frozen=True):
    pass


class Stopping(msgspec.Struct, frozen=True):
    pass


class Received(msgspec.Struct, frozen=True):
    topic: str
    payload: bytes
    retained: bool = False


class TimerFired(msgspec.Struct, frozen=True):
    then: Callable[[], None]


class Computed(msgspec.Struct, Generic[T], frozen=True):
    then: Callable[["Computed[T]"], None]
    value: T | Exception
    flops: float
    seconds: float


class Publish(msgspec.Struct, frozen=True):
    """At QoS 0, and dropped while offline. Whoever needs an answer asks again."""

    topic: str
    payload: bytes
    retain: bool = False


class Subscribe(msgspec.Struct, frozen=True):
    patterns: tuple[str, ...]


class SetTimer(msgspec.Struct, frozen=True):
    delay: float
    then: Callable[[], None]


class Compute(msgspec.Struct, frozen=True):
    """Slow work, or work on the disk. It runs off the event loop, one piece at a time, in order."""

    work: Callable[[], tuple[Any, float]]  # gives its value and the FLOPs that it counted
    then: Callable[[Computed[Any]], None]
    quick: bool = False  # not worth a change of thread

    def run(self) -> tuple[Any, float]:
        try:
            return self.work()
        except Exception as error:
            return error, 0.0


class Stop(msgspec.Struct, frozen=True):
    error: FleetfitError | None  # None: the broker's ACL denies the node its topics


Event = Connected | Disconnected | Stopping | Received | TimerFired | Computed[Any]
Action = Publish | Subscribe | SetTimer | Compute | Stop


class Node:
    def __init__(self, client_id: str) -> None:
        self.client_id = client_id
        self.now = 0.0
        self.connected = False
        self._actions: list[Action] = []

    def handle(self, event: Event, now: float) -> list[Action]:
        self.now = now
        match event:
            case Received():
                self.on_message(event)
            case Computed():
                event.then(event)
            case TimerFired():
                event.then()
            case Connected():
                self.connected = True
                self.on_connect()
            case Disconnected():
                self.connected = False
            case Stopping():
                self.on_stop()
        actions, self._actions = self._actions, []
        return actions

    def will(self) -> Publish | None:
        """What the broker publishes if this node vanishes."""
        return None

    def on_connect(self) -> None:
        raise NotImplementedError

    def on_message(self, message: Received) -> None:
        raise NotImplementedError

    def on_stop(self) -> None:
        pass

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        self._actions.append(Publish(topic, payload, retain))

    def subscribe(self, *patterns: str) -> None:
        self._actions.append(Subscribe(patterns))

    def after(self, delay: float, then: Callable[[], None]) -> None:
        self._actions.append(SetTimer(delay, then))

    def compute(
        self, work: Callable[[], tuple[T, float]], then: Callable[[Computed[T]], None], quick: bool = False
    ) -> None:
        self._actions.append(Compute(work, then, quick))

    def do(self, work: Callable[[], T], then: Callable[[Computed[T]], None]) -> None:
        """Work that counts no FLOPs, such as a write to the disk."""
        self.compute(lambda: (work(), 0.0), then)

    def stop(self, error: FleetfitError | None) -> None:
        self._actions.append(Stop(error))
