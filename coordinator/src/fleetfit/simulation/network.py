"""A broker, links and CPUs on a virtual clock. It drives the same nodes as `runtime.Runtime`.

A packet queues for its sender's uplink, for the gateway's link each way, and for its receiver's
downlink. A computation takes its counted FLOPs. Nothing else takes time, so runs repeat exactly.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fleetfit.common import events
from fleetfit.common.connection import Connection
from fleetfit.common.errors import FleetfitError
from fleetfit.common.topics import ANY, packet_bytes


@dataclass(slots=True)
class Queue:
    """Serves one thing at a time, at so many units per second."""

    rate: float = math.inf
    free_at: float = 0.0

    def serve(self, size: float, arrival: float) -> float:
        self.free_at = max(self.free_at, arrival) + size / self.rate
        return self.free_at


@dataclass(eq=False)
class Host:
    node: events.Node
    remote: bool = False  # beyond the gateway's link
    cpu: Queue = field(default_factory=Queue)
    uplink: Queue = field(default_factory=Queue)
    downlink: Queue = field(default_factory=Queue)
    latency: float = 0.0


class Network:
    def __init__(self, gateway_bytes: float) -> None:
        self.now = 0.0
        self.hosts: dict[events.Node, Host] = {}
        self.retained: dict[str, bytes] = {}
        self.subscribers: dict[tuple[str, ...], dict[Host, None]] = {}  # by pattern
        self._wildcards: dict[tuple[bool, ...], None] = {}  # where the patterns in use have them
        self._inward, self._outward = Queue(gateway_bytes), Queue(gateway_bytes)
        self._agenda: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def at(self, time: float, step: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), step, arguments))

    def attach(self, host: Host) -> None:
        self.hosts[host.node] = host
        self.dispatch(host, events.Connected())

    def add(self, node: events.Node, connection: Connection) -> None:
        """A node on the gateway."""
        self.attach(Host(node))

    def call(self, node: events.Node, step: Callable[[], None]) -> None:
        self.dispatch(self.hosts[node], events.TimerFired(step))

    def run(self, until: Callable[[], object], timeout: float) -> bool:
        deadline = self.now + timeout
        while not until():
            if not self._agenda or self._agenda[0][0] > deadline:
                self.now = deadline
                return False
            self.now, _, step, arguments = heapq.heappop(self._agenda)
            step(*arguments)
        return True

    def dispatch(self, host: Host, event: events.Event) -> None:
        for action in host.node.handle(event, self.now):
            match action:
                case events.Publish():
                    if host.node.connected:
                        self.send(host, action)
                case events.Compute():
                    value, flops = action.run()
                    done = events.Computed(action.then, value, flops, flops / host.cpu.rate)
                    self.at(host.cpu.serve(flops, self.now), self.dispatch, host, done)
                case events.SetTimer():
                    self.at(self.now + action.delay, self.dispatch, host, events.TimerFired(action.then))
                case events.Subscribe():
                    for pattern in action.patterns:
                        self._subscribe(host, pattern)
                case events.Stop():
                    raise action.error or FleetfitError(f"{host.node.client_id} cannot reach its topics")

    def send(self, host: Host, message: events.Publish) -> None:
        if host.remote:
            size = packet_bytes(message.topic, len(message.payload))
            self.at(host.uplink.serve(size, self.now) + host.latency, self._enter_gateway, message, size)
        else:
            self.route(message)

    def _enter_gateway(self, message: events.Publish, size: int) -> None:
        self.at(self._inward.serve(size, self.now), self.route, message)

    def route(self, message: events.Publish) -> None:
        if message.retain and message.payload:
            self.retained[message.topic] = message.payload
        elif message.retain:
            self.retained.pop(message.topic, None)
        levels = message.topic.split("/")
        for wildcards in self._wildcards:
            if len(wildcards) == len(levels):
                for host in self.subscribers.get(_masked(levels, wildcards), ()):
                    self.deliver(host, events.Received(message.topic, message.payload))

    def deliver(self, host: Host, message: events.Received) -> None:
        arrival = self.now
        if host.remote:
            size = packet_bytes(message.topic, len(message.payload))
            arrival = host.downlink.serve(size, self._outward.serve(size, self.now) + host.latency)
        self.at(arrival, self.dispatch, host, message)

    def _subscribe(self, host: Host, pattern: str) -> None:
        levels = tuple(pattern.split("/"))
        wildcards = tuple(level == ANY for level in levels)
        self._wildcards[wildcards] = None
        self.subscribers.setdefault(levels, {})[host] = None
        stem = pattern.partition(ANY)[0]
        # Only the gateway's few patterns match retained topics by wildcard.
        for topic in self.retained.keys() & {pattern} if host.remote else list(self.retained):
            parts = topic.split("/")
            if topic.startswith(stem) and len(parts) == len(levels) and _masked(parts, wildcards) == levels:
                self.deliver(host, events.Received(topic, self.retained[topic], retained=True))


def _masked(levels: list[str], wildcards: tuple[bool, ...]) -> tuple[str, ...]:
    return tuple([ANY if wild else level for level, wild in zip(levels, wildcards, strict=True)])
