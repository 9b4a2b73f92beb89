"""Carries messages of any size to and from peers, in packets that every broker takes.

A small message is one packet. A large one travels as numbered chunks with a checksum, under a window
that keeps about a second of the link in flight, and its receiver acknowledges them. A broker's own
acknowledgements would not do: it drops what a slow subscriber does not take.
"""

import struct
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from fleetfit.common.errors import BadMessageError
from fleetfit.common.events import Node, Received
from fleetfit.common.topics import packet_bytes
from fleetfit.common.wire import MAX_MESSAGE_BYTES, Frame

CHUNK_BYTES = 32 * 1024
SMALLEST_WINDOW = 2
_LARGEST_WINDOW = 64
_RESEND_SECONDS = 4.0
_MOST_RESENDS = 5
_RATE_SECONDS = 1.0  # a shorter transfer says little about its link

# frame, the transfer's number, the checksum, then a chunk's index or how many have arrived, and the count
_HEADER = struct.Struct("<BHIHH")


@dataclass
class _Outgoing:
    message: bytes
    identity: tuple[int, int]
    count: int
    patience: float
    acknowledged: int = 0
    sent_at: list[float] = field(default_factory=list)  # by index
    first_heard_at: float = 0.0
    heard_at: float = 0.0
    resends: int = 0


@dataclass
class _Incoming:
    identity: tuple[int, int]
    count: int
    began_at: float
    chunks: dict[int, bytes] = field(default_factory=dict)
    have: int = 0  # without a gap


class Courier:
    def __init__(
        self,
        node: Node,
        topic_to: Callable[[str], str],
        on_rate: Callable[[str, bool, float], None] = lambda peer, outward, bytes_per_second: None,
    ) -> None:
        self.bytes = 0  # of MQTT packets, both ways, link probes aside
        self._node = node
        self._topic_to = topic_to
        self._on_rate = on_rate
        self._transfers = 0
        self._outgoing: dict[str, deque[_Outgoing]] = {}
        self._incoming: dict[str, _Incoming] = {}
        self._windows: dict[str, int] = {}

    def send(self, peer: str, message: bytes, patience: float = 0.0) -> None:
        """`patience` is how long others' traffic may hold up the first acknowledgement."""
        if len(message) <= CHUNK_BYTES:
            self._publish(peer, message)
            return
        self._transfers += 1
        identity = (self._transfers % 2**16, zlib.crc32(message))
        waiting = self._outgoing.setdefault(peer, deque())
        waiting.append(_Outgoing(message, identity, -(-len(message) // CHUNK_BYTES), patience))
        if len(waiting) == 1:
            self._begin(peer)

    def pad(self, peer: str, size: int) -> None:
        """Sends bytes that the peer ignores, to time the link."""
        for start in range(0, size, CHUNK_BYTES):
            padding = bytes([Frame.PADDING]).ljust(min(CHUNK_BYTES, size - start))
            self._node.publish(self._topic_to(peer), padding)

    def is_sending(self, peer: str) -> bool:
        return peer in self._outgoing

    def forget(self, peer: str) -> None:
        self._outgoing.pop(peer, None)
        self._incoming.pop(peer, None)

    def forget_all(self) -> None:
        for table in (self._outgoing, self._incoming, self._windows):
            table.clear()

    def receive(self, peer: str, packet: Received) -> bytes | None:
        """The message that this packet completes, if any."""
        payload = packet.payload
        if not 0 < len(payload) <= CHUNK_BYTES + _HEADER.size:
            raise BadMessageError(f"a packet of {len(payload)} bytes is empty or oversized")
        if payload[0] == Frame.PADDING:
            return None
        self.bytes += packet_bytes(packet.topic, len(payload))
        if payload[0] not in (Frame.CHUNK, Frame.ACKNOWLEDGEMENT):
            return payload
        if len(payload) < _HEADER.size:
            raise BadMessageError("a chunk is cut short")
        frame, number, checksum, index, count = _HEADER.unpack_from(payload)
        if frame == Frame.ACKNOWLEDGEMENT:
            self._on_acknowledgement(peer, (number, checksum), index)
            return None
        return self._on_chunk(peer, (number, checksum), index, count, payload[_HEADER.size :])

    def _publish(self, peer: str, payload: bytes) -> None:
        topic = self._topic_to(peer)
        self.bytes += packet_bytes(topic, len(payload))
        self._node.publish(topic, payload)

    def _begin(self, peer: str) -> None:
        transfer = self._outgoing[peer][0]
        transfer.heard_at = self._node.now
        self._fill_window(peer, transfer)
        self._resend_if_stuck(peer, transfer.identity)

    def _end(self, peer: str) -> None:
        self._outgoing[peer].popleft()
        if self._outgoing[peer]:
            self._begin(peer)
        else:
            del self._outgoing[peer]

    def _current(self, peer: str, identity: tuple[int, int]) -> _Outgoing | None:
        waiting = self._outgoing.get(peer)
        return waiting[0] if waiting and waiting[0].identity == identity else None

    def _fill_window(self, peer: str, transfer: _Outgoing) -> None:
        stop = min(transfer.count, transfer.acknowledged + self._windows.get(peer, SMALLEST_WINDOW))
        for index in range(len(transfer.sent_at), stop):
            header = _HEADER.pack(Frame.CHUNK, *transfer.identity, index, transfer.count)
            self._publish(peer, header + transfer.message[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES])
            transfer.sent_at.append(self._node.now)

    def _resend_if_stuck(self, peer: str, identity: tuple[int, int]) -> None:
        if (transfer := self._current(peer, identity)) is None:
            return
        wait = transfer.heard_at + transfer.patience + _RESEND_SECONDS * 2**transfer.resends - self._node.now
        if wait < 0.001:
            if transfer.resends == _MOST_RESENDS:
                self._end(peer)
                return
            transfer.resends += 1
            transfer.heard_at, wait = self._node.now, _RESEND_SECONDS
            self._windows[peer] = SMALLEST_WINDOW
            del transfer.sent_at[transfer.acknowledged :]
            self._fill_window(peer, transfer)
        self._node.after(wait, lambda: self._resend_if_stuck(peer, identity))

    def _on_acknowledgement(self, peer: str, identity: tuple[int, int], have: int) -> None:
        transfer = self._current(peer, identity)
        if transfer is None or have > transfer.count:
            return
        now = self._node.now
        if have > transfer.acknowledged:
            # After a resend the receiver may turn out to hold chunks beyond those sent again.
            transfer.sent_at += [now] * (have - len(transfer.sent_at))
            window = self._windows.get(peer, SMALLEST_WINDOW) + (
                1 if now - transfer.sent_at[have - 1] < 1 else -1
            )
            self._windows[peer] = min(max(window, SMALLEST_WINDOW), _LARGEST_WINDOW)
            transfer.first_heard_at = transfer.first_heard_at or now
            transfer.heard_at, transfer.resends = now, 0
        # It falls when the receiver has restarted.
        transfer.acknowledged = have
        if have == transfer.count:
            self._measure(peer, True, len(transfer.message), transfer.first_heard_at)
            self._end(peer)
        else:
            self._fill_window(peer, transfer)

    def _on_chunk(
        self, peer: str, identity: tuple[int, int], index: int, count: int, data: bytes
    ) -> bytes | None:
        if not index < count <= MAX_MESSAGE_BYTES // CHUNK_BYTES:
            raise BadMessageError(f"chunk {index} of {count} is out of bounds")
        transfer = self._incoming.get(peer)
        if transfer is None or (transfer.identity, transfer.count) != (identity, count):
            transfer = self._incoming[peer] = _Incoming(identity, count, self._node.now)
        message = None
        if transfer.have < count:
            transfer.chunks[index] = data
            while transfer.have in transfer.chunks:
                transfer.have += 1
            if transfer.have == count:
                message = b"".join(transfer.chunks.pop(position) for position in range(count))
                if zlib.crc32(message) != identity[1]:
                    transfer.have, message = 0, None
                else:
                    self._measure(peer, False, len(message), transfer.began_at)
        self._publish(peer, _HEADER.pack(Frame.ACKNOWLEDGEMENT, *identity, transfer.have, count))
        return message

    def _measure(self, peer: str, outward: bool, size: int, first_chunk_at: float) -> None:
        seconds = self._node.now - first_chunk_at
        if seconds >= _RATE_SECONDS and size >= 4 * CHUNK_BYTES:
            self._on_rate(peer, outward, (size - CHUNK_BYTES) / seconds)
