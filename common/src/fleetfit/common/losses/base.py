"""What every loss provides.

A loss is pointwise: it sees scores, (rows, outputs), and targets, (rows,), and knows nothing of the
model behind the scores. Arrays come back in the precision of the scores; sums are taken in float64.
"""

from abc import ABC, abstractmethod

import numpy as np

from fleetfit.common.arrays import Floats


class Loss(ABC):
    classifies = True
    couples_outputs = False  # whether an axis mixes several outputs
    is_quadratic = False
    has_kink = False  # whether its curvature jumps, which takes more rounds
    most_curvature: float  # no row's second derivative exceeds this, in any direction

    @abstractmethod
    def value_and_slope(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        """The loss summed over the rows, and its derivative by the scores."""

    @abstractmethod
    def curvature(self, scores: Floats, targets: Floats) -> Floats:
        """(rows, axes), never negative. A row's second derivative is Σ curvature · axis · axisᵀ."""

    def axes(self, outputs: int) -> Floats:
        """(axes, outputs): the fixed directions along which the loss bends."""
        return np.eye(outputs)

    def axis_count(self, outputs: int) -> int:
        return outputs

    def without_slack(self, weights: Floats) -> Floats:
        """(inputs, outputs), less any part that makes no difference to the loss."""
        return weights

    def probabilities(self, scores: Floats) -> Floats | None:
        """(rows, classes), or None if the scores imply no probabilities."""
        return None
