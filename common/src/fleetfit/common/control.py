"""What the coordinator and the agents say to each other, around the solvers' work.

A task is numbered within its session (one run of one job), is done once, and gets one reply. A notice
gets none, and may be lost.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from fleetfit.common.convex_work import ConvexResult, ConvexTask, Evaluate, Evaluation
from fleetfit.common.local_work import LocalResult, LocalTask
from fleetfit.common.options import JobOptions, Positive, Weight
from fleetfit.common.schema import Schema
from fleetfit.common.shape import ModelShape
from fleetfit.common.survey import Survey
from fleetfit.common.topics import Name
from fleetfit.common.wire import Message

MOST_PROBE_BYTES = 2**20
FEWEST_PRIVATE_ROWS = 10  # the sums of fewer rows would give them away

Natural = Annotated[int, Meta(ge=0)]


class Segment(Message, frozen=True):
    """Some of an owner's training rows. The edition changes if the rows or their columns do."""

    owner: Name
    edition: int
    start: Natural
    stop: Natural


# Tasks, each followed by its result.


class Describe(Message, frozen=True, tag=0):
    """Opens a session. Without a job it only enquires, for a plan."""

    job: Name | None
    options: JobOptions
    row_limit: Natural | None = None  # the rows that were there when the job began


class Description(Message, frozen=True, tag=1):
    survey: Survey | None  # None: no data, or too few rows to describe
    held: tuple[Segment, ...] = ()
    too_few_rows: bool = False


class Agreed(Message, frozen=True):
    schema: Schema
    shape: ModelShape
    l2: Weight


class Arrange(Message, frozen=True, tag=2):
    agreed: Agreed | None  # None: as before
    fresh_workers: bool
    batch: tuple[Segment, ...] | None  # None: not yet
    senders: tuple[Name, ...] = ()  # whose rows to accept


class Done(Message, frozen=True, tag=3):
    pass


class SendRows(Message, frozen=True, tag=4):
    edition: int
    orders: tuple[tuple[Name, Natural, Natural], ...]  # receiver, start, stop
    patience: Natural  # seconds for which other senders may crowd the receiver's link


class Sent(Message, frozen=True, tag=5):
    packet_bytes: Natural
    problem: str | None = None


class Failed(Message, frozen=True, tag=6):
    reason: str


class Working(Message, frozen=True, tag=7):
    pass


class NotReceived(Message, frozen=True, tag=8):
    pass


class UnknownSession(Message, frozen=True, tag=9):
    pass


TaskBody = Describe | Arrange | SendRows | Evaluate | ConvexTask | LocalTask
ReplyBody = (
    Description
    | Done
    | Sent
    | Failed
    | Working
    | NotReceived
    | UnknownSession
    | Evaluation
    | ConvexResult
    | LocalResult
)


class Task(Message, frozen=True, tag=10):
    session: int
    serial: Natural
    body: TaskBody


class Reply(Message, frozen=True, tag=11):
    session: int
    serial: int
    body: ReplyBody
    microseconds: Natural = 0
    flops: Natural = 0


# Notices.


class Nudge(Message, frozen=True, tag=12):
    """Asks what became of a task. Serial 0 asks only for a sign of life."""

    session: int
    serial: int


class Release(Message, frozen=True, tag=13):
    job: Name


class Deliver(Message, frozen=True, tag=14):
    job: Name
    model: bytes


class Echo(Message, frozen=True, tag=15):
    """Comes back behind this much padding."""

    token: int
    padding: Annotated[int, Meta(ge=0, le=MOST_PROBE_BYTES)] = 0


class Link(Message, frozen=True, tag=16):
    uplink_mbit: Positive
    downlink_mbit: Positive
    latency_ms: Weight
    burst_bytes: Weight = 0


# Between devices.


class Parcel(Message, frozen=True, tag=17):
    session: int
    segment: Segment
    rows: bytes


class Receipt(Message, frozen=True, tag=18):
    session: int
    segment: Segment
    problem: str | None = None


TO_DEVICE: msgspec.msgpack.Decoder[Task | Nudge | Release | Deliver | Echo | Link] = msgspec.msgpack.Decoder(
    Task | Nudge | Release | Deliver | Echo | Link
)
TO_COORDINATOR: msgspec.msgpack.Decoder[Reply | Echo] = msgspec.msgpack.Decoder(Reply | Echo)
TO_PEER: msgspec.msgpack.Decoder[Parcel | Receipt] = msgspec.msgpack.Decoder(Parcel | Receipt)
