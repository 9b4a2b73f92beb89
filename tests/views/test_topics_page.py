"""docs/topics.md is whole, and its examples run."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from fleetfit.common import public
from fleetfit.common.options import JobOptions
from fleetfit.model import load
from tests.fleet.harness import Fleet, eventually, needs_mosquitto
from tests.views.test_report import write_log

PAGE = (Path(__file__).parents[2] / "docs/topics.md").read_text()
DOCUMENTS = [kind for kind in public.Document.__subclasses__() if kind.__module__ == public.__name__]


@pytest.mark.parametrize("kind", [*DOCUMENTS, JobOptions], ids=lambda kind: kind.__name__)
def test_the_documented_fields_are_the_real_ones(kind):
    section = PAGE.split(f"### {kind.__name__}\n")[1].split("\n#")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(kind.__struct_fields__)


@needs_mosquitto
@pytest.mark.skipif(
    not all(map(shutil.which, ("mosquitto_rr", "jq"))), reason="needs mosquitto-clients and jq"
)
def test_the_examples_run_as_written(tmp_path):
    with Fleet(tmp_path) as fleet:
        fleet.broker().coordinator().agent("pi-1", write_log(tmp_path / "log.csv", "fault"))
        fleet.await_ready(1)
        for client in (
            "mosquitto_sub",
            "mosquitto_pub",
            "mosquitto_rr",
        ):  # each reads its own file of options
            (tmp_path / client).write_text(f"-h 127.0.0.1\n-p {fleet.port}\n")
        script = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
        done = subprocess.run(
            ["bash", "-e", "-c", script],
            env=os.environ | {"XDG_CONFIG_HOME": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        lines = done.stdout.splitlines()
        coordinator, device, ended, plan, waiting = (json.loads(line[line.index("{") :]) for line in lines)
        assert (coordinator["state"], device["state"], waiting["job"]) == ("online", "ready", "tuesday")
        assert ended["result"]["converged"]
        assert plan["collection_points"] == ["pi-1"]
        assert len(load(tmp_path / "model.json").predict(tmp_path / "log.csv")) == 600
        with fleet.client() as client:
            eventually(lambda: client.history("tuesday").state.phase == "cancelled")
