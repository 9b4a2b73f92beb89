"""Points on the way down, and whether they still get anywhere."""

import math
from dataclasses import dataclass

from fleetfit.common.arrays import Floats

LOSS_NOISE = 1e-6  # relative, of a loss computed in float32
FLOAT32_FLOOR = 3e-6  # gradients smaller than this need float64
_PATIENCE = 300  # points without progress
_MOST_POINTS = 10_000


@dataclass(frozen=True)
class Point:
    weights: Floats
    objective: float
    gradient: Floats
    gradient_norm: float

    @classmethod
    def penalised(cls, weights: Floats, mean_loss: float, mean_gradient: Floats, penalty: Floats) -> "Point":
        pull = penalty * weights
        gradient = mean_gradient + 2 * pull
        return cls(weights, mean_loss + float(pull @ weights), gradient, math.sqrt(gradient @ gradient))

    def improves_on(self, last: "Point") -> bool:
        """Where the objective's noise hides the progress, the slopes at the step's two ends show it."""
        step, rise = self.weights - last.weights, self.objective - last.objective
        noise = LOSS_NOISE * last.objective
        if abs(rise) > noise:
            return rise < 0
        return float(self.gradient @ step) < -0.9 * float(last.gradient @ step)


class Progress:
    def __init__(self) -> None:
        self._points = self._last_gain = 0
        self._norm = self._objective = math.inf

    def has_stalled(self, best: Point) -> bool:
        """Call it once for each point, with the best so far."""
        self._points += 1
        if best.gradient_norm < 0.8 * self._norm or best.objective < (1 - 100 * LOSS_NOISE) * self._objective:
            self._last_gain = self._points
            self._norm, self._objective = min(best.gradient_norm, self._norm), best.objective
        return self._points - self._last_gain > _PATIENCE or self._points >= _MOST_POINTS
