"""The JSON documents on the topics for people. docs/topics.md describes every field."""

import heapq
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from fleetfit.common.errors import BadMessageError
from fleetfit.common.options import JobOptions, Weight
from fleetfit.common.topics import Name

Phase = Literal[
    "queued", "waiting", "surveying", "collecting", "training", "evaluating", "done", "failed", "cancelled"
]
StoppedBy = Literal["tolerance", "deadline", "no improvement", "stalled"]
FINAL_PHASES = ("done", "failed", "cancelled")

T = TypeVar("T")
Rate = Annotated[float, msgspec.Meta(ge=1e-6, le=1e12)]


def parse(payload: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(payload, type=kind)
    except (ValueError, RecursionError) as error:
        raise BadMessageError(f"it is malformed ({error})") from None


class Document(msgspec.Struct, frozen=True, kw_only=True):
    pass


class CoordinatorState(Document, frozen=True, kw_only=True):
    state: Literal["online", "offline"]
    version: str
    boot: str


class DeviceState(Document, frozen=True, kw_only=True):
    state: Literal["ready", "busy", "offline", "lost"]
    version: str
    protocol: int
    boot: str  # new with every start of the agent
    rows: int | None = None
    share_rows: bool = False
    job: Name | None = None
    model: Name | None = None  # the job whose model the device stored last
    model_checksum: int | None = None  # CRC-32 of that file
    error: str | None = None


class Resources(Document, frozen=True, kw_only=True):
    gflops: Rate | None = None
    ten_class_gflops: Rate | None = None
    uplink_mbit: Rate | None = None
    downlink_mbit: Rate | None = None
    latency_ms: Weight | None = None  # one way, to the broker
    burst_bytes: Weight | None = None  # that a rate limiter lets by at full speed after a pause
    cpu_percent: float | None = None
    memory_mb: Weight | None = None  # available
    temperature_c: float | None = None


class Traffic(Document, frozen=True, kw_only=True):
    setup: int = 0
    rows: int = 0
    rounds: int = 0


class DeviceTime(Document, frozen=True, kw_only=True):
    rows: int
    computing: float
    transfer: float
    waiting: float


class Round(Document, frozen=True, kw_only=True):
    job: str
    round: int
    objective: float
    gradient_norm: float | None
    seconds: float  # of this round
    elapsed: float  # since the job began
    bytes: int  # of this round
    centre: str | None
    devices: dict[str, DeviceTime]
    details: dict[str, float] = {}  # the solver's own figures, such as local_steps

    def slowest(self, count: int) -> "Round":
        """With only this many devices."""
        if len(self.devices) <= count:
            return self
        slowest = heapq.nsmallest(count, self.devices.items(), key=lambda item: item[1].waiting)
        return msgspec.structs.replace(self, devices=dict(slowest))


class Progress(Document, frozen=True, kw_only=True):
    job: str
    phase: Phase
    round: int
    objective: float | None
    gradient_norm: float | None
    elapsed: float
    bytes: Traffic
    waiting_for: list[str]  # the first few
    waiting_count: int
    waiting_seconds: float


class Move(Document, frozen=True, kw_only=True):
    sender: str
    receiver: str
    rows: int


class Prediction(Document, frozen=True, kw_only=True):
    rounds: int
    round_seconds: float
    move_seconds: float
    seconds: float
    bytes: Traffic
    cost: float

    def measure(self, objective: str) -> float:
        """What `--minimize objective` looks at."""
        traffic = self.bytes.setup + self.bytes.rows + self.bytes.rounds
        return {"time": self.seconds, "traffic": traffic, "cost": self.cost}[objective]


class JobPlan(Document, frozen=True, kw_only=True):
    minimize: str
    collection_points: list[str]
    centre: str | None
    rows: dict[str, int]  # the training rows that each device owns
    batches: dict[str, int]  # the rows that each collection point works on
    moves: list[Move]
    predicted: Prediction
    bottleneck: str
    in_place: Prediction | None = None  # with no row moved
    if_shared: Prediction | None = None  # if every device shared its rows
    calibrating: bool = False  # a close call: the first rounds will show whether moving rows pays
    after_round: int = 0  # a plan that replaces another predicts only the rest of the job
    after_seconds: float = 0.0
    notes: list[str] = []  # on devices that would not take part; a job has them in its result


class Result(Document, frozen=True, kw_only=True):
    job: str
    converged: bool
    stopped_by: StoppedBy
    rounds: int
    seconds: float
    objective: float
    gradient_norm: float | None
    rows_trained: int
    rows_moved: int
    collection_points: list[str]
    devices: list[str]
    missing_devices: list[str]
    bytes: Traffic
    cost: float
    metrics: dict[str, Any]
    device_metrics: dict[str, dict[str, Any]]
    features: list[str]
    left_out: dict[str, str]  # column: reason
    notes: list[str]
    moves: list[Move] = []
    model: str | None = None  # the file, where a command wrote one

    @property
    def exit_status(self) -> int:
        if self.stopped_by == "stalled":
            return 1
        return 3 if self.missing_devices else 0


class JobState(Document, frozen=True, kw_only=True):
    job: str
    phase: Phase
    options: JobOptions
    message: str | None = None  # what it waits for, or why it failed
    bad_input: bool = False
    result: Result | None = None


class History(Document, frozen=True, kw_only=True):
    """All that is known of one job: the answer to `request/history`."""

    state: JobState
    plan: JobPlan | None
    rounds: list[Round]  # thinned out when the job is long


class Response(Document, frozen=True, kw_only=True, omit_defaults=True):
    """A long answer comes as `text`, in chunks that join into the JSON of `data`."""

    transaction: Any
    status: Literal["ok", "error"]
    data: msgspec.Raw = msgspec.Raw()
    error: str | None = None
    bad_input: bool = False
    chunk: int | None = None
    chunks: int | None = None
    text: str | None = None
