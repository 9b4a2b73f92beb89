"""A safeguarded quasi-Newton search that is told the objective at each point that it proposes.

Each step solves with the curvature memory around a preconditioner: the last Hessian if there is one,
otherwise the spread of the features. A step that raises the objective is shortened.
"""

import math
from typing import Literal

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.losses import LOSSES
from fleetfit.common.optimiser.memory import Memory
from fleetfit.common.optimiser.preconditioners import Hessian, Spread
from fleetfit.common.optimiser.progress import FLOAT32_FLOOR, LOSS_NOISE, Point, Progress
from fleetfit.common.shape import ModelShape

_LEAST_CAUTION = 0.1  # a Hessian's damping, per unit of the gradient's norm
_MOST_REJECTIONS = 6  # in a row, before rounding gets the blame
# Newton's method needs fewer than this. If it has not ended by then, the memory gets ever longer turns.
_REGULAR_HESSIANS = 25
_REGULAR_PARTIAL_HESSIANS = 6
_GAP = 2e-7  # that the objective may still have to fall, at the default tolerance
_DEFAULT_TOLERANCE = 1e-5


class Search:
    best: Point  # once a point has been observed

    def __init__(self, shape: ModelShape, penalty: Floats, start: Floats | None, tolerance: float) -> None:
        self.trial: Floats = np.zeros(shape.parameters) if start is None else start.astype(np.float64)
        self.stopped_by: Literal["tolerance", "stalled"] | None = None
        self.spread = Spread(shape, penalty)
        self.noisy = False  # rounding has misled the search: it needs finer messages, and float64
        self.points = 0
        self.hessians = 0
        self.flops = 0.0
        self._shape, self._penalty, self._tolerance = shape, penalty, tolerance
        self._memory = Memory(shape.parameters)
        self._hessian: Hessian | None = None
        self._hessian_at = 0
        self._regular_hessians = _REGULAR_HESSIANS
        self._caution = _LEAST_CAUTION
        self._scale = 1.0  # of the preconditioner
        self._reach = math.inf  # the longest step
        self._anchored = False  # whether `best` stands, or the trial is to take its place
        self._rejections = 0
        self._norms: list[float] = []
        self._progress = Progress()

    @property
    def precise(self) -> bool:
        """Whether the trial should be computed in float64."""
        return self.noisy or (self.points > 0 and self.best.gradient_norm < FLOAT32_FLOOR)

    def wants_hessian(self, cost: float | None) -> bool:
        """Whether to compute one at the trial, if that costs as much as this many points.

        About as much is spent on Hessians as on points, so neither can waste much on top of the other.
        """
        if cost is None or (self.hessians and LOSSES[self._shape.loss].is_quadratic):
            return False
        interval = max(cost, 1) * 1.5 ** max(self.hessians - self._regular_hessians, 0)
        waited = self.points + 1 - self._hessian_at
        return waited >= round(interval if self.hessians else interval / 2) and self._points_left() > cost

    def observe(self, point: Point, grams: Floats | None = None, of_all_rows: bool = True) -> None:
        """Takes the point at the trial, or near it, and sets the next trial or `stopped_by`."""
        self.points += 1
        if not self._anchored or self._advances(point):
            self.best, self._anchored = point, True
            if grams is not None:
                self._take_hessian(grams, of_all_rows)
            self._propose()
        self._norms.append(self.best.gradient_norm)
        if self._progress.has_stalled(self.best):
            self.stopped_by = "tolerance" if self.best.gradient_norm <= self._tolerance else "stalled"

    def _advances(self, point: Point) -> bool:
        """Learns from the step to `point` if it is a good one, and otherwise proposes a shorter one."""
        best = self.best
        step = point.weights - best.weights
        first_slope, last_slope = float(best.gradient @ step), float(point.gradient @ step)
        rise, bend = point.objective - best.objective, last_slope - first_slope
        if not (first_slope < 0 < bend and point.improves_on(best)):
            self._rejections += 1
            self._caution *= 4
            if not math.isfinite(rise):
                self.trial = best.weights + step / 100
            elif first_slope < 0 < bend and self._rejections % _MOST_REJECTIONS:
                self.trial = best.weights + _shortened(rise, first_slope, bend) * step
            else:
                self._distrust()
            return False

        change = point.gradient - best.gradient
        if -rise > LOSS_NOISE * best.objective:
            # The cubic through both ends gives the curvature at the new end, rather than on the way.
            change *= min(max(1 + 3 * (first_slope + last_slope - 2 * rise) / bend, 0.3), 2)
        self._memory.add(step, change)
        self._scale = 1.0 if self._hessian else self.spread.fit(step, change)
        if last_slope < 0:
            self._caution = max(self._caution / 2, _LEAST_CAUTION)
        self._reach = math.sqrt(step @ step) if self._rejections else 2 * self._reach
        self._rejections = 0
        return True

    def _distrust(self) -> None:
        """No convex objective behaves so. Measures the best point again, more finely."""
        if self.noisy:
            self._memory.clear()
        self.noisy, self._anchored, self.trial = True, False, self.best.weights
        self._caution = _LEAST_CAUTION

    def _take_hessian(self, grams: Floats, of_all_rows: bool) -> None:
        self._hessian = Hessian(self._shape, self._penalty, grams)
        self.hessians += 1
        self._hessian_at, self._scale = self.points, 1.0
        self._regular_hessians = _REGULAR_HESSIANS if of_all_rows else _REGULAR_PARTIAL_HESSIANS
        self._memory.clear()  # older steps would only spoil it

    def _propose(self) -> None:
        best, guess = self.best, self._hessian or self.spread
        if self._hessian:
            self.flops += self._hessian.damp(self._caution * best.gradient_norm + 1e-12)
        step = -self._memory.solve(best.gradient, lambda vector: self._scale * guess.solve(vector))
        self.flops += 8 * len(self._memory) * len(step)
        # Under a weak penalty a small gradient can hide a long way down, so that must be short too.
        gap = _GAP * max(self._tolerance / _DEFAULT_TOLERANCE, 1) ** 2 * max(10 * best.objective, 1)
        if best.gradient_norm <= self._tolerance and -0.5 * float(best.gradient @ step) <= gap:
            self.stopped_by = "tolerance"
        reach = self._reach if self._hessian or len(self._memory) else 1.0
        self.trial = best.weights + step / max(math.sqrt(step @ step) / reach, 1)

    def _points_left(self) -> float:
        """At the pace of the later half of the points since the last Hessian."""
        span = (self.points - self._hessian_at) // 2
        if span < 2 or not self._tolerance < self._norms[-1] < self._norms[-1 - span]:
            return math.inf
        pace = math.log(self._norms[-1 - span] / self._norms[-1]) / span
        return math.log(self._norms[-1] / self._tolerance) / pace


def _shortened(rise: float, first_slope: float, bend: float) -> float:
    """The share of a step at which the objective is least, if it runs straight and then bends evenly."""
    excess = max(rise - first_slope, 1e-3 * bend)
    bent_share = 2 * excess / bend
    least = 1 - bent_share * (1 + first_slope / bend) if bent_share < 1 else -first_slope / (2 * excess)
    return min(max(least, 0.01), 0.7)
