"""The convergence bound of Mohammad, Sorour and Hefeida, as derived from their prose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

_DRIFT_WEIGHT = 0.0075  # B0, in the middle of the paper's range


@dataclass(frozen=True)
class Landscape:
    rate: float  # η
    smoothness: float  # β
    divergence: float  # δ

    def drift(self, steps: int) -> float:
        """h(τ) = (δ/β)((1 + ηβ)^τ − 1) − ηδτ: how far local updates can stray from pooled ones."""
        if not self.smoothness:
            return 0.0
        growth = math.expm1(min(steps * math.log1p(self.rate * self.smoothness), 500))
        return self.divergence * (growth / self.smoothness - self.rate * steps)

    def descent(self, steps: int) -> float:
        """D(τ) = η(1 − ηβ/2) − B0 h(τ)/τ: what each update is sure to achieve."""
        return self.rate * (1 - self.rate * self.smoothness / 2) - _DRIFT_WEIGHT * self.drift(steps) / steps


def best_steps(landscape: Landscape, cycles: Mapping[int, float]) -> int:
    """The τ that minimises 1 / (L D(τ)), given the seconds t of a round for each τ, from 1 up.

    L = T τ / t updates fit into T seconds, so T drops out. Where no D is positive the answer is 1.
    """
    return max(cycles, key=lambda steps: max(landscape.descent(steps), 0) * steps / cycles[steps])
