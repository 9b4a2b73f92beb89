"""Real brokers, coordinators and agents, as processes that end with the test."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from fleetfit.client import Client
from fleetfit.common.connection import Connection

FLEETFIT = str(Path(sys.executable).with_name("fleetfit"))
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")

needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Fleet:
    """A plain Mosquitto and the services on it. Logs are in `folder`, as <name>.log.

    With `namespaces`, the broker and the coordinator run in its gateway, and so do the commands.
    """

    def __init__(self, folder, namespaces=None):
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.processes = {}
        self._namespaces = namespaces
        self._gateway = namespaces.enter("gateway") if namespaces else []
        self._commands = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def start(self, name, command=None):
        """Without a command, starts again what last ran under this name."""
        command = self._commands[name] = [str(word) for word in command or self._commands[name]]
        with (self.folder / f"{name}.log").open("a") as log, (self.folder / f"{name}.out").open("w") as out:
            self.processes[name] = subprocess.Popen(command, stdout=out, stderr=log, cwd=self.folder)
        return self.processes[name]

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def broker(self):
        config = self.folder / "mosquitto.conf"
        address = "0.0.0.0" if self._namespaces else "127.0.0.1"
        config.write_text(
            f"listener {self.port} {address}\nallow_anonymous true\n"
            "set_tcp_nodelay true\nmax_queued_messages 10000\n"
        )
        self.start("broker", [*self._gateway, MOSQUITTO, "-c", config])
        eventually(lambda: "running" in self.log("broker") and (self._namespaces or _listens(self.port)))
        return self

    def coordinator(self, *options):
        state = self.folder / "coordinator"
        self.start(
            "coordinator",
            [*self._gateway, FLEETFIT, "coordinator", "--broker", self.url, "--state", state, *options],
        )
        return self

    def agent(self, name, *data, share_rows=False, wrapper=(), url=None):
        """`wrapper` goes before the command, such as what `cgroup` gives."""
        if self._namespaces:
            wrapper = [*self._namespaces.enter(name), *wrapper]
            url = url or f"mqtt://{self._namespaces.gateway_address(name)}:{self.port}"
        command = [
            *wrapper,
            FLEETFIT,
            "agent",
            "--broker",
            url or self.url,
            "--name",
            name,
            "--state",
            self.folder / name,
        ]
        command += [word for path in data for word in ("--data", path)]
        return self.start(name, command + ["--share-rows"] * share_rows)

    def command(self, *words):
        return [*self._gateway, FLEETFIT, *map(str, words), "--broker", self.url]

    def run(self, *words, timeout=240):
        return subprocess.run(
            self.command(*words), capture_output=True, text=True, timeout=timeout, cwd=self.folder
        )

    def train(self, *options, status=0):
        """The JSON result. The model is in `folder`, as model.json."""
        done = self.run("train", "--json", *options)
        assert done.returncode == status, done.stderr + self.log("coordinator")
        return json.loads(done.stdout)

    def start_training(self, *options):
        return self.start("train", self.command("train", "--json", *options))

    def trained(self, status=0, timeout=240):
        """The result of `start_training`."""
        assert self.processes["train"].wait(timeout) == status, self.log("train") + self.log("coordinator")
        return json.loads((self.folder / "train.out").read_text())

    def client(self):
        return Client(Connection.from_url(self.url))

    def await_ready(self, count, seconds=120):
        """Until this many devices are ready and measured. Gives them, as `status` does."""

        def measured():
            done = self.run("status", "--json")
            devices = json.loads(done.stdout)["devices"] if done.returncode == 0 else []
            ready = [device for device in devices if device["state"] == "ready" and device["uplink_mbit"]]
            return len(ready) >= count and ready

        return eventually(measured, seconds, f"{count} devices")


@contextmanager
def new_fleet():
    """As the `fleet` fixture, for benchmarks."""
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        yield fleet.broker().coordinator()
