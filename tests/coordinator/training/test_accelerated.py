import numpy as np
import pytest

from fleetfit.common.model_file import parse_model
from fleetfit.simulation.network import Network
from tests.benchmarks import baselines, traffic
from tests.benchmarks.datasets import covtype_seven, mnist_zero
from tests.coordinator.training.problems import MODELS, awkward, plain


def hessians(trained):
    return trained.rounds[-1].details["hessians"]


@pytest.mark.parametrize("seed", range(40))
def test_reaches_the_pooled_optimum(seed):
    problem = awkward(seed, most_rows=3000)
    problem.assert_optimal(problem.train())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 300))
def test_reaches_the_pooled_optimum_with_large_devices(seed):
    problem = awkward(seed, most_rows=50_000)
    problem.assert_optimal(problem.train(minimize=("time", "traffic", "cost")[seed % 3]))


@pytest.mark.parametrize(("model", "classes"), MODELS)
def test_a_lone_collection_point_needs_one_round(model, classes):
    problem = plain(model, classes)
    trained = problem.fleet(share_rows=True).train(problem.options(collection_points=1))
    problem.assert_optimal(trained)
    assert trained.result.rounds == 1


@pytest.mark.parametrize(("model", "classes"), MODELS)
@pytest.mark.parametrize("sizes", [(30, 25, 40), (900, 20, 300), (500,)])
def test_meets_the_finest_tolerance(model, classes, sizes):
    result = plain(model, classes, sizes).train(tolerance=1e-7).result
    assert result.converged
    assert result.gradient_norm <= 1e-7


def test_the_reported_gradient_norm_is_the_true_one():
    problem = plain(columns=60, sizes=(40, 45, 30))
    trained = problem.train(tolerance=1e-4, minimize="traffic")
    pooled = baselines.Problem(problem.features, problem.targets, problem.parts, 0.5 / 115, 0)
    objective, gradient = pooled.evaluate(parse_model(trained.model_json)[3].astype(float))
    assert trained.result.objective == pytest.approx(objective)
    assert trained.result.gradient_norm == pytest.approx(np.linalg.norm(gradient), rel=0.1)


@pytest.mark.parametrize("model", ["logistic", "linear"])
def test_unscaled_columns_are_penalised_in_their_own_units(model):
    problem = plain(model, 2 if model == "logistic" else 0, sizes=(40, 30, 45))
    problem.features *= [1e-4, 1e-2, 1, 1, 1e2, 1e3]
    problem.assert_optimal(problem.train(scale="none", l2=0.01), l2=0.01, scale=False)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"minimize": "traffic"}, {"compression": "none"}])
def test_wide_tables_do_without_hessians(classes, options):
    problem = plain(classes=classes, sizes=(120, 200, 80), columns=300)
    trained = problem.train(l2=0.01, **options)
    problem.assert_optimal(trained, l2=0.01)
    assert hessians(trained) == 0


def test_without_a_penalty_separable_classes_still_end():
    problem = plain()
    problem.targets = (problem.features[:, 0] > 0).astype(int)
    trained = problem.train(l2=0.0)
    assert trained.result.converged
    assert problem.objective_of(trained, l2=0.0) < 1e-5


def test_an_impossible_tolerance_stalls_at_the_optimum():
    problem = plain()
    trained = problem.train(tolerance=1e-30)
    assert trained.result.stopped_by == "stalled"
    assert problem.objective_of(trained) == pytest.approx(problem.optimum(), rel=1e-6)


def test_a_deadline_gives_the_best_model_so_far():
    problem = plain(classes=4, sizes=(30, 25, 40), columns=20)
    whole = problem.train().result
    result = problem.train(deadline=whole.seconds / 2).result
    assert result.stopped_by == "deadline"
    assert result.seconds <= whole.seconds / 2
    assert whole.objective < result.objective < np.log(4)


def test_what_is_minimised_decides_how_often_hessians_travel():
    problem = plain(classes=3, sizes=(900, 700, 800), columns=25)
    quick, frugal = problem.train(), problem.train(minimize="traffic")
    assert hessians(quick) > hessians(frugal)
    assert quick.result.seconds < frugal.result.seconds
    assert quick.result.bytes.rounds > frugal.result.bytes.rounds


def test_devices_short_of_memory_are_not_asked_for_hessians():
    problem = plain(sizes=(400, 400), columns=200)
    roomy, tight = (problem.fleet(memory_mb=memory).train(problem.options()) for memory in (100, 2))
    assert hessians(roomy) > 0 == hessians(tight)
    problem.assert_optimal(tight)


def test_compression_cuts_the_bytes_but_adds_few_rounds():
    problem = plain(sizes=(120, 200, 80), columns=500)
    coded, whole = (problem.train(l2=0.01, compression=choice).result for choice in ("auto", "none"))
    assert coded.bytes.rounds < 0.35 * whole.bytes.rounds
    assert coded.rounds <= whole.rounds + 3


@pytest.mark.parametrize("solver", ["accelerated", "dsvrg"])
def test_the_order_of_replies_does_not_change_the_weights(solver):
    problem, orders, models = plain(classes=3, sizes=(300, 200, 400, 100, 250)), [], []
    for seed in range(3):
        random, order = np.random.default_rng(seed), []

        class Jittery(Network):
            def send(self, host, message, random=random):
                self.at(self.now + host.remote * random.uniform(0, 0.02), super().send, host, message)

            def route(self, message, order=order):
                order.append(message.topic)
                super().route(message)

        trained = problem.fleet(network=Jittery).train(problem.options(solver=solver, l2=0.01))
        orders.append(tuple(order))
        models.append(parse_model(trained.model_json)[3].tobytes())
    assert len(set(orders)) == 3
    assert len(set(models)) == 1


@pytest.mark.parametrize("l2", [0.01, None])
def test_covtype_takes_half_the_bytes_and_rounds_of_lbfgs(real_data, l2):
    dataset = covtype_seven(real_data)
    parts = traffic.skewed_parts(dataset.labels, 40, seed=1)
    result = traffic.train(dataset, parts, False, l2=l2, minimize="traffic").result
    lbfgs = baselines.lbfgs(baselines.Problem(dataset.features, dataset.labels, parts, l2 or 0.5 / 4320, 40))
    assert result.bytes.rounds <= lbfgs.bytes / 2
    assert result.rounds <= lbfgs.rounds / 2


def test_rounding_does_not_pile_up_where_a_softmax_cannot_feel_it():
    trained = plain(classes=3, sizes=(120, 200, 80), columns=300).train(minimize="traffic")
    _, _, shape, weights = parse_model(trained.model_json)
    np.testing.assert_allclose(shape.layers(weights)[0].sum(axis=1), 0, atol=1e-6)


def test_related_columns_get_messages_fine_enough_to_cost_few_rounds():
    problem, random = plain(sizes=[40] * 20, columns=300), np.random.default_rng(0)
    problem.features = problem.features[:, :8] @ random.normal(size=(8, 300)) + 0.05 * problem.features
    coded, whole = (problem.train(minimize="traffic", compression=each).result for each in ("auto", "none"))
    assert coded.rounds <= 1.2 * whole.rounds


def test_mnist_travels_in_under_a_byte_a_value(real_data):
    dataset = mnist_zero(real_data)
    parts = traffic.skewed_parts(dataset.labels, 50, seed=0)
    trained = traffic.train(dataset, parts, False, l2=0.01, minimize="traffic")
    assert trained.rounds[-1].bytes < 2 * len(parts) * parse_model(trained.model_json)[2].parameters
