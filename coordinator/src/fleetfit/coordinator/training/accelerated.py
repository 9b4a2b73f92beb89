"""Accelerated DSVRG: gather the gradients, and turn their sum into a safeguarded quasi-Newton step.

docs/algorithms.md explains the method, `common.optimiser` takes the steps, and `effort` decides where
the curvature comes from.
"""

from typing import Any

import numpy as np

from fleetfit.common.arrays import Floats, from_float32, to_float32
from fleetfit.common.convex_work import Minimise, Minimised
from fleetfit.common.curvature_coding import most_directions
from fleetfit.common.errors import BadMessageError
from fleetfit.common.optimiser.preconditioners import Spread
from fleetfit.common.optimiser.search import Search
from fleetfit.common.quantise import FLOAT32
from fleetfit.coordinator.training import effort
from fleetfit.coordinator.training.context import Outcome, Steps, Training
from fleetfit.coordinator.training.effort import SECONDS_PER_VISIT, Layout, Method, choose_method
from fleetfit.coordinator.training.gathering import Gatherer


def solve(training: Training) -> Steps[Outcome]:
    method = choose_method(training.workload, _layout(training))
    if len(training.batches) == 1:
        return (yield from _solve_on_one_device(training, method))

    shape, options = training.workload.shape, training.workload.options
    if not isinstance(training.memory, Search):
        training.memory = Search(shape, training.penalty, training.weights, options.tolerance)
    search: Search = training.memory
    gatherer = Gatherer(training)
    hessian_seconds = 0.0
    while not search.stopped_by:
        hessian = method.hessian_cost is not None and search.wants_hessian(method.hessian_cost)
        gathered = yield from gatherer.gather(
            search.trial,
            FLOAT32 if search.noisy else method.bits,
            search.precise,
            method.curvature_bits if hessian else None,
            None if search.points else _sources(training, method),
        )
        if gathered.directions:
            search.spread = Spread(shape, training.penalty, *gathered.directions)
        search.observe(gathered.point, gathered.grams, gatherer.blind_share)
        best = search.best
        yield from training.finish_round(
            best.weights, best.objective, best.gradient_norm, training.plan.centre
        )
        hessian_seconds = gathered.seconds if hessian else hessian_seconds
        if training.seconds_left < max(gathered.seconds, hessian_seconds):
            break
    best = search.best
    return Outcome(best.weights, best.objective, best.gradient_norm, search.stopped_by or "deadline")


def _solve_on_one_device(training: Training, method: Method) -> Steps[Outcome]:
    """With every row in one place there is nothing to gather: that device searches, and reports at times."""
    (name,) = training.batches
    device, parameters = training.devices[name], training.workload.shape.parameters
    training.memory = None  # the search goes on without it, and would leave it behind
    start = b"" if training.weights is None else to_float32(training.weights)

    def read(_: str, result: Any) -> tuple[Minimised, Floats]:
        if not isinstance(result, Minimised):
            raise BadMessageError("it is not a model")
        return result, from_float32(result.weights, parameters)

    speed, travel = device.flops, 2 * device.latency + 4 * parameters / device.uplink_bytes
    while True:
        seconds = max(min(SECONDS_PER_VISIT, (training.seconds_left - travel) / 2), 0)
        task = Minimise(start, training.workload.options.tolerance, seconds * speed, method.hessian_cost)
        answer = (yield from training.ask({name: task}, read))[name]
        (result, weights), start = answer.value, b""
        details = {"gradients": float(result.gradients)}
        yield from training.finish_round(weights, result.objective, result.gradient_norm, name, details)
        if result.converged or result.stalled:
            return Outcome(
                weights,
                result.objective,
                result.gradient_norm,
                "tolerance" if result.converged else "stalled",
            )
        travel = answer.elapsed - answer.computing
        if training.seconds_left < travel + 2 * answer.computing / max(result.gradients, 1):
            return Outcome(weights, result.objective, result.gradient_norm, "deadline")
        if result.gradients > 1 and answer.computing:
            speed = task.flops / answer.computing


def _layout(training: Training) -> Layout:
    devices = training.devices.values()
    batches = np.array([training.batches.get(device.name, 0) for device in devices])
    measured = np.array(
        [(each.flops, each.uplink_bytes, each.downlink_bytes, each.latency) for each in devices]
    )
    return Layout.of(training.workload, batches, *measured.T)


def _sources(training: Training, method: Method) -> dict[str, tuple[int, int]]:
    """The centre, then the largest other batches, each with the directions that it may send and their bits."""
    batches, features = training.batches, training.workload.shape.features
    ranked = sorted(batches, key=lambda name: (name != training.plan.centre, -batches[name]))
    counts = {name: min(most_directions(batches[name], features), method.directions) for name in ranked}
    sources = [name for name in ranked if counts[name]][: method.sources]
    return {name: (counts[name], FLOAT32 if method.bits == FLOAT32 else effort._DBITS) for name in sources}
