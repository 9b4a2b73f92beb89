import zlib

import msgspec
import numpy as np
import pytest

from fleetfit.common.options import JobOptions
from fleetfit.common.schema import to_planes
from fleetfit.common.survey import Snapshot, Survey
from fleetfit.common.tables import Table, table
from tests.common.tables.helpers import fleet

ROWS = 200
RANDOM = np.random.default_rng(0)
AT = np.arange(ROWS)
BASE = {"x": RANDOM.normal(size=ROWS), "y": RANDOM.integers(2, size=ROWS)}


def sent(columns, **options):
    snapshot = Snapshot(Table.from_columns(BASE | columns), JobOptions(**{"target": "y"} | options), 0)
    return msgspec.msgpack.encode(snapshot.survey), snapshot.survey


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("when", [f"2024-03-0{1 + at // 100}" for at in AT], "timestamp"),
        ("when", [f"{at % 12 + 1}:30 PM" for at in AT], "timestamp"),
        ("when", [f"{at % 3 + 1} Mar 2024" for at in AT], "timestamp"),
        ("t", 1_700_000_000_000 + AT * 60_000, "timestamp"),
        ("Timestamp", RANDOM.permutation(AT) * 0.5, "timestamp"),
        ("time_s", AT * 0.1, "timestamp"),
        ("k", AT + 5000, "row counter"),
        ("k", AT[::-1], "row counter"),
        ("k", AT % 80, "row counter"),
        ("deviceId", np.full(ROWS, 4711), "identifier"),
        ("who", [f"secret{at}" for at in AT], "identifier"),
        ("who", [f"secret{at % 3}@example.org" for at in AT], "identifier"),
        ("note", [f"secret note {at}" if at % 40 == 0 else "ok" for at in AT], "free text"),
        ("note", [f"secret{at}" if at % 40 == 0 else "" for at in AT], "free text"),
        ("note", ["secret", *[""] * (ROWS - 1)], "free text"),
        ("level", [f"{at % 50} %" for at in AT], "unit"),
        ("spare", [""] * ROWS, "no readings"),
    ],
)
def test_a_column_is_left_out_with_its_reason_and_stays_on_the_device(name, column, reason):
    assert reason in fleet([Table.from_columns(BASE | {name: column})])[1].left_out[name]
    data, survey = sent({name: column})
    assert b"secret" not in data
    assert not survey.categories
    assert reason == "row counter" or not survey.moments[2:, 2].any()


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("meter", np.cumsum(RANDOM.integers(0, 4, ROWS))),
        ("energy_wh", 1.5e9 + np.cumsum(RANDOM.integers(0, 40, ROWS))),
        ("frequency", 1.5e9 + RANDOM.normal(size=ROWS)),
        ("hour", AT % 24),
        ("time", RANDOM.uniform(3, 9, ROWS)),
        ("humid", RANDOM.integers(100, size=ROWS)),
        ("firmware", RANDOM.choice(["1.2.3", "1.10.0"], ROWS)),
        ("constant", np.full(ROWS, 0.1)),
    ],
)
def test_a_feature_is_kept(name, column):
    assert fleet([Table.from_columns(BASE | {name: column})])[1].schema.columns == ("x", name)


def test_naming_a_column_overrules_a_guess():
    columns = BASE | {"pump_id": RANDOM.choice(["p1", "p2"], ROWS), "k": AT}
    agreement = fleet([Table.from_columns(columns)], features=("pump_id", "K"))[1]
    assert agreement.schema.feature_names == ["pump_id=p1", "pump_id=p2", "k"]


def test_no_reading_extreme_or_stray_word_leaves():
    readings = [*RANDOM.choice([11.25, 77.75, 33.5], ROWS - 1), "secret"]
    data, survey = sent(
        {"r": readings, "y": RANDOM.normal(size=ROWS), "mode": ["secret"] * ROWS}, ignore=("mode",)
    )
    assert b"secret" not in data
    assert not survey.categories
    assert not survey.target.labels
    assert not np.isin(survey.moments, [11.25, 77.75]).any()


@pytest.mark.parametrize("task", [None, "classify"])
def test_identifiers_do_not_leave_as_a_target(task):
    assert b"secret" not in sent({"y": [f"secret{at}" for at in AT]}, task=task)[0]


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 0.99])
@pytest.mark.parametrize("rows", [12, 1000])
def test_each_row_trains_or_is_held_out_in_runs(monkeypatch, rows, share):
    monkeypatch.setattr(table, "BLOCK_CELLS", 64)
    target = np.where(np.arange(rows + 50) % 6 == 5, np.nan, np.arange(rows + 50) * 0.7)
    source = Table.from_columns({"x": np.arange(rows + 50) * 2.0, "y": target})
    schema = fleet([source])[1].schema
    snapshot = Snapshot(source, JobOptions(target="y", holdout=share), 3, row_limit=rows)
    survey = snapshot.survey

    def numbers(blocks):
        return [int(x) // 2 for raw in blocks for x in raw.values[0]]

    training, held = numbers(snapshot.training(schema)), numbers(snapshot.holdout(schema))
    assert (len(training), len(held), rows) == (survey.training_rows, survey.holdout_rows, survey.source_rows)
    assert sorted(training + held) == [at for at in range(rows) if at % 6 != 5]
    assert abs(len(held) - share * len(training + held)) <= 1
    assert (np.diff(held) > 2).sum() < 20
    for start, stop in np.sort(RANDOM.integers(0, len(training) + 1, (20, 2))):
        assert numbers(snapshot.training(schema, start, stop)) == training[start:stop]
    assert survey.moments[2, 0] == pytest.approx(2 * np.mean(training))


def test_the_seed_decides_the_held_out_rows():
    source, options = Table.from_columns(BASE), JobOptions(target="y")
    first, again, other = (Snapshot(source, options, seed).survey for seed in (1, 1, 2))
    assert first == again != other


def test_a_corrupt_survey_does_not_decode():
    data, survey = sent({"mode": RANDOM.choice(["a", "b"], ROWS)})
    assert msgspec.msgpack.decode(data, type=Survey) == survey
    fields = dict(zip(Survey.__struct_fields__, msgspec.msgpack.decode(data), strict=False))
    for change in (
        {"training_rows": -1},
        {"training_rows": 10 * ROWS},
        {"names": ["x"]},
        {"verdicts": b"\xff" * 3},
        {"packed_moments": to_planes(np.full(12, np.nan))},
        {"categories": {9: {"a": 1}}},
        {"target": None},
    ):
        with pytest.raises(msgspec.ValidationError):
            msgspec.msgpack.decode(msgspec.msgpack.encode(list((fields | change).values())), type=Survey)


def test_setting_up_costs_under_40_bytes_a_column():
    columns = {f"sensor_{at}": RANDOM.normal(at, 1 + at, ROWS) for at in range(300)}
    snapshots, agreement = fleet([Table.from_columns(BASE | columns)])
    messages = (snapshots["d0"].survey, agreement.schema)
    assert sum(len(zlib.compress(msgspec.msgpack.encode(message))) for message in messages) < 40 * 300


@pytest.mark.parametrize("rows", [20, 100, 101, 150, 200, 600])
def test_the_survey_does_not_tell_that_just_one_row_differs(rows):
    def steady(spikes):
        columns = {"x": 4321.5 * np.isin(np.arange(rows), spikes), "y": np.arange(rows) % 2}
        return Snapshot(Table.from_columns(columns), JobOptions(target="y", holdout=0), 0).survey.steady

    assert steady([7]) == steady([3, 7, 9, 12])
