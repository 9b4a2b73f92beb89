"""What every loss provides.

A loss is pointwise: it sees scores, (rows, outputs), and targets, (rows,), and knows nothing of the
model behind the scores. Arrays come back in the precision of the scores; sums are taken in float64.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fleetfit.common.arrays import Floats


class Curvature(NamedTuple):
    """Each row's second derivative by its scores: diag(diagonal) − coupling · couplingᵀ."""

    diagonal: Floats  # (rows, outputs)
    coupling: Floats | None = None  # (rows, outputs); None where the outputs do not interact

    def times(self, directions: Floats) -> Floats:
        product: Floats = self.diagonal * directions
        if self.coupling is not None:
            product -= self.coupling * np.einsum("ij,ij->i", self.coupling, directions)[:, None]
        return product


class Loss(ABC):
    classifies = True
    couples_outputs = False
    most_curvature: float  # no row's second derivative exceeds this, in any direction

    @abstractmethod
    def value_and_slope(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        """The loss summed over the rows, and its derivative by the scores."""

    @abstractmethod
    def curvature(self, scores: Floats, targets: Floats) -> Curvature: ...

    def probabilities(self, scores: Floats) -> Floats | None:
        """(rows, classes), or None if the scores imply no probabilities."""
        return None
