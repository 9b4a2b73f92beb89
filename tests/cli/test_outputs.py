import json
import subprocess

from tests.fleet.harness import FLEETFIT
from tests.pooled import readings

SIMULATE = [FLEETFIT, "simulate", "rows.csv", "--devices", "2", "--target", "alarm"]


def test_the_input_is_never_overwritten_and_an_error_is_json_too(tmp_path):
    readings(100, 0).to_csv(rows := tmp_path / "rows.csv", index=False)
    before = rows.read_bytes()
    done = subprocess.run([*SIMULATE, "--json", "--out", rows], cwd=tmp_path, capture_output=True)
    assert done.returncode == 2 and "is an input" in json.loads(done.stdout)["error"]
    assert rows.read_bytes() == before


def test_the_model_is_written_though_nobody_reads_the_progress(tmp_path):
    readings(100, 0).to_csv(tmp_path / "rows.csv", index=False)
    with subprocess.Popen(
        SIMULATE, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        process.stdout.close()
    assert json.loads((tmp_path / "model.json").read_text())["target"]["name"] == "alarm"
