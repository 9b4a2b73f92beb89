import numpy as np
import pytest

from fleetfit.agent.computing.local import LocalWorker
from fleetfit.agent.computing.network import Network
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common import quantise
from fleetfit.common.arrays import Rows, from_float32, to_float32
from fleetfit.common.errors import BadMessageError
from fleetfit.common.local_work import Begin, Descend, Gauge
from fleetfit.common.shape import ModelShape

SHAPE = ModelShape("squared", 3, 1)
BEGIN = Begin(to_float32(np.ones(3)), 0)


def numbered(start, stop):
    """Each row's target is its number."""
    features = np.random.default_rng(start).normal(size=(stop - start, 3)).astype(np.float32)
    return Rows(features, np.arange(start, stop, dtype=np.float32))


def begun(batch, holdout=None):
    workspace = Workspace(SHAPE, np.zeros(4), 0, batch, holdout or numbered(0, 0))
    worker = LocalWorker(workspace)
    return worker, workspace, worker.run(BEGIN)[0]


@pytest.fixture
def visited(monkeypatch):
    rows = []
    monkeypatch.setattr(
        Network, "descend", lambda _, parts, *__: [rows.extend(part.targets) for part in parts]
    )
    return rows


def test_over_the_rounds_every_row_is_used_equally_often_in_a_shuffled_order(visited):
    worker, _, _ = begun(numbered(0, 700))
    for _ in range(4):
        worker.run(Descend(None, 0, 1, visits=350))
    assert sorted(visited[:700]) == sorted(visited[700:]) == list(range(700))
    assert np.ptp(visited[:32]) > 350


def test_rows_that_arrive_later_are_drawn_at_once(visited):
    worker, workspace, _ = begun(numbered(0, 100))
    worker.run(Descend(None, 0, 1, visits=10))
    workspace.batch = numbered(50, 300)
    worker.run(Descend(None, 0, 1, visits=250))
    assert sorted(visited[10:]) == list(range(50, 300))


def test_magnitudes_come_from_all_rows_of_a_read_only_file(tmp_path):
    rows = numbered(0, 1000)
    np.save(tmp_path / "rows.npy", rows.features)
    worker, _, _ = begun(Rows(np.load(tmp_path / "rows.npy", mmap_mode="r"), rows.targets))
    sizes, _ = worker.run(Gauge())
    np.testing.assert_allclose(from_float32(sizes.mean_absolute, 3), np.abs(rows.features).mean(0), rtol=1e-5)
    np.testing.assert_allclose(
        from_float32(sizes.root_mean_square, 3) ** 2, (rows.features**2).mean(0), rtol=1e-5
    )
    assert worker.run(Descend(None, 0, 1, visits=64, rate=0.1))[0].update


def test_sharpness_and_smoothness_are_the_curvature_where_it_is_known():
    # With one row x, and the intercept's 1, the only curvature is |x|² + 1.
    worker, _, sharpness = begun(Rows(np.tile(np.float32([1, 2, 2]), (40, 1)), np.ones(40, np.float32)))
    descent, _ = worker.run(Descend(None, 0, 1, visits=64, rate=0.01))
    assert (sharpness.value, descent.smoothness) == pytest.approx((10, 10), rel=1e-3)


def test_the_model_is_judged_as_it_came():
    batch, holdout, weights = numbered(20, 320), numbered(0, 20), np.float32([1, 2, 3, 4])
    worker, _, _ = begun(batch, holdout)
    descent, _ = worker.run(Descend(quantise.encode(weights, 32), 999, 999, visits=64, rate=0.1))
    expected = [
        np.mean((rows.features @ weights[:3] + 4 - rows.targets) ** 2) / 2 for rows in (holdout, batch)
    ]
    assert [descent.holdout_loss, descent.training_loss] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("part", ["features", "targets"])
def test_a_glitch_in_a_held_out_row_does_not_sway_the_judgement(part):
    holdout, task = numbered(0, 20), Descend(quantise.encode(np.ones(4), 32), 99, 1)
    clean, _ = begun(numbered(0, 9), Rows(holdout.features[1:], holdout.targets[1:]))[0].run(task)
    getattr(holdout, part)[0] = 65_535
    assert begun(numbered(0, 9), holdout)[0].run(task)[0].holdout_loss == pytest.approx(clean.holdout_loss)


def test_what_rounding_leaves_out_arrives_later():
    def total(bits):
        worker, _, _ = begun(numbered(0, 100))
        task = Descend(None, 0, 1, visits=100, rate=1e-4, bits=bits)
        return sum(quantise.decode(worker.run(task)[0].update, 4) for _ in range(100))

    np.testing.assert_allclose(total(2), total(32), atol=0.01 * np.abs(total(32)).max())


def test_an_overflow_is_reported_and_survived():
    worker, _, _ = begun(numbered(0, 100))
    huge = np.full(4, 2.0**127)
    descent, _ = worker.run(Descend(quantise.encode(huge, 32), 0, 100, visits=64, rate=0.1))
    assert (descent.update, descent.training_loss) == (None, 1e12)
    assert worker.run(Descend(quantise.encode(-huge, 32), 0, 100, visits=64, rate=0.1))[0].update


@pytest.mark.parametrize(
    "task", [Begin(b"short", 0), Descend(b"\x08short", 0, 1), Descend(None, 0, 1, bits=1)]
)
def test_a_malformed_task_is_refused(task):
    with pytest.raises(BadMessageError):
        begun(numbered(0, 10))[0].run(task)


@pytest.mark.parametrize(("rows", "task"), [(10, Descend(None, 0, 1)), (0, BEGIN)])
def test_a_task_out_of_place_is_refused(rows, task):
    with pytest.raises(BadMessageError):
        LocalWorker(Workspace(SHAPE, np.zeros(4), 0, numbered(0, rows), numbered(0, 0))).run(task)
