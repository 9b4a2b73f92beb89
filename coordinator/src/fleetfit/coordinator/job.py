"""One job, top to bottom: assemble the devices, agree, plan, collect, train, evaluate.

Whenever the devices change, it goes back to the top and on from the last whole round's weights.
"""

from collections.abc import Callable

from fleetfit.common.errors import FleetfitError
from fleetfit.common.public import JobState, StoppedBy
from fleetfit.common.units import some_of
from fleetfit.coordinator import assembly
from fleetfit.coordinator.assembly import Objective
from fleetfit.coordinator.checkpoint import Checkpoint
from fleetfit.coordinator.conclusion import Finished, conclude
from fleetfit.coordinator.exchange import DevicesChangedError, OutOfTimeError
from fleetfit.coordinator.job_log import JobLog
from fleetfit.coordinator.job_training import JobTraining, ReplannedError
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.muster import Muster
from fleetfit.coordinator.placement import lacking
from fleetfit.coordinator.planning.types import Plan
from fleetfit.coordinator.services import Services
from fleetfit.coordinator.training.context import Steps
from fleetfit.coordinator.training.solvers import SOLVERS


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
        self.exchange = services.new_exchange(state.options.deadline)
        self._services = services
        self._node = services.node
        self._options = state.options
        self._on_end = on_end
        self._muster = Muster(services, self.members, self.log, resumed)
        self._basis = start.best.basis if start.best else None  # the last that was agreed
        self._training: JobTraining | None = None

    def start(self) -> None:
        self.exchange.start(self._steps(), self.members.drop, self._on_end, self._show_progress)

    def _show_progress(self) -> None:
        waiting_for = self.exchange.waiting_for
        self.log.show_progress(waiting_for, self._node.now - self.exchange.asked_at if waiting_for else 0.0)

    def _steps(self) -> Steps[Finished]:
        try:
            stopped_by = yield from self._train()
        except OutOfTimeError:
            stopped_by = "deadline"
        if self.log.best is None:
            raise FleetfitError("the deadline passed before the first round ended: allow more time")
        return (yield from conclude(self.log.best, stopped_by, self.members, self.log, self.exchange.refused))

    def _train(self) -> Steps[StoppedBy]:
        better: Plan | None = None
        while True:
            try:
                if better and self._training:
                    objective, plan = self._training.objective, better
                else:
                    objective = yield from self._agree()
                    earlier = self._training.plan.shares if self._training else ()
                    plan = assembly.make_plan(self.members, objective, earlier, must_obey=not self._basis)
                better, training = None, self._adopt(objective, plan)
                self.log.enter("collecting")
                yield from training.place(plan.shares, fresh_workers=True)
                self.log.enter("training")
                training.begin_round()
                outcome = yield from SOLVERS[self._options.chosen_solver](training)
                if self.log.best and self.log.best.basis is objective.basis:
                    training.keep(outcome.weights, outcome.objective, outcome.gradient_norm)
                if outcome.stopped_by != "tolerance" or not training.has_newcomers():
                    return outcome.stopped_by
            except DevicesChangedError:
                pass
            except ReplannedError as replanned:
                better = replanned.plan

    def _agree(self) -> Steps[Objective]:
        """Once a job has begun, neither a newcomer's data nor a brief absence may end it."""
        waited = False
        while True:
            yield from self._muster.assemble()
            before = self._training.objective if self._training else None
            try:
                return assembly.settle_objective(
                    self._services, self.members, self._options, self._absent_owners(), before, self._basis
                )
            except FleetfitError as error:
                if self._basis is None:
                    raise
                present, owners = set(self.members.present), set(self._basis.owners)
                gone = owners - present
                if newcomers := [name for name in sorted(present - owners) if self.members.all[name].survey]:
                    self.members.drop(newcomers[-1], str(error))
                elif gone and not waited:
                    self._muster.wait_for(gone)
                    waited = True
                elif gone:
                    raise FleetfitError(
                        f"too few devices remain without {some_of(sorted(gone))}: {error}"
                    ) from None
                else:
                    raise

    def _absent_owners(self) -> list[str]:
        """Those that are gone, but whose rows all lie on devices that are present."""
        if self._training is None:
            return []
        shares = [share for share in self._training.plan.shares if not self.members.all[share.owner].present]
        lost = [share for share in shares if share.holder == share.owner]
        lost += lacking(shares, self.members.held(self._training.objective.basis.schema.layout))
        return sorted({share.owner for share in shares} - {share.owner for share in lost})

    def _adopt(self, objective: Objective, plan: Plan) -> JobTraining:
        training = JobTraining(self._node, self.log, self.members, objective, plan)
        if self._training and self._training.objective is objective:
            training.memory = self._training.memory
        self._training, self._basis = training, objective.basis
        self.log.adopt(plan.summary)
        return training
