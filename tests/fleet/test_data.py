"""Logs as they lie, under real agents."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fleetfit.model
from tests.benchmarks.large_logs import train_in_200_mb
from tests.fleet.harness import needs_mosquitto
from tests.fleet.limits import needs_cgroups


def pipeline(estimator):
    return make_pipeline(SimpleImputer(), StandardScaler(), estimator)


def test_untidy_logs_give_the_clean_model_and_the_next_job_sees_new_rows(fleet):
    random = np.random.default_rng(0)
    clean = pd.DataFrame(
        {
            "time": pd.date_range("2025-01-01", periods=900, freq="min"),
            "hertz": (1e9 + random.normal(size=900)).round(3),
            "temp °C": random.normal(20, 3, 900).round(1),
            "room": random.choice(["Küche", "hall", "yard"], 900),
        }
    )
    clean["y"] = (clean.hertz - 1e9 + (clean.room == "hall") + random.logistic(size=900) > 0).astype(int)
    clean.loc[5, "temp °C"] = np.nan
    folder = fleet.folder / "logs"
    folder.mkdir()
    german = "Halle 3\n\n" + clean[:300].iloc[:, ::-1].to_csv(sep=";", decimal=",", na_rep="ERR", index=False)
    (fleet.folder / "a.csv").write_bytes(german.encode("cp1252") + b"1;hall;2\0\0\0")
    clean[300:500].astype({"y": float}).to_json(
        fleet.folder / "b.jsonl", orient="records", lines=True, date_format="iso"
    )
    (folder / "log.tsv.1.gz").write_bytes(
        gzip.compress(clean[500:700].to_csv(sep="\t", index=False).encode("utf-16"))
    )
    clean[700:800].rename(columns=str.upper).to_csv(folder / "log.csv", index=False)
    (folder / "broken.csv").write_text("1,2\n3,4\n")
    for name, path in {"a": "a.csv", "b": "b.jsonl", "c": "logs"}.items():
        fleet.agent(name, fleet.folder / path)
    errors = {device["name"]: device.get("error") for device in fleet.await_ready(3)}
    assert "broken.csv: line 1: it has no header" in errors["c"]

    features = pd.get_dummies(clean.drop(columns=["time", "y"]), dtype=float)
    for rows in (800, 900):
        done = fleet.run("train", "--json", "--target", "y", "--holdout", 0, "--tolerance", 1e-6)
        result = json.loads(done.stdout)
        assert result["rows_trained"] == rows
        assert "broken.csv" in result["notes"][0] and "a.csv: dropped line 304" in result["notes"][1]
        peer = pipeline(LogisticRegression(tol=1e-10)).fit(features[:rows], clean.y[:rows])
        model = fleetfit.model.load(fleet.folder / "model.json")
        np.testing.assert_allclose(model.predict_proba(clean), peer.predict_proba(features), atol=1e-4)
        clean[800:].to_csv(folder / "log.csv", mode="a", header=False, index=False)


def test_air_quality_unchanged_matches_scikit_learn(fleet, real_data):
    path, target = real_data / "air_quality" / "AirQualityUCI.csv", "C6H6(GT)"
    fleet.agent("pi", path)
    fleet.train("--target", target, "--missing", -200, "--holdout", 0)
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=[-200]).dropna(subset="Date").iloc[:, 2:15]
    features, known = frame.drop(columns=target), frame[target].notna()
    expected = pipeline(Ridge()).fit(features[known], frame[target][known]).predict(features)
    np.testing.assert_allclose(
        fleetfit.model.load(fleet.folder / "model.json").predict(path), expected, atol=1e-2
    )


@pytest.mark.slow
@needs_mosquitto
@needs_cgroups
def test_an_agent_in_200_mb_trains_on_1_gb(tmp_path):
    rows, result, _ = train_in_200_mb(tmp_path, 1000)
    assert result["converged"] and result["rows_trained"] == pytest.approx(0.8 * rows, abs=1)
    assert result["metrics"]["accuracy"] > 0.8
