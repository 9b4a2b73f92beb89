"""The tasks of the two solvers for linear models, each followed by its result, and the final evaluation.

Losses, gradients and Hessians are sums over a device's batch, without the penalty, so that the
coordinator only has to add them up.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from fleetfit.common.arrays import Floats
from fleetfit.common.options import Positive
from fleetfit.common.wire import Message

Amount = Annotated[float, Meta(ge=0, le=1e300)]


class Gradient(Message, frozen=True, tag=20):
    step: bytes  # quantised: the change in weights × `stiffness`; empty for none
    bits: int  # per value of the answer
    precise: bool = False  # compute in float64


class GradientAndHessian(Message, frozen=True, tag=21):
    gradient: Gradient
    share: Positive  # of the rows, to sample for each of the loss's axes
    bits: int


class GradientAndDirections(Message, frozen=True, tag=22):
    """Also asks for the directions in which the batch varies most."""

    gradient: Gradient
    count: Annotated[int, Meta(ge=1)]


class Sums(Message, frozen=True, tag=23):
    loss: Annotated[float, Meta(ge=0)]  # infinite where the weights overflow
    gradient: bytes  # quantised: the change since the last one
    curvature: bytes = b""  # see `curvature_coding`


class Minimise(Message, frozen=True, tag=24):
    """Has the only collection point run the whole search, for about `flops` at a time."""

    start: bytes  # float32; empty to begin at zero, or to go on
    tolerance: Positive
    flops: Amount
    hessian_cost: Amount | None  # in gradients; None to do without
    directions: Annotated[int, Meta(ge=0, le=1000)]  # to precondition with until the first Hessian


class Minimised(Message, frozen=True, tag=25):
    weights: bytes  # float32
    objective: Amount
    gradient_norm: Amount
    gradients: Annotated[int, Meta(ge=0, le=10**9)]
    converged: bool
    stalled: bool


class CentreStep(Message, frozen=True, tag=26):
    """DSVRG's Eq. 5 and 6, from the weights of the last `Gradient`."""

    gradient: bytes  # float32: of the whole objective
    boldness: Positive  # the step size, as a multiple of the centre's own estimate
    seed: Annotated[int, Meta(ge=0)]
    back: bytes = b""  # float32: the way back from those weights, if they were worse than the ones before


class Stepped(Message, frozen=True, tag=27):
    step: bytes  # float32; empty if it diverged


class Evaluate(Message, frozen=True, tag=38):
    weights: bytes  # float32


class Evaluation(Message, frozen=True, tag=39):
    """Sums over the held-out rows. `metrics` has the layout."""

    rows: Annotated[int, Meta(ge=0, le=10**12)]
    sums: tuple[float, ...] = ()
    counts: bytes = b""


ConvexTask = Gradient | GradientAndHessian | GradientAndDirections | Minimise | CentreStep
ConvexResult = Sums | Minimised | Stepped


def stiffness(penalty: Floats) -> Floats:
    """Steps are rounded in these units, so that heavily penalised weights get finer ones."""
    return np.sqrt(1 + 2 * penalty.astype(np.float64))


def svrg_schedule(rows: float) -> tuple[int, int]:
    """The updates in a centre's step, and the rows in each: one pass, but never only a few updates."""
    minibatch = int(min(max(rows / 200, 8), 256))
    return int(min(max(rows / minibatch, 100), 2000)), minibatch
