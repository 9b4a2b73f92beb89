"""How many rounds each solver should need, before any has run.

These are rough fits to the benchmarks' tasks. The planner corrects them once it has seen real rounds.
"""

import math

from fleetfit.common.losses import LOSSES
from fleetfit.common.optimiser.search import FIRST_HESSIAN
from fleetfit.coordinator.planning.types import Workload

_MANY_RARE = 0.25  # of the features: more were not seen to take more rounds
_VERY_COLLINEAR = 2.5


def passes_and_hessians(workload: Workload, hessian_cost: float | None) -> tuple[float, float]:
    """Of the accelerated solver."""
    shape, loss, table = workload.shape, LOSSES[workload.shape.loss], workload.conditioning
    digits = _digits(workload)
    weakness = 0.01 / min(max(workload.l2, 1e-6), 1)
    # Along rare features the curvature fades until only the penalty is left, and a Hessian soon goes stale.
    rareness = min(table.rare_share / _MANY_RARE, 1)
    # Related columns leave flat directions too, and so do rows that are too few to pin the weights down.
    hardness = min(rareness + table.collinearity / _VERY_COLLINEAR + shape.parameters / table.rows, 1)
    kinks = 1 + rareness * loss.has_kink
    per_digit = 4 * (1.6 * weakness**0.25 * math.sqrt(shape.outputs)) ** hardness
    # A memory as long as the model has parameters holds all of its curvature.
    alone = 2 + kinks * max(digits - 1.5, 0.5) / (1 / per_digit + 1 / shape.parameters)
    if hessian_cost is None:
        return alone, 0
    interval = max(hessian_cost, 1)
    wait = FIRST_HESSIAN * interval
    if loss.is_quadratic:
        helped, hessians = wait + digits, 1.0
    else:
        newton = kinks * (3 + digits) * (weakness * shape.outputs) ** (0.055 * rareness)
        helped = max(newton * math.sqrt((interval + 1) / 2), wait + 4)
        hessians = max((helped - wait) / interval, 1)
    return (min(helped, alone), hessians) if 1.5 * interval < alone else (alone, 0)


def textbook_rounds(workload: Workload, steps: int, minibatch: int) -> float:
    shape = workload.shape
    curvature = 0.4 * LOSSES[shape.loss].most_curvature * math.sqrt(shape.outputs)
    condition = (6 + shape.features / minibatch / 3) * curvature / max(workload.l2, 1e-6)
    return min(2 + _digits(workload) * (3 + 4 * condition / steps), 5000)


def _digits(workload: Workload) -> float:
    return max(-math.log10(workload.options.tolerance), 1)
