"""The commands of docs/deploying.md, as written, on four machines that are network namespaces."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from fleetfit.model import load
from tests.deploy.debian import CHECKOUT, output
from tests.deploy.readings import readings_csv
from tests.fleet.harness import FLEETFIT, Fleet, eventually, needs_mosquitto
from tests.fleet.limits import Namespaces, needs_namespaces

DEVICES = ["pi-1", "pi-2", "pi-3"]


def documented(heading):
    (block,) = re.findall(f"```sh\n# {heading}\n(.*?)```", (CHECKOUT / "docs/deploying.md").read_text(), re.S)
    return block.splitlines()


class Machines:
    """Each has its own home folder and its own /etc/hosts."""

    def __init__(self, processes, namespaces):
        self._processes = processes
        self._namespaces = namespaces
        for name in ["gateway", *DEVICES]:
            self.home(name).mkdir()
            (self.home(name) / "hosts").write_text("127.0.0.1 localhost\n")

    def home(self, name):
        return self._processes.folder / name

    def shell(self, name, line):
        path = f"PATH={Path(FLEETFIT).parent}:/usr/sbin:/usr/bin"
        script = f"cd; mount --bind hosts /etc/hosts; exec {line}"
        environment = ["env", "-i", path, f"HOME={self.home(name)}"]
        return [*self._namespaces.enter(name), "unshare", "--mount", *environment, "sh", "-ec", script]

    def run(self, name, line):
        return output(*self.shell(name, line), timeout=120)

    def start(self, name, line):
        return self._processes.start(name, self.shell(name, line.removesuffix("&")))

    def await_ready(self, names):
        def ready():
            devices = json.loads(self.run("gateway", "fleetfit status --json"))["devices"]
            return sorted(each["name"] for each in devices if each["state"] == "ready") == names

        eventually(ready)


@pytest.mark.slow
@needs_mosquitto
@needs_namespaces
@pytest.mark.skipif(Path("/var/lib/fleetfit-coordinator").exists(), reason="would use the installed service")
def test_from_nothing_to_a_model_over_tls_and_on_past_a_new_address(tmp_path):
    with Namespaces() as namespaces, Fleet(tmp_path) as processes:
        machines = Machines(processes, namespaces)
        for name in DEVICES:
            namespaces.add(name)
        coordinator, enroll = documented("on the gateway")
        (agent,) = documented("on the device")
        machines.start("gateway", coordinator)
        for seed, name in enumerate(DEVICES):
            machines.run("gateway", enroll.replace("pi-1", name))
            shutil.move(machines.home("gateway") / f"{name}.json", machines.home(name))
            (machines.home(name) / "readings.csv").write_text(readings_csv(seed))
            machines.start(name, agent.replace("pi-1", name))
        machines.await_ready(DEVICES)
        status, train = documented("on the gateway, once the devices have joined")
        assert all(name in machines.run("gateway", status) for name in DEVICES)
        machines.run("gateway", train)

        unseen = tmp_path / "unseen.csv"
        unseen.write_text(readings_csv(99))
        truth = [line.rpartition(",")[2] for line in unseen.read_text().split()[1:]]
        predicted = load(machines.home("gateway") / "model.json").predict(unseen)
        assert sum(map(str.__eq__, map(str, predicted), truth)) > 0.9 * len(truth)
        ports = [line.split()[3] for line in machines.run("gateway", "ss -Htln").splitlines()]
        assert {port.rpartition(":")[2] for port in ports if not port.startswith("127.")} == {"8883"}

        # The gateway gets a new address, which pi-1 can learn only from its .local name.
        processes.kill("pi-1")
        machines.run("gateway", "ip address flush dev v1")
        machines.run("gateway", "ip address add 10.77.1.9/24 dev v1")
        name = socket.gethostname().partition(".")[0]
        (machines.home("pi-1") / "hosts").write_text(f"10.77.1.9 {name}.local\n")
        machines.start("pi-1", agent)
        eventually(lambda: "10.77.1.9:8883" in machines.run("pi-1", "ss -Htn"))

        machines.run("gateway", "fleetfit revoke pi-3")
        eventually(lambda: "revoked" in processes.log("pi-3"))
        processes.kill("pi-3")
        again = subprocess.run(
            machines.shell("pi-3", agent.replace("pi-1", "pi-3")), capture_output=True, timeout=60
        )
        assert (again.returncode, b"revoked" in again.stderr) == (2, True)
        machines.await_ready(DEVICES[:2])
        assert json.loads(machines.run("gateway", f"{train} --json"))["devices"] == DEVICES[:2]
