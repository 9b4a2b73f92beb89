"""The cost model of Valerio, Passarella and Conti, for identical devices.

With m devices of n rows and d features each, γ devices per collection point and ℓ = log(1/ε):

    R(γ) = (1 + κ/(γn)) ℓ                                                    Eq. 7
    C(γ) = 2ωθ(m/γ − 1) R  +  θ(m − m/γ) n d  +  μθ γ^α τ (nm + nγ) R        Eq. 16

The three terms are the rounds' traffic, moving the rows, and computing.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.options import JobOptions

BYTES_PER_VALUE = 4
Gamma = TypeVar("Gamma", float, Floats)


def run_cost(
    options: JobOptions, traffic_bytes: int, flops: float, devices: int, collection_points: int
) -> float:
    """Eq. 16 with counted traffic and FLOPs. θ is the price of one 32-bit value."""
    gamma = devices / max(collection_points, 1)
    return float(
        options.theta * (traffic_bytes / BYTES_PER_VALUE + options.mu * gamma**options.alpha * flops)
    )


@dataclass(frozen=True, kw_only=True)
class PaperModel:
    devices: int  # m
    rows: float  # n, per device
    features: int  # d
    parameters: float  # ω
    gradient_flops: float  # τ
    kappa: float
    tolerance: float  # ε
    alpha: float
    mu: float
    theta: float
    log_base: float

    @property
    def digits(self) -> float:
        """ℓ."""
        return -math.log(self.tolerance, self.log_base)

    def rounds(self, gamma: Gamma) -> Gamma:
        rounds: Gamma = (1 + self.kappa / (gamma * self.rows)) * self.digits
        return rounds

    def parts(self, gamma: Gamma) -> dict[str, Gamma]:
        points, rounds = self.devices / gamma, self.rounds(gamma)
        flops = self.gradient_flops * self.rows * (self.devices + gamma) * rounds
        return {
            "rounds": self.theta * 2 * self.parameters * (points - 1) * rounds,
            "rows": self.theta * (self.devices - points) * self.rows * self.features,
            "computing": self.theta * self.mu * gamma**self.alpha * flops,
        }

    def cost(self, gamma: Gamma) -> Gamma:
        parts = self.parts(gamma)
        return parts["rounds"] + parts["rows"] + parts["computing"]

    @property
    def method(self) -> str:
        return "closed form" if self.mu == 0 else "quartic" if self.alpha == 1 else "numerical"

    def best_gamma(self) -> float:
        """The ends compete too: C is not always convex, and it may fall all the way to γ = m."""
        solve = {"closed form": self._closed_form, "quartic": self._quartic, "numerical": self._numerical}
        inside = [gamma for gamma in solve[self.method]() if 1 < gamma < self.devices]
        return min([1.0, *inside, float(self.devices)], key=self.cost)

    def _traffic_slope(self) -> tuple[float, float]:
        """(a, b) such that the two traffic terms have the derivative θ(aγ − b) / (nγ³)."""
        m, n, round_values = self.devices, self.rows, 2 * self.digits * self.parameters
        return self.features * m * n**2 + round_values * (
            self.kappa - m * n
        ), 2 * round_values * self.kappa * m

    def _closed_form(self) -> list[float]:
        """Theorem 2, Eq. 18."""
        denominator, numerator = self._traffic_slope()
        return [numerator / denominator] if denominator > 0 else []

    def _quartic(self) -> list[float]:
        """Theorem 3: the roots of C′."""
        linear, constant = self._traffic_slope()
        price = self.mu * self.gradient_flops * self.digits * self.rows
        roots = np.roots(
            [2 * price * self.rows, price * (self.devices * self.rows + self.kappa), 0, linear, -constant]
        )
        return [float(root.real) for root in roots]

    def _numerical(self) -> list[float]:
        """Scans ever closer around the lowest point, since there can be two dips."""
        low, high = 1.0, float(self.devices)
        for _ in range(4):
            grid = np.geomspace(low, high, 1000)
            best = int(np.argmin(self.cost(grid)))
            low, high = float(grid[max(best - 1, 0)]), float(grid[min(best + 1, len(grid) - 1)])
        return [float(grid[best])]
