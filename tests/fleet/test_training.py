"""Real agents, a real coordinator and Mosquitto."""

import io
import json
import os
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fleetfit.common.tables import read_table
from fleetfit.common.wire import Frame
from fleetfit.simulation.splits import deal
from tests.fleet.harness import FLEETFIT, eventually, free_port
from tests.fleet.tap import Tap
from tests.pooled import pooled_probabilities, readings


def start_agents(fleet, frames, **options):
    for name, frame in frames.items():
        frame.to_csv(fleet.folder / f"{name}.csv", index=False)
        fleet.agent(name, fleet.folder / f"{name}.csv", **options)


def predicted(fleet, path):
    command = [FLEETFIT, "predict", fleet.folder / "model.json", path, "--probabilities"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return pd.read_csv(io.StringIO(output))[["p_0", "p_1"]].to_numpy()


@pytest.mark.parametrize("solver", ["accelerated", pytest.param("dsvrg", marks=pytest.mark.slow)])
def test_the_occupancy_files_give_the_pooled_model(fleet, real_data, solver):
    paths = sorted((real_data / "occupancy").iterdir())
    for index, path in enumerate(paths):
        fleet.agent(f"pi-{index}", path, share_rows=True)
    frames = [pd.read_csv(path).drop(columns="date") for path in paths]
    expected = pooled_probabilities(frames, frames[0], "Occupancy", l2=0.01)
    for points in (1, 2, 3):
        options = ["--holdout", 0, "--l2", 0.01, "--min-devices", 3, "--collection-points", points]
        done = fleet.run("train", "--target", "Occupancy", "--solver", solver, *options)
        assert done.returncode == 0, done.stderr
        assert "date (a timestamp)" in done.stdout and "a row counter" in done.stdout
        np.testing.assert_allclose(predicted(fleet, paths[0]), expected, atol=1e-3)


@pytest.mark.slow
def test_covtype_skewed_over_twenty_agents_gives_the_pooled_model(fleet, real_data):
    frame = pd.read_csv(real_data / "covtype" / "covertype_15k.csv")
    frame["Cover_Type"] = (frame["Cover_Type"] == 7).astype(int)
    frame.to_csv(fleet.folder / "all.csv", index=False)
    shards = deal(read_table([fleet.folder / "all.csv"]), "skewed", [1] * 20, "Cover_Type", seed=0)
    parts = {f"pi-{i}": frame.iloc[shard.column("Id").astype(int) - 1] for i, shard in enumerate(shards)}
    start_agents(fleet, parts, share_rows=True)
    expected = pooled_probabilities([frame.drop(columns="Id")], frame, "Cover_Type", l2=0.01)
    for solver, points in [
        ("dsvrg", 1),
        ("dsvrg", 2),
        ("dsvrg", 3),
        *(("accelerated", n) for n in (1, 2, 3, 20)),
    ]:
        options = ["--holdout", 0, "--l2", 0.01, "--min-devices", 20, "--collection-points", points]
        result = fleet.train("--target", "Cover_Type", "--solver", solver, *options)
        assert len(result["collection_points"]) == points and "Id" in result["left_out"]
        np.testing.assert_allclose(predicted(fleet, fleet.folder / "all.csv"), expected, atol=1e-3)


def test_no_row_crosses_the_broker_unless_rows_are_shared(fleet):
    frames = {
        f"pi-{i}": readings(400, i).assign(serial=[f"unit-{i}-{n:04}" for n in range(400)]) for i in range(3)
    }
    # Long values, which nothing matches by chance.
    for index, frame in enumerate(frames.values()):
        frame["x0"] += np.random.default_rng(index).random(400) * 1e-3
    with Tap(fleet.port) as tap:
        start_agents(fleet, frames, url=tap.url)
        result = fleet.train("--target", "alarm", "--min-devices", 3)
        assert fleet.run("train", "--target", "alarm", "--collection-points", 1).returncode == 2
        messages = list(tap.messages())
    assert result["rows_moved"] == result["bytes"]["rows"] == 0
    assert not [topic for topic, _ in messages if "/rows/" in topic]
    payloads = [zlib.decompress(p[1:], -15) if p[0] == Frame.DEFLATED else p for _, p in messages]
    sent = b"".join(payload for payload in payloads if payload[0] != Frame.PADDING)
    assert b"alarm" in sent and b"unit-" not in sent
    for value in pd.concat(frames.values())["x0"]:
        forms = [np.array(value, kind).tobytes() for kind in ("<f8", ">f8", "<f4", ">f4")]
        assert not any(form in sent for form in [*forms, repr(value).encode()[:10]])


def test_reported_bytes_agree_with_a_count_on_the_sockets(fleet):
    with Tap(fleet.port) as tap:
        start_agents(
            fleet, {f"pi-{i}": readings(3000, i, 30) for i in range(3)}, url=tap.url, share_rows=True
        )
        fleet.await_ready(3)
        for options in (["--collection-points", 3, "--allocation", "equal"], ["--collection-points", 2]):
            before = tap.bytes
            result = fleet.train("--target", "alarm", *options)
            assert sum(result["bytes"].values()) == pytest.approx(tap.bytes - before, rel=0.05)
        assert result["rows_moved"]


def test_a_collection_point_deletes_the_rows_when_the_job_ends(fleet):
    start_agents(fleet, {f"pi-{i}": readings(500, i) for i in range(2)}, share_rows=True)
    (holder,) = fleet.train("--target", "alarm", "--min-devices", 2, "--collection-points", 1)[
        "collection_points"
    ]
    descriptors = Path(f"/proc/{fleet.processes[holder].pid}/fd")
    eventually(lambda: not any("(deleted)" in os.path.realpath(link) for link in descriptors.iterdir()), 10)
    assert {path.name for path in (fleet.folder / holder).iterdir()} == {
        "cache",
        "lock",
        "model.json",
        "models",
    }


@pytest.mark.skipif(not shutil.which("mosquitto_sub"), reason="mosquitto-clients is not installed")
def test_mosquitto_sub_shows_the_plan_and_the_rounds_and_devices_keep_the_model(fleet):
    start_agents(fleet, {f"pi-{i}": readings(200, i) for i in range(2)})
    topics = ["-t", "fleetfit/v1/job/#", "-t", "fleetfit/v1/coordinator/state"]
    fleet.start("sub", ["mosquitto_sub", "-h", "127.0.0.1", "-p", fleet.port, "-v", *topics])
    eventually((fleet.folder / "sub.out").read_text)
    result = fleet.train("--target", "alarm", "--min-devices", 2)
    eventually(lambda: '"converged"' in (fleet.folder / "sub.out").read_text())
    seen = [line.split(" ", 1) for line in (fleet.folder / "sub.out").read_text().splitlines()]
    rounds = [json.loads(text)["round"] for topic, text in seen if topic.endswith("/round")]
    assert rounds == list(range(1, result["rounds"] + 1))
    assert [json.loads(text)["rows"] for topic, text in seen if topic.endswith("/plan")] == [
        {"pi-0": 160, "pi-1": 160}
    ]
    model = json.loads((fleet.folder / "model.json").read_text())
    assert json.loads((fleet.folder / "pi-1" / "model.json").read_text()) == model

    assert result["job"] in fleet.run("jobs").stdout
    assert fleet.run("attach", result["job"], "--out", "again.json").returncode == 0
    assert json.loads((fleet.folder / "again.json").read_text()) == model


def test_bad_input_gets_one_line_with_the_remedy(fleet):
    def error(done):
        assert done.returncode == 2 and "Traceback" not in done.stderr
        return done.stderr.splitlines()[-1]

    nowhere = [FLEETFIT, "train", "--target", "y", "--broker", f"mqtt://127.0.0.1:{free_port()}"]
    assert "broker" in error(subprocess.run(nowhere, capture_output=True, text=True))
    assert "absent.csv does not exist" in error(fleet.run("agent", "--name", "a", "--data", "absent.csv"))
    assert "start `fleetfit agent`" in error(fleet.run("train", "--target", "alarm"))
    start_agents(fleet, {"pi": readings(100, 0).assign(site="north")})
    fleet.await_ready(1)
    assert "alarm" in error(fleet.run("train", "--target", "alram"))
    assert "north" in error(fleet.run("train", "--target", "site"))
    assert "--holdout" in error(fleet.run("train", "--target", "alarm", "--holdout", 1))
    assert "cannot write" in error(fleet.run("train", "--target", "alarm", "--out", "absent/model.json"))
    assert "no job" in error(fleet.run("attach", "absent"))
    fleet.kill("coordinator")
    assert "start `fleetfit coordinator`" in error(fleet.run("jobs"))
