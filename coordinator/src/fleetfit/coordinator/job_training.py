"""The `Training` that a solver is given, for one arrangement of devices and rows."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.events import Node
from fleetfit.common.public import DeviceTime, Round
from fleetfit.common.wire import Message
from fleetfit.coordinator.agreement import carry_over
from fleetfit.coordinator.assembly import Objective
from fleetfit.coordinator.checkpoint import Best
from fleetfit.coordinator.conclusion import evaluation_seconds
from fleetfit.coordinator.exchange import DevicesChangedError, Gather
from fleetfit.coordinator.job_log import JobLog
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.placement import place
from fleetfit.coordinator.planning.planner import replan
from fleetfit.coordinator.planning.types import Device, Plan, Share
from fleetfit.coordinator.training.context import Answer, Steps, T

_RECENT_ROUNDS = 50
_REMEASURE_SECONDS = 0.1  # going over the fleet after every short round would slow it
_NEWCOMER_SECONDS = 1.0  # so that devices which start together join together


class ReplannedError(Exception):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan


class JobTraining:
    def __init__(
        self, node: Node, job_log: JobLog, members: Members, objective: Objective, plan: Plan
    ) -> None:
        self.objective = objective
        self.workload = objective.workload
        self.plan = plan
        self.batches: Mapping[str, int] = _batches(plan.shares)
        self._agreed = agreed = objective.agreed
        self.penalty = agreed.schema.penalty(agreed.shape, agreed.l2)
        self.weights: Floats | None = None
        if best := job_log.best:
            self.weights = carry_over(
                np.frombuffer(best.weights), best.basis.schema, best.basis.shape, objective.agreement
            )
        self.rounds = job_log.rounds
        self.memory: Any = None
        self._node = node
        self._log = job_log
        self._members = members
        self._measure()
        self._held = members.held(agreed.schema.layout)
        self._recent: deque[Round] = deque(maxlen=_RECENT_ROUNDS)
        self._times: dict[str, tuple[float, float]] = {}  # in this round: computing, and in all
        self._looked_at = self._node.now
        self.begin_round()

    def begin_round(self) -> None:
        self._round_began_at, self._round_bytes = self._node.now, self._log.traffic.rounds
        self._times = {}

    @property
    def devices(self) -> Mapping[str, Device]:
        if self._node.now - self._measured_at >= _REMEASURE_SECONDS:
            self._measure()
        return self._devices

    def _measure(self) -> None:
        self._devices, self._measured_at = self.objective.measure(self._members), self._node.now
        if deadline := self.workload.options.deadline:
            needed = 1.1 * evaluation_seconds(self._devices.values(), self.workload) + 0.1
            self._log.reserve_seconds = min(needed, deadline / 4)

    @property
    def seconds_left(self) -> float:
        return self._log.ends_at - self._log.reserve_seconds - self._node.now

    def ask(self, tasks: Mapping[str, Message], read: Callable[[str, Any], T]) -> Steps[dict[str, Answer[T]]]:
        with self._log.counting("rounds"):
            answers: dict[str, Answer[T]] = yield Gather(tasks, read, until=self._log.training_ends_at)
        for name, answer in answers.items():
            computing, elapsed = self._times.get(name, (0.0, 0.0))
            self._times[name] = (computing + answer.computing, elapsed + answer.elapsed)
            self._members.all[name].observe(answer.flops, answer.computing)
            self._log.flops += answer.flops
        return answers

    def place(self, shares: Iterable[Share], fresh_workers: bool = False) -> Steps[None]:
        shares = list(shares)
        yield from place(shares, self._agreed, self._members, self.devices, self._log, fresh_workers)
        self.batches = _batches(shares)
        self._held = self._members.held(self._agreed.schema.layout)

    def finish_round(
        self,
        weights: Floats,
        objective: float,
        gradient_norm: float | None,
        centre: str | None = None,
        details: Mapping[str, float] | None = None,
        batches: Mapping[str, int] | None = None,
    ) -> Steps[None]:
        self.rounds += 1
        seconds, batches = self._node.now - self._round_began_at, batches or self.batches
        record = Round(
            job=self._log.state.job,
            round=self.rounds,
            objective=float(objective) * self._agreed.schema.target_scale**2,
            gradient_norm=None if gradient_norm is None else float(gradient_norm),
            seconds=round(seconds, 6),
            elapsed=round(self._log.elapsed, 6),
            bytes=self._log.traffic.rounds - self._round_bytes,
            centre=centre,
            devices={
                name: DeviceTime(
                    rows=int(batches.get(name, 0)),
                    computing=_microseconds(computing),
                    transfer=_microseconds(elapsed - computing),
                    waiting=_microseconds(seconds - elapsed),
                )
                for name, (computing, elapsed) in self._times.items()
            },
            details={key: float(value) for key, value in (details or {}).items()},
        )
        self.keep(weights, objective, gradient_norm)
        self._log.record(record)
        self._recent.append(record)
        self.begin_round()
        self._look_for_changes()
        yield from ()

    def keep(self, weights: Floats, objective: float, gradient_norm: float | None) -> None:
        saved, norm = np.asarray(weights, np.float64).tobytes(), gradient_norm and float(gradient_norm)
        self._log.best = Best(self.objective.basis, saved, float(objective), norm, list(self.batches))

    def has_newcomers(self) -> bool:
        return self._has_time_to_arrange() and bool(self._members.newcomers(urgently=False))

    def _has_time_to_arrange(self) -> bool:
        return not self._recent or self.seconds_left >= 5 * self._recent[-1].seconds

    def _look_for_changes(self) -> None:
        if not self._has_time_to_arrange():
            return
        if self._node.now - self._looked_at >= _NEWCOMER_SECONDS:
            self._looked_at = self._node.now
            if self.has_newcomers():
                raise DevicesChangedError
        if plan := replan(
            list(self.devices.values()), self.workload, self.plan, self._held, list(self._recent)
        ):
            raise ReplannedError(plan)


def _batches(shares: Iterable[Share]) -> dict[str, int]:
    rows: Counter[str] = Counter()
    for share in shares:
        rows[share.holder] += share.rows
    return {name: rows[name] for name in sorted(rows) if rows[name]}


def _microseconds(seconds: float) -> float:
    return int(seconds * 1e6 + 0.5) / 1e6 if seconds > 0 else 0.0
