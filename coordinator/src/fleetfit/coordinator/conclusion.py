"""The last steps of a job: evaluate its model on the held-out rows, and say what happened."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from fleetfit.common.arrays import to_float32
from fleetfit.common.convex_work import Evaluate, Evaluation
from fleetfit.common.metrics import check_evaluation, summarise
from fleetfit.common.model_file import model_json
from fleetfit.common.public import Result, StoppedBy
from fleetfit.common.units import counted, some_of
from fleetfit.coordinator.checkpoint import Best
from fleetfit.coordinator.exchange import Gather, expect
from fleetfit.coordinator.job_log import JobLog
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.planning.paper_cost import run_cost
from fleetfit.coordinator.planning.types import Device, Workload
from fleetfit.coordinator.training.context import Steps

_MOST_NOTES = 100
_WRITING_FLOPS_PER_WEIGHT = 500  # a device writes its model file before it answers


@dataclass(frozen=True)
class Finished:
    result: Result
    model: Callable[[], bytes]


def evaluation_seconds(devices: Iterable[Device], workload: Workload) -> float:
    shape, holdout = workload.shape, workload.options.holdout
    flops_per_training_row = holdout / (1 - holdout) * shape.gradient_flops
    return max(
        4 * shape.parameters / device.downlink_bytes
        + 4 * device.latency
        + (device.rows * flops_per_training_row + shape.parameters * _WRITING_FLOPS_PER_WEIGHT) / device.flops
        for device in devices
        if device.flops
    )


def conclude(
    best: Best, stopped_by: StoppedBy, members: Members, job_log: JobLog, refused: Mapping[str, int]
) -> Steps[Finished]:
    basis, options, weights = (
        best.basis,
        job_log.state.options,
        np.frombuffer(best.weights).astype(np.float32),
    )
    evaluations = yield from _evaluate(best, members, job_log)
    schema, traffic = basis.schema, job_log.traffic
    metrics = partial(summarise, shape=basis.shape, classes=schema.classes, target_scale=schema.target_scale)
    missing = sorted(members.expected - {*basis.owners})
    devices, points = sorted({*basis.owners, *best.collection_points}), best.collection_points
    notes = [*members.notes(missing), *basis.notes, *job_log.notes]
    notes += [f"Refused {counted(count, 'bad message')} from {name}." for name, count in refused.items()]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"And {counted(len(notes) - _MOST_NOTES, 'more note')}."]
    result = Result(
        job=job_log.state.job,
        converged=stopped_by in ("tolerance", "no improvement"),
        stopped_by=stopped_by,
        rounds=job_log.rounds,
        seconds=round(job_log.elapsed, 6),
        objective=best.objective * schema.target_scale**2,
        gradient_norm=best.gradient_norm,
        rows_trained=basis.rows,
        rows_moved=job_log.moved.total(),
        moves=job_log.moves,
        collection_points=points,
        devices=devices,
        missing_devices=missing,
        bytes=traffic,
        cost=run_cost(options, traffic.rows + traffic.rounds, job_log.flops, len(devices), len(points)),
        metrics=metrics(list(evaluations.values())),
        device_metrics={name: metrics([evaluation]) for name, evaluation in evaluations.items()},
        features=list(schema.feature_names),
        left_out=basis.left_out,
        notes=notes,
    )
    return Finished(result, partial(model_json, result.job, schema, basis.shape, weights))


def _evaluate(best: Best, members: Members, job_log: JobLog) -> Steps[dict[str, Evaluation]]:
    """Each device also keeps the model, and deletes the rows that it was sent."""
    basis, options = best.basis, job_log.state.options
    job_log.enter("evaluating")

    def read(name: str, evaluation: Evaluation) -> Evaluation:
        check_evaluation(expect(Evaluation)(name, evaluation), basis.shape)
        return evaluation

    members.drop_the_gone()
    names = [
        name for name in members.present if (told := members.all[name].agreed) and told.schema is basis.schema
    ]
    task = Evaluate(to_float32(np.frombuffer(best.weights)))
    until = job_log.ends_at + max(0.5, 0.03 * (options.deadline or 0))
    answers = yield Gather(dict.fromkeys(names, task), read, partial=True, until=until)
    if options.holdout and (late := sorted(basis.owners - answers.keys())):
        job_log.note(f"The metrics lack the held-out rows of {some_of(late)}.")
    return {name: answers[name].value for name in basis.owners if name in answers}
