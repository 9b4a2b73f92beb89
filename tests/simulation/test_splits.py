import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from fleetfit.common.errors import InputError
from fleetfit.common.tables import Table
from fleetfit.simulation.splits import deal
from fleetfit.simulation.synthetic import SYNTHETIC_TARGET, sensor_readings
from tests.common.tables.helpers import encoded, fleet, values

RANDOM = np.random.default_rng(0)
TABLE = Table.from_columns(
    {
        "n": np.arange(6000),
        "y": RANDOM.integers(2, size=6000),
        "site": RANDOM.choice(["a", "b", "c"], 6000),
        "level": RANDOM.normal(size=6000),
    }
)


@pytest.mark.parametrize("shares", [[1], [1, 0, 3], [1] * 7, [1e-9, 1, 1, 1], [1] * 3000])
@pytest.mark.parametrize("split", ["iid", "ordered", "skewed", "by:site", "by:level"])
def test_every_row_is_dealt_once_and_every_holder_has_some(split, shares):
    tables = deal(TABLE, split, shares, "y", 0)
    assert [table is None for table in tables] == [share == 0 for share in shares]
    rows = [table.column("n") for table in tables if table]
    assert all(len(own) and (np.diff(own) > 0).all() for own in rows)
    assert np.sort(np.concatenate(rows)).tolist() == list(range(6000))


def test_sizes_follow_the_shares():
    assert [table.rows for table in deal(TABLE, "iid", [1, 2], "y", 0)] == pytest.approx([2000, 4000], abs=1)
    assert deal(TABLE, "ordered", [1, 1], "y", 0)[0].column("n").tolist() == list(range(3000))


def test_skewed_shares_of_a_class_span_the_papers_range():
    shares = [table.column("y").mean() for table in deal(TABLE, "skewed", [1] * 30, "y", 0)]
    assert 0.08 < min(shares) < 0.3 and 0.7 < max(shares) < 0.92
    assert (
        np.ptp([table.column("level").mean() for table in deal(TABLE, "skewed", [1] * 10, "level", 0)]) > 0.4
    )


@pytest.mark.parametrize("devices", [3, 5])
def test_by_a_column_each_device_has_one_value(devices):
    tables = deal(TABLE, "by:SITE", [1] * devices, "y", 0)
    assert [len(set(values(table, "site"))) for table in tables] == [1] * devices


@pytest.mark.parametrize(
    ("split", "shares", "message"),
    [
        ("random", [1], "use iid, skewed"),
        ("by:sight", [1], "no column 'sight'"),
        ("iid", [0], "no device has a share"),
        ("iid", [1] * 6001, "too few"),
    ],
)
def test_refusals(split, shares, message):
    with pytest.raises(InputError, match=message):
        deal(TABLE, split, shares, "y", 0)


def test_the_synthetic_task_can_be_learned():
    snapshots, agreement = fleet(deal(sensor_readings(3000, 0), "iid", [1] * 4, "", 0), SYNTHETIC_TARGET)
    assert agreement.left_out == {"time": "a timestamp"}
    assert "mode=idle" in agreement.schema.feature_names
    features, targets = encoded(snapshots, agreement)
    assert LogisticRegression().fit(features, targets).score(features, targets) > 1.08 - targets.mean()
