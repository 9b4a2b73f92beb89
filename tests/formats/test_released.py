"""Files that release 0.1.0 wrote. Never write them again: a new version of a format gets a new folder."""

import shutil
from pathlib import Path

import pandas as pd

import fleetfit.model
from fleetfit.common.connection import Connection, Tls
from fleetfit.common.join_file import read_join_file
from fleetfit.common.topics import Topics
from fleetfit.coordinator.store import Store
from fleetfit.simulation import virtual_fleet
from tests.pooled import assert_pooled
from tests.simulation.faults import FaultyFleet

FOLDER = Path(__file__).with_name("version_1")
READINGS = pd.read_csv(FOLDER / "readings.csv")  # synthetic
FRAMES = {name: frame.drop(columns="device") for name, frame in READINGS.groupby("device")}


def test_a_model_still_predicts():
    assert_pooled(fleetfit.model.load(FOLDER / "model.json"), FRAMES.values())


def test_a_join_file_still_opens():
    assert read_join_file(FOLDER / "join.json") == Connection(
        "10.0.0.5", 8883, "pi-1", "not-a-real-password", Topics("a/b"), Tls("pem"), ("gw",), True, "device"
    )


def test_a_store_keeps_its_finished_job_and_goes_on_with_the_others(tmp_path, monkeypatch):
    store = Store(Path(shutil.copy(FOLDER / "jobs.sqlite", tmp_path)))
    before = store.history("interrupted").rounds
    monkeypatch.setattr(virtual_fleet, "Store", lambda _: store)
    client = FaultyFleet(FRAMES).client
    assert client.follow("finished").model_json == (FOLDER / "model.json").read_bytes()
    for job in ("interrupted", "queued"):
        assert_pooled(client.follow(job).model, FRAMES.values())
    after = client.history("interrupted").rounds
    assert after[: len(before)] == before
    assert after[len(before)].objective <= before[-1].objective * (1 + 1e-6)
    store.close()
