"""Runs one job at a range of collection-point counts, to set the planner's own run against them."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from fleetfit.client import Trained
from fleetfit.common.errors import InputError
from fleetfit.common.options import JobOptions
from fleetfit.common.public import Document, JobPlan
from fleetfit.common.units import byte_size, duration
from fleetfit.simulation.virtual_fleet import VirtualFleet

_COUNTS = 10
_KEYS = {"time": "seconds", "traffic": "traffic", "cost": "cost"}
_BAR_WIDTH = 24


class Point(Document, frozen=True, kw_only=True):
    collection_points: int
    seconds: float
    traffic: int
    cost: float
    rounds: int
    rows_moved: int
    converged: bool
    predicted: dict[str, float]  # before the first round


@dataclass(frozen=True)
class Sweep:
    minimize: str
    planned: Trained
    own: Point  # of the planner's run
    points: list[Point]

    @property
    def best(self) -> Point:
        return min(self.points, key=lambda point: (not point.converged, self._measure(point)))

    @property
    def overhead(self) -> float:
        """How much more the planner's run took than the best count, as a share of that."""
        return self._measure(self.own) / self._measure(self.best) - 1

    def as_json(self) -> dict[str, Any]:
        return {"sweep": msgspec.to_builtins(self.points), "planned": msgspec.to_builtins(self.own)}

    def describe(self) -> str:
        key = _KEYS[self.minimize]
        show: Callable[[float], str] = {"seconds": duration, "traffic": byte_size}.get(key, "{:.3g}".format)
        longest = max(map(self._measure, [*self.points, self.own]))
        lines = [f"{'points':>12}{self.minimize:>11}{'predicted':>11}{'rounds':>8}{'predicted':>11}"]
        for point in (*self.points, self.own):
            name = f"{'planned: ' * (point is self.own)}{point.collection_points}"
            lines.append(
                f"{name:>12}{show(self._measure(point)):>11}{show(point.predicted[key]):>11}"
                f"{point.rounds:>8}{point.predicted['rounds']:>11}  "
                + "#" * math.ceil(_BAR_WIDTH * self._measure(point) / longest)
                + " (did not converge)" * (not point.converged)
            )
        side = "above" if self.overhead > 0 else "below"
        verdict = f"is {abs(self.overhead):.1%} {side}" if abs(self.overhead) >= 0.0005 else "equals"
        return "\n".join([*lines, f"The planner's run {verdict} the best count's {self.minimize}."])

    def _measure(self, point: Point) -> float:
        return float(getattr(point, _KEYS[self.minimize]))


def sweep(make_fleet: Callable[[], VirtualFleet], options: JobOptions, counts: int = _COUNTS) -> Sweep:
    """Each run gets a new fleet, so that nothing carries over."""
    if options.chosen_solver == "local-sgd":
        raise InputError("--sweep tries counts of collection points, and local-sgd has none: leave it out")
    fleet = make_fleet()
    planned, own = _run(fleet, options)
    devices = len(fleet.machines)
    spread = np.arange(1, devices + 1) if devices <= counts else np.geomspace(1, devices, counts).round()
    points = []
    for count in sorted({*spread.astype(int).tolist(), own.collection_points}):
        with suppress(InputError):  # a count that sharing or memory rules out
            points.append(_run(make_fleet(), msgspec.structs.replace(options, collection_points=count))[1])
    return Sweep(options.minimize, planned, own, points)


def _run(fleet: VirtualFleet, options: JobOptions) -> tuple[Trained, Point]:
    plans: list[JobPlan] = []
    trained = fleet.train(
        options, lambda update: plans.append(update) if isinstance(update, JobPlan) else None
    )
    result, predicted = trained.result, plans[0].predicted
    return trained, Point(
        collection_points=len(result.collection_points),
        seconds=result.seconds,
        traffic=result.bytes.setup + result.bytes.rows + result.bytes.rounds,
        cost=result.cost,
        rounds=result.rounds,
        rows_moved=result.rows_moved,
        converged=result.converged,
        predicted={key: predicted.measure(name) for name, key in _KEYS.items()}
        | {"rounds": predicted.rounds},
    )
