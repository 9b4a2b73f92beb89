import json

import msgspec
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from fleetfit.agent.computing.evaluation import evaluate
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common.arrays import Rows
from fleetfit.common.errors import BadMessageError
from fleetfit.common.metrics import check_evaluation, summarise
from fleetfit.common.shape import ModelShape


def evaluations_of(shape, weights, features, targets, devices=3):
    found = []
    for part in np.array_split(np.arange(len(targets)), devices):
        rows = Rows(features[part], targets[part].astype(np.float32))
        evaluation, _ = evaluate(Workspace(shape, np.zeros(shape.parameters), 0, rows, rows), weights)
        check_evaluation(evaluation, shape)
        found.append(evaluation)
    return found


def classified(shape, rows=6000, sharpness=1.0):
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, shape.features), np.float32)
    weights = random.standard_normal(shape.parameters, np.float32)
    scores = shape.scores(weights.astype(float), features)
    both = np.hstack([0 * scores, scores]) if shape.outputs == 1 else scores
    targets = (both + 2 * random.gumbel(size=both.shape)).argmax(axis=1)
    return weights * np.float32(sharpness), features, targets


@pytest.mark.parametrize(
    ("shape", "sharpness"),
    [
        (ModelShape("logistic", 5, 1), 1),
        (ModelShape("logistic", 5, 1), 0.003),
        (ModelShape("hinge", 5, 1), 100),
        (ModelShape("hinge", 5, 3), 1),
        (ModelShape("softmax", 5, 4), 1),
        (ModelShape("softmax", 5, 10), 1),
        (ModelShape("softmax", 5, 3, hidden=(4,)), 1),
    ],
)
def test_metrics_of_classes_match_scikit_learn(shape, sharpness):
    weights, features, targets = classified(shape, sharpness=sharpness)
    names = [f"c{at}" for at in range(max(shape.outputs, 2))]
    found = summarise(evaluations_of(shape, weights, features, targets), shape, names, 1.0)
    scores = shape.scores(weights.astype(float), features)
    both = np.hstack([-scores, scores]) if shape.outputs == 1 else scores
    predicted = both.argmax(axis=1)
    ranked = {"hinge": both, "logistic": expit(both), "softmax": softmax(both, axis=1)}[shape.loss]
    assert found["rows"] == len(targets)
    assert found["accuracy"] == metrics.accuracy_score(targets, predicted)
    assert found["log_loss"] == (
        None if shape.loss == "hinge" else pytest.approx(metrics.log_loss(targets, ranked))
    )
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(np.eye(len(names))[targets], ranked), abs=2e-3)
    for key, score in (("precision", metrics.precision_score), ("recall", metrics.recall_score)):
        expected = score(targets, predicted, average=None, zero_division=np.nan)
        np.testing.assert_allclose(np.array([found["classes"][name][key] for name in names], float), expected)


def test_metrics_of_a_quantity_are_in_its_own_units():
    shape = ModelShape("squared", 5, 1)
    weights, features, _ = classified(shape)
    predicted = shape.scores(weights, features)[:, 0]
    targets = predicted + features[::-1, 0]
    found = summarise(evaluations_of(shape, weights, features, targets), shape, (), 8.0)
    pair = 50 + 8 * targets, 50 + 8 * predicted
    expected = (
        metrics.root_mean_squared_error(*pair),
        metrics.mean_absolute_error(*pair),
        metrics.r2_score(*pair),
    )
    assert [found["rmse"], found["mae"], found["r2"]] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "rows", "undefined"),
    [
        ("logistic", 0, {"accuracy", "log_loss", "auc"}),
        ("logistic", 30, {"auc"}),
        ("squared", 0, {"rmse", "mae", "r2"}),
        ("squared", 30, {"r2"}),
    ],
)
def test_undefined_metrics_are_null(loss, rows, undefined):
    shape = ModelShape(loss, 2, 1)
    weights, features, _ = classified(shape, rows)
    found = summarise(evaluations_of(shape, weights, features, np.ones(rows)), shape, ("no", "yes"), 1.0)
    assert {name for name, value in found.items() if value is None} == undefined
    assert loss == "squared" or found["classes"]["no"]["recall"] is None
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize("outputs", [1, 10])
def test_an_evaluation_stays_small(outputs):
    shape = ModelShape("softmax" if outputs > 1 else "logistic", 5, outputs)
    (evaluation,) = evaluations_of(shape, *classified(shape, 10_000), devices=1)
    assert len(msgspec.msgpack.encode(evaluation)) < 1500


@pytest.mark.parametrize(
    "change", [{"rows": 7}, {"sums": ()}, {"sums": (float("nan"),)}, {"sums": (-1.0,)}, {"counts": b"junk"}]
)
def test_a_malformed_evaluation_is_refused(change):
    shape = ModelShape("logistic", 5, 1)
    (evaluation,) = evaluations_of(shape, *classified(shape, 100), devices=1)
    with pytest.raises(BadMessageError):
        check_evaluation(msgspec.structs.replace(evaluation, **change), shape)
