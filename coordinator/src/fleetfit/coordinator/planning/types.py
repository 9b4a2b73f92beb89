"""What the planner takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetfit.common.options import JobOptions
from fleetfit.common.public import JobPlan
from fleetfit.common.shape import ModelShape


@dataclass(frozen=True)
class Device:
    """A device as measured. Rates are per second."""

    name: str
    rows: int  # its own training rows
    class_counts: tuple[int, ...]  # of those rows; empty for a quantity
    shares_rows: bool
    packed_row_bytes: float  # one of its rows, in transfer
    flops: float
    uplink_bytes: float
    downlink_bytes: float
    latency: float  # seconds, one way, to the broker
    memory_bytes: float  # available; infinite when unknown
    burst_bytes: float = 0.0  # that a rate limiter lets by at full speed after a pause


@dataclass(frozen=True)
class Conditioning:
    """What the surveys say of how hard the rows are to fit."""

    rare_share: float  # of the features: those whose spread comes from a few rows
    collinearity: float  # see `common.collinearity`
    rows: int


@dataclass(frozen=True)
class Workload:
    options: JobOptions
    shape: ModelShape
    l2: float
    gateway_bytes: float  # per second and direction, shared by all devices
    conditioning: Conditioning


@dataclass(frozen=True, order=True)
class Share:
    """The owner's training rows from `start` up to `stop`, worked on by `holder`."""

    owner: str
    start: int
    stop: int
    holder: str

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Plan:
    shares: tuple[Share, ...]  # every training row is in exactly one
    centre: str | None
    summary: JobPlan
    # What the planner remembers from one plan to the next.
    expected_rounds: float = 0.0  # of the whole job, before it began
    slow_links: Mapping[str, float] = field(default_factory=dict)  # by what factor
