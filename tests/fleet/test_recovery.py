"""Real processes, killed, frozen, doubled and cut off."""

import itertools
import json
import os
import signal
import subprocess

import pytest

from fleetfit.model import load
from tests.fleet.harness import FLEETFIT, Fleet, eventually, needs_mosquitto
from tests.fleet.limits import Namespaces, needs_namespaces
from tests.fleet.tap import Tap
from tests.fleet.test_training import start_agents
from tests.pooled import assert_pooled, readings

FRAMES = {f"pi-{index}": readings(4000, index, columns=12) for index in range(1, 4)}
JOB = ["--target", "alarm", "--holdout", 0, "--l2", 0.001]


def start_held_job(fleet, tap, frames, held_at, *options):
    """Starts a job, and returns while the devices' first packet that `held_at` picks is held back."""
    start_agents(fleet, frames, share_rows=True, url=tap.url)
    fleet.await_ready(len(frames))
    tap.hold_when(held_at)
    fleet.start_training(*JOB, *options)
    eventually(lambda: tap.holding, what="the job to get there")


def in_phase(fleet, phase):
    if phase == "collecting":
        return lambda data: b"/rows/" in data
    packets = itertools.count()
    return lambda _: ": training" in fleet.log("coordinator") and next(packets) >= 8


@pytest.mark.parametrize(
    ("victims", "phase"),
    [
        pytest.param(v, p, marks=[] if (v, p) == ("all", "training") else [pytest.mark.slow])
        for v in ("agent", "centre", "coordinator", "broker", "all")
        for p in ("collecting", "training")
    ],
)
def test_a_job_survives_sigkill(fleet, victims, phase):
    with Tap(fleet.port, delay=0.02) as tap:
        start_held_job(
            fleet, tap, FRAMES, in_phase(fleet, phase), "--min-devices", 3, "--collection-points", 2
        )
        with fleet.client() as client:
            plan = eventually(lambda: client.history(client.jobs()[0].job).plan)
        centre = plan.centre or plan.collection_points[0]
        sender = plan.moves[0].sender if phase == "collecting" else min({*plan.collection_points} - {centre})
        names = {"agent": [sender], "centre": [centre], "all": ["broker", "coordinator", *FRAMES]}.get(
            victims, [victims]
        )
        for name in names:
            fleet.kill(name)
        tap.release()
        for name in names:
            fleet.start(name)
        result = fleet.trained()
    assert (result["rows_trained"], result["missing_devices"]) == (12_000, [])
    assert_pooled(load(fleet.folder / "model.json"), list(FRAMES.values()), l2=0.001)


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_a_job_ends_without_a_lost_agent_which_gets_the_model_later(fleet, how):
    with Tap(fleet.port, delay=0.02) as tap:
        start_held_job(
            fleet, tap, FRAMES, in_phase(fleet, "training"), "--collection-points", 3, "--minimize", "traffic"
        )
        fleet.processes["pi-2"].send_signal(how)
        tap.release()
        result = fleet.trained(status=3)
        assert result["missing_devices"] == ["pi-2"]
        assert_pooled(load(fleet.folder / "model.json"), [FRAMES["pi-1"], FRAMES["pi-3"]], l2=0.001)
        fleet.start("pi-2") if how == signal.SIGKILL else fleet.processes["pi-2"].send_signal(signal.SIGCONT)
        delivered = fleet.folder / "pi-2" / "model.json"
        eventually(delivered.exists)
    assert json.loads(delivered.read_text()) == json.loads((fleet.folder / "model.json").read_text())


@pytest.mark.parametrize("service", ["agent", "coordinator"])
def test_of_two_with_one_name_the_newer_gives_way(fleet, service):
    start_agents(fleet, {"pi": FRAMES["pi-1"]})
    fleet.await_ready(1)
    twin = fleet.run(service, "--state", "twin", *["--name", "pi"] * (service == "agent"))
    assert twin.returncode == 2 and f"another {service} is running" in twin.stderr
    eventually(lambda: f"another {service} is running" in fleet.log("pi" if service == "agent" else service))
    fleet.await_ready(1)
    assert fleet.train(*JOB)["rows_trained"] == 4000


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", disk]).returncode:
        pytest.skip("needs root, to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/ballast", "bs=4k", "count=1000"], capture_output=True)


@pytest.mark.parametrize("service", ["coordinator", "pi"])
def test_a_full_disk_is_named_and_corrupts_nothing(fleet, small_disk, service):
    FRAMES["pi-1"].to_csv(fleet.folder / "rows.csv", index=False)
    common = ["--broker", fleet.url, "--state", small_disk / service]
    if service == "coordinator":
        fleet.kill("coordinator")
        fleet.start("coordinator", [FLEETFIT, "coordinator", *common])
        fleet.agent("pi", "rows.csv")
    else:
        fleet.start("pi", [FLEETFIT, "agent", "--name", "pi", "--data", "rows.csv", *common])
    fleet.await_ready(1)
    first = fleet.train(*JOB)["job"]
    fill(small_disk)
    refused = fleet.run("train", *JOB)
    assert refused.returncode in (1, 2) and "disk is full" in refused.stderr
    (small_disk / "ballast").unlink()
    assert fleet.run("attach", first).returncode == 0
    fleet.train(*JOB)
    assert_pooled(load(fleet.folder / "model.json"), [FRAMES["pi-1"]], l2=0.001)


@pytest.mark.slow
@needs_mosquitto
@needs_namespaces
@pytest.mark.parametrize("trouble", ["partition", "packet loss", "slow link"])
def test_a_job_survives_a_bad_network(tmp_path, trouble):
    frames = {"near": readings(60_000, 1, columns=12), "far": readings(55_000, 2, columns=12)}
    far_mbit = {"partition": 2, "packet loss": 20, "slow link": 0.256}[trouble]
    with Namespaces() as namespaces, Fleet(tmp_path, namespaces) as fleet:
        namespaces.add("near", 100, 100)
        namespaces.add("far", far_mbit, far_mbit)
        fleet.broker().coordinator()
        if trouble == "packet loss":
            namespaces.lose("far", 5)
        start_agents(fleet, {"near": frames["near"]})
        start_agents(fleet, {"far": frames["far"]}, share_rows=True)
        fleet.await_ready(2)
        fleet.start_training(*JOB, "--min-devices", 2, "--collection-points", 1)
        if trouble == "partition":
            eventually(lambda: "collecting" in fleet.log("coordinator"))
            namespaces.lose("far", 100)
            with pytest.raises(subprocess.TimeoutExpired):
                fleet.processes["train"].wait(30)
            namespaces.lose("far", 0)
        result = fleet.trained()
    assert result["rows_moved"] >= 55_000 and result["bytes"]["rows"] > 2 * 10**6
    assert_pooled(load(tmp_path / "model.json"), list(frames.values()), l2=0.001)
