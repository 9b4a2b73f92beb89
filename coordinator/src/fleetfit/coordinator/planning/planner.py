"""Plans a job, and plans it again while it runs. Pure functions from a fleet and a job to a plan."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from fleetfit.common.public import JobPlan, Move, Prediction, Round
from fleetfit.coordinator.planning.calibration import rounds_left, worth_a_look
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.forecast import Forecast, Forecaster
from fleetfit.coordinator.planning.search import best_layout, best_unmoved
from fleetfit.coordinator.planning.shares import assign_shares
from fleetfit.coordinator.planning.types import Device, Plan, Share, Workload

_SHORT_JOB = 0.7  # the fewest rounds that are plausible, as a share of those expected
_RESTART_ROUNDS = 2  # what starting the solver again costs
_LEAST_GAIN = {"time": 0.15, "traffic": 0.05, "cost": 0.05}  # timings are noisy; counts are not


def plan_job(devices: Sequence[Device], workload: Workload, held: Sequence[Share] = ()) -> Plan:
    """`held` lists copies of rows on devices other than their owner. An offline owner has no FLOPs."""
    options = workload.options
    forecaster = Forecaster(Fleet(devices, workload, held))
    unmoved = best_unmoved(forecaster)
    if options.chosen_solver == "local-sgd":
        return _plan(forecaster, unmoved)

    best = best_layout(forecaster)
    calibrating = False
    if best.rows_moved and options.collection_points is None and options.allocation == "adaptive":
        short = Forecaster(forecaster.fleet, _SHORT_JOB)
        moving, staying = (short.forecast(each.batches, each.centre) for each in (best, unmoved))
        calibrating = moving.value > staying.value
    plan = _plan(forecaster, unmoved if calibrating else best)
    summary = msgspec.structs.replace(
        plan.summary,
        in_place=unmoved.prediction(),
        if_shared=_if_shared(devices, workload, held),
        calibrating=calibrating,
    )
    return replace(plan, summary=summary)


def replan(
    devices: Sequence[Device],
    workload: Workload,
    current: Plan,
    held: Sequence[Share],
    rounds: Sequence[Round],
) -> Plan | None:
    """A plan that will repay the change over the rounds that are left, if there is one.

    `rounds` are the latest under `current`. Most calls return at once.
    """
    options = workload.options
    if options.chosen_solver == "local-sgd" or options.allocation == "equal" or not worth_a_look(rounds):
        return None
    fleet = Fleet(devices, workload, current.shares)
    batches, centre = fleet.placed.astype(np.int64), fleet.index.get(current.centre or "")
    expected = Forecaster(fleet).forecast(batches, centre).rounds
    left = rounds_left(rounds, options.tolerance, expected)
    if left <= 2 * _RESTART_ROUNDS:
        return None

    staying = Forecaster(fleet, left / expected).forecast(batches, centre)
    fleets = [fleet]
    if (with_copies := Fleet(devices, workload, held)).shares != fleet.shares:
        fleets.append(with_copies)
    forecasters = [Forecaster(each, left / expected) for each in fleets]
    forecaster, best = min(
        ((each, best_layout(each)) for each in forecasters), key=lambda pair: pair[1].rank()
    )
    restarted = Forecaster(forecaster.fleet, (left + _RESTART_ROUNDS) / expected)
    if restarted.forecast(best.batches, best.centre).value > staying.value * (
        1 - _LEAST_GAIN[options.minimize]
    ):
        return None
    return _plan(forecaster, best)


def _if_shared(devices: Sequence[Device], workload: Workload, held: Sequence[Share]) -> Prediction | None:
    if all(device.shares_rows or not device.rows or not device.flops for device in devices):
        return None
    sharing = [replace(device, shares_rows=device.flops > 0) for device in devices]
    return best_layout(Forecaster(Fleet(sharing, workload, held))).prediction()


def _plan(forecaster: Forecaster, layout: Forecast) -> Plan:
    fleet = forecaster.fleet
    settled, moved = assign_shares(fleet, layout.batches, layout.centre)
    moves = Counter[tuple[str, str]]()
    for share in moved:
        moves[share.owner, share.holder] += share.rows
    batches = {name: rows for name, rows in zip(fleet.names, layout.batches.tolist(), strict=True) if rows}
    centre = None if layout.centre is None else fleet.names[layout.centre]
    summary = JobPlan(
        minimize=fleet.workload.options.minimize,
        collection_points=list(batches),
        centre=centre,
        rows={device.name: device.rows for device in fleet.devices},
        batches=batches,
        moves=[Move(sender=pair[0], receiver=pair[1], rows=rows) for pair, rows in sorted(moves.items())],
        predicted=layout.prediction(),
        bottleneck=forecaster.bottleneck(layout),
    )
    return Plan(tuple(sorted(settled + moved)), centre, summary)
