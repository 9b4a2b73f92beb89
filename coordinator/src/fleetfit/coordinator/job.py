"""One job, top to bottom: assemble the devices, agree, plan, collect, train, evaluate.

Whenever the devices change, it goes back to the top and on from the last whole round's weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from fleetfit.common.arrays import from_float32, to_float32
from fleetfit.common.convex_work import Evaluate, Evaluation
from fleetfit.common.errors import FleetfitError
from fleetfit.common.metrics import check_evaluation, summarise
from fleetfit.common.model_file import model_json
from fleetfit.common.public import JobState, Result
from fleetfit.common.units import counted, some_of
from fleetfit.coordinator import assembly
from fleetfit.coordinator.agreement import carry_over
from fleetfit.coordinator.assembly import Objective
from fleetfit.coordinator.exchange import DevicesChangedError, Gather, OutOfTimeError, expect
from fleetfit.coordinator.job_log import JobLog
from fleetfit.coordinator.job_training import JobTraining, ReplannedError
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.muster import Muster
from fleetfit.coordinator.placement import lacking
from fleetfit.coordinator.planning.paper_cost import run_cost
from fleetfit.coordinator.planning.types import Plan
from fleetfit.coordinator.services import Services
from fleetfit.coordinator.store import Checkpoint
from fleetfit.coordinator.training.context import Outcome, Steps
from fleetfit.coordinator.training.solvers import SOLVERS

_MOST_NOTES = 100


@dataclass(frozen=True)
class Finished:
    result: Result
    model: Callable[[], bytes]


class Job:
    def __init__(
        self,
        services: Services,
        state: JobState,
        resumed: Checkpoint | None,
        on_end: Callable[[Finished | Exception], None],
    ) -> None:
        start = resumed or Checkpoint()
        self.members = Members(services.node, services.roster, state.options.only)
        self.members.expected = set(start.expected)
        self.log = JobLog(services, state, start, self.members, on_end)
        self.exchange = services.new_exchange()
        self._services = services
        self._node = services.node
        self._options = state.options
        self._on_end = on_end
        self._muster = Muster(services, self.members, self.log, resumed)
        self._has_begun = start.rounds > 0
        self._objective: Objective | None = None
        self._training: JobTraining | None = None

    def start(self) -> None:
        self.exchange.start(self._steps(), self.members.drop, self._on_end, self._show_progress)

    def _show_progress(self) -> None:
        waiting_for = self.exchange.waiting_for
        self.log.show_progress(waiting_for, self._node.now - self.exchange.asked_at if waiting_for else 0.0)

    def _steps(self) -> Steps[Finished]:
        try:
            outcome = yield from self._train()
        except OutOfTimeError:
            if (best := self.log.best) is None or self._training is None:
                raise FleetfitError(
                    "the deadline passed before the first round ended: allow more time"
                ) from None
            outcome = Outcome(np.frombuffer(best.weights), best.objective, best.gradient_norm, "deadline")
        assert self._objective and self._training
        weights = to_float32(outcome.weights)
        evaluations = yield from self._evaluate(self._objective, weights)
        result = self._result(self._objective, self._training, outcome, evaluations)
        schema, shape = self._objective.agreed.schema, self._objective.agreed.shape
        return Finished(
            result, partial(model_json, result.job, schema, shape, from_float32(weights, shape.parameters))
        )

    def _train(self) -> Steps[Outcome]:
        plan: Plan | None = None
        while True:
            try:
                memory = self._training.memory if self._training else None
                if plan is None or self._objective is None:
                    yield from self._muster.assemble()
                    before, self._objective = self._objective, self._agree()
                    memory = memory if self._objective is before else None
                    earlier = self._training.plan.shares if self._training else ()
                    plan = assembly.make_plan(
                        self.members, self._objective, earlier, must_obey=not self._has_begun
                    )
                    self._has_begun = True
                training = self._training = self._adopt(self._objective, plan, memory)
                self.log.enter("collecting")
                yield from training.place(plan.shares, fresh_workers=True)
                self.log.enter("training")
                training.begin_round()
                outcome = yield from SOLVERS[self._options.chosen_solver](training)
                if outcome.stopped_by != "tolerance" or not training.has_newcomers():
                    return outcome
                plan = None
            except DevicesChangedError:
                plan = None
            except ReplannedError as better:
                plan = better.plan

    def _agree(self) -> Objective:
        members, before = self.members, self._objective
        absent: set[str] = set()
        if before and self._training:
            shares = [share for share in self._training.plan.shares if not members.all[share.owner].present]
            lost = [share for share in shares if share.holder == share.owner]
            lost += lacking(shares, members.held(before.agreed.schema.layout))
            absent = {share.owner for share in shares} - {share.owner for share in lost}
        try:
            objective = assembly.settle_objective(
                self._services, members, self._options, sorted(absent), before
            )
        except FleetfitError as error:
            if self._has_begun and (gone := sorted(members.expected - {*members.present})):
                raise FleetfitError(f"too few devices remain without {some_of(gone)}: {error}") from None
            raise
        if objective is not before and (best := self.log.best):
            weights = carry_over(np.frombuffer(best.weights), best.schema, best.shape, objective.agreement)
            schema, shape = objective.agreed.schema, objective.agreed.shape
            self.log.best = (
                None
                if weights is None
                else msgspec.structs.replace(
                    best, schema=schema, shape=shape, weights=weights.astype(float).tobytes()
                )
            )
        return objective

    def _adopt(self, objective: Objective, plan: Plan, memory: Any) -> JobTraining:
        measure = partial(objective.measure, self.members)
        training = JobTraining(
            self._services,
            self.log,
            self.members,
            objective.agreed,
            objective.workload,
            plan,
            measure,
            memory,
        )
        if deadline := self._options.deadline:
            shape, present = objective.agreed.shape, [d for d in training.devices.values() if d.flops]
            share = self._options.holdout / (1 - self._options.holdout)
            evaluation = max(
                4 * shape.parameters / d.downlink_bytes
                + 4 * d.latency
                + share * d.rows * shape.gradient_flops / d.flops
                for d in present
            )
            self.log.reserve_seconds = min(1.1 * evaluation + 0.1, deadline / 4)
        self.log.adopt(plan.summary)
        return training

    def _evaluate(self, objective: Objective, weights: bytes) -> Steps[dict[str, Evaluation]]:
        """Each device also keeps the model, and deletes the rows that it was sent."""
        self.log.enter("evaluating")

        def read(name: str, evaluation: Evaluation) -> Evaluation:
            check_evaluation(expect(Evaluation)(name, evaluation), objective.agreed.shape)
            return evaluation

        self.members.drop_the_gone()
        names = [name for name in self.members.present if self.members.all[name].agreed is objective.agreed]
        until = self.log.ends_at + max(0.5, 0.03 * (self._options.deadline or 0))
        answers = yield Gather(dict.fromkeys(names, Evaluate(weights)), read, partial=True, until=until)
        if self._options.holdout and (late := sorted(objective.owners.keys() - answers.keys())):
            self.log.note(f"The metrics lack the held-out rows of {some_of(late)}.")
        return {name: answer.value for name, answer in answers.items() if name in objective.owners}

    def _result(
        self,
        objective: Objective,
        training: JobTraining,
        outcome: Outcome,
        evaluations: dict[str, Evaluation],
    ) -> Result:
        agreement, schema, traffic = objective.agreement, objective.agreed.schema, self.log.traffic
        metrics = partial(
            summarise, shape=agreement.shape, classes=schema.classes, target_scale=schema.target_scale
        )
        missing = sorted(self.members.expected - objective.owners.keys())
        devices, points = (
            sorted({*objective.owners, *training.batches, *training.worked}),
            list(training.batches),
        )
        notes = [*self.members.notes(missing), *agreement.notes, *self.log.notes]
        notes += [
            f"Refused {counted(n, 'bad message')} from {name}." for name, n in self.exchange.refused.items()
        ]
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"And {counted(len(notes) - _MOST_NOTES, 'more note')}."]
        return Result(
            job=self.log.state.job,
            converged=outcome.stopped_by in ("tolerance", "no improvement"),
            stopped_by=outcome.stopped_by,
            rounds=self.log.rounds,
            seconds=round(self.log.elapsed, 6),
            objective=float(outcome.objective) * schema.target_scale**2,
            gradient_norm=None if outcome.gradient_norm is None else float(outcome.gradient_norm),
            rows_trained=objective.rows,
            rows_moved=self.log.moved.total(),
            moves=self.log.moves,
            collection_points=points,
            devices=devices,
            missing_devices=missing,
            bytes=traffic,
            cost=run_cost(
                self._options, traffic.rows + traffic.rounds, self.log.flops, len(devices), len(points)
            ),
            metrics=metrics(list(evaluations.values())),
            device_metrics={name: metrics([evaluation]) for name, evaluation in evaluations.items()},
            features=list(schema.feature_names),
            left_out=agreement.left_out,
            notes=notes,
        )
