import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.fleet.harness import FLEETFIT, eventually

PROJECT = Path(__file__).parents[2]


def start_demo(folder, *options):
    """Gives it once its broker, coordinator and four agents run, and them."""
    demo = subprocess.Popen(
        [FLEETFIT, "demo", *options], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    return demo, eventually(lambda: len(found := psutil.Process(demo.pid).children()) == 6 and found)


def test_the_demo_trains_and_leaves_no_process(tmp_path):
    demo, children = start_demo(tmp_path, "--json")
    output, progress = demo.communicate()
    result = json.loads(output)
    assert demo.returncode == 0 and b"synthetic" in progress
    assert result["converged"] and len(result["devices"]) == 4 and result["metrics"]["accuracy"] > 0.8
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]
    assert not any(child.is_running() for child in children)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process(tmp_path, monkeypatch, how):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    demo, children = start_demo(tmp_path)
    demo.send_signal(how)
    assert b"Traceback" not in demo.communicate()[1]

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(ended, children)))


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout(fleet, source):
    def run(*command):
        return subprocess.run(command, cwd=fleet.folder, capture_output=True, text=True, check=True).stdout

    location = f"git+file://localhost{PROJECT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", PROJECT)
        location = next((fleet.folder / "dist").glob("*.whl")).as_uri()
    run(sys.executable, "-m", "venv", "venv")
    installed = fleet.folder / "venv" / "bin" / "fleetfit"

    run("venv/bin/pip", "install", f"fleetfit @ {location}")
    (fleet.folder / "rows.csv").write_text(
        "x,y\n" + "".join(f"{n % 17},{n % 17 > n % 5}\n" for n in range(99))
    )
    fleet.start(
        "pi",
        [installed, "agent", "--broker", fleet.url, "--name", "pi", "--data", "rows.csv", "--state", "pi"],
    )
    fleet.await_ready(1)
    run(installed, "train", "--target", "y", "--broker", fleet.url)
    assert len(run(installed, "predict", "model.json", "rows.csv").splitlines()) == 100
    refused = subprocess.run([installed, "demo"], capture_output=True, text=True)
    assert refused.returncode == 2 and "[coordinator]" in refused.stderr

    run("venv/bin/pip", "install", f"fleetfit[coordinator] @ {location}")
    assert json.loads(run(installed, "demo", "--json", "--report", "report.html"))["converged"]
