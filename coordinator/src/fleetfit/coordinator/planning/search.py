"""Finds the best layout.

A layout follows from four choices: how many collection points, how long rows may travel, which device
is the centre, and how many rows it has. The rest is a ranking and an allocation. The choices interact
and the result has several dips, so a coarse grid comes first and a pattern search polishes its best.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.errors import InputError
from fleetfit.coordinator.planning.allocation import allocate, fractional_batches
from fleetfit.coordinator.planning.forecast import Forecast, Forecaster

_GRID_COUNTS = 8
_CENTRES_PER_RANKING = 3
_MOST_LAYOUTS = 400


class _Choice(NamedTuple):
    points: int
    slack: float  # seconds of moving, beyond what emptying the other devices takes
    centre: int | None
    centre_rows: int | None  # None: whatever lets it finish with the others


def best_layout(forecaster: Forecaster) -> Forecast:
    return _Search(forecaster).run()


def best_unmoved(forecaster: Forecaster) -> Forecast:
    """The best centre for the rows as they lie."""
    batches = forecaster.fleet.placed.astype(np.int64)
    centres = [centre for centre in _centres(forecaster) if centre is None or batches[centre]]
    return min((forecaster.forecast(batches, centre) for centre in centres), key=Forecast.rank)


def count_range(forecaster: Forecaster) -> tuple[int, int]:
    """The fewest and the most collection points that sharing and memory allow."""
    fleet = forecaster.fleet
    bound = fleet.immovable > 0
    room = fleet.capacity[bound].sum() + np.cumsum([0, *np.sort(fleet.capacity[~bound])[::-1]])
    fewest = bound.sum() + np.searchsorted(room, fleet.total)
    return int(fewest), int(min(fleet.online.sum(), bound.sum() + fleet.total - fleet.immovable.sum()))


def _centres(forecaster: Forecaster) -> list[int | None]:
    """The devices that lead in rows, in speed, or in having a mix of classes like the fleet's."""
    if not forecaster.has_centre:
        return [None]
    fleet = forecaster.fleet
    skew = np.abs(fleet.class_mix - fleet.pooled_mix).sum(axis=1)
    step = forecaster.step_seconds
    merits = [fleet.placed, fleet.placed / (1 + 4 * skew), fleet.placed / step, 1 / step]
    merits += [fleet.downlink / step, (fleet.placed > 0) / step, (fleet.immovable > 0) / step]
    online = np.flatnonzero(fleet.online)
    leaders = [online[np.argsort(-merit[online], kind="stable")[:_CENTRES_PER_RANKING]] for merit in merits]
    return list(dict.fromkeys(np.concatenate(leaders).tolist()))


class _Search:
    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster, self.fleet = forecaster, forecaster.fleet
        self.options = self.fleet.workload.options
        self.timed = self.options.minimize == "time" and self.options.allocation == "adaptive"
        self.fewest, self.most = self._allowed_counts()
        self.movable = self.fleet.placed - self.fleet.immovable
        self.emptying = np.where(self.fleet.immovable > 0, np.inf, self.movable * forecaster.send_seconds)
        self.unmoved = best_unmoved(forecaster)
        self.tried: dict[_Choice, Forecast | None] = {}

    def run(self) -> Forecast:
        if not self.movable.any():
            return self.unmoved
        counts = np.unique(np.geomspace(self.fewest, self.most, _GRID_COUNTS).round().astype(int)).tolist()
        slacks = [0.0, *(self.unmoved.seconds * np.array([0.02, 0.1, 0.4]))] if self.timed else [0.0]
        centres = _centres(self.forecaster)
        first = [self.unmoved.centre]
        if self.timed and self.forecaster.has_centre:
            first.append(int(np.argmin(self.forecaster.step_seconds)))
        if self.forecaster.has_centre and self._batches(_Choice(counts[0], 0, first[0], None)) is None:
            # This one has a place among any number of points.
            first.append(int(np.lexsort((self.fleet.capacity, self.fleet.immovable > 0))[-1]))

        best = self._best(
            _Choice(count, slack, centre, None) for count in counts for slack in slacks for centre in first
        )
        if self.forecaster.has_centre and self.options.allocation == "adaptive":
            sizes = (
                np.geomspace(self.fleet.total / self.most / 4 + 1, self.fleet.total, 7).astype(int).tolist()
            )
            self._best(best._replace(centre=centre) for centre in centres)
            best = self._best(
                best._replace(points=count, centre_rows=size) for count in counts for size in sizes
            )
        best = self._polish(self._best(best._replace(centre=centre) for centre in centres))

        layouts = [layout] if (layout := self.tried[best]) else []
        if self.fewest <= self.unmoved.points <= self.most and self.options.allocation == "adaptive":
            layouts.insert(0, self.unmoved)
        return min(layouts, key=Forecast.rank)

    def _allowed_counts(self) -> tuple[int, int]:
        fewest, most = count_range(self.forecaster)
        wanted = self.options.collection_points
        if wanted is None:
            return most if self.options.allocation == "equal" else fewest, most
        bound = int((self.fleet.immovable > 0).sum())
        if wanted > most:
            reason = f"only {most} devices can have rows to work on: ask for at most {most}"
        elif wanted < bound:
            reason = f"{bound} devices keep their rows: ask for {fewest} or start agents with --share-rows"
        elif wanted < fewest:
            reason = f"the rows do not fit the memory of so few devices: ask for at least {fewest}"
        else:
            return wanted, wanted
        raise InputError(f"--collection-points {wanted}: {reason}")

    def _best(self, choices: Iterable[_Choice]) -> _Choice:
        """Tries these, and gives the best of all that were tried."""
        for choice in choices:
            if choice not in self.tried:
                batches = self._batches(choice)
                self.tried[choice] = (
                    None if batches is None else self.forecaster.forecast(batches, choice.centre)
                )
        return min(
            self.tried, key=lambda choice: layout.rank() if (layout := self.tried[choice]) else (np.inf,)
        )

    def _polish(self, best: _Choice) -> _Choice:
        stride = 1.0
        while stride > 0.02 and len(self.tried) < _MOST_LAYOUTS and (layout := self.tried[best]):
            nearby = []
            for sign in (1, -1):
                factor = (1 + stride) ** sign
                points = round(best.points * factor)
                points += sign * (points == best.points)
                nearby.append(best._replace(points=min(max(points, self.fewest), self.most)))
                if self.timed:
                    slack = best.slack + (factor - 1) * max(layout.move_seconds, layout.seconds / 50)
                    nearby.append(best._replace(slack=max(slack, 0)))
                if best.centre is not None and self.options.allocation == "adaptive":
                    nearby.append(best._replace(centre_rows=round(layout.batches[best.centre] * factor)))
            best, previous = self._best(nearby), best
            if best == previous:
                stride /= 2.5
        return best

    def _batches(self, choice: _Choice) -> Integers | None:
        """None where the centre leaves no place for a device that must be a collection point."""
        fleet, forecaster = self.fleet, self.forecaster
        emptying = self.emptying.copy()
        if choice.centre is not None:
            emptying[choice.centre] = np.inf
        slowest_sender = np.sort(np.append(emptying, 0))[-choice.points - 1]
        if slowest_sender == np.inf:
            return None
        seconds = slowest_sender + choice.slack
        points = self._points(choice.points, emptying, seconds if self.timed else np.finfo(float).max)
        placed, most = fleet.placed[points], fleet.capacity[points]
        least = np.maximum(fleet.immovable[points], 1)
        if not least.sum() <= fleet.total <= most.sum():
            return None

        if choice.centre_rows is not None:
            here = int(np.searchsorted(points, choice.centre or 0))
            low = max(least[here], fleet.total - (most.sum() - most[here]))
            high = min(most[here], fleet.total - (least.sum() - least[here]))
            least[here] = most[here] = min(max(choice.centre_rows, low), high)

        batches = np.zeros(len(fleet.names), dtype=np.int64)
        if self.options.allocation == "equal":
            batches[points] = allocate(fleet.total, np.ones(len(points)), np.zeros(len(points)), most, least)
            return batches

        # Start from the quickest move that places every row, and allow what else fits in the time.
        send, receive = forecaster.send_seconds[points], forecaster.receive_seconds[points]
        nearest = np.clip(placed, least, most)
        if nearest.sum() <= fleet.total:
            quickest = fractional_batches(fleet.total, receive, -placed * receive, most, nearest)
        else:
            quickest = fractional_batches(fleet.total, send, -placed * send, nearest, least)
        needed = np.maximum((quickest - placed) * receive, (placed - quickest) * send).max()
        seconds = max(slowest_sender, needed) + choice.slack if self.timed else 0
        batches[points] = allocate(
            fleet.total,
            forecaster.row_seconds[points],
            forecaster.fixed_seconds[points],
            np.clip(np.maximum(placed + seconds / receive, np.ceil(quickest)), least, most),
            np.clip(np.minimum(placed - seconds / send, np.floor(quickest)), least, most),
        )
        return batches

    def _points(self, count: int, emptying: Floats, seconds: float) -> Integers:
        """The devices that cannot be emptied in time, then those that it is dearest to leave out."""
        fleet, forecaster = self.fleet, self.forecaster
        batch = fleet.total / count
        if self.options.minimize == "time":
            receiving = np.maximum(batch - fleet.placed, 0) * forecaster.receive_seconds
            spared = np.minimum(fleet.placed, batch) * forecaster.send_seconds
            rounds = self.unmoved.rounds * (forecaster.fixed_seconds + batch * forecaster.row_seconds)
            burden = rounds + receiving - spared
        else:
            burden = -fleet.placed * fleet.row_bytes
        points = np.lexsort((burden, emptying <= seconds, ~fleet.online))[:count]
        if fleet.capacity[points].sum() < fleet.total:
            points = np.lexsort((burden, -fleet.capacity, np.isfinite(emptying)))[:count]
        return np.sort(points)
