"""Plans a job, and plans it again while it runs. Pure functions from a fleet and a job to a plan."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from fleetfit.common.arrays import Integers
from fleetfit.common.public import JobPlan, Move, Prediction, Round
from fleetfit.coordinator.planning.calibration import (
    better_to_watch_first,
    rounds_left,
    slow_links,
    with_slower_link,
    worth_a_look,
)
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.forecast import Forecast, Forecaster
from fleetfit.coordinator.planning.search import best_forecast
from fleetfit.coordinator.planning.shares import assign_shares
from fleetfit.coordinator.planning.types import Device, Plan, Share, Workload

_WORTH_MOVING = 0.01  # a smaller gain is within the forecast's error
_WORTH_CHANGING = 0.05
_BEYOND_NOISE = 0.15  # of timings, for a change that was not foreseen
_RESTART_ROUNDS = 1
_PLANNING_SECONDS = 0.2  # with less than this to go, planning would cost more than it could save
_SKEW_WEIGHT = 4


def plan_job(devices: Sequence[Device], workload: Workload, held: Sequence[Share] = ()) -> Plan:
    """`held` lists copies of rows on devices other than their owner. An offline owner has no FLOPs."""
    options = workload.options
    if options.chosen_solver == "local-sgd":  # it places rows itself, and starts from their owners
        offline = {device.name for device in devices if not device.flops}
        held = [share for share in held if share.owner in offline]
    forecaster = Forecaster(Fleet(devices, workload, held))
    unmoved = forecaster.forecast(forecaster.fleet.placed.astype(np.int64))
    if options.chosen_solver == "local-sgd":
        if options.deadline:
            forecaster = Forecaster(forecaster.fleet, options.deadline / unmoved.seconds)
        return _plan(forecaster, forecaster.forecast(unmoved.batches))

    best, calibrating = best_forecast(forecaster), False
    if options.allocation == "adaptive" and options.collection_points in (None, unmoved.points):
        if best.value > (1 - _WORTH_MOVING) * unmoved.value:
            best = unmoved
        elif better_to_watch_first(forecaster.fleet, best, unmoved):
            best, calibrating = unmoved, True
    plan = _plan(forecaster, best)
    summary = msgspec.structs.replace(
        plan.summary,
        in_place=unmoved.prediction(),
        if_shared=_if_shared(devices, workload, held),
        calibrating=calibrating,
    )
    return replace(plan, summary=summary, expected_rounds=best.rounds)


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
    left = rounds_left(rounds, options.tolerance, current.expected_rounds)
    ends_soon = options.minimize == "time" and left * rounds[-1].seconds < _PLANNING_SECONDS
    can_move = any(device.shares_rows and device.rows for device in devices)
    if ends_soon or left <= 2 * _RESTART_ROUNDS or not can_move:
        return None
    # The job may have had to give up its count of points when it lost a device.
    count = options.collection_points and len(current.summary.batches)
    deadline = options.deadline and max(options.deadline - rounds[-1].elapsed, 1e-3)
    options = msgspec.structs.replace(options, collection_points=count, deadline=deadline)
    workload = replace(workload, options=options)

    slow = slow_links(Fleet(devices, workload, current.shares), rounds, current.slow_links)
    devices = [with_slower_link(each, slow[each.name]) if each.name in slow else each for each in devices]
    fleet = Fleet(devices, workload, current.shares)
    expected = Forecaster(fleet).forecast(fleet.placed.astype(np.int64))
    staying = Forecaster(fleet, left / expected.rounds, begun=True).forecast(expected.batches)

    # Copies from earlier plans make some other layouts cheap.
    with_copies = Fleet(devices, workload, held)
    starts = [fleet] if with_copies.shares == fleet.shares else [fleet, with_copies]
    forecasters = [Forecaster(each, (left + _RESTART_ROUNDS) / expected.rounds, True) for each in starts]
    bests = {forecaster: best_forecast(forecaster) for forecaster in forecasters}
    forecaster, best = min(bests.items(), key=lambda pair: pair[1].rank())
    margin = _WORTH_CHANGING if options.minimize != "time" or current.summary.calibrating else _BEYOND_NOISE
    if best.value > (1 - margin) * staying.value:
        return None
    return replace(_plan(forecaster, best), expected_rounds=current.expected_rounds, slow_links=slow)


def _if_shared(devices: Sequence[Device], workload: Workload, held: Sequence[Share]) -> Prediction | None:
    if all(device.shares_rows or not device.rows or not device.flops for device in devices):
        return None
    sharing = [replace(device, shares_rows=device.flops > 0) for device in devices]
    return best_forecast(Forecaster(Fleet(sharing, workload, held))).prediction()


def _centre(fleet: Fleet, batches: Integers) -> int:
    """Its rows stand in for everyone's, so they should be many, in a mix of classes like the fleet's."""
    own_share = fleet.rows / np.maximum(np.maximum(batches, fleet.rows), 1)
    skew = own_share * np.abs(fleet.class_mix - fleet.pooled_mix).sum(axis=1)
    return int(np.argmax(batches / (1 + _SKEW_WEIGHT * skew)))


def _plan(forecaster: Forecaster, forecast: Forecast) -> Plan:
    fleet = forecaster.fleet
    rotates = fleet.workload.options.chosen_solver != "accelerated"
    centres = np.flatnonzero(forecast.batches).tolist() if rotates else [_centre(fleet, forecast.batches)]
    settled, moved = assign_shares(fleet, forecast.batches, centres)
    moves = Counter[tuple[str, str]]()
    for share in moved:
        moves[share.owner, share.holder] += share.rows
    batches = {name: rows for name, rows in zip(fleet.names, forecast.batches.tolist(), strict=True) if rows}
    centre = None if rotates else fleet.names[centres[0]]
    summary = JobPlan(
        minimize=fleet.workload.options.minimize,
        collection_points=list(batches),
        centre=centre,
        rows={device.name: device.rows for device in fleet.devices},
        batches=batches,
        moves=[Move(sender=pair[0], receiver=pair[1], rows=rows) for pair, rows in sorted(moves.items())],
        predicted=forecast.prediction(),
        bottleneck=forecaster.bottleneck(forecast),
    )
    return Plan(tuple(sorted(settled + moved)), centre, summary)
