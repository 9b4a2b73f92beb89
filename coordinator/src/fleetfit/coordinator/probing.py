"""Measures each device's link through the broker, rarely and in turn, since probes cost and compete."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from fleetfit.common import wire
from fleetfit.common.control import MOST_PROBE_BYTES, Echo, Link
from fleetfit.common.events import Node
from fleetfit.common.transfer import Courier
from fleetfit.common.units import BYTES_PER_MBIT
from fleetfit.coordinator.roster import Roster

_FIRST_BYTES = 4096
_ENOUGH_SECONDS = 0.5
_FAST_BYTES, _FAST_SECONDS = 2**18, 0.01  # beyond 200 Mbit/s the exact rate changes no plan
_ANSWER_SECONDS = 20.0
_RETRY_SECONDS = 600.0
_FRESH_SECONDS = 24 * 3600.0
_NOTABLE_CHANGE = 0.25

# Yields the bytes to send down and up, and is told how many seconds that took.
_Probes = Generator[tuple[int, int], float, Link]


def _measure() -> _Probes:
    round_trip = min((yield 0, 0), (yield 0, 0), (yield 0, 0))
    down = yield from _rate(lambda size: (size, 0), round_trip)
    up = yield from _rate(lambda size: (0, size), round_trip)
    return Link(up[0], down[0], round(500 * round_trip, 2), burst_bytes=min(up, down)[1])


def _rate(
    probe: Callable[[int], tuple[int, int]], round_trip: float
) -> Generator[tuple[int, int], float, tuple[float, int]]:
    """Mbit/s, from the slope of the last two of a doubling series, and the burst that a shaper lets by."""
    last_size, last_seconds, size, timings = 0, 0.0, _FIRST_BYTES, {}
    while True:
        seconds = timings[size] = (yield probe(size)) - round_trip
        if (
            seconds >= _ENOUGH_SECONDS
            or size >= MOST_PROBE_BYTES
            or (size >= _FAST_BYTES and seconds < _FAST_SECONDS)
        ):
            rate = (size - last_size) / max(seconds - last_seconds, seconds / 4, 1e-4)
            return _mbit(rate), _burst(timings, rate)
        last_size, last_seconds, size = size, seconds, 2 * size


def _burst(timings: dict[int, float], rate: float) -> int:
    """The bytes that came early, up to the first probe that was mostly held back."""
    early = 0.0
    for size, seconds in timings.items():
        early += size - seconds * rate
        if seconds * rate > size / 2:
            break
    return max(round(early), 0)


def _mbit(bytes_per_second: float) -> float:
    return float(f"{bytes_per_second / BYTES_PER_MBIT:.3g}")


@dataclass
class _Probing:
    probes: _Probes
    token: int = 0
    sent_at: float = 0.0


class Prober:
    def __init__(self, node: Node, roster: Roster, courier: Courier) -> None:
        self._node = node
        self._roster = roster
        self._courier = courier
        self.paused = False
        self._tokens = 0
        self._due: dict[str, None] = {}  # in order
        self._running: dict[str, _Probing] = {}
        self._known: dict[str, tuple[Link | None, float]] = {}  # and when to measure again

    @property
    def busy(self) -> bool:
        return bool(self._running or self._due)

    def pause(self, paused: bool) -> None:
        """A job's traffic and a probe would distort each other."""
        self.paused = paused
        if paused:
            self._due |= dict.fromkeys(self._running)
            self._running.clear()
        self._start_more()

    def on_device(self, name: str) -> None:
        entry = self._roster.entries.get(name)
        if entry is None or entry.state is None or not entry.online:
            self._due.pop(name, None)
            self._running.pop(name, None)
        elif entry.resources.gflops is not None and name not in self._running:
            reported = entry.resources.uplink_mbit is not None
            if reported and name not in self._known:
                self._known[name] = (None, self._node.now + _FRESH_SECONDS)
            link, again_at = self._known.get(name, (None, 0.0))
            if self._node.now >= again_at:
                if entry.state.state == "ready":
                    self._due[name] = None
            elif link and not reported:  # it has restarted, which does not change its link
                self._courier.send(name, wire.encode(link))
            elif not reported and again_at > self._node.now + _RETRY_SECONDS:
                self._due[name] = None
        self._start_more()

    def on_echo(self, name: str, echo: Echo) -> None:
        probing = self._running.get(name)
        if probing and probing.token == echo.token:
            try:
                self._send(name, probing.probes.send(self._node.now - probing.sent_at))
            except StopIteration as done:
                del self._running[name]
                self._adopt(name, done.value)
                self._start_more()

    def on_transfer(self, name: str, downwards: bool, bytes_per_second: float) -> None:
        """Learns from a long transfer, for free."""
        if entry := self._roster.entries.get(name):
            known, seen = entry.resources, _mbit(bytes_per_second)
            up, down = known.uplink_mbit, known.downlink_mbit
            if up and down and abs(seen / (down if downwards else up) - 1) > _NOTABLE_CHANGE:
                up, down = (up, seen) if downwards else (seen, down)
                self._adopt(name, Link(up, down, known.latency_ms or 0, known.burst_bytes or 0))

    def _adopt(self, name: str, link: Link) -> None:
        self._known[name] = (link, self._node.now + _FRESH_SECONDS)
        self._courier.send(name, wire.encode(link))

    def _start_more(self) -> None:
        # One at a time, except that a large fleet would then take hours.
        while self._due and not self.paused and len(self._running) < min(8, 1 + len(self._due) // 16):
            name = next(iter(self._due))
            del self._due[name]
            self._running[name] = _Probing(_measure())
            self._send(name, next(self._running[name].probes))

    def _send(self, name: str, sizes: tuple[int, int]) -> None:
        self._tokens += 1
        probing, token = self._running[name], self._tokens
        probing.token, probing.sent_at = token, self._node.now
        self._courier.pad(name, sizes[0])
        self._courier.send(name, wire.encode(Echo(token, sizes[1])))
        self._node.after(_ANSWER_SECONDS, lambda: self._give_up(name, token))

    def _give_up(self, name: str, token: int) -> None:
        if name in self._running and self._running[name].token == token:
            del self._running[name]
            self._known[name] = (None, self._node.now + _RETRY_SECONDS)
            self._start_more()
