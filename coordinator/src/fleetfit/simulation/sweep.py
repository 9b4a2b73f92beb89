"""Runs one job at a range of collection-point counts, to set the planner's own run against them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from fleetfit.client import Trained
from fleetfit.common.errors import InputError
from fleetfit.common.options import JobOptions
from fleetfit.common.units import byte_size, duration
from fleetfit.simulation.virtual_fleet import VirtualFleet

_COUNTS = 10
_KEYS = {"time": "seconds", "traffic": "traffic", "cost": "cost"}
_BAR_WIDTH = 24


@dataclass(frozen=True)
class Sweep:
    minimize: str
    planned: Trained
    runs: list[Trained]

    @property
    def overhead(self) -> float:
        """How much more the planner's run took than the best count, as a share of that."""
        key = _KEYS[self.minimize]
        points = [_point(run) for run in self.runs]
        best = min([point for point in points if point["converged"]] or points, key=lambda point: point[key])
        return float(_point(self.planned)[key] / best[key] - 1)

    def as_json(self) -> dict[str, Any]:
        return {"sweep": [_point(run) for run in self.runs], "planned": _point(self.planned)}

    def describe(self) -> str:
        key = _KEYS[self.minimize]
        show: Callable[[float], str] = {"seconds": duration, "traffic": byte_size}.get(key, "{:.3g}".format)
        points = [_point(run) for run in (*self.runs, self.planned)]
        longest = max(point[key] for point in points)
        lines = [
            f"Simulated {self.minimize} by number of collection points:",
            f"{'points':>12}{'measured':>11}{'predicted':>11}{'rounds':>8}{'predicted':>11}",
        ]
        for point in points:
            name = f"{'planned: ' * (point is points[-1])}{point['collection_points']}"
            lines.append(
                f"{name:>12}{show(point[key]):>11}{show(point['predicted'][key]):>11}"
                f"{point['rounds']:>8}{point['predicted']['rounds']:>11}  "
                + "#" * round(_BAR_WIDTH * point[key] / longest)
                + " (did not converge)" * (not point["converged"])
            )
        side = "above" if self.overhead > 0 else "below"
        verdict = f"is {abs(self.overhead):.1%} {side}" if abs(self.overhead) >= 0.0005 else "equals"
        return "\n".join([*lines, f"The planner's run {verdict} the best count's {self.minimize}."])


def sweep(make_fleet: Callable[[], VirtualFleet], options: JobOptions, counts: int = _COUNTS) -> Sweep:
    """Each run gets a new fleet, so that none finds rows that an earlier one moved."""
    if options.chosen_solver == "local-sgd":
        raise InputError("--sweep tries counts of collection points, and local-sgd has none: leave it out")
    planned = make_fleet().train(options)
    devices = len(planned.plan.rows)
    spread = np.arange(1, devices + 1) if devices <= counts else np.geomspace(1, devices, counts).round()
    runs = []
    for count in sorted({*spread.astype(int).tolist(), len(planned.result.collection_points)}):
        with suppress(InputError):  # a count that sharing or memory rules out
            runs.append(make_fleet().train(msgspec.structs.replace(options, collection_points=count)))
    return Sweep(options.minimize, planned, runs)


def _point(run: Trained) -> dict[str, Any]:
    result, predicted = run.result, run.plan.predicted
    return {
        "collection_points": len(result.collection_points),
        "seconds": result.seconds,
        "traffic": result.bytes.setup + result.bytes.rows + result.bytes.rounds,
        "cost": result.cost,
        "rounds": result.rounds,
        "rows_moved": result.rows_moved,
        "converged": result.converged,
        "predicted": {key: predicted.measure(name) for name, key in _KEYS.items()}
        | {"rounds": predicted.rounds},
    }
