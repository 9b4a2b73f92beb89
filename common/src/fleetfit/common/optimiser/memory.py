"""Curvature memory: the L-BFGS update, with a long memory and in matrix form.

With the steps as rows of S, the changes of gradient as rows of Y, and R the upper triangle of S·Yᵀ, each
of the two loops is a product with R⁻¹, which is kept up to date one pair at a time.
"""

from collections.abc import Callable

import numpy as np

from fleetfit.common.arrays import Floats

_MOST_PAIRS = 200
_FEWEST_PAIRS = 10
_MOST_VALUES = 2_000_000


class Memory:
    def __init__(self, size: int) -> None:
        self.capacity = min(max(_MOST_VALUES // size, _FEWEST_PAIRS), _MOST_PAIRS)
        self._steps = np.zeros((self.capacity, size))
        self._changes = np.zeros((self.capacity, size))
        self._products = np.zeros(self.capacity)
        self._inverse = np.zeros((self.capacity, self.capacity))
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def clear(self) -> None:
        self._added = 0

    def add(self, step: Floats, change: Floats) -> None:
        """Takes the oldest pair's place once full. `step · change` must be positive."""
        slot = self._added % self.capacity
        self._added += 1
        inverse = self._inverse[: len(self), : len(self)]
        inverse[slot] = inverse[:, slot] = 0
        self._steps[slot], self._changes[slot] = step, change
        self._products[slot] = product = step @ change
        inverse[:, slot] = -(inverse @ (self._steps[: len(self)] @ change)) / product
        inverse[slot, slot] = 1 / product

    def solve(self, gradient: Floats, first_guess: Callable[[Floats], Floats]) -> Floats:
        """The inverse Hessian times `gradient`, with `first_guess` for what the pairs leave open."""
        pairs = len(self)
        steps, changes, inverse = self._steps[:pairs], self._changes[:pairs], self._inverse[:pairs, :pairs]
        shares = inverse @ (steps @ gradient)
        guess = first_guess(gradient - shares @ changes)
        return guess + ((self._products[:pairs] * shares - changes @ guess) @ inverse) @ steps
