"""DSVRG as Valerio, Passarella and Conti give it: float32 messages, and a centre that rotates.

The paper leaves the step size to the user. Here each centre estimates a safe one from its rows, and
scales it by a boldness that grows while its steps help. A step that does not is undone.
"""

from typing import Any

import numpy as np

from fleetfit.common.arrays import Floats, from_float32, to_float32
from fleetfit.common.convex_work import CentreStep, Stepped
from fleetfit.common.errors import BadMessageError
from fleetfit.common.optimiser.progress import FLOAT32_FLOOR, Progress
from fleetfit.coordinator.training.context import Outcome, Steps, Training
from fleetfit.coordinator.training.gathering import Gatherer

_GROWTH = 1.15
_RETREAT = 0.4
_MOST_BOLDNESS = 1e3
_LEAST_BOLDNESS = 1e-9


def solve(training: Training) -> Steps[Outcome]:
    options, parameters = training.workload.options, training.workload.shape.parameters
    centres = list(training.batches)
    gatherer, progress = Gatherer(training), Progress()
    boldness: float = training.memory or 1.0
    start = np.zeros(parameters) if training.weights is None else training.weights

    def read(_: str, result: Any) -> Floats | None:
        if not isinstance(result, Stepped):
            raise BadMessageError("it is not a step")
        return from_float32(result.step, parameters) if result.step else None

    gathered = yield from gatherer.gather(start)
    best, centre, seconds = gathered.point, None, gathered.seconds
    while True:
        yield from training.finish_round(best.weights, best.objective, best.gradient_norm, centre)
        if best.gradient_norm <= options.tolerance:
            return Outcome(best.weights, best.objective, best.gradient_norm, "tolerance")
        if training.seconds_left < seconds:
            return Outcome(best.weights, best.objective, best.gradient_norm, "deadline")
        if progress.has_stalled(best):
            return Outcome(best.weights, best.objective, best.gradient_norm, "stalled")

        centre = centres[training.rounds % len(centres)]
        back = b"" if best is gathered.point else to_float32(best.weights - gathered.point.weights)
        task = CentreStep(to_float32(best.gradient), boldness, training.rounds, back)
        answer = (yield from training.ask({centre: task}, read))[centre]
        trial = best.weights if answer.value is None else best.weights + answer.value
        gathered = yield from gatherer.gather(trial, precise=best.gradient_norm < FLOAT32_FLOOR)
        seconds = answer.elapsed + gathered.seconds
        helped = answer.value is not None and gathered.point.improves_on(best)
        if helped or answer.value is None:
            best = gathered.point
        boldness = min(max(boldness * (_GROWTH if helped else _RETREAT), _LEAST_BOLDNESS), _MOST_BOLDNESS)
        training.memory = boldness
