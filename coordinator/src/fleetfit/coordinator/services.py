"""What the parts of the coordinator share."""

import random
from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from fleetfit.common.events import Computed, Node
from fleetfit.common.public import Document, JobState
from fleetfit.common.topics import Topics
from fleetfit.common.transfer import Courier
from fleetfit.common.units import BYTES_PER_MBIT
from fleetfit.coordinator.exchange import Exchange
from fleetfit.coordinator.probing import Prober
from fleetfit.coordinator.roster import Roster
from fleetfit.coordinator.store import Store

T = TypeVar("T")
MOST_PACKET_BYTES = 64_000


class Services:
    def __init__(self, node: Node, topics: Topics, store: Store, boot: str, gateway_mbit: float) -> None:
        self.node = node
        self.topics = topics
        self.random = random.Random(boot)
        self.gateway_bytes = gateway_mbit * BYTES_PER_MBIT
        self.roster = Roster(node, topics)
        self.courier: Courier = Courier(node, topics.task, lambda *rate: self.prober.on_transfer(*rate))
        self.prober: Prober = Prober(node, self.roster, self.courier)
        self._store = store
        self._sessions = self.random.randrange(2**16)

    def new_exchange(self, deadline: float | None = None) -> Exchange:
        self._sessions = (self._sessions + 1) % 2**16
        return Exchange(self.node, self.roster, self.courier, self._sessions, self.gateway_bytes, deadline)

    def use_store(self, work: Callable[[Store], T], then: Callable[[Computed[T]], None]) -> None:
        """Off the event loop, so that a slow card holds up no round."""
        self.node.do(lambda: work(self._store), then)

    def publish(self, job: str, leaf: str, document: Document, retain: bool = True) -> None:
        payload = msgspec.json.encode(document)
        if len(payload) > MOST_PACKET_BYTES:
            payload = msgspec.json.encode(abridged(document))
        self.node.publish(self.topics.job(job, leaf), payload, retain)


def abridged(document: T, most: int = 100) -> T:
    """With its lists cut short. `request/history` has them whole."""
    if isinstance(document, JobState) and document.result:
        return replace(document, result=abridged(document.result, most))
    if not isinstance(document, Document):
        return document
    cut: dict[str, object] = {}
    for name, value in msgspec.structs.asdict(document).items():
        if isinstance(value, list):
            cut[name] = value[:most]
        elif isinstance(value, dict):
            cut[name] = {} if name == "device_metrics" else dict(list(value.items())[:most])
    return replace(document, **cut)
