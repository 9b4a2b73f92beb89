"""The fleet as the coordinator knows it, from the devices' retained topics."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from fleetfit.common.errors import BadMessageError
from fleetfit.common.events import Node, Received
from fleetfit.common.public import DeviceState, Resources, parse
from fleetfit.common.topics import Topics, is_name, packet_bytes
from fleetfit.common.wire import PROTOCOL

log = logging.getLogger(__name__)

GRACE_SECONDS = 3.0  # for a device whose connection broke
RETURN_SECONDS = 60.0  # for every device, after the broker or the coordinator was away
_MOST_DEVICES = 20_000
_MOST_DOCUMENT_BYTES = 8192


@dataclass
class Entry:
    state: DeviceState | None = None
    resources: Resources = field(default_factory=Resources)
    gone_since: float | None = None
    earlier_boots: tuple[str, ...] = ()
    heard_at: float | None = None

    @property
    def online(self) -> bool:
        return self.state is not None and self.gone_since is None


class Roster:
    def __init__(self, node: Node, topics: Topics) -> None:
        self.entries: dict[str, Entry] = {}
        self.bytes = 0  # of the devices' state and resources packets
        self._node = node
        self._topics = topics
        self._unheard: set[str] = set()
        self._excused_until = 0.0
        self._last_message_at = 0.0

    def online(self) -> Iterator[tuple[str, DeviceState]]:
        return ((name, entry.state) for name, entry in self.entries.items() if entry.state and entry.online)

    def contacts(self, now: float) -> dict[str, float]:
        """The seconds since each device was last heard. Any thread may call it."""
        entries = self.entries.copy().items()
        return {name: round(now - entry.heard_at, 1) for name, entry in entries if entry.heard_at is not None}

    def is_excused(self, name: str) -> bool:
        """Whether the device's silence may be the broker's fault."""
        return not self._node.connected or (name in self._unheard and self._node.now < self._excused_until)

    def is_gone(self, name: str) -> bool:
        entry = self.entries.get(name)
        if entry is None:
            return True
        return (
            entry.gone_since is not None
            and self._node.now - entry.gone_since >= GRACE_SECONDS
            and not self.is_excused(name)
        )

    def on_connect(self) -> None:
        # A broker that shuts down first announces every device as lost.
        since = self._last_message_at - GRACE_SECONDS
        self._unheard = {n for n, e in self.entries.items() if e.gone_since is None or e.gone_since >= since}
        self._excused_until = self._node.now + RETURN_SECONDS

    def on_heard(self, name: str) -> None:
        self._unheard.discard(name)
        self._last_message_at = self._node.now

    def on_document(self, name: str, leaf: str, message: Received) -> None:
        if not is_name(name) or len(message.payload) > _MOST_DOCUMENT_BYTES:
            raise BadMessageError("its name is not usable, or its state is oversized")
        if not message.retained:
            self.on_heard(name)
            # A device reads its own state back.
            self.bytes += packet_bytes(message.topic, len(message.payload)) * (2 if leaf == "state" else 1)
        if not message.payload:
            if leaf == "state":
                self.entries.pop(name, None)
        elif leaf == "resources":
            resources = parse(message.payload, Resources)
            self._entry(name).resources = resources
        elif leaf == "state":
            state = parse(message.payload, DeviceState)
            if state.protocol != PROTOCOL:
                raise BadMessageError(
                    f"its protocol is {state.protocol} and ours {PROTOCOL}: upgrade the older one"
                )
            self._on_state(name, self._entry(name), state)
        # "Lost" comes from the broker or from us, and not from the device.
        entry = self.entries.get(name)
        if entry and not message.retained and not (entry.state and entry.state.state == "lost"):
            entry.heard_at = self._node.now

    def mark_lost(self, name: str) -> None:
        """For a device that has gone silent. If it wakes, it reads this and announces itself again."""
        entry = self.entries.get(name)
        if entry and entry.state and entry.online:
            lost = msgspec.structs.replace(entry.state, state="lost")
            self._node.publish(self._topics.device(name, "state"), msgspec.json.encode(lost), retain=True)
            self._on_state(name, entry, lost)
            entry.gone_since = self._node.now - GRACE_SECONDS

    def _entry(self, name: str) -> Entry:
        if name not in self.entries and len(self.entries) >= _MOST_DEVICES:
            raise BadMessageError(f"a fleet has at most {_MOST_DEVICES} devices")
        return self.entries.setdefault(name, Entry())

    def _on_state(self, name: str, entry: Entry, state: DeviceState) -> None:
        before, was_online = entry.state, entry.online
        entry.state = state
        if state.state in ("ready", "busy"):
            entry.gone_since = None
        elif entry.gone_since is None:
            entry.gone_since = self._node.now - (GRACE_SECONDS if state.state == "offline" else 0)
        restarted = before is not None and before.boot != state.boot
        if before and restarted:
            if entry.online and state.boot in entry.earlier_boots:
                log.warning("two agents are running as %s: the newer one will stop", name)
            entry.earlier_boots = (*entry.earlier_boots[-3:], before.boot)
        if restarted or entry.online != was_online:
            log.info("%s is %s", name, "online" if entry.online else state.state)
        if state.error and (before is None or state.error != before.error):
            log.warning("%s: %s", name, state.error)
