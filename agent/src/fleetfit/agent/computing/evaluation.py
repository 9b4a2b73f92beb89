"""A model's sums and histograms over a device's held-out rows. `common.metrics` has their layout."""

from collections.abc import Iterable

import numpy as np

from fleetfit.agent.computing.kernels import blocks
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common.arrays import Floats
from fleetfit.common.convex_work import Evaluation
from fleetfit.common.losses import LOSSES, Loss
from fleetfit.common.metrics import bin_count, class_count, pack_counts, score_bins
from fleetfit.common.shape import ModelShape

_MADE_UP_ROWS = 32
_EPSILON = float(np.finfo(np.float64).eps)

Scored = Iterable[tuple[Floats, Floats]]  # scores and targets, block by block


def evaluate(workspace: Workspace, weights: Floats) -> tuple[Evaluation, float]:
    """The evaluation, and the FLOPs that it took."""
    shape, rows = workspace.shape, len(workspace.holdout)
    if not rows:
        return Evaluation(0), 0.0
    weights = weights.astype(np.float64)
    scored = (
        (shape.scores(weights, block.features), block.targets)
        for block in blocks(workspace.holdout, 2 * (shape.features + sum(shape.hidden) + 4 * shape.outputs))
    )
    if LOSSES[shape.loss].classifies:
        # Every device must bin alike, so the bins follow made-up rows. RandomState's numbers never change.
        made_up = np.random.RandomState(0).standard_normal((_MADE_UP_ROWS, shape.features))
        evaluation = _of_classes(rows, scored, shape, shape.scores(weights, made_up))
    else:
        evaluation = _of_quantity(rows, scored)
    return evaluation, 2.0 * rows * shape.parameters


def _of_quantity(rows: int, scored: Scored) -> Evaluation:
    sums = np.zeros(4)
    for scores, narrow_targets in scored:
        targets = narrow_targets.astype(np.float64)
        errors = scores[:, 0] - targets
        sums += errors @ errors, np.abs(errors).sum(), targets.sum(), targets @ targets
    return Evaluation(rows, tuple(sums.tolist()))


def _of_classes(rows: int, scored: Scored, shape: ModelShape, typical: Floats) -> Evaluation:
    loss, classes, bins = LOSSES[shape.loss], class_count(shape), bin_count(shape)
    tallies = np.zeros((3, classes), np.int64)
    histograms = np.zeros(shape.outputs * 2 * bins, np.int64)
    outputs = np.arange(shape.outputs)
    typical = _ranked(loss, typical)
    log_losses = []
    for scores, targets in scored:
        actual = targets.astype(np.intp)
        predicted = scores.argmax(axis=1) if shape.outputs > 1 else (scores[:, 0] > 0).astype(np.intp)
        for tally, members in zip(tallies, (actual, predicted, actual[actual == predicted]), strict=True):
            tally += np.bincount(members, minlength=classes)
        if (probabilities := loss.probabilities(scores)) is not None:
            chances = np.maximum(probabilities[np.arange(len(actual)), actual], _EPSILON)
            log_losses.append(-float(np.log(chances).sum()))
        own = actual[:, None] == (outputs if shape.outputs > 1 else 1)
        places = (2 * outputs + own) * bins + score_bins(_ranked(loss, scores), typical, bins)
        histograms += np.bincount(places.ravel(), minlength=len(histograms))
    return Evaluation(rows, (sum(log_losses),) if log_losses else (), pack_counts(tallies, histograms))


def _ranked(loss: Loss, scores: Floats) -> Floats:
    """What ranks the rows for each output: its score, or its log odds where the outputs compete."""
    probabilities = loss.probabilities(scores) if loss.couples_outputs else None
    if probabilities is None:
        return scores
    probabilities = np.clip(probabilities, _EPSILON, 1 - _EPSILON)
    return np.log(probabilities / (1 - probabilities))
