import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression, Ridge

import fleetfit.model
from fleetfit.cli.predict import predict
from fleetfit.common.errors import InputError
from fleetfit.common.model_file import model_json, parse_model
from fleetfit.common.tables import Table
from tests.common.tables.helpers import encoded, fleet

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"far": 1e9 + RANDOM.normal(size=90), "mode": RANDOM.choice(["on", "off", "eco"], 90)})
LEVEL = (FRAME.far - 1e9 + (FRAME["mode"] == "on") + RANDOM.normal(0, 0.3, 90)).to_numpy()


def fitted(folder, labels=(), **options):
    """A model file with scikit-learn's weights, that estimator, and its features."""
    target = np.array(labels)[pd.qcut(LEVEL, len(labels), labels=False)] if labels else LEVEL
    snapshots, agreement = fleet([Table.from_columns(FRAME.assign(y=target))], missing=("-200",), **options)
    features, targets = encoded(snapshots, agreement)
    peer = (LogisticRegression() if labels else Ridge()).fit(features.astype(float), targets)
    weights = np.vstack([np.atleast_2d(peer.coef_).T, np.atleast_1d(peer.intercept_)]).ravel()
    (folder / "model.json").write_bytes(model_json("job", agreement.schema, agreement.shape, weights))
    return folder / "model.json", peer, features


def run(model, content, *flags):
    (model.parent / "rows.csv").write_text(content)
    arguments = [str(model), str(model.parent / "rows.csv"), *flags]
    result = CliRunner().invoke(predict, arguments, catch_exceptions=False)
    return list(csv.reader(io.StringIO(result.stdout))), result.stderr


@pytest.mark.parametrize("labels", [("no", "yes"), ("a", "b", "c"), (-1, 3), ("01", "02")])
def test_every_kind_of_input_gives_scikit_learns_answer(tmp_path, labels):
    path, peer, features = fitted(tmp_path, labels)
    model = fleetfit.model.load(path)
    other = FRAME.iloc[:, ::-1].rename(columns=str.upper).assign(note="a, b")
    other.to_csv(tmp_path / "rows.csv", sep=";", decimal=",")
    FRAME.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    files = (tmp_path / "rows.csv", str(tmp_path / "rows.jsonl"))
    for data in (other, other.convert_dtypes(), FRAME.to_dict("list"), other.to_dict("records"), *files):
        np.testing.assert_allclose(model.predict_proba(data), peer.predict_proba(features), atol=1e-5)
        assert model.predict(data).tolist() == [labels[int(at)] for at in peer.predict(features)]
    rows, _ = run(path, other.to_csv(), "--probabilities")
    assert rows[0] == ["prediction", *(f"p_{label}" for label in labels)]
    np.testing.assert_allclose(np.array(rows)[1:, 1:].astype(float), peer.predict_proba(features), atol=1e-5)


def test_a_quantity_comes_back_in_its_own_unit(tmp_path):
    path, _, features = fitted(tmp_path)
    expected = Ridge().fit(features, LEVEL).predict(features)
    np.testing.assert_allclose(np.array(run(path, FRAME.to_csv())[0][1:], float)[:, 0], expected, atol=1e-4)
    assert fleetfit.model.load(path).predict([]).shape == (0,)


def test_gaps_strays_and_unseen_categories_take_the_mean(tmp_path):
    rows, warned = run(fitted(tmp_path)[0], "mode,far\nNA,\nturbo,ERR\n,-200\n\n,,\nNA")
    np.testing.assert_allclose(np.array(rows[1:], float), np.full((3, 1), LEVEL.mean()), atol=1e-6)
    assert "column 'mode': the mean stands in for 1 stray or unseen" in warned
    assert "dropped line 7" in warned


def test_a_known_category_is_found_among_many_unseen(tmp_path):
    path = fitted(tmp_path)[0]
    rows, _ = run(path, "far,mode\n" + "".join(f",unseen-{at}\n" for at in range(40_000)) + ",on\n")
    assert rows[-1] == run(path, "far,mode\n,on\n")[0][-1] != rows[-2]


def test_a_label_stays_text_in_a_spreadsheet(tmp_path):
    rows, _ = run(fitted(tmp_path, ("=1+1", "-1", '@a,"b"', "-x"))[0], FRAME.to_csv())
    assert {row[0] for row in rows[1:]} == {"'=1+1", "-1", '\'@a,"b"', "'-x"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("far\n1\n", "needs the column 'mode'"),
        ("far,mode\n1,on\n2\n3,on\n", "line 3: it is cut short"),
        ("far,mode\n1,on,9\n3,on\n", "line 2: it is cut short, too long"),
        ("far,mode\n1 Hz,on\n2 Hz,on\n", "'far' has a unit"),
        ("", "it is empty"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        run(fitted(tmp_path)[0], content)


def test_an_svm_has_no_probabilities(tmp_path):
    with pytest.raises(InputError, match="an SVM gives no probabilities"):
        run(fitted(tmp_path, ("a", "b"), model="svm")[0], FRAME.to_csv(), "--probabilities")


def test_a_network_survives_the_file_and_float32_gives_the_same_bytes():
    snapshots, agreement = fleet([Table.from_columns(FRAME.assign(y=LEVEL))], model="mlp")
    schema, shape = agreement.schema, agreement.shape
    weights = RANDOM.normal(size=shape.parameters)
    data = model_json("job", schema, shape, weights)
    assert data == model_json("job", schema, shape, weights.astype(np.float32))
    assert (parse_model(data)[3].astype(np.float32) == weights.astype(np.float32)).all()
    scores = shape.scores(weights, encoded(snapshots, agreement)[0])[:, 0]
    expected = scores * schema.target_scale + schema.target_mean
    np.testing.assert_allclose(fleetfit.model.loads(data).predict(FRAME), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a whole fleetfit model"),
        ({"version": 2}, "upgrade fleetfit"),
        ({"layers": []}, "damaged"),
        ({"layers": [{"weights": [[1], [1, 2]], "intercepts": []}]}, "damaged"),
        ({"features": []}, "damaged"),
        ({"loss": "softmax"}, "damaged"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, change, message):
    changed = json.loads(fitted(tmp_path)[0].read_bytes()) | change
    with pytest.raises(InputError, match=message):
        fleetfit.model.loads(json.dumps(changed).encode())
