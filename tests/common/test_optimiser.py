import numpy as np
import pytest

from fleetfit.common.optimiser.cholesky import Solver, factorise
from fleetfit.common.optimiser.memory import Memory
from fleetfit.common.optimiser.progress import Point
from fleetfit.common.optimiser.search import Search
from fleetfit.common.shape import ModelShape


@pytest.mark.parametrize("pairs", [0, 7, 450])
def test_the_memory_is_bfgs_on_its_latest_pairs(pairs):
    random = np.random.default_rng(0)
    memory, inverse, bends = Memory(300), 0.5 * np.eye(300), random.uniform(1, 9, 300)
    memory.add(np.ones(300), np.ones(300))
    memory.clear()
    steps = random.normal(size=(pairs, 300))
    for step in steps:
        memory.add(step, bends * step)
    for step in steps[-memory.capacity :]:
        change = bends * step
        share, bent = 1 / (step @ change), inverse @ change
        inverse += share * (1 + share * change @ bent) * np.outer(step, step)
        inverse -= share * (np.outer(step, bent) + np.outer(bent, step))
    gradient = random.normal(size=300)
    np.testing.assert_allclose(
        memory.solve(gradient, lambda vector: vector / 2), inverse @ gradient, atol=1e-9
    )


@pytest.mark.parametrize("width", [1, 64, 150])
def test_the_block_solver_agrees_with_lapack(width):
    random = np.random.default_rng(0)
    rows, vectors = random.normal(size=(3, 400, width)), random.normal(size=(3, width))
    expected = np.linalg.solve(rows.mT @ rows, vectors[:, :, None])[:, :, 0]
    np.testing.assert_allclose(Solver(rows.mT @ rows).solve(vectors), expected, atol=1e-7)


def test_a_slightly_indefinite_matrix_is_still_factorised():
    matrix = np.array([[1, 1.000003, 0], [1.000003, 1, 0], [0, 0, 0]])
    (factor,) = factorise(matrix[None].copy())
    np.testing.assert_allclose(factor @ factor.T, matrix, atol=1e-4)


def test_a_step_into_a_wall_is_shortened_and_never_kept():
    def point_at(weights):
        beyond = max(weights[0] - 0.01, 0)
        loss = 1 - weights[0] + 1e4 * beyond**2 + weights[1] ** 2
        return Point.penalised(weights, loss, np.array([2e4 * beyond - 1, 2 * weights[1]]), np.zeros(2))

    search, objectives = Search(ModelShape("hinge", 1, 1), np.zeros(2), None, 1e-7), []
    while not search.stopped_by:
        search.observe(point_at(search.trial))
        objectives.append(search.best.objective)
    assert search.stopped_by == "tolerance"
    assert search.best.weights == pytest.approx([0.01005, 0])
    assert objectives == sorted(objectives, reverse=True)
    assert len(objectives) < 10


def test_a_hessian_that_comes_with_a_rejected_step_is_still_used():
    bends = np.array([100.0, 1.0])

    def point_at(weights):
        return Point.penalised(weights, 1000 + bends @ weights**2 / 2, bends * weights, np.zeros(2))

    search = Search(ModelShape("logistic", 1, 1), np.zeros(2), np.array([0.1, 0.1]), 1e-7)
    search.observe(start := point_at(search.trial))
    search.observe(point_at(search.trial), np.diag(bends)[None])
    assert search.best is start
    assert search.hessians == 1
    assert not search.wants_hessian(10)


@pytest.mark.parametrize(("cost", "wanted"), [(5, True), (20, False)])
def test_a_jump_of_the_norm_near_the_end_buys_no_dear_hessian(cost, wanted):
    """The norm halves with each point, so ten are left."""
    search = Search(ModelShape("logistic", 1, 1), np.zeros(2), None, 2.0**-40)
    for number, norm in enumerate([*0.5 ** np.arange(31), 1e-4]):
        search.observe(Point(np.array([number, 0.0]), 100.0 - number, np.array([-norm, 0]), norm))
    assert search.wants_hessian(cost) == wanted
