"""Accelerated DSVRG: gather the gradients, and turn their sum into a safeguarded quasi-Newton step.

`common.optimiser` takes the steps, and `effort` decides where the curvature comes from.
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
from fleetfit.coordinator.training.context import Outcome, Steps, Training
from fleetfit.coordinator.training.effort import SECONDS_PER_VISIT, Layout, Method, choose_method
from fleetfit.coordinator.training.gathering import Gatherer


def solve(training: Training) -> Steps[Outcome]:
    method = choose_method(training.workload, _layout(training))
    if len(training.batches) == 1:
        return (yield from _solve_on_one_device(training, method))

    shape, options, centre = training.workload.shape, training.workload.options, training.plan.centre
    if training.memory is None:
        training.memory = Search(shape, training.penalty, training.weights, options.tolerance)
    search: Search = training.memory
    gatherer = Gatherer(training)
    seconds: dict[bool, float] = {}  # of the last round with a Hessian, and of the last without
    while not search.stopped_by:
        hessian = search.wants_hessian(method.hessian_cost)
        expected = seconds.get(hessian, seconds.get(False, 0) * (1 + hessian * (method.hessian_cost or 0)))
        if seconds and training.seconds_left < expected:
            if not hessian or training.seconds_left < seconds.get(False, expected):
                break
            hessian = False
        fine = hessian or search.hessians or search.points > method.coarse_rounds
        gathered = yield from gatherer.gather(
            search.trial,
            FLOAT32 if search.noisy else method.fine_bits if fine else method.bits,
            search.precise,
            method.hessian_bits if hessian else None,
            None if search.points else _direction_counts(training, method),
        )
        if gathered.directions:
            search.spread = Spread(shape, training.penalty, *gathered.directions)
        search.observe(gathered.point, gathered.grams, gatherer.hessians_cover_all)
        seconds[hessian], best = gathered.seconds, search.best
        details = {"hessians": float(search.hessians)}
        yield from training.finish_round(best.weights, best.objective, best.gradient_norm, centre, details)
    best = search.best
    return Outcome(best.weights, best.objective, best.gradient_norm, search.stopped_by or "deadline")


def _solve_on_one_device(training: Training, method: Method) -> Steps[Outcome]:
    """With every row in one place there is nothing to gather: that device searches, and reports at times."""
    (name,) = training.batches
    device, parameters = training.devices[name], training.workload.shape.parameters
    tolerance = training.workload.options.tolerance
    training.memory = None  # the search goes on without it, and would leave it behind
    start = b"" if training.weights is None else to_float32(training.weights)

    def read(_: str, result: Any) -> tuple[Minimised, Floats]:
        if not isinstance(result, Minimised):
            raise BadMessageError("it is not a model")
        return result, from_float32(result.weights, parameters)

    speed, travel = device.flops, 2 * device.latency + 4 * parameters / device.uplink_bytes
    while True:
        flops = speed * max(min(SECONDS_PER_VISIT, (training.seconds_left - travel) / 2), 0)
        task = Minimise(start, tolerance, flops, method.hessian_cost, method.directions)
        answer = (yield from training.ask({name: task}, read))[name]
        (result, weights), start = answer.value, b""
        figures = weights, result.objective, result.gradient_norm
        yield from training.finish_round(*figures, name, {"gradients": float(result.gradients)})
        if result.converged or result.stalled:
            return Outcome(*figures, "tolerance" if result.converged else "stalled")
        travel = answer.elapsed - answer.computing
        if training.seconds_left < travel + answer.computing / max(result.gradients, 1):
            return Outcome(*figures, "deadline")
        if result.gradients > 1 and answer.computing:
            speed = flops / answer.computing


def _layout(training: Training) -> Layout:
    devices = training.devices.values()
    batches = np.array([training.batches.get(device.name, 0) for device in devices])
    measured = [
        (each.flops, each.uplink_bytes, each.downlink_bytes, each.latency, each.memory_bytes)
        for each in devices
    ]
    return Layout.of(training.workload, batches, *np.array(measured).T)


def _direction_counts(training: Training, method: Method) -> dict[str, int]:
    """From the centre, then from the largest other batches."""
    batches, features = training.batches, training.workload.shape.features
    ranked = sorted(batches, key=lambda name: (name != training.plan.centre, -batches[name]))
    counts = [(name, most_directions(batches[name], features)) for name in ranked]
    return dict([(name, count) for name, count in counts if count][: method.sources])
