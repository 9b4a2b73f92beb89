"""A device's side of local SGD."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from fleetfit.agent.computing.network import Network
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common import quantise
from fleetfit.common.arrays import Floats, Integers, Rows, from_float32, to_float32
from fleetfit.common.errors import BadMessageError
from fleetfit.common.local_work import (
    MINIBATCH,
    PROBE_ROWS,
    SHARPNESS_GRADIENTS,
    Begin,
    Descend,
    Descent,
    Gauge,
    LocalResult,
    LocalTask,
    Magnitudes,
    Sharpness,
    first_weights,
    fixed_flops,
    spread_dampings,
    visit_flops,
)
from fleetfit.common.losses import LOSSES

_BLOCK_ROWS = 8 * MINIBATCH
_PROBE_DISTANCE = 0.1
_GLITCH = 20.0  # damped features and standardised targets are of about size 1


class LocalWorker:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._learner: _Learner | None = None

    def run(self, task: LocalTask) -> tuple[LocalResult, float]:
        """The result, and the FLOPs that it took."""
        if not len(self._workspace.batch):
            raise BadMessageError("this device has no rows to train on")
        if isinstance(task, Gauge):
            return _gauge(self._workspace.batch)
        # An overflow shows in the result, and the coordinator recovers from it.
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(task, Begin):
                self._learner = _Learner(self._workspace, task)
                return self._learner.sharpness()
            if self._learner is None:
                raise BadMessageError("training has not begun")
            return self._learner.descend(task)


def _gauge(batch: Rows) -> tuple[Magnitudes, float]:
    absolutes, squares = np.zeros((2, batch.features.shape[1]))
    for start in range(0, len(batch), _BLOCK_ROWS):
        block = np.abs(batch.features[start : start + _BLOCK_ROWS], dtype=np.float64)
        absolutes += block.sum(axis=0)
        squares += np.einsum("ij,ij->j", block, block)
    rows = len(batch)
    result = Magnitudes(to_float32(absolutes / rows), to_float32(np.sqrt(squares / rows)))
    return result, 4 * batch.features.size


class _Learner:
    def __init__(self, workspace: Workspace, task: Begin) -> None:
        shape = workspace.shape
        self._workspace = workspace
        self._loss = LOSSES[shape.loss]
        self._dampings = from_float32(task.dampings, shape.features)
        damped_penalty = workspace.penalty * np.square(spread_dampings(shape, self._dampings), dtype=float)
        self._penalty = np.minimum(damped_penalty, 1e30).astype(np.float32)
        self._model = quantise.Mirror(shape.parameters, np.float32)
        self._model.held = first_weights(shape, task.seed)
        self._network = Network(shape, self._model.held)
        self._unsent: Floats = np.zeros(shape.parameters, np.float32)
        self._random = np.random.default_rng(workspace.seed)
        self._drawn_from = workspace.batch
        self._undrawn: Integers = np.arange(0)

    def sharpness(self) -> tuple[Sharpness, float]:
        """By power iteration on differences of gradients."""
        rows = self._probe(MINIBATCH)
        at_start = self._network.gradient(rows).copy()
        direction, curvature = at_start, 0.0
        for _ in range(SHARPNESS_GRADIENTS - 1):
            if not 0 < (length := _norm(direction)) < math.inf:
                break
            self._network.weights[:] = self._model.held + direction * (_PROBE_DISTANCE / length)
            direction = self._network.gradient(rows) - at_start
            curvature = _norm(direction) / _PROBE_DISTANCE
        flops = SHARPNESS_GRADIENTS * len(rows) * visit_flops(self._workspace.shape)
        return Sharpness(_reportable(curvature)), flops

    def descend(self, task: Descend) -> tuple[Descent, float]:
        workspace = self._workspace
        if task.bits not in quantise.WIDTHS:
            raise BadMessageError(f"values cannot be coded in {task.bits} bits")
        model = self._model.held if task.change is None else self._model.receive(task.change)
        holdout_rows = min(task.holdout_rows, len(workspace.holdout))
        training_rows = min(task.training_rows, len(workspace.batch))
        held_out = map(self._without_glitches, self._sample(workspace.holdout, holdout_rows))
        losses = (
            self._mean_loss(held_out),
            self._mean_loss(self._sample(workspace.batch, training_rows)) or 0.0,
        )
        flops = fixed_flops(workspace.shape, holdout_rows + training_rows, trains=task.visits > 0)
        if not task.visits:
            return Descent(*losses), flops

        flops += task.visits * visit_flops(workspace.shape)
        self._network.weights[:] = model
        probe = self._probe(PROBE_ROWS)
        before = self._network.gradient(probe).copy()
        dropout = self._random if task.dropout else None
        self._network.descend(self._minibatches(task.visits), task.rate / MINIBATCH, self._penalty, dropout)
        update = self._network.weights - model
        if not (distance := _norm(update)) < math.inf:
            return Descent(*losses), flops
        smoothness = _norm(self._network.gradient(probe) - before) / distance if distance else 0.0
        # What rounding leaves out goes with the next update.
        update += self._unsent
        coded = quantise.encode(update, task.bits)
        self._unsent = update - quantise.decode(coded, len(update))
        return Descent(*losses, coded, _reportable(smoothness)), flops

    def _sample(self, rows: Rows, count: int) -> Iterator[Rows]:
        """The same rows in every round."""
        # One from each stretch of the file, at random: an even stride could fall in step with a cycle.
        edges = np.arange(count + 1) * len(rows) // max(count, 1)
        chosen = np.random.default_rng(self._workspace.seed).integers(edges[:-1], edges[1:])
        for start in range(0, count, _BLOCK_ROWS):
            yield self._damped(rows, chosen[start : start + _BLOCK_ROWS])

    def _without_glitches(self, rows: Rows) -> Rows:
        """One absurd held-out reading would make the model that ignores its column look the best."""
        sane = np.abs(rows.features).max(axis=1, initial=0) < _GLITCH
        if not self._loss.classifies:
            sane &= np.abs(rows.targets) < _GLITCH
        return Rows(rows.features[sane], rows.targets[sane])

    def _mean_loss(self, blocks: Iterable[Rows]) -> float | None:
        total, count = 0.0, 0
        for block in blocks:
            scores = self._workspace.shape.scores(self._model.held, block.features)
            total += self._loss.value_and_slope(scores, block.targets)[0]
            count += len(block)
        return _reportable(total / count) if count else None

    def _probe(self, count: int) -> Rows:
        batch = self._workspace.batch
        return self._damped(batch, self._random.integers(len(batch), size=count))

    def _minibatches(self, visits: int) -> Iterator[Rows]:
        for start in range(0, visits, _BLOCK_ROWS):
            block = self._damped(self._workspace.batch, self._draw(min(_BLOCK_ROWS, visits - start)))
            for first in range(0, len(block), MINIBATCH):
                part = slice(first, first + MINIBATCH)
                yield Rows(block.features[part], block.targets[part])

    def _draw(self, count: int) -> Integers:
        """The next rows of an endless shuffle, so that none comes twice before all have come once."""
        if self._drawn_from is not self._workspace.batch:
            self._drawn_from, self._undrawn = self._workspace.batch, np.arange(0)
        while len(self._undrawn) < count:
            self._undrawn = np.concatenate([self._undrawn, self._random.permutation(len(self._drawn_from))])
        drawn, self._undrawn = self._undrawn[:count], self._undrawn[count:]
        return drawn

    def _damped(self, rows: Rows, chosen: Integers) -> Rows:
        features = np.asarray(rows.features)[chosen]
        features *= self._dampings
        return Rows(features, np.asarray(rows.targets)[chosen])


def _norm(vector: Floats) -> float:
    return math.sqrt(vector @ vector)


def _reportable(value: float) -> float:
    return max(value, 0.0) if value < 1e12 else 1e12  # NaN too
