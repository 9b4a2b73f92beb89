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

_DAMPING = 0.1  # per unit of the gradient's norm
_MOST_REJECTIONS = 6  # in a row
_OVERSHOOT = 1.5
_UP = 4.0
_DOWN = 2.0
_CUBIC = 3.0
_GROWTH = 10.0
_KEEP_REJECTED = False
_SCALE_HESSIAN = False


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
        self._blind_share = 0.0
        self._caution = _DAMPING
        self._scale = 1.0
        self._anchored = False
        self._rejections = 0
        self._norms: list[float] = []
        self._progress = Progress()

    @property
    def precise(self) -> bool:
        """Whether the trial should be computed in float64."""
        return self.noisy or (bool(self._norms) and self._norms[-1] < FLOAT32_FLOOR)

    def wants_hessian(self, cost: float) -> bool:
        """Whether to compute one at the trial, if that costs as much as this many points."""
        if self.hessians and LOSSES[self._shape.loss].is_quadratic:
            return False
        interval = max(1.4 * cost, 1) * 1.5 ** max(self.hessians - (6 if self._blind_share else 25), 0)
        waited = self.points + 1 - self._hessian_at
        return waited >= round(interval if self.hessians else interval / 2) and self._points_left() > cost

    def observe(self, point: Point, grams: Floats | None = None, blind_share: float = 0.0) -> None:
        """Takes the point at the trial, or near it, and sets the next trial or `stopped_by`.

        `grams` are means over all rows but `blind_share` of them.
        """
        self.points += 1
        if not self._anchored:
            self.best, self._anchored = point, True
        elif not self._advance(point):
            self._watch_progress()
            return
        if grams is not None:
            self._hessian = Hessian(self._shape, self._penalty, grams)
            self._hessian_at, self._blind_share, self._scale = self.points, blind_share, 1.0
            self.hessians += 1
            self._memory.clear()
        self._watch_progress()
        self._propose()

    def _advance(self, point: Point) -> bool:
        """Makes `point` the best, or else proposes a shorter step."""
        best = self.best
        step = point.weights - best.weights
        first_slope, last_slope = float(best.gradient @ step), float(point.gradient @ step)
        rise, bend = point.objective - best.objective, last_slope - first_slope
        noise = LOSS_NOISE * best.objective
        if first_slope < 0 < bend and point.improves_on(best):
            change = point.gradient - best.gradient
            if -rise > noise:
                # The cubic through both ends gives the curvature at the new end, rather than on the way.
                change *= min(max(1 + _CUBIC * (first_slope + last_slope - 2 * rise) / bend, 0.3), 2)
            self._remember(step, change)
            if last_slope < 0:
                self._caution = max(self._caution / _DOWN, _DAMPING)
            self.best, self._rejections = point, 0
            return True
        self._rejections += 1
        if first_slope >= 0 or bend <= 0 or self._rejections % _MOST_REJECTIONS == 0:
            self._distrust()
        else:
            self._caution *= _UP
            self.trial = best.weights + _shortened(rise, first_slope, bend) * step
        return False

    def _remember(self, step: Floats, change: Floats) -> None:
        self._memory.add(step, change)
        if self._hessian is None:
            self._scale = _OVERSHOOT * float(step @ change / (change @ self.spread.solve(change)))
        elif _SCALE_HESSIAN:
            self._scale = float(step @ change / (change @ self._hessian.solve(change)))

    def _distrust(self) -> None:
        """No convex objective behaves so. Measures the best point again, more finely."""
        if self.noisy:
            self._memory.clear()
            self._caution *= _UP
        self.noisy, self._anchored, self.trial = True, False, self.best.weights

    def _propose(self) -> None:
        best, guess = self.best, self._hessian or self.spread
        if self._hessian:
            before = self._hessian.flops
            blindness = 0.05 * self._blind_share * min(best.objective, 1)
            self._hessian.damp(self._caution * best.gradient_norm + blindness + 1e-12)
            self.flops += self._hessian.flops - before
        step = -self._memory.solve(best.gradient, lambda vector: self._scale * guess.solve(vector))
        self.flops += 10 * len(self._memory) * len(step)
        if not self._hessian and not len(self._memory):
            step /= max(math.sqrt(step @ step), 1)
        self.trial = best.weights + step
        # Under a weak penalty a small gradient can hide a long way down, so that must be short too.
        allowed = 2e3 * max(self._tolerance, 1e-5) ** 2 * max(1, 10 * best.objective)
        if best.gradient_norm <= self._tolerance and -0.5 * float(best.gradient @ step) <= allowed:
            self.stopped_by = "tolerance"

    def _watch_progress(self) -> None:
        self._norms.append(self.best.gradient_norm)
        if self._progress.has_stalled(self.best):
            self.stopped_by = "tolerance" if self.best.gradient_norm <= self._tolerance else "stalled"

    def _points_left(self) -> float:
        """At the pace of the later half of the points since the last Hessian."""
        span = (self.points - self._hessian_at) // 2
        if span < 2 or not 0 < self._norms[-1] < self._norms[-1 - span]:
            return math.inf
        pace = math.log(self._norms[-1 - span] / self._norms[-1]) / span
        return math.log(self._norms[-1] / self._tolerance) / pace


def _shortened(rise: float, first_slope: float, bend: float) -> float:
    """The share of a step at which the objective is least, if it runs straight and then bends evenly."""
    if not math.isfinite(rise + bend):
        return 0.01
    excess = max(rise - first_slope, 1e-3 * bend)
    bent_share = 2 * excess / bend
    least = 1 - bent_share * (1 + first_slope / bend) if bent_share < 1 else -first_slope / (2 * excess)
    return min(max(least, 0.01), 0.7)
