"""Keeps one job's accounts, publishes how it goes, and saves its checkpoints."""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from fleetfit.common.errors import FleetfitError, explain
from fleetfit.common.events import Computed
from fleetfit.common.public import JobPlan, JobState, Move, Phase, Progress, Round, Traffic
from fleetfit.coordinator.checkpoint import Checkpoint
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.services import Services

log = logging.getLogger(__name__)

_SAVE_SECONDS = 0.5
_MOST_NAMES = 20  # in progress
_DEVICES_PUBLISHED, _DEVICES_STORED = 400, 40  # per round, the slowest
_ROUNDS_PER_DOUBLING = 128
_MOST_NOTES = 50


class UnsavedError(FleetfitError):
    """The store failed. The job stays in it as it was, to be resumed."""


class JobLog:
    def __init__(
        self,
        services: Services,
        state: JobState,
        start: Checkpoint,
        members: Members,
        on_error: Callable[[Exception], None],
    ) -> None:
        self.state = state
        self.plan: JobPlan | None = None
        self.best = start.best
        self.rounds = start.rounds
        self.flops = start.flops
        self.moved = Counter({(move.sender, move.receiver): move.rows for move in start.moves})
        self.row_limits = dict(start.row_limits)
        self.notes = list(start.notes)
        self.reserve_seconds = 0.0  # of the deadline, for the evaluation
        self._services = services
        self._node = services.node
        self._members = members
        self._on_error = on_error
        self._began_at: float | None = self._node.now - start.elapsed if start.elapsed else None
        self._bytes: dict[str, int] = msgspec.structs.asdict(start.traffic)
        self._account = "setup"
        self._counted = (services.courier.bytes, services.roster.bytes)
        self._latest: Round | None = None
        self._unsaved: list[Round] = []
        self._saved_at = -math.inf
        self._saving = False
        self._shown: object = None

    def begin(self) -> None:
        """Starts the job's clock and its count of bytes, unless they run already."""
        if self._began_at is None:
            self._began_at = self._node.now
            self._counted = (self._services.courier.bytes, self._services.roster.bytes)

    @property
    def elapsed(self) -> float:
        return 0.0 if self._began_at is None else self._node.now - self._began_at

    @property
    def ends_at(self) -> float:
        deadline = self.state.options.deadline
        return math.inf if deadline is None or self._began_at is None else self._began_at + deadline

    @property
    def training_ends_at(self) -> float:
        """When a late round is abandoned. Solvers aim earlier, by the reserve."""
        return self.ends_at - self.reserve_seconds / 2

    @property
    def traffic(self) -> Traffic:
        self._settle()
        return Traffic(**self._bytes)

    @property
    def moves(self) -> list[Move]:
        return [Move(sender=pair[0], receiver=pair[1], rows=rows) for pair, rows in self.moved.items()]

    @contextmanager
    def counting(self, account: str) -> Iterator[None]:
        self._settle()
        outer, self._account = self._account, account
        try:
            yield
        finally:
            self._settle()
            self._account = outer

    def add_bytes(self, account: str, count: int) -> None:
        self._bytes[account] += count

    def _settle(self) -> None:
        before, self._counted = self._counted, (self._services.courier.bytes, self._services.roster.bytes)
        self._bytes[self._account] += self._counted[0] - before[0]
        self._bytes["setup"] += self._counted[1] - before[1]

    def note(self, text: str) -> None:
        log.warning("job %s: %s", self.state.job, text)
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def enter(self, phase: Phase, message: str | None = None) -> None:
        if (phase, message) != (self.state.phase, self.state.message):
            log.info("job %s: %s", self.state.job, message or phase)
            self.state = replace(self.state, phase=phase, message=message)
            self._services.prober.pause(phase != "waiting")
            self._publish("state", self.state)
            self.show_progress((), 0.0)

    def adopt(self, plan: JobPlan) -> None:
        if self.rounds:
            plan = replace(plan, after_round=self.rounds, after_seconds=round(self.elapsed, 6))
        self.plan = plan
        self._publish("plan", plan)
        self.save()

    def republish(self) -> None:
        self._publish("state", self.state)
        if self.plan:
            self._publish("plan", self.plan)
        self._shown = None

    def record(self, record: Round) -> None:
        self.rounds = record.round
        self._services.publish(self.state.job, "round", record.slowest(_DEVICES_PUBLISHED), retain=False)
        self._latest = record
        # The history of a long job grows only with the logarithm of its rounds.
        if record.round % (1 << (record.round // _ROUNDS_PER_DOUBLING).bit_length()) == 0:
            self._unsaved.append(record.slowest(_DEVICES_STORED))
        if self._node.now - self._saved_at >= _SAVE_SECONDS and not self._saving:
            self.save()

    def show_progress(self, waiting_for: Collection[str], waiting_seconds: float) -> None:
        names = heapq.nsmallest(_MOST_NAMES, waiting_for)
        picture = (self.state.phase, self.rounds, names, int(waiting_seconds))
        if picture == self._shown:
            return
        self._shown, latest = picture, self._latest
        progress = Progress(
            job=self.state.job,
            phase=self.state.phase,
            round=self.rounds,
            objective=latest.objective if latest else None,
            gradient_norm=latest.gradient_norm if latest else None,
            elapsed=round(self.elapsed, 3),
            bytes=self.traffic,
            waiting_for=names,
            waiting_count=len(waiting_for),
            waiting_seconds=round(waiting_seconds, 2),
        )
        self._publish("progress", progress)

    def take_rounds(self, final: bool = False) -> list[Round]:
        rounds, self._unsaved = self._unsaved, []
        return [*rounds, self._latest.slowest(_DEVICES_STORED)] if final and self._latest else rounds

    def save(self, joining: Collection[str] = ()) -> None:
        checkpoint = Checkpoint(
            best=self.best,
            rounds=self.rounds,
            elapsed=self.elapsed,
            traffic=self.traffic,
            flops=self.flops,
            moves=self.moves,
            row_limits=dict(self.row_limits),
            present=sorted({*self._members.present, *joining}),
            expected=sorted(self._members.expected),
            notes=list(self.notes),
        )
        arguments = (self.state, self.plan, self.take_rounds(), checkpoint)
        self._saved_at, self._saving = self._node.now, True
        self._services.use_store(lambda store: store.save(*arguments), self._on_saved)

    def _on_saved(self, done: Computed[None]) -> None:
        self._saving = False
        if isinstance(done.value, Exception):
            self._on_error(UnsavedError(explain(done.value)))

    def _publish(self, leaf: str, document: Any) -> None:
        self._services.publish(self.state.job, leaf, document)
