"""Finds the best batches.

They follow from two choices: how many collection points there are, and how long rows may travel. The
rest is a ranking of the devices and an allocation. The result has several dips, so a coarse grid comes
first, and a pattern search polishes its best point.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.errors import InputError
from fleetfit.coordinator.planning.allocation import allocate, fractional_batches
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.forecast import Forecast, Forecaster

_GRID_COUNTS = 14
_GRID_SLACKS = (0.0, 0.01, 0.04, 0.15, 0.5)  # as shares of the time with nothing moved
_MOST_TRIES = 200


class _Choice(NamedTuple):
    points: int
    slack: float  # seconds of moving, beyond the least that gives so many points


def best_forecast(forecaster: Forecaster) -> Forecast:
    return _Search(forecaster).run()


def _allowed_counts(fleet: Fleet) -> tuple[int, int]:
    """The fewest and the most collection points that sharing, memory and the options leave."""
    options, bound = fleet.workload.options, fleet.immovable > 0
    room = fleet.capacity[bound].sum() + np.cumsum([0, *np.sort(fleet.capacity[~bound])[::-1]])
    fewest = int(bound.sum() + np.searchsorted(room, fleet.total))
    most = int(min((fleet.capacity > 0).sum(), bound.sum() + fleet.total - fleet.immovable.sum()))
    wanted = options.collection_points
    if wanted is None:
        return most if options.allocation == "equal" else fewest, most
    if wanted > most:
        reason = f"too few devices can have rows to work on: ask for at most {most}"
    elif wanted < bound.sum():
        reason = f"{bound.sum()} devices keep their rows: ask for {fewest}, or start agents with --share-rows"
    elif wanted < fewest:
        reason = f"the rows need the memory of more devices: ask for at least {fewest}"
    else:
        return wanted, wanted
    raise InputError(f"--collection-points {wanted}: {reason}")


class _Search:
    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster, self.fleet = forecaster, forecaster.fleet
        fleet, self.options = self.fleet, self.fleet.workload.options
        self.equal = self.options.allocation == "equal"
        self.timed = self.options.minimize == "time" and not self.equal
        self.fewest, self.most = _allowed_counts(fleet)
        self.unmoved = forecaster.forecast(fleet.placed.astype(np.int64))
        self.row_seconds = forecaster.row_seconds(self.unmoved.effort)
        self.fixed_seconds = forecaster.fixed_seconds(self.unmoved.effort)
        self.emptying_seconds = np.where(fleet.immovable > 0, np.inf, fleet.placed * forecaster.send_seconds)
        self.slowest_first = np.sort(np.append(self.emptying_seconds, 0))[::-1]
        self.tried: dict[_Choice, Forecast] = {}

    def run(self) -> Forecast:
        if self.fleet.immovable.sum() == self.fleet.total:
            return self.unmoved
        # Dense at both ends: keeping a few devices, and dropping a few.
        steps = np.geomspace(1, self.most - self.fewest + 1, _GRID_COUNTS).round().astype(int) - 1
        counts = sorted({*(self.fewest + steps).tolist(), *(self.most - steps[::2]).tolist()})
        slacks = [self.unmoved.seconds * share for share in _GRID_SLACKS] if self.timed else [0.0]
        best = self.tried[
            self._polish(self._best(_Choice(count, slack) for count in counts for slack in slacks))
        ]
        may_stay = self.fewest <= self.unmoved.points <= self.most and not self.equal
        return min(self.unmoved, best, key=Forecast.rank) if may_stay else best

    def _best(self, choices: Iterable[_Choice]) -> _Choice:
        """Tries these, and gives the best of all that were tried."""
        for choice in choices:
            if choice not in self.tried:
                self.tried[choice] = self.forecaster.forecast(self._batches(choice))
        return min(self.tried, key=lambda choice: self.tried[choice].rank())

    def _polish(self, best: _Choice) -> _Choice:
        stride = 0.5
        while stride > 0.02 and len(self.tried) < _MOST_TRIES:
            forecast, nearby = self.tried[best], []
            for step in (stride, -stride):
                points = best.points + (round(best.points * step) or int(np.sign(step)))
                nearby.append(best._replace(points=min(max(points, self.fewest), self.most)))
                if self.timed:
                    slack = best.slack + step * max(forecast.move_seconds, forecast.seconds / 50)
                    nearby.append(best._replace(slack=max(slack, 0)))
            best, previous = self._best(nearby), best
            if best == previous:
                stride /= 2.5
        return best

    def _batches(self, choice: _Choice) -> Integers:
        fleet, forecaster = self.fleet, self.forecaster
        slowest_sender = self.slowest_first[choice.points]
        points = self._points(
            choice.points, slowest_sender + choice.slack if self.timed else np.finfo(float).max
        )
        placed, most = fleet.placed[points], fleet.capacity[points]
        least = np.maximum(fleet.immovable[points], 1)
        batches = np.zeros(len(fleet.names), dtype=np.int64)
        if self.equal:
            batches[points] = allocate(fleet.total, np.ones(len(points)), np.zeros(len(points)), most, least)
            return batches

        # Start from the quickest move that places every row, and allow what else fits in the time.
        send, receive = forecaster.send_seconds[points], forecaster.receive_seconds[points]
        nearest = np.clip(placed, least, most)
        if nearest.sum() <= fleet.total:
            quickest = fractional_batches(fleet.total, receive, -placed * receive, most, nearest)
        else:
            quickest = fractional_batches(fleet.total, send, -placed * send, nearest, least)
        seconds = max(
            slowest_sender, np.maximum((quickest - placed) * receive, (placed - quickest) * send).max()
        )
        seconds = seconds + choice.slack if self.timed else 0
        batches[points] = allocate(
            fleet.total,
            self.row_seconds[points],
            self.fixed_seconds[points],
            np.clip(np.maximum(placed + seconds / receive, np.ceil(quickest)), least, most),
            np.clip(np.minimum(placed - seconds / send, np.floor(quickest)), least, most),
        )
        return batches

    def _points(self, count: int, seconds: float) -> Integers:
        """The devices that cannot be emptied in `seconds`, then those that it is dearest to leave out."""
        fleet, forecaster = self.fleet, self.forecaster
        if self.options.minimize == "time":
            batch = fleet.total / count
            receiving = np.maximum(batch - fleet.placed, 0) * forecaster.receive_seconds
            # A lone collection point has nothing to gather, so its link matters only once.
            working = batch * self.row_seconds + (self.fixed_seconds if count > 1 else 0)
            burden: Floats = self.unmoved.rounds * working + receiving
        else:
            burden = -fleet.placed * fleet.row_bytes
        points = np.lexsort((burden, self.emptying_seconds <= seconds, fleet.capacity == 0))[:count]
        if fleet.capacity[points].sum() < fleet.total:
            points = np.lexsort((burden, -fleet.capacity, fleet.immovable == 0))[:count]
        return np.sort(points)
