"""Local SGD on unequal devices, against a deadline (Mohammad, Sorour and Hefeida).

In each round every device takes the model, makes τ local updates on a batch of its own size and returns
the difference. The differences are averaged by the rows that each device stands for, never by its speed.
A model is judged by the devices that receive it, so its loss is known one round after it was made.
"""

from typing import Literal

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.coordinator.training.context import Outcome, Steps, Training
from fleetfit.coordinator.training.local import schedule
from fleetfit.coordinator.training.local.bound import Landscape, best_steps
from fleetfit.coordinator.training.local.progress import Progress
from fleetfit.coordinator.training.local.team import Team

_MOMENTUM = 0.7


def solve(training: Training) -> Steps[Outcome]:
    options = training.workload.options
    if training.memory is None:
        training.memory = Progress()
    progress: Progress = training.memory
    team = Team(training)
    safe_rates = yield from team.begin()
    weights = team.first_weights if training.weights is None else team.damped(training.weights)
    velocity: Floats | None = None
    landscape: Landscape | None = None
    far = True

    while planned := _plan(training, team, progress, landscape):
        work, by_bound = planned
        pace = progress.pace(training.seconds_left, options.deadline)
        rates = schedule.learning_rates(work.visits, team.parts, progress.caution * safe_rates, pace)
        dropout = progress.overfits and bool(training.workload.shape.hidden)
        report = yield from team.exchange(weights, work.visits, rates, far, dropout)
        far = progress.record(report.judged, overflowed=report.update is None)
        if far or report.update is None:
            weights, velocity = team.damped(progress.best.weights), None
        elif velocity is None:
            # The first update is mostly a leap to the right region, which is not worth repeating.
            weights, velocity = weights + report.update, np.zeros_like(weights)
        else:
            velocity = _MOMENTUM * velocity + report.update
            weights = weights + report.update + _MOMENTUM * velocity

        landscape = Landscape(float(team.parts @ rates), report.smoothness, report.divergence)
        details = {
            "local_steps": work.steps,
            "bound_steps": by_bound,
            "learning_rate": landscape.rate,
            "beta": landscape.smoothness,
            "delta": landscape.divergence,
            "loss": report.judged.loss,
        }
        # While each model beats the last, the newest is the one to go on from, though not yet judged.
        kept = team.undamped(weights) if progress.latest is progress.best else progress.best.weights
        batches = dict(zip(team.names, work.batches.tolist(), strict=True))
        yield from training.finish_round(kept, report.judged.objective, None, None, details, batches)

        if progress.exhausted:
            if options.deadline is None:
                return _outcome(progress, "no improvement")
            progress.spend(training.seconds_left)
        if (yield from team.lend()) and not options.holdout:
            progress.forget_losses()

    idle = np.zeros(len(team.names))
    report = yield from team.exchange(weights, idle.astype(int), idle, far)
    progress.record(report.judged, overflowed=False)
    return _outcome(progress, "deadline")


def _plan(
    training: Training, team: Team, progress: Progress, landscape: Landscape | None
) -> tuple[schedule.Work, int] | None:
    """The next round, and the local updates that the bound alone would choose. None when time is up."""
    options, costs = training.workload.options, team.costs()
    seconds_left = training.seconds_left - team.judging_seconds()
    rows = schedule.round_rows(int(costs.held.sum()), len(costs.held))
    cycles = schedule.cycles(costs, rows, seconds_left)
    by_bound = best_steps(landscape, cycles) if landscape else 1
    steps = options.local_steps or progress.corrected_steps(
        by_bound, schedule.worthwhile_steps(costs, cycles)
    )
    grace = 0.7 * max(1, 0.05 * (options.deadline or 0))
    work = schedule.fit_in(costs, rows, steps, seconds_left, grace)
    if work is None and not training.rounds:
        work = schedule.share_out(costs, rows // 8 + len(costs.held), 1)  # late, but a model
    return (work, by_bound) if work else None


def _outcome(progress: Progress, reason: Literal["deadline", "no improvement"]) -> Outcome:
    return Outcome(progress.best.weights, progress.best.objective, None, reason)
