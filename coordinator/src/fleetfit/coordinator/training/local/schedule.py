"""Who does how much in a round, and at what learning rate. Every array has one entry per device."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.coordinator.planning.allocation import allocate

_STEPS = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64)  # the values of τ that are scanned
_MOST_WORTHWHILE_STEPS = 16
_USUAL_BATCH = 1024
_LEAST_OF_FAIR_BATCH = 1 / 16
_WORTHWHILE_OVERHEAD = 0.55
_SLOWDOWN = 5
_RATE_HEADROOM = 2


@dataclass(frozen=True)
class Costs:
    """A device needs C2 τ d + C0 seconds for τ local updates on a batch of d rows."""

    per_visit: Floats  # C2
    fixed: Floats  # C0: exchanging the model, and judging it
    held: Integers  # u: the rows that it has to draw from
    parts: Floats  # of the objective, adding up to 1
    equal: bool  # every device gets the same batch

    def seconds(self, visits: Integers) -> float:
        return float((self.fixed + self.per_visit * visits).max())


@dataclass(frozen=True)
class Work:
    steps: int
    batches: Integers
    visits: Integers


def round_rows(rows: int, devices: int) -> int:
    """d: at most half of the rows, so that there is something to allocate."""
    return max(devices, min(rows // 2, devices * _USUAL_BATCH))


def share_out(costs: Costs, rows: int, steps: int) -> Work:
    """Batches that add up to `rows`, with which the devices finish together."""
    count, rows = len(costs.held), min(rows, int(costs.held.sum()))
    if costs.equal:
        batches = allocate(rows, np.ones(count), np.zeros(count), costs.held, np.ones(count))
    else:
        # However slow a device is, its rows count, so it never sits a round out.
        fair = (rows - count) * np.maximum(costs.parts, 1 / count)
        least = np.minimum(1 + np.floor(fair * _LEAST_OF_FAIR_BATCH), costs.held)
        batches = allocate(rows, costs.per_visit * steps, costs.fixed, costs.held, least)
    # A device with few rows goes over them more often rather than wait, up to the average device's work.
    visits = batches * steps
    in_time = (costs.seconds(visits) - costs.fixed) / costs.per_visit
    filled = np.maximum(visits, np.minimum(in_time, visits.mean()).astype(np.int64))
    return Work(steps, batches, np.where(batches == costs.held, filled, visits))


def cycles(costs: Costs, rows: int, seconds_left: float) -> dict[int, float]:
    """A round's seconds by τ, up to the paper's τ_max: where an equal split still fits three rounds."""
    equal_split = np.minimum(rows // len(costs.held), costs.held)
    return {
        steps: costs.seconds(share_out(costs, rows, steps).visits)
        for steps in _STEPS
        if steps == 1 or 3 * costs.seconds(equal_split * steps) <= seconds_left
    }


def worthwhile_steps(costs: Costs, seconds_by_steps: Mapping[int, float]) -> int:
    """The τ at which fixed costs are down to about half of a round. Longer rounds save little, and drift."""
    enough = costs.fixed.max() / _WORTHWHILE_OVERHEAD
    long_enough = [steps for steps, seconds in seconds_by_steps.items() if seconds >= enough]
    return min(_MOST_WORTHWHILE_STEPS, max(seconds_by_steps), *long_enough)


def fit_in(costs: Costs, rows: int, steps: int, seconds_left: float, grace: float) -> Work | None:
    """`share_out`, with fewer rows if the round would otherwise be late. None if no round fits.

    A running task cannot be called back. So the round must also end within `grace` seconds of the
    deadline if any device's updates take five times as long as planned.
    """
    count = len(costs.held)
    while rows >= count:
        work = share_out(costs, rows, steps)
        slowed = costs.seconds(_SLOWDOWN * work.visits)
        if costs.seconds(work.visits) <= seconds_left and slowed <= seconds_left + grace:
            return work
        rows = int(0.8 * rows)
    return None


def learning_rates(visits: Integers, parts: Floats, safe_rates: Floats, pace: float) -> Floats:
    """Rates at which every device's rate × visits is the same, so that none pulls harder than another.

    A fast device thus takes shorter steps, and its extra rows go into a less noisy update. On average the
    rates are `pace` times the safe ones. A device that would have to exceed its safe rate by too much falls
    short, until the pace has come down.
    """
    reach = pace / (parts @ (1 / (safe_rates * visits)))
    rates: Floats = np.minimum(reach / visits, _RATE_HEADROOM * safe_rates)
    return rates
