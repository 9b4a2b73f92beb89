import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from fleetfit.common.errors import InputError
from fleetfit.common.shape import ModelShape
from fleetfit.common.tables import Table, read_table
from fleetfit.coordinator.agreement import carry_over
from fleetfit.simulation.splits import deal
from tests.common.tables.helpers import encoded, fleet, table_of


def device(seed, rows=60, **columns):
    random = np.random.default_rng(seed)
    base = {"x": random.normal(seed, 1 + seed, rows), "y": np.arange(rows) % 2}
    return Table.from_columns(base | {name: np.resize(column, rows) for name, column in columns.items()})


def standardised(frame):
    return StandardScaler().fit_transform(SimpleImputer().fit_transform(frame))


def test_the_pooled_rows_are_scikit_learns():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "far": 1e9 + random.normal(size=900),
            "tiny": random.normal(size=900) * 1e-9,
            "constant": 0.1,
            "gappy": np.where(random.random(900) < 0.3, np.nan, np.arange(900) ** 2.0),
            "mode": np.sort(random.choice(["run", "idle", "off"], 900)),
            "y": random.normal(50, 9, 900),
        }
    )
    shuffled = frame[400:].iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}")
    snapshots, agreement = fleet([Table.from_columns(part) for part in (frame[:20], frame[20:400], shuffled)])
    features, targets = encoded(snapshots, agreement)
    expected = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", dtype=float)
    assert agreement.schema.feature_names == list(expected)
    np.testing.assert_allclose(features, standardised(expected), atol=1e-6)
    np.testing.assert_allclose(targets, standardised(frame[["y"]])[:, 0], atol=1e-6)
    np.testing.assert_allclose(agreement.schema.means, expected.mean(), rtol=1e-12)
    np.testing.assert_allclose(agreement.schema.scales[:2], expected.std(ddof=0)[:2], rtol=1e-7)


def test_air_quality_as_pandas_reads_it(real_data):
    path = real_data / "air_quality" / "AirQualityUCI.csv"
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=[-200]).iloc[:, 2:15].dropna(subset="C6H6(GT)")
    tables = deal(read_table([path]), "ordered", [1, 2, 1], "C6H6(GT)", 0)
    snapshots, agreement = fleet(tables, "C6H6(GT)", missing=("-200",))
    assert agreement.left_out == {"Date": "a timestamp", "Time": "a timestamp"}
    expected = standardised(frame.drop(columns="C6H6(GT)"))
    np.testing.assert_allclose(encoded(snapshots, agreement)[0], expected, atol=1e-6)


def test_unscaled_has_the_unscaled_optimum():
    random = np.random.default_rng(0)
    values = random.normal(5, 1, (200, 3)) * [0.01, 1, 300]
    target = values @ [30, 2, 0.01] + random.normal(size=200)
    snapshots, agreement = fleet(
        [Table.from_columns(dict(zip("abcy", [*values.T, target], strict=True)))], scale="none"
    )
    features, targets = encoded(snapshots, agreement)
    design, schema = np.c_[features, np.ones(200)], agreement.schema
    weights = np.linalg.solve(
        design.T @ design / 200 + 2 * np.diag(schema.penalty(agreement.shape, 0.5)), design.T @ targets / 200
    )
    expected = Ridge(alpha=200).fit(values, target).predict(values)
    np.testing.assert_allclose(
        design @ weights * schema.target_scale + schema.target_mean, expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("labels", "classes", "counts"),
    [
        ([["0", "1"], ["1.0"], ["0.00"]], ("0", "1"), [(10, 10), (0, 20), (20, 0)]),
        ([["1.0", "0.0"]], ("0.0", "1.0"), [(10, 10)]),
        ([["010", "002"]], ("002", "010"), [(10, 10)]),
        ([["+1", "-1"]], ("-1", "+1"), [(10, 10)]),
        ([["True", "False"], ["TRUE"]], ("False", "TRUE"), [(10, 10), (0, 20)]),
        ([["worn", "ok"], [" ok"], ["ok", "ok", "ok", "OK"]], ("ok", "worn"), [(10, 10), (20, 0), (20, 0)]),
        ([["a", "A"]], ("A", "a"), [(10, 10)]),
        ([["None", "leak"]], ("None", "leak"), [(10, 10)]),
        ([["0", "E7"], ["0"]], ("0", "E7"), [(10, 10), (20, 0)]),
        ([["0", "1", "1", "ERR", ""], ["ERR"]], ("0", "1"), [(4, 8)]),
    ],
)
def test_one_label_map_in_the_users_spelling(tmp_path, labels, classes, counts):
    contents = ["x,y\n" + "".join(f"{at / 3},{own[at % len(own)]}\n" for at in range(20)) for own in labels]
    snapshots, agreement = fleet([table_of(tmp_path, content) for content in contents])
    assert agreement.schema.classes == classes
    assert list(agreement.class_counts.values()) == counts
    assert (
        np.bincount(encoded(snapshots, agreement)[1].astype(int)).tolist() == np.sum(counts, axis=0).tolist()
    )


def test_what_was_amiss_is_named_with_its_device():
    tables = [
        device(
            0, t=["1.5", "2.5", "ERR", "", "-200", "3"], y=["0", "1", "1", "0", "1", "0", "1", "0", "1", ""]
        ),
        device(1),
        device(2, t=["broken"]),
        Table.from_columns({"x": [1.0]}),
    ]
    snapshots, agreement = fleet(tables, missing=("-200",))
    assert agreement.schema.feature_names == ["x", "t"]
    assert agreement.unusable == {"d3": "it has no column 'y'"}
    assert agreement.notes == [
        "rows dropped for having no 'y': 6 (d0: 6)",
        "no column 't' on d1: the pooled mean stands in",
        "column 't': stray values that count as missing: 70 (d2: 60, d0: 10)",
        "column 't': missing readings that take the mean: 18 (d0: 18)",
    ]
    assert not encoded(snapshots, agreement)[0][54:, 1].any()


def test_categories_may_be_partly_numbers():
    agreement = fleet([device(0, gear=["1", "2", "R", "N"]), device(1, gear=["1.0", "2.0", "3.0", "N"])])[1]
    assert agreement.schema.categories == {1: ("1", "2", "3.0", "N", "R")}


def test_one_small_device_does_not_cost_the_fleet_a_column():
    hours, rooms = np.arange(24), [f"room {at}" for at in range(12)]
    agreement = fleet([device(0, 12, hour=hours, room=rooms), device(1, 240, hour=hours, room=rooms)])[1]
    assert agreement.schema.columns == ("x", "hour", "room")


def test_a_class_that_only_held_out_rows_have_is_named():
    target = np.array(["a", "b"] * 30, object)
    snapshots, agreement = fleet([device(0, y=target)], holdout=0.2)
    held = next(snapshots["d0"].holdout(agreement.schema)).values[0, 0]
    target[device(0).column("x") == held] = "rare"
    snapshots, agreement = fleet([device(0, y=target)], holdout=0.2)
    assert agreement.schema.classes == ("a", "b")
    assert "only held-out rows have the class 'rare'" in agreement.notes[0]
    assert sum(map(len, snapshots["d0"].holdout(agreement.schema))) == 11


@pytest.mark.parametrize(
    ("target", "options", "shape"),
    [
        ([0, 1], {}, ModelShape("logistic", 1, 1)),
        ([0.5, 1.5], {}, ModelShape("logistic", 1, 1)),
        (["a", "b", "c"], {}, ModelShape("softmax", 1, 3)),
        ([1, 2, 3], {"model": "svm"}, ModelShape("hinge", 1, 3)),
        ([1, 2, 3], {"task": "regress"}, ModelShape("squared", 1, 1)),
        ([0, 1], {"model": "linear"}, ModelShape("squared", 1, 1)),
        ([1, 2, 3.5], {}, ModelShape("squared", 1, 1)),
        (range(31), {}, ModelShape("squared", 1, 1)),
        (range(40), {"model": "mlp", "task": "classify"}, ModelShape("softmax", 1, 40, (64, 32))),
    ],
)
def test_the_target_and_the_options_settle_the_model(target, options, shape):
    assert fleet([device(0, y=target)], **options)[1].shape == shape


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"pressure": [1, 5]}, {"target": "presure"}, "did you mean 'pressure'"),
        ({}, {"ignore": ("z",)}, "--ignore: there is no column 'z'"),
        ({}, {"features": ("Y",)}, "is the target"),
        ({}, {"ignore": ("x",)}, "no column is left"),
        ({"at": ["2024-01-01"]}, {"features": ("at",)}, "'at' cannot be used .a timestamp"),
        ({"y": ["ok"]}, {}, "a single class, 'ok'"),
        ({"y": [2.5]}, {"task": "regress"}, "the same value in every"),
        ({"y": [""]}, {}, "no row has a value"),
        ({"y": [1, 2, 3]}, {}, "add --task classify or --task regress"),
        ({"y": ["a", "b"]}, {"model": "linear"}, "holds text"),
        ({"y": range(300)}, {"task": "classify"}, "limit of 250 classes"),
        ({"y": [f"c{at}" for at in range(300)]}, {}, "limit of 250 classes"),
        ({}, {"task": "regress", "model": "svm"}, "cannot regress"),
        ({}, {"model": "mlp", "hidden": (5000, 5000)}, "parameters, and the limit"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises(InputError, match=message):
        fleet([device(0, 900, **columns)], **options)


def test_notes_stay_short_for_a_large_fleet():
    gappy = {f"c{at}": [1, 5, np.nan, 2] for at in range(40)}
    notes = fleet([device(seed, 12, **gappy) for seed in range(60)])[1].notes
    assert len("".join(notes)) < 3000


@pytest.mark.parametrize("options", [{}, {"model": "mlp", "hidden": (4,)}])
def test_carried_weights_predict_the_same(options):
    tables = [
        device(seed, mode=["a", "b", "b"][: 2 + seed], y=np.arange(60) * (seed + 0.3)) for seed in (0, 1)
    ]
    (snapshots, old), (_, new) = fleet(tables[:1], **options), fleet(tables, **options)
    weights = np.random.default_rng(0).normal(size=old.shape.parameters)
    raw = next(snapshots["d0"].training(old.schema))

    def predictions(schema, weights):
        return old.shape.scores(weights, schema.scaled(raw).T) * schema.target_scale + schema.target_mean

    carried = carry_over(weights, old.schema, old.shape, new)
    np.testing.assert_allclose(predictions(new.schema, carried), predictions(old.schema, weights))
    other = fleet([device(0, mode=["a", "c"], y=np.arange(60) * 0.3)], **options)[1]
    assert carry_over(weights, old.schema, old.shape, other) is None


def test_two_ways_of_writing_yes_and_no_are_refused():
    with pytest.raises(InputError, match="0/1 on d0 but no/yes on d1"):
        fleet([device(0), device(1, y=["no", "yes"])])


def test_a_class_with_hardly_any_row_is_pointed_out():
    _, agreement = fleet([device(0, rows=400, y=["alar", *["alarm", "fine"] * 200])])
    assert any("'alar'" in note for note in agreement.notes)
