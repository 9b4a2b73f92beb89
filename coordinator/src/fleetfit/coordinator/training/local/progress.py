"""What the losses so far say: the best model, how boldly to go on, and when to stop."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fleetfit.common.arrays import Floats

_PATIENCE = 3  # rounds, and more in a long job
_FRUITLESS_HALVINGS = 4


@dataclass(frozen=True)
class Judged:
    weights: Floats
    loss: float  # held out; the objective where nothing is
    objective: float


class Progress:
    def __init__(self) -> None:
        self.best = self.latest = Judged(np.zeros(0), math.inf, math.inf)
        self.caution = 1.0  # scales the safe rates: halved by every divergence
        self.trust = 1.0  # scales the bound's local updates
        self.overfits = False  # for the last descent to guard against
        self._pace = 1.0
        self._to_beat = math.inf
        self._rounds = self._stale_rounds = self._halvings = 0
        self._last_descent_seconds = math.inf

    @property
    def exhausted(self) -> bool:
        return self._halvings > _FRUITLESS_HALVINGS

    def pace(self, seconds_left: float, deadline: float | None) -> float:
        """The fraction of the safe rate to go at. It falls to nothing over the last half of the time."""
        if deadline is None:
            return self._pace
        return min(self._pace, max(2 * seconds_left / min(deadline, self._last_descent_seconds), 0.01))

    def record(self, judged: Judged, overflowed: bool) -> bool:
        """True if training has diverged, and must go back to the best model."""
        self._rounds += 1
        if not judged.loss < 1.01 * self.latest.loss:
            self.trust /= 1.5
        elif judged.loss < 0.99 * self.best.loss:
            self.trust *= 1.5
        if judged.loss < self.best.loss:
            self.best = judged
        self._count(judged.loss)
        # Both must have blown up: the loss alone rises with overfitting, the objective with rows lent.
        sound = judged.loss < 1.5 * self.best.loss + 0.1 or judged.objective < 1.5 * self.best.objective + 0.1
        diverged = overflowed or not sound
        if diverged:
            self.caution /= 2
        self.latest = self.best if diverged else judged
        return diverged

    def _count(self, loss: float) -> None:
        if loss < 0.998 * self._to_beat - 1e-5:
            self._to_beat, self._stale_rounds, self._halvings = loss, 0, 0
            return
        self._stale_rounds += 1
        if self._stale_rounds >= _PATIENCE + self._rounds // 40 and self._last_descent_seconds == math.inf:
            self._stale_rounds = 0
            self._halvings += 1
            self._pace /= 2

    def forget_losses(self) -> None:
        """For when later losses will be taken on other rows."""
        self.best = self.latest = replace(self.best, loss=math.inf)
        self._to_beat = math.inf

    def spend(self, seconds_left: float) -> None:
        """Uses the time that remains on one long descent from full pace, which may find a better valley."""
        self._pace, self._halvings, self._last_descent_seconds = 1.0, 0, max(seconds_left, 1e-3)
        self.trust, self.overfits = 1.0, self.latest.objective < 0.8 * self.latest.loss

    def corrected_steps(self, by_bound: int, worthwhile: int) -> int:
        """The bound's local updates, raised while rounds improve the model and lowered when they harm it."""
        start = min(by_bound, worthwhile)
        self.trust = min(max(self.trust, 1 / start), worthwhile / start)
        return round(start * self.trust)
