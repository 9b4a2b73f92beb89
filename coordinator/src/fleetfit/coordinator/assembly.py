"""The first steps of a job, and all of a plan: survey the devices, agree on columns, plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec

from fleetfit.common.control import Agreed, Describe, Description
from fleetfit.common.errors import InputError
from fleetfit.common.options import JobOptions
from fleetfit.common.public import JobPlan
from fleetfit.common.tables.cells import name_key
from fleetfit.common.units import some_of
from fleetfit.coordinator.agreement import Agreement, agree
from fleetfit.coordinator.checkpoint import Basis
from fleetfit.coordinator.exchange import Gather, expect
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.planning.planner import plan_job
from fleetfit.coordinator.planning.types import Device, Plan, Share, Workload
from fleetfit.coordinator.services import Services
from fleetfit.coordinator.training.context import Steps

_MEASURING_SECONDS = 10.0


@dataclass(frozen=True)
class Objective:
    """What is being minimised. It is what a new job on the same owners would minimise."""

    owners: Mapping[str, int]  # whose rows count, and the fingerprint of each one's survey
    agreement: Agreement
    agreed: Agreed
    workload: Workload
    basis: Basis

    def measure(self, members: Members) -> dict[str, Device]:
        width = self.basis.shape.layer_shapes[0][1]
        return members.measured({*members.present, *self.owners}, self.agreement.class_counts, width)


def await_measurements(services: Services, members: Members) -> Steps[None]:
    """Lets devices that have only just started finish measuring, within reason."""
    give_up_at = services.node.now + _MEASURING_SECONDS
    while services.node.now < give_up_at and (
        services.prober.busy
        or any(
            state.state == "busy" and not state.job and members.wanted(name)
            for name, state in services.roster.online()
        )
    ):
        yield None


def survey(
    members: Members, job: str | None, options: JobOptions, row_limits: dict[str, int], until: float
) -> Steps[None]:
    newcomers = members.newcomers(urgently=True)
    tasks = {name: Describe(job, options, row_limits.get(name)) for name in newcomers}
    for name in newcomers.keys() & members.all.keys():
        members.all[name].present = False
    answers = yield Gather(tasks, expect(Description), partial=True, until=until)
    for name, answer in answers.items():
        members.admit(name, newcomers[name], answer.value, had_rows=bool(row_limits.get(name)))
        if answer.value.survey and answer.value.survey.source_rows:
            row_limits.setdefault(name, answer.value.survey.source_rows)


def no_devices(members: Members, options: JobOptions) -> InputError:
    if members.faults:
        name, fault = min(members.faults.items())
        return InputError(f"no device can take part; {name}: {fault}")
    if members.too_small:
        return InputError(members.notes(())[0])
    if options.only != "*":
        return InputError(f"no device that is online matches --only {options.only}: see `fleetfit status`")
    return InputError("no devices are online: start `fleetfit agent` on one, and see `fleetfit status`")


def settle_objective(
    services: Services,
    members: Members,
    options: JobOptions,
    absent_owners: list[str],
    before: Objective | None = None,
    begun: Basis | None = None,
) -> Objective:
    """`absent_owners` still count, by their moved rows. A job that has `begun` keeps its task."""
    names = sorted(name for name in {*members.present, *absent_owners} if members.all[name].survey)
    if before and before.owners == {name: members.all[name].fingerprint for name in names}:
        return before
    surveys = {name: found for name in names if (found := members.all[name].survey)}
    if not surveys:
        if members.faults or members.too_small:
            raise no_devices(members, options)
        raise InputError(f"no device has data ({some_of(members.present)}): start an agent with --data")
    if begun:
        # The only device with an ignored column may have left.
        names_now = {name_key(column) for found in surveys.values() for column in found.names}
        ignore = tuple(column for column in options.ignore if name_key(column) in names_now)
        task = "classify" if begun.schema.classes else "regress"
        options = msgspec.structs.replace(options, task=task, ignore=ignore)
    agreement = agree(surveys, options)
    if absent_owners and before and agreement.schema.layout != before.agreed.schema.layout:
        # Their moved rows are in the old columns.
        return settle_objective(services, members, options, [], before, begun)
    for name, reason in agreement.unusable.items():
        members.drop(name, reason)
    owners = {name: members.all[name].fingerprint for name in names if name not in agreement.unusable}
    rows = sum(members.all[name].rows for name in owners)
    l2 = 1 / (2 * rows) if options.l2 is None else options.l2
    workload = Workload(options, agreement.shape, l2, services.gateway_bytes, agreement.conditioning)
    basis = Basis(agreement.schema, agreement.shape, list(owners), rows, agreement.left_out, agreement.notes)
    return Objective(owners, agreement, Agreed(agreement.schema, agreement.shape, l2), workload, basis)


def make_plan(members: Members, objective: Objective, earlier: tuple[Share, ...], must_obey: bool) -> Plan:
    """Unless it `must_obey`, it gives up --collection-points rather than the job."""
    devices = objective.measure(members)
    held = [
        share for share in members.held(objective.agreed.schema.layout) if share.owner in objective.owners
    ]
    held = [share for share in held if members.all[share.owner].present]
    held += [
        share for share in earlier if share.owner in objective.owners and not members.all[share.owner].present
    ]
    try:
        return plan_job(list(devices.values()), objective.workload, held)
    except InputError:
        if must_obey:
            raise
    options = msgspec.structs.replace(objective.workload.options, collection_points=None)
    return plan_job(list(devices.values()), replace(objective.workload, options=options), held)


def enquire(services: Services, members: Members, options: JobOptions) -> Steps[JobPlan]:
    """What a job would do now."""
    if not services.prober.paused:
        yield from await_measurements(services, members)
    yield from survey(members, None, options, {}, float("inf"))
    if not members.present:
        raise no_devices(members, options)
    plan = make_plan(members, settle_objective(services, members, options, []), (), must_obey=True)
    return msgspec.structs.replace(plan.summary, notes=members.notes(()))
