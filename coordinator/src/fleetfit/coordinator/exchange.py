"""Runs one job's generator: sends what it asks for, and owns every timeout and retry.

A device that is late is nudged. One that answers a nudge is busy, not dead, and is waited for.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from fleetfit.common import control, wire
from fleetfit.common.control import Reply, Task
from fleetfit.common.errors import BadMessageError
from fleetfit.common.events import Node
from fleetfit.common.transfer import CHUNK_BYTES, SMALLEST_WINDOW, Courier
from fleetfit.common.units import BYTES_PER_MBIT
from fleetfit.common.wire import Message
from fleetfit.coordinator.roster import Roster
from fleetfit.coordinator.training.context import Answer, Steps

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
_NUDGE_SECONDS, _LONGEST_NUDGE_SECONDS = 1.5, 20.0
_SILENCE_SECONDS = 7.0  # after the first unanswered nudge
_MOST_REFUSALS = 3
_UNMEASURED_BYTES_PER_SECOND = 32_000


class DevicesChangedError(Exception):
    """Thrown into a job, which arranges itself again."""


class OutOfTimeError(Exception):
    """Thrown into a job at its deadline."""


@dataclass(frozen=True)
class Gather:
    """A job yields this, and is sent the answers by name. It yields None to wait for a tick."""

    tasks: Mapping[str, Message]
    read: Callable[[str, Any], Any]
    partial: bool = False  # go on without the devices that are lost or late, rather than throw
    watching: Collection[str] = ()  # not asked, but needed
    patience: float = 0.0  # for links that others' traffic crowds
    until: float = math.inf


@dataclass(slots=True)
class _Waiting:
    message: bytes | None  # None for a device that is only watched
    heard_at: float
    nudged_at: float = 0.0
    silent_ticks: int = 0  # ticks rather than seconds, so that a stall of our own blames no device
    refusals: int = 0


def expect(kind: type[Message]) -> Callable[[str, Any], Any]:
    def read(_device: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise BadMessageError(f"expected {kind.__name__}, got {type(value).__name__}")
        return value

    return read


class Exchange:
    def __init__(
        self,
        node: Node,
        roster: Roster,
        courier: Courier,
        session: int,
        gateway_bytes: float,
        deadline: float | None,
    ) -> None:
        self.session = session
        self.refused: Counter[str] = Counter()
        self.asked_at = node.now
        self._node = node
        self._roster = roster
        self._courier = courier
        self._gateway_bytes = gateway_bytes
        # A short job cannot afford the usual patience.
        self._silence = min(_SILENCE_SECONDS, max(1.0, (deadline or math.inf) / 8))
        self._serial = 0
        self._steps: Steps[Any] | None = None
        self._gather: Gather | None = None
        self._waiting: dict[str, _Waiting] = {}
        self._watched: dict[str, _Waiting] = {}
        self._answers: dict[str, Answer[Any]] = {}
        self._usual_seconds: dict[str, float] = {}

    @property
    def waiting_for(self) -> Collection[str]:
        return self._waiting.keys()

    def start(
        self,
        steps: Steps[Any],
        on_drop: Callable[[str, str | None], None],
        on_end: Callable[[Any], None],
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_drop` gets a device and its fault, if it may not return. `on_end` gets a value or an error."""
        self._steps, self._on_drop, self._on_end, self._on_tick = steps, on_drop, on_end, on_tick
        self._node.after(TICK_SECONDS, self._tick)
        self._resume(None)

    def stop(self) -> None:
        self._end_gather()
        if self._steps:
            self._steps.close()
            self._steps = None
        self._on_tick = lambda: None  # or the job and its solver's memory would wait for the cycle collector

    def on_packet(self, name: str) -> None:
        if waiting := self._waiting.get(name) or self._watched.get(name):
            waiting.heard_at, waiting.silent_ticks = self._node.now, 0

    def on_reply(self, name: str, reply: Reply) -> None:
        body, waiting = reply.body, self._waiting.get(name)
        if isinstance(body, control.UnknownSession) and name in self._watched and reply.serial == 0:
            self._drop({name: None})
        if waiting is None or self._gather is None or reply.serial != self._serial:
            return  # late, or a duplicate
        match body:
            case control.Working():
                pass
            case control.UnknownSession() if not isinstance(self._gather.tasks[name], control.Describe):
                self._drop({name: None})
            case control.NotReceived() | control.UnknownSession():
                if waiting.message and not self._courier.is_sending(name) and waiting.nudged_at:
                    waiting.nudged_at = 0.0  # one resend for each nudge, or the two would chase each other
                    self._courier.send(name, waiting.message)
            case control.Failed():
                self._drop({name: body.reason[:500]})
            case _:
                value = self._gather.read(name, body)
                elapsed = self._usual_seconds[name] = self._node.now - self.asked_at
                self._answers[name] = Answer(value, reply.microseconds / 1e6, elapsed, reply.flops)
                del self._waiting[name]
                if not self._waiting:
                    self._complete()

    def on_refusal(self, name: str, error: BadMessageError) -> None:
        """The device will be nudged to answer again. If it only ever answers badly, it is dropped."""
        if waiting := self._waiting.get(name):
            self.refused[name] += 1
            if waiting.nudged_at:
                waiting.nudged_at, waiting.refusals = 0.0, waiting.refusals + 1
            if waiting.refusals >= _MOST_REFUSALS:
                self._drop({name: f"its answers were refused: {error}"})

    def _resume(self, value: Any, error: Exception | None = None) -> None:
        while self._steps:
            try:
                gather = self._steps.throw(error) if error else self._steps.send(value)
            except Exception as end:
                self._steps = None
                self._on_end(end.value if isinstance(end, StopIteration) else end)
                return
            if gather is None:
                return
            if gather.tasks:
                self._begin(gather)
                return
            value, error = {}, None

    def _begin(self, gather: Gather) -> None:
        self._serial += 1
        self._gather, self.asked_at = gather, self._node.now
        now, serial = self._node.now, self._serial
        last_task, message = None, b""
        for name, task in gather.tasks.items():
            if task is not last_task:  # a broadcast is encoded once
                deflate = isinstance(task, control.Describe | control.Arrange)
                last_task, message = task, wire.encode(Task(self.session, serial, task), deflate)  # type: ignore[arg-type]
            self._waiting[name] = _Waiting(message, now)
            self._courier.send(name, message)
        self._watched = {name: _Waiting(None, now) for name in gather.watching if name not in gather.tasks}
        if gather.until - now < TICK_SECONDS:
            self._node.after(max(0.0, gather.until - now), lambda: self._expire(serial))

    def _end_gather(self) -> None:
        for name in self._waiting:
            self._courier.forget(name)
        self._gather, self._waiting, self._watched, self._answers = None, {}, {}, {}

    def _complete(self) -> None:
        answers = dict(sorted(self._answers.items()))
        self._end_gather()
        self._resume(answers)

    def _interrupt(self, error: Exception) -> None:
        self._end_gather()
        self._resume(None, error)

    def _expire(self, serial: int) -> None:
        if self._gather and serial == self._serial:
            if self._gather.partial:
                self._complete()
            else:
                self._interrupt(OutOfTimeError())

    def _drop(self, faults: Mapping[str, str | None]) -> None:
        for name, fault in faults.items():
            self._waiting.pop(name, None)
            self._courier.forget(name)
            self._on_drop(name, fault)
        if self._gather and not self._gather.partial:
            self._interrupt(DevicesChangedError())
        elif not self._waiting:
            self._complete()

    def _tick(self) -> None:
        if self._steps is None:
            return
        self._node.after(TICK_SECONDS, self._tick)
        self._on_tick()
        if self._gather is None:
            self._resume(None)
            return
        left, serial = self._gather.until - self._node.now, self._serial
        if left < TICK_SECONDS:
            self._node.after(max(0.0, left), lambda: self._expire(serial))
        crowding = (
            self._gather.patience + len(self._waiting) * SMALLEST_WINDOW * CHUNK_BYTES / self._gateway_bytes
        )
        everyone = (self._waiting | self._watched).items()
        if lost := [name for name, waiting in everyone if self._is_lost(name, waiting, crowding)]:
            self._drop(dict.fromkeys(lost))

    def _is_lost(self, name: str, waiting: _Waiting, crowding: float) -> bool:
        if self._roster.is_gone(name):
            return True
        now = self._node.now
        pause = min(max(_NUDGE_SECONDS, 2 * self._usual_seconds.get(name, 0)), _LONGEST_NUDGE_SECONDS)
        if now - waiting.heard_at < pause:
            return False
        if now - waiting.nudged_at >= _NUDGE_SECONDS:
            waiting.nudged_at = now
            self._courier.send(
                name, wire.encode(control.Nudge(self.session, self._serial if waiting.message else 0))
            )
        waiting.silent_ticks = 0 if self._roster.is_excused(name) else waiting.silent_ticks + 1
        if waiting.silent_ticks * TICK_SECONDS < self._silence + crowding + self._queue_seconds(name):
            return False
        log.warning("%s has not answered for %.0f s", name, now - waiting.heard_at)
        self._roster.mark_lost(name)
        return True

    def _queue_seconds(self, name: str) -> float:
        """How long a nudge and its answer may stand behind chunks on the device's own link."""
        resources = self._roster.entries[name].resources
        slowest = min(resources.uplink_mbit or 0, resources.downlink_mbit or 0) * BYTES_PER_MBIT
        return min(120.0, SMALLEST_WINDOW * CHUNK_BYTES / (slowest or _UNMEASURED_BYTES_PER_SECOND))
