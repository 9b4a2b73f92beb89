import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

from fleetfit.agent.computing.convex import ConvexWorker
from fleetfit.agent.computing.kernels import measure_speed
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common.arrays import Rows
from fleetfit.common.convex_work import (
    CentreStep,
    Gradient,
    GradientAndDirections,
    GradientAndHessian,
    Minimise,
)
from fleetfit.common.curvature_coding import decode_directions, decode_hessian
from fleetfit.common.errors import BadMessageError
from fleetfit.common.quantise import FLOAT32, decode, encode
from fleetfit.common.shape import ModelShape

AT_ZERO = Gradient(b"", 8)


def batch_of(rows, columns, classes=2):
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, columns), np.float32)
    return Rows(features, random.integers(classes, size=rows).astype(np.float32))


def worker_on(batch, loss="logistic", outputs=1):
    shape = ModelShape(loss, batch.features.shape[1], outputs)
    return ConvexWorker(Workspace(shape, np.zeros(shape.parameters), 0, batch, batch))


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("precise", [False, True])
def test_a_gradient_over_many_blocks_is_the_plain_sum(precise):
    batch = batch_of(20_001, 40, classes=3)
    weights = np.random.default_rng(1).standard_normal((41, 3), np.float32) / 4
    task = Gradient(encode(weights.ravel(), FLOAT32), FLOAT32, precise)
    sums, flops = worker_on(batch, "softmax", 3).run(task)
    features = np.column_stack([batch.features, np.ones(len(batch))])
    chances, truth = softmax(features @ weights, axis=1), np.eye(3)[batch.targets.astype(int)]
    assert sums.loss == pytest.approx(-(truth * np.log(chances)).sum(), rel=1e-12 if precise else 1e-6)
    np.testing.assert_allclose(
        decode(sums.gradient, 123), (features.T @ (chances - truth)).ravel(), atol=0.01
    )
    assert flops == 4 * 20_001 * 123


@pytest.mark.parametrize(("share", "error"), [(1e3, 1e-3), (0.1, 0.2)])
def test_a_sampled_hessian_keeps_rare_and_flat_directions(share, error):
    batch = batch_of(30_000, 6)
    batch.features[:, 4] = 170 * (np.arange(30_000) == 12_345)
    batch.features[:, 5] = batch.features[:, 0] + 0.02 * batch.features[:, 5]
    sums, _ = worker_on(batch).run(GradientAndHessian(AT_ZERO, share, 16))
    features = np.column_stack([batch.features, np.ones(len(batch))])
    ratios = np.linalg.eigvals(
        np.linalg.solve(features.T @ features / 4, decode_hessian(sums.curvature, 1, 7)[0])
    )
    np.testing.assert_allclose(ratios.real, 1, atol=error + 0.01)


def test_main_directions_find_what_the_columns_share():
    batch = batch_of(600, 100)
    batch.features[:, :50] += 2 * batch.features[:, [99]]
    sums, _ = worker_on(batch).run(GradientAndDirections(AT_ZERO, 5))
    directions, rest = decode_directions(sums.curvature, 5, 100)
    found = np.linalg.svd(directions)[2][0]
    assert abs(found @ np.linalg.svd(batch.features, full_matrices=False)[2][0]) > 0.97
    assert 0.8 < rest < 2.5


@pytest.mark.parametrize(
    ("rows", "columns", "task"),
    [
        (49, 3, GradientAndHessian(AT_ZERO, 1.0, 8)),
        (80, 80, GradientAndHessian(AT_ZERO, 1.0, 8)),
        (49, 30, GradientAndDirections(AT_ZERO, 1)),
        (60, 30, GradientAndDirections(AT_ZERO, 11)),
    ],
)
def test_a_small_batch_keeps_its_curvature_to_itself(rows, columns, task):
    with pytest.raises(BadMessageError, match="give them away"):
        worker_on(batch_of(rows, columns)).run(task)


@pytest.mark.parametrize(
    "task",
    [
        Gradient(b"\x08short", 8),
        Gradient(b"", 77),
        GradientAndHessian(AT_ZERO, 1.0, 0),
        Minimise(b"odd", 1e-5, 1e6, None, 0),
        CentreStep(b"", 1.0, 0),
    ],
)
def test_a_malformed_task_is_refused(task):
    with pytest.raises(BadMessageError):
        worker_on(batch_of(100, 3)).run(task)


@pytest.mark.filterwarnings("error")
def test_overflow_is_an_infinite_loss_and_no_gradient():
    sums, _ = worker_on(batch_of(100, 3), "squared").run(Gradient(encode(np.full(4, 1e30)), 8))
    assert sums.loss == np.inf
    assert not decode(sums.gradient, 4).any()


@pytest.mark.parametrize(
    "task",
    [
        Gradient(b"", 8, precise=True),
        GradientAndHessian(AT_ZERO, 1.0, 8),
        GradientAndDirections(AT_ZERO, 30),
        Minimise(b"", 1e-5, 1e8, 3.0, 30),
        CentreStep(bytes(4 * 101), 1.0, 0),
    ],
)
def test_a_mapped_batch_is_never_copied(task, tmp_path):
    features = np.memmap(tmp_path / "rows", np.float32, "w+", shape=(200_000, 100))
    worker = worker_on(Rows(features, np.zeros(len(features), np.float32)))
    assert peak_bytes(lambda: worker.run(task)) < features.nbytes / 10


def test_measuring_the_speed_takes_little_memory():
    speeds = []
    assert peak_bytes(lambda: speeds.append(measure_speed(0.01))) < 8e6
    assert speeds[0] > 0
