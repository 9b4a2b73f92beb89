"""What a job needs to go on after a restart. It is stored, so a change here changes `store.FORMAT`."""

import msgspec

from fleetfit.common.public import Move, Traffic
from fleetfit.common.schema import Schema
from fleetfit.common.shape import ModelShape


class Basis(msgspec.Struct, frozen=True):
    """The columns and the rows that a model is trained on."""

    schema: Schema
    shape: ModelShape
    owners: list[str]
    rows: int
    left_out: dict[str, str]
    notes: list[str]


class Best(msgspec.Struct, frozen=True):
    """The model of the last whole round. A result describes this, whatever devices have come since."""

    basis: Basis
    weights: bytes  # float64
    objective: float
    gradient_norm: float | None
    collection_points: list[str]


class Checkpoint(msgspec.Struct, frozen=True):
    best: Best | None = None
    rounds: int = 0
    elapsed: float = 0.0
    traffic: Traffic = Traffic()
    flops: float = 0.0
    moves: list[Move] = []
    row_limits: dict[str, int] = {}  # per device, the rows that were there when the job began
    present: list[str] = []
    expected: list[str] = []
    notes: list[str] = []
