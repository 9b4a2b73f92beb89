"""A safeguarded quasi-Newton search that is told the objective at each point that it proposes.

Each step solves with the curvature memory around a preconditioner: the last Hessian if there is one,
otherwise the spread of the features. A step that raises the objective is undone, and the next is shorter.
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

_DAMPING = 0.04  # of a Hessian, per unit of the gradient's norm
_LEAST_HESSIAN_SCALE = 0.1
_MOST_REJECTIONS = 6  # in a row, before rounding gets the blame
# Newton's method needs fewer than this. If it has not ended by then, the memory gets ever longer turns.
_REGULAR_HESSIANS = 25
_REGULAR_PARTIAL_HESSIANS = 6
FIRST_HESSIAN = 0.7  # of the usual wait. One taken sooner is of a point too far from the optimum
_WORTH_A_HESSIAN = 1.3  # points left, per point that it costs: it saves most of them, but never all
_NEARBY = 2.0  # a rejected point's objective, over the best one, up to which its Hessian is still of use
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
        self._scale = 1.0  # of the preconditioner
        self._reach = math.inf  # the longest step
        self._anchored = False  # whether `best` stands, or the trial is to take its place
        self._rejections = 0
        self._lowest_norms: list[float] = []  # of the gradient, by each point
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
        due = self.points + 1 - self._hessian_at >= round(
            interval if self.hessians else interval * FIRST_HESSIAN
        )
        return due and self._points_left() > _WORTH_A_HESSIAN * cost

    def observe(self, point: Point, grams: Floats | None = None, of_all_rows: bool = True) -> None:
        """Takes the point at the trial, or near it, and sets the next trial or `stopped_by`."""
        self.points += 1
        if not self._anchored:
            self.best, self._anchored = point, True
        elif math.isfinite(point.objective):
            self._learn_from(point)
        else:
            self._reject(point, 0.01)
        if self._anchored:
            if grams is not None and point.objective <= _NEARBY * self.best.objective:
                self._take_hessian(grams, of_all_rows)
            self._propose()
        self._lowest_norms.append(min([self.best.gradient_norm, *self._lowest_norms[-1:]]))
        if self._progress.has_stalled(self.best):
            self.stopped_by = "tolerance" if self.best.gradient_norm <= self._tolerance else "stalled"

    def _learn_from(self, point: Point) -> None:
        best = self.best
        step, change = point.weights - best.weights, point.gradient - best.gradient
        first_slope, last_slope = float(best.gradient @ step), float(point.gradient @ step)
        rise, bend = point.objective - best.objective, last_slope - first_slope
        is_convex = first_slope < 0 < bend
        if is_convex and point.improves_on(best):
            if -rise > LOSS_NOISE * best.objective:
                # The cubic through both ends gives the curvature at the new end, rather than on the way.
                change *= min(max(1 + 3 * (first_slope + last_slope - 2 * rise) / bend, 0.3), 2)
            self._memory.add(step, change)
            self._rescale(step, change)
            self._reach = math.sqrt(step @ step) if self._rejections else 2 * self._reach
            self.best, self._rejections = point, 0
        elif is_convex and (self._rejections + 1) % _MOST_REJECTIONS:
            share = _shortened(rise, first_slope, bend)
            # The change shows how the wall stands, so the next step can turn aside. Sized to stop at `share`.
            self._memory.add(step, change * (-first_slope / share / bend))
            self._reject(point, share)
        else:
            self._distrust()

    def _reject(self, point: Point, share: float) -> None:
        """Allows the next step only this share of the way."""
        self._rejections += 1
        self._reach = share * float(np.linalg.norm(point.weights - self.best.weights))

    def _rescale(self, step: Floats, change: Floats) -> None:
        if self._hessian:
            # Steps that fall short the memory soon lengthens, but each that overshoots costs a point.
            shortfall = float(step @ change / (change @ self._hessian.solve(change)))
            self._scale = min(max(shortfall, _LEAST_HESSIAN_SCALE), 1)
        else:
            self._scale = self.spread.fit(step, change)

    def _distrust(self) -> None:
        """No convex objective behaves so. Measures the best point again, more finely."""
        self._rejections += 1
        self._reach = math.inf
        if self.noisy:
            self._memory.clear()
        self.noisy, self._anchored, self.trial = True, False, self.best.weights

    def _take_hessian(self, grams: Floats, of_all_rows: bool) -> None:
        self._hessian = Hessian(self._shape, self._penalty, grams)
        self.hessians += 1
        self._hessian_at, self._scale = self.points, 1.0
        self._regular_hessians = _REGULAR_HESSIANS if of_all_rows else _REGULAR_PARTIAL_HESSIANS
        self._memory.clear()  # older steps would only spoil it

    def _propose(self) -> None:
        best, guess = self.best, self._hessian or self.spread
        if self._hessian:
            self.flops += self._hessian.damp(_DAMPING * best.gradient_norm + 1e-12)
        step = -self._memory.solve(best.gradient, lambda vector: self._scale * guess.solve(vector))
        self.flops += 8 * len(self._memory) * len(step)
        # Under a weak penalty a small gradient can hide a long way down, so that must be short too.
        gap = _GAP * max(self._tolerance / _DEFAULT_TOLERANCE, 1) ** 2 * max(10 * best.objective, 1)
        if best.gradient_norm <= self._tolerance and -0.5 * float(best.gradient @ step) <= gap:
            self.stopped_by = "tolerance"
        reach = self._reach if self._hessian or len(self._memory) else min(self._reach, 1.0)
        self.trial = best.weights + step / max(math.sqrt(step @ step) / reach, 1)

    def _points_left(self) -> float:
        """At the pace of the later half of the search. The norm jumps about too much for a shorter span."""
        norms, span = self._lowest_norms, (self.points - 1) // 2
        if span < 2 or not self._tolerance < norms[-1] < norms[-1 - span]:
            return math.inf
        pace = math.log(norms[-1 - span] / norms[-1]) / span
        return math.log(norms[-1] / self._tolerance) / pace


def _shortened(rise: float, first_slope: float, bend: float) -> float:
    """The share of a step at which the objective is least, if it runs straight and then bends evenly."""
    excess = max(rise - first_slope, 1e-3 * bend)
    bent_share = 2 * excess / bend
    least = 1 - bent_share * (1 + first_slope / bend) if bent_share < 1 else -first_slope / (2 * excess)
    return min(max(least, 0.01), 0.7)
