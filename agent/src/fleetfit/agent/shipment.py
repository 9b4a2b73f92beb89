"""Sends a device's own rows to their collection points, packing one parcel while another travels."""

from collections import deque
from collections.abc import Callable, Iterator

from fleetfit.agent.job_rows import JobRows
from fleetfit.common import wire
from fleetfit.common.control import Parcel, Receipt, Segment, SendRows, Sent
from fleetfit.common.errors import explain
from fleetfit.common.events import Computed, Node
from fleetfit.common.packing import PACK_FLOPS_PER_VALUE
from fleetfit.common.schema import Schema
from fleetfit.common.transfer import Courier

_PARCELS_UNDER_WAY = 2
_BYTES_UNDER_WAY = 128 * 1024  # more parcels may go while they stay below this, or small ones would crawl
_RECEIPT_SECONDS = 5.0
_MOST_TRIES = 6

_Packed = tuple[str, Segment, bytes]  # receiver, rows, message


class Shipment:
    def __init__(
        self,
        node: Node,
        courier: Courier,
        parcels: Iterator[tuple[_Packed, float]],
        patience: float,
        on_end: Callable[[Sent, float], None],
    ) -> None:
        self._node = node
        self._courier = courier
        self._parcels = parcels
        self._patience = patience
        self._on_end = on_end
        self._bytes_before = courier.bytes
        self._under_way: dict[tuple[str, Segment], bytes] = {}
        self._receivers: set[str] = set()
        self._flops = 0.0
        self._packing = self._all_packed = self._over = False
        self._advance()

    def goes_to(self, peer: str) -> bool:
        return peer in self._receivers

    def on_receipt(self, receiver: str, receipt: Receipt) -> None:
        if self._under_way.pop((receiver, receipt.segment), None) is None:
            return
        if receipt.problem:
            self._end(f"{receiver} could not keep its rows: {receipt.problem}")
        else:
            self._advance()

    def abandon(self) -> None:
        self._over = True
        for receiver, _ in self._under_way:
            self._courier.forget(receiver)
        self._under_way.clear()

    def _advance(self) -> None:
        if self._all_packed and not self._under_way:
            self._end(None)
        elif not (self._all_packed or self._packing or self._is_full()):
            self._packing = True
            self._node.compute(lambda: next(self._parcels, (None, 0.0)), self._on_packed)

    def _is_full(self) -> bool:
        sizes = [len(message) for message in self._under_way.values()]
        return len(sizes) >= _PARCELS_UNDER_WAY and sum(sizes) >= _BYTES_UNDER_WAY

    def _on_packed(self, packed: Computed[_Packed | None]) -> None:
        self._packing = False
        self._flops += packed.flops
        if self._over:
            return
        if isinstance(packed.value, Exception):
            self._end(explain(packed.value))
            return
        if packed.value is None:
            self._all_packed = True
        else:
            receiver, segment, message = packed.value
            self._under_way[receiver, segment] = message
            self._receivers.add(receiver)
            self._send(receiver, segment, tries=0)
        self._advance()

    def _send(self, receiver: str, segment: Segment, tries: int, just_left: bool = False) -> None:
        if (message := self._under_way.get((receiver, segment))) is None:
            return
        if tries == 0 or not (just_left or self._courier.is_sending(receiver)):
            if tries == _MOST_TRIES:
                self._end(f"its rows do not reach {receiver}")
                return
            self._courier.send(receiver, message, self._patience)
            tries += 1
        # The wait for a receipt starts only when the last chunk has left.
        sending = self._courier.is_sending(receiver)
        self._node.after(
            _RECEIPT_SECONDS + self._patience, lambda: self._send(receiver, segment, tries, sending)
        )

    def _end(self, problem: str | None) -> None:
        self.abandon()
        # Each packet crossed this device's link and its peer's.
        self._on_end(Sent(2 * (self._courier.bytes - self._bytes_before), problem), self._flops)


def parcels(
    owner: str, rows: JobRows, schema: Schema, session: int, request: SendRows
) -> Iterator[tuple[_Packed, float]]:
    """With the FLOPs of packing each. Receivers take turns, so that no downlink idles."""
    turns = deque(
        (receiver, rows.packed(schema, Segment(owner, request.edition, start, stop)))
        for receiver, start, stop in request.orders
    )
    while turns:
        receiver, remaining = turns.popleft()
        for segment, packed in remaining:
            flops = (segment.stop - segment.start) * len(schema.feature_names) * PACK_FLOPS_PER_VALUE
            yield (receiver, segment, wire.encode(Parcel(session, segment, packed))), flops
            turns.append((receiver, remaining))
            break
