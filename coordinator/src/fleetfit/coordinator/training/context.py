"""What a solver sees of its job.

A solver is a generator that reads like its algorithm: `replies = yield from training.ask(...)`.
Timeouts, retries and membership live beneath it. When the devices or the plan change, the solver is
dropped at its next `yield` and started again, from the weights of its last whole round, with fresh
workers on every device.
"""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from fleetfit.common.arrays import Floats
from fleetfit.common.public import StoppedBy
from fleetfit.common.wire import Message
from fleetfit.coordinator.planning.types import Device, Plan, Share, Workload

T = TypeVar("T")
Steps = Generator[Any, Any, T]


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    computing: float  # seconds on the device
    elapsed: float  # seconds from asking to the answer
    flops: float = 0.0  # as the device counted them


@dataclass(frozen=True)
class Outcome:
    weights: Floats
    objective: float
    gradient_norm: float | None
    stopped_by: StoppedBy


class Training(Protocol):
    """The objective is the mean loss over all batches + Σ penalty · w²."""

    workload: Workload
    plan: Plan
    batches: Mapping[str, int]  # rows per collection point, in name order
    penalty: Floats  # per parameter; zero for intercepts
    weights: Floats | None  # where to start; None in a new job
    rounds: int  # finished so far
    memory: Any  # the solver's own, kept across restarts for as long as the objective stays the same

    @property
    def devices(self) -> Mapping[str, Device]:
        """Every device in the job, with or without a batch, as last measured."""

    @property
    def seconds_left(self) -> float:
        """Until the solver must return, to meet the deadline. Infinite without one."""

    def ask(self, tasks: Mapping[str, Message], read: Callable[[str, Any], T]) -> Steps[dict[str, Answer[T]]]:
        """Has each device do its task exactly once, and gives the answers in name order.

        `read(device, result)` checks and decodes a result as it arrives. To refuse one it raises
        `BadMessageError`, before it has changed any state.
        """

    def place(self, shares: Iterable[Share]) -> Steps[None]:
        """Makes these the batches, moving only rows that a holder lacks. Workers keep their state."""

    def finish_round(
        self,
        weights: Floats,
        objective: float,
        gradient_norm: float | None,
        centre: str | None = None,
        details: Mapping[str, float] | None = None,
        batches: Mapping[str, int] | None = None,  # the rows used in this round, if not all
    ) -> Steps[None]:
        """Publishes the round and keeps `weights`, the best so far, to go on from."""


Solver = Callable[[Training], Steps[Outcome]]
