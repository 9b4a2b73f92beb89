"""The tasks of local SGD, each followed by its result.

Both sides work in damped coordinates: a device multiplies each feature by its damping, so the model's
first layer is the trained one times the same dampings. The objective stays the same.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from fleetfit.common.arrays import Floats
from fleetfit.common.options import Weight
from fleetfit.common.shape import ModelShape
from fleetfit.common.wire import Message

MINIBATCH = 32
PROBE_ROWS = 16  # on which a device compares gradients before and after its updates
SHARPNESS_GRADIENTS = 4  # one to start from, then power iterations

RowCount = Annotated[int, Meta(ge=0, le=10**12)]


class Gauge(Message, frozen=True, tag=40):
    """Asks how large the features of the batch are."""


class Magnitudes(Message, frozen=True, tag=41):
    mean_absolute: bytes  # float32 per feature
    root_mean_square: bytes


class Begin(Message, frozen=True, tag=42):
    """Sets the model to `first_weights`, which thus never travel."""

    dampings: bytes  # float32 per feature
    seed: Annotated[int, Meta(ge=0, lt=2**32)]


class Sharpness(Message, frozen=True, tag=43):
    value: Weight  # the largest curvature of a minibatch's loss


class Descend(Message, frozen=True, tag=44):
    """Takes the new model, judges it on a fixed sample of rows, then trains it."""

    change: bytes | None  # quantised, from the last model
    holdout_rows: RowCount  # to judge on, at most
    training_rows: Annotated[int, Meta(ge=1)]
    visits: RowCount = 0  # the batch times the local updates; 0 only judges
    rate: Weight = 0.0
    bits: int = 8
    dropout: bool = False


class Descent(Message, frozen=True, tag=45):
    holdout_loss: Weight | None  # means, under the model as it came; None without such rows
    training_loss: Weight
    update: bytes | None = None  # quantised; None if none was asked for, or it overflowed
    smoothness: Weight = 0.0  # β_k


LocalTask = Gauge | Begin | Descend
LocalResult = Magnitudes | Sharpness | Descent


def first_weights(shape: ModelShape, seed: int) -> Floats:
    """He's initialisation, and zeros for a linear model."""
    weights = np.zeros(shape.parameters, np.float32)
    if shape.hidden:
        # Unlike a Generator, a RandomState gives the same numbers in every version of numpy.
        random = np.random.RandomState(seed)
        for layer in shape.layers(weights):
            reach = (6 / max(len(layer) - 1, 1)) ** 0.5
            layer[:-1] = random.uniform(-reach, reach, layer[:-1].shape)
    return weights


def spread_dampings(shape: ModelShape, dampings: Floats) -> Floats:
    """What each trained weight is multiplied by to give the model's."""
    factors = np.ones(shape.parameters, np.float32)
    shape.layers(factors)[0][:-1] = dampings[:, None]
    return factors


def visit_flops(shape: ModelShape) -> float:
    """One row's gradient, and its part of measuring and taking the minibatch's step."""
    return shape.gradient_flops + 3 * shape.parameters / MINIBATCH


def fixed_flops(shape: ModelShape, judged_rows: float, trains: bool = True) -> float:
    """What a `Descend` costs besides its visits: judging, the two probes and coding the vectors."""
    probes = 2 * PROBE_ROWS * shape.gradient_flops if trains else 0
    return (2 * judged_rows + (16 if trains else 2)) * shape.parameters + probes
