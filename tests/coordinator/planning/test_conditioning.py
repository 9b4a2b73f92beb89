"""What the surveys say of how hard a table is, and the rounds that the planner expects from that."""

import numpy as np
import pytest

from fleetfit.common.collinearity import collinearity
from fleetfit.common.options import JobOptions
from fleetfit.common.tables import Table
from fleetfit.simulation.splits import deal
from fleetfit.simulation.sweep import sweep
from fleetfit.simulation.virtual_fleet import VirtualFleet
from tests.benchmarks.datasets import TARGET, made_up
from tests.benchmarks.planner import alike
from tests.common.tables.helpers import fleet

ROWS = 2000


@pytest.mark.parametrize("shape", [(2, 500), (20, 40), (50, 1000), (200, 30), (5000, 16)])
def test_unrelated_columns_are_not_collinear_whatever_their_shape_and_units(shape):
    random = np.random.default_rng(0)
    sample = (random.normal(size=shape) + 1e6) * 10 ** random.uniform(-9, 9, (shape[0], 1))
    assert collinearity(sample) < 0.15


@pytest.mark.parametrize("correlation", [0.5, 0.8])
def test_collinearity_is_the_mean_log_eigenvalue(correlation):
    matrix = correlation ** np.abs(np.subtract.outer(range(20), range(20)))
    sample = np.random.default_rng(0).multivariate_normal(np.zeros(20), matrix, 3000).T
    assert collinearity(sample) == pytest.approx(-np.log(np.linalg.eigvalsh(matrix)).mean(), abs=0.06)


def test_related_columns_count_wherever_they_stand():
    sample = np.random.default_rng(0).normal(size=(200, 1000))
    sample[50:] = sample[50] + 0.1 * sample[50:]
    assert collinearity(sample) == pytest.approx(collinearity(sample[::-1]), rel=0.1)


@pytest.mark.filterwarnings("error")
def test_any_sample_has_a_collinearity():
    random, readings = np.random.default_rng(0), [0.0, 0, 1, 0.1, np.nan, 1e100, -1e100, 1e-200]
    for _ in range(2000):
        sample = random.choice(readings[: random.integers(1, 9)], random.integers([0, 1], 12))
        sample[:, : random.integers(6)] = np.nan  # sensors that are still warming up
        assert 0 <= collinearity(sample) < 5


@pytest.mark.parametrize(
    ("column", "rare_features"),
    [
        (lambda device: np.arange(ROWS) % 2, 0),
        (lambda device: np.full(ROWS, 7), 0),
        (lambda device: np.full(ROWS, device), 0),
        (lambda device: 40 + (np.arange(ROWS) % 500 == 250), 1),
        (lambda device: np.arange(ROWS) == 0, 1),
        (lambda device: np.where(np.arange(ROWS) % 200 == 50, "fault", "ok"), 1),
    ],
    ids=["common flag", "constant", "a device's setting", "rare flag", "start-up flag", "rare category"],
)
def test_rare_features_are_those_that_few_rows_set(column, rare_features):
    random = np.random.default_rng(0)
    tables = [
        Table.from_columns({"x": random.normal(size=ROWS), "z": column(device), "y": np.arange(ROWS) % 2})
        for device in range(3)
    ]
    agreement = fleet(tables, holdout=0)[1]
    found = agreement.conditioning.rare_share * agreement.schema.features
    assert found == pytest.approx(rare_features, abs=0.01)


def virtual_fleet(dataset, count, **rest):
    tables = deal(dataset.table(), "iid", [1] * count, TARGET, 0)
    return VirtualFleet(list(zip(alike(count, 1, 0.3, **rest), tables, strict=True)))


def test_a_very_wide_table_shows_its_related_columns():
    narrow, wide = (fleet([made_up(600, columns, 20, 2).table()], target=TARGET)[1] for columns in (50, 5000))
    assert wide.conditioning.collinearity == pytest.approx(narrow.conditioning.collinearity, rel=0.2)


@pytest.mark.parametrize(("rows", "columns", "causes"), [(3000, 100, 0), (3000, 100, 8), (1000, 600, 0)])
def test_the_rounds_are_predicted_within_a_factor_of_two(rows, columns, causes):
    devices = virtual_fleet(made_up(rows, columns, causes, 2), 40, share_rows=False)
    trained = devices.train(JobOptions(target=TARGET, minimize="traffic"))
    assert 0.5 < trained.result.rounds / trained.plan.predicted.rounds < 2


def test_rows_of_unrelated_columns_stay_on_slow_links():
    dataset = made_up(3000, 40, 0, 4)
    options = JobOptions(target=TARGET, task="classify", minimize="traffic")
    swept = sweep(lambda: virtual_fleet(dataset, 15), options, counts=3)
    assert swept.own.rows_moved == 0
    assert swept.overhead < 0.01


def test_a_job_far_longer_than_predicted_gets_finer_messages():
    devices = virtual_fleet(made_up(4000, 300, 200, 2), 30, share_rows=False)
    trained = devices.train(JobOptions(target=TARGET, model="svm", minimize="traffic"))
    assert trained.plan.predicted.rounds < 50
    assert trained.rounds[105].bytes > 1.5 * trained.rounds[95].bytes
