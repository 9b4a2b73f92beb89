"""The three fleets. Each lives in network namespaces of its own, with no route out."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import platformdirs
import psutil

from tests.benchmarks.datasets import TARGET
from tests.benchmarks.race.meters import PeakMemory, Run
from tests.benchmarks.race.problem import DEVICES
from tests.fleet.harness import Fleet, eventually
from tests.fleet.limits import Namespaces

FLOWER_VERSION = "1.42"
LINKS = {"loopback": None, "1 Mbit/s": 1.0}

_FLOWER = platformdirs.user_cache_path("fleetfit-race") / f"flower-{FLOWER_VERSION}" / "bin"
_OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": 0,
    "FLWR_DISABLE_UPDATE_CHECK": 1,
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": 1,
}
_APP = """[project]
name = "race"
version = "1.0.0"
[tool.flwr.app]
publisher = "fleetfit"
[tool.flwr.app.components]
serverapp = "flower_app.deployment:server"
clientapp = "flower_app.deployment:client"
"""


def install_flower():
    if not (_FLOWER / "flwr").exists():
        subprocess.run([sys.executable, "-m", "venv", _FLOWER.parent], check=True)
        subprocess.run([_FLOWER / "pip", "install", "-q", f"flwr=={FLOWER_VERSION}.*", "numpy"], check=True)


class _Loopback(Namespaces):
    """Everything in the gateway's namespace."""

    def enter(self, _name):
        return super().enter("gateway")

    def gateway_address(self, _name):
        return "127.0.0.1"

    def add(self, *_):
        pass


class _Racer:
    """`data` is the folder that `Problem.write` filled."""

    def __init__(self, problem, data, link, few_rows=False):
        self._problem, self._data, self._mbit, self._few_rows = problem, data, LINKS[link], few_rows

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._data)))
            self._network = stack.enter_context(Namespaces() if self._mbit else _Loopback())
            for name in DEVICES:
                self._network.add(name, self._mbit, self._mbit)
            for name in ("gateway", *DEVICES):  # a new link's IPv6 chatter would count as idle traffic
                quiet = "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6"
                subprocess.run([*self._network.enter(name), "sh", "-c", quiet], stderr=subprocess.DEVNULL)
            self._fleet = stack.enter_context(Fleet(self._folder, self._network))
            stack.callback(self._end_descendants)
            self._start()
            self.devices = [self._fleet.processes[name] for name in DEVICES]
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_):
        self._close()

    def _end_descendants(self):
        for process in self._fleet.processes.values():
            if process.poll() is None:
                descendants = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                for descendant in descendants:
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()


class Fleetfit(_Racer):
    name = "fleetfit"

    def _start(self):
        self._fleet.broker().coordinator()
        for name in DEVICES:
            self._fleet.agent(name, self._data / f"{name}{'-few' * self._few_rows}.csv")
        self._fleet.await_ready(len(DEVICES))

    def train(self, **options):
        command = [sys.executable, "-m", "tests.benchmarks.race.submit", self._fleet.url]
        command = [*self._network.enter("gateway"), *command, json.dumps({"target": TARGET, **options})]
        with PeakMemory(self.devices, period=None) as peak:
            job = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=240).stdout)
        return Run.of(job["marks"], job["objectives"], peak.mib, job["gathers"])


class _Flower(_Racer):
    sampling_period = None  # a process that lasts keeps its own high-water mark

    def train(self, settings, rounds, penalty=None):
        """Without settings, the rounds do no work."""
        (self._folder / "partial.json").write_text(json.dumps({"settings": settings, "rounds": rounds}))
        (self._folder / "partial.json").replace(self._folder / "order.json")
        with PeakMemory(self.devices, self.sampling_period) as peak:
            self._submit()
            eventually((self._folder / "rounds.npz").exists, 600, f"{self.name}'s rounds")
        with np.load(self._folder / "rounds.npz") as saved:
            parts = np.array_split(saved["weights"], 1 + len(saved["weights"]) // 200) if penalty else ()
            objectives = [value for part in parts for value in self._problem.objectives(part, penalty)]
            return Run.of(saved["marks"], objectives, peak.mib)

    def _launch(self, name, place, program, *words):
        environment = _OFFLINE | {
            "FLWR_HOME": self._folder / f"home-{name}",
            "RACE_FOLDER": self._folder,
            "OPENBLAS_NUM_THREADS": 1,  # as in fleetfit: four nodes share the cores
            "PATH": f"{_FLOWER}:{os.environ['PATH']}",
            "NO_PROXY": "*",
            **self.environment,
        }
        settings = [f"{key}={value}" for key, value in environment.items()]
        return self._fleet.start(name, [*self._network.enter(place), "env", *settings, program, *words])

    def _await_port(self, port):
        listeners = [*self._network.enter("gateway"), "ss", "-Hltn", f"sport = :{port}"]
        eventually(lambda: subprocess.check_output(listeners), what=f"{self.name} to listen")

    @property
    def _listening_host(self):
        return "0.0.0.0" if self._mbit else "127.0.0.1"


class Legacy(_Flower):
    name = "Flower legacy"

    def _start(self):
        self.environment = {"PYTHONPATH": Path(__file__).parent, "FLWR_LOG_LEVEL": "ERROR"}
        program = ("python", "-m", "flower_app.legacy")
        self._launch("server", "gateway", *program, f"{self._listening_host}:8080")
        self._await_port(8080)
        for name in DEVICES:
            self._launch(name, name, *program, f"{self._network.gateway_address(name)}:8080", name)
        eventually((self._folder / "connected").exists, what="Flower's clients")

    def _submit(self):
        pass  # the server has been waiting for the order


class Deployment(_Flower):
    name = "Flower deployment"
    sampling_period = 0.2  # each round is a new process

    def _start(self):
        self.environment = {}
        self._launch("link", "gateway", "flower-superlink", "--insecure", "--host", self._listening_host)
        self._await_port(8000)
        for port, name in enumerate(DEVICES, 9094):
            address = f"{self._network.gateway_address(name)}:8000"
            options = ("--superlink", address, "--port", port, "--node-config", f"name='{name}'")
            self._launch(name, name, "flower-supernode", "--insecure", *options)
        eventually(
            lambda: all("SuperNode ID" in self._fleet.log(name) for name in DEVICES), 120, "SuperNodes"
        )

    def _submit(self):
        app, home = self._folder / "app", self._folder / "home-run"
        shutil.copytree(Path(__file__).with_name("flower_app"), app / "flower_app")
        (app / "pyproject.toml").write_text(_APP)
        home.mkdir()
        (home / "config.toml").write_text(
            '[superlink]\ndefault = "race"\n[superlink.race]\naddress = "127.0.0.1:8000"\ninsecure = true\n'
        )
        assert self._launch("run", "gateway", "flwr", "run", app).wait(60) == 0, self._fleet.log("run")
