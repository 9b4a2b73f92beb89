import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

from fleetfit.agent.computing.network import LONGEST_STEP, Network
from fleetfit.common.arrays import Rows
from fleetfit.common.losses import LOSSES
from fleetfit.common.shape import ModelShape


@pytest.mark.parametrize("hidden", [(), (7,), (6, 5, 4)])
@pytest.mark.parametrize(
    ("loss", "outputs"), [("logistic", 1), ("softmax", 3), ("squared", 1), ("hinge", 1), ("hinge", 3)]
)
def test_the_gradient_matches_finite_differences(loss, outputs, hidden):
    random, shape = np.random.default_rng(0), ModelShape(loss, 5, outputs, hidden)
    rows = Rows(random.normal(size=(20, 5)), random.integers(max(outputs, 2), size=20).astype(float))
    weights = random.normal(scale=0.5, size=shape.parameters)

    def mean_loss(at):
        return LOSSES[loss].value_and_slope(shape.scores(at, rows.features), rows.targets)[0] / len(rows)

    expected = [(mean_loss(weights + h) - mean_loss(weights - h)) / 2e-6 for h in 1e-6 * np.eye(len(weights))]
    np.testing.assert_allclose(Network(shape, weights).gradient(rows), expected, atol=1e-6)


def test_with_dropout_the_gradient_is_that_of_the_thinned_network():
    random, shape = np.random.default_rng(0), ModelShape("squared", 64, 1, (64, 3))
    row = Rows(random.normal(size=(1, 64)), np.ones(1))
    weights = random.normal(scale=0.3, size=shape.parameters)
    # For one row, dropping a unit is the same as dropping the weights that lead out of it.
    thinning, chance = np.ones(shape.parameters), np.random.default_rng(1)
    for layer in shape.layers(thinning)[:2]:
        layer[:-1] = (chance.random((64, 1), np.float32) >= 0.2) / 0.8
    expected = thinning * Network(shape, thinning * weights).gradient(row)
    assert np.count_nonzero(expected) > 500
    np.testing.assert_allclose(Network(shape, weights).gradient(row, 1, np.random.default_rng(1)), expected)


def test_steps_are_those_of_scikit_learn():
    random, shape = np.random.default_rng(0), ModelShape("squared", 4, 1, (8, 3))
    rows = Rows(random.normal(size=(32, 4)), random.normal(size=32))
    peer = MLPRegressor(
        hidden_layer_sizes=(8, 3), solver="sgd", momentum=0, alpha=0, learning_rate_init=0.02, random_state=0
    )

    def peer_step():
        peer.partial_fit(rows.features, rows.targets)
        return np.concatenate(
            [np.vstack(pair).ravel() for pair in zip(peer.coefs_, peer.intercepts_, strict=True)]
        )

    network = Network(shape, peer_step())
    network.descend([rows] * 3, 0.02 / 32, np.zeros(shape.parameters))
    np.testing.assert_allclose(network.weights, [peer_step() for _ in range(3)][-1], atol=1e-12)


@pytest.mark.parametrize("l2", [1e-3, 1.0, 1e3])
def test_descent_ends_at_the_penalised_optimum(l2):
    random, shape = np.random.default_rng(0), ModelShape("squared", 3, 1)
    features = random.normal(size=(50, 3))
    rows = Rows(features, features @ [1, -2, 0.5] + 3)
    network = Network(shape, np.zeros(4))
    network.descend([rows] * 300, 0.3 / 50, np.array([l2, l2, l2, 0]))
    ridge = Ridge(alpha=2 * 50 * l2).fit(features, rows.targets)
    np.testing.assert_allclose(network.weights, [*ridge.coef_, ridge.intercept_], atol=2e-3)


def test_an_outlier_cannot_throw_the_weights_far():
    network = Network(ModelShape("squared", 1, 1), np.zeros(2))
    network.descend([Rows(np.array([[1e6]]), np.array([1e3]))], 0.1, np.zeros(2))
    assert np.linalg.norm(network.weights) == pytest.approx(LONGEST_STEP)
