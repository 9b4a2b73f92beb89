"""The round that both solvers for linear models share: send the weights, gather the gradients."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleetfit.common import curvature_coding as coding
from fleetfit.common.arrays import Floats
from fleetfit.common.convex_work import Gradient, GradientAndDirections, GradientAndHessian, Sums, stiffness
from fleetfit.common.errors import BadMessageError
from fleetfit.common.losses import LOSSES
from fleetfit.common.optimiser.progress import Point
from fleetfit.common.quantise import FLOAT32, Mirror, decode
from fleetfit.common.wire import Message
from fleetfit.coordinator.training.context import Steps, Training
from fleetfit.coordinator.training.pooling import pool


@dataclass(frozen=True)
class Gathered:
    point: Point
    seconds: float
    grams: Floats | None  # means over the rows of the devices that sent them
    directions: tuple[Floats, float] | None  # as `preconditioners.Spread` takes them


@dataclass(frozen=True, slots=True)
class _Reply:
    loss: float
    change: Floats
    hessian: bytes = b""  # decoded only while it is added, so that one is in memory at a time
    directions: tuple[Floats, float] | None = None


class Gatherer:
    """Holds what the collection points hold: the last weights, and the sum of their last gradients."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._shape = shape = training.workload.shape
        self._axes = LOSSES[shape.loss].axis_count(shape.outputs)
        self._rows = sum(training.batches.values())
        self._stiffness = stiffness(training.penalty)
        self._weights = Mirror(shape.parameters)
        self._gradient = np.zeros(shape.parameters)
        self._begun = False
        fewest = coding.fewest_hessian_rows(shape.features)
        self._hessian_senders = [name for name, rows in training.batches.items() if rows >= fewest]
        self._hessian_rows = sum(training.batches[name] for name in self._hessian_senders)
        self.hessians_cover_all = self._hessian_rows == self._rows

    def gather(
        self,
        weights: Floats,
        bits: int = FLOAT32,
        precise: bool = False,
        hessian_bits: int | None = None,
        direction_counts: Mapping[str, int] | None = None,
    ) -> Steps[Gathered]:
        """The objective as near `weights` as `bits` can say, and the curvature that is asked for."""
        if not self._begun and weights.any():
            # Near the optimum the devices' gradients cancel. Rounding them whole would drown their sum.
            bits = FLOAT32
        step = self._weights.send(weights * self._stiffness, bits) if self._begun or weights.any() else b""
        task = Gradient(step, bits, precise)
        tasks: dict[str, Message] = dict.fromkeys(self._training.batches, task)
        if hessian_bits:
            share = coding.hessian_share(self._shape, self._hessian_rows)
            tasks |= dict.fromkeys(self._hessian_senders, GradientAndHessian(task, share, hessian_bits))
        elif direction_counts:
            tasks |= {name: GradientAndDirections(task, count) for name, count in direction_counts.items()}
        answers = yield from self._training.ask(tasks, lambda name, result: self._read(tasks[name], result))
        replies = {name: answer.value for name, answer in answers.items()}
        self._begun = True

        self._gradient = self._gradient + pool(replies, lambda reply: reply.change)
        point = Point.penalised(
            self._without_slack(self._weights.held / self._stiffness),
            float(pool(replies, lambda reply: reply.loss)) / self._rows,
            self._without_slack(self._gradient / self._rows),
            self._training.penalty,
        )
        seconds = max(answer.elapsed for answer in answers.values())
        grams = self._pooled_grams(replies) if hessian_bits and math.isfinite(point.objective) else None
        return Gathered(point, seconds, grams, _stacked(replies) if direction_counts else None)

    def _without_slack(self, vector: Floats) -> Floats:
        """Rounding errors would pile up there, with only the penalty to pull them back."""
        return LOSSES[self._shape.loss].without_slack(vector.reshape(-1, self._shape.outputs)).ravel()

    def _read(self, task: Message, result: Any) -> _Reply:
        if not isinstance(result, Sums):
            raise BadMessageError("it is not a gradient")
        if math.isinf(result.loss) and not self._begun:
            raise BadMessageError("its loss is infinite")
        change = decode(result.gradient, self._shape.parameters)
        if isinstance(task, GradientAndHessian):
            coding.check_hessian(result.curvature, self._axes, self._shape.features + 1)
            return _Reply(result.loss, change, hessian=result.curvature)
        if isinstance(task, GradientAndDirections):
            directions = coding.decode_directions(result.curvature, task.count, self._shape.features)
            return _Reply(result.loss, change, directions=directions)
        return _Reply(result.loss, change)

    def _pooled_grams(self, replies: Mapping[str, _Reply]) -> Floats:
        def grams(reply: _Reply) -> Floats:
            return coding.decode_hessian(reply.hessian, self._axes, self._shape.features + 1)

        return pool({name: replies[name] for name in self._hessian_senders}, grams) / self._hessian_rows


def _stacked(replies: Mapping[str, _Reply]) -> tuple[Floats, float] | None:
    sent = [reply.directions for reply in replies.values() if reply.directions]
    if not sent:
        return None
    directions, rests = zip(*sent, strict=True)
    return np.vstack(directions) / math.sqrt(len(sent)), sum(rests) / len(sent)
