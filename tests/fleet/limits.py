"""Slow links, partitions and slow CPUs, in namespaces and cgroups that the test makes and removes."""

import contextlib
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

import pytest

CGROUPS = Path("/sys/fs/cgroup")


def _can_make_namespaces():
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "tc", "nft", "unshare"))):
        return False
    return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


needs_namespaces = pytest.mark.skipif(not _can_make_namespaces(), reason="needs root, iproute2 and nftables")
needs_cgroups = pytest.mark.skipif(
    not os.access(CGROUPS / "cpu" if (CGROUPS / "cpu").is_dir() else CGROUPS / "cgroup.procs", os.W_OK),
    reason="needs root and writable cgroups",
)


class Namespaces:
    """A namespace called gateway, and a veth pair from it to each device's own."""

    def __init__(self):
        self._stem = f"ff{secrets.token_hex(3)}"
        self._numbers = {}

    def __enter__(self):
        self._make("gateway")
        return self

    def __exit__(self, *_):
        for name in self._numbers:
            subprocess.run(["ip", "netns", "delete", f"{self._stem}-{name}"], check=True)

    def enter(self, name):
        """The words that run a command in this namespace."""
        return ["ip", "netns", "exec", f"{self._stem}-{name}"]

    def gateway_address(self, name):
        return f"10.77.{self._numbers[name]}.1"

    def add(self, name, uplink_mbit=None, downlink_mbit=None):
        number = self._make(name)
        self._run("gateway", f"ip link add v{number} type veth peer name eth0 netns {self._stem}-{name}")
        for side, link, host, mbit in (
            ("gateway", f"v{number}", 1, downlink_mbit),
            (name, "eth0", 2, uplink_mbit),
        ):
            self._run(side, f"ip address add 10.77.{number}.{host}/24 dev {link}")
            # One packet at a time, as on a real link.
            self._run(side, f"ip link set {link} gso_max_segs 1 up")
            if mbit:
                self._run(
                    side,
                    f"tc qdisc add dev {link} root tbf rate {round(mbit * 1000)}kbit burst 4kb latency 200ms",
                )

    def lose(self, name, percent):
        """Drops this share of the device's packets, both ways. 100 is a partition, and 0 ends it."""
        rule = "drop" if percent == 100 else f"numgen random mod 100 < {percent} drop"
        for side, link in (("gateway", f"v{self._numbers[name]}"), (name, "eth0")):
            table = f"table inet loss_{link}"
            chain = f'chain input {{ type filter hook input priority 0; iifname "{link}" {rule}; }}'
            rules = f"{table}\ndelete {table}\n" + (f"{table} {{\n{chain}\n}}\n" if percent else "")
            subprocess.run([*self.enter(side), "nft", "-f", "-"], input=rules, text=True, check=True)

    def _make(self, name):
        subprocess.run(["ip", "netns", "add", f"{self._stem}-{name}"], check=True)
        self._numbers[name] = len(self._numbers)
        self._run(name, "ip link set lo up")
        return self._numbers[name]

    def _run(self, name, command):
        subprocess.run([*self.enter(name), *command.split()], check=True)


class Cgroup:
    """Of `controller`, cpu or memory. Start a process inside with `wrapper`, and end it before leaving."""

    def __init__(self, controller):
        self._version_1 = (CGROUPS / controller).is_dir()
        self._path = (
            CGROUPS / controller if self._version_1 else CGROUPS
        ) / f"fleetfit-{secrets.token_hex(3)}"
        self.wrapper = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self._path / "cgroup.procs")]

    def __enter__(self):
        self._path.mkdir()
        return self

    def __exit__(self, *_):
        for _ in range(50):
            with contextlib.suppress(OSError):
                return self._path.rmdir()
            time.sleep(0.1)
        return None

    def limit_cpu(self, cores):
        period = max(10_000, round(1000 / cores))  # the kernel's smallest quota is 1 ms
        if self._version_1:
            (self._path / "cpu.cfs_period_us").write_text(str(period))
            (self._path / "cpu.cfs_quota_us").write_text(str(round(cores * period)))
        else:
            (self._path / "cpu.max").write_text(f"{round(cores * period)} {period}")

    def limit_memory(self, megabytes):
        (self._path / ("memory.limit_in_bytes" if self._version_1 else "memory.max")).write_text(
            f"{megabytes}M"
        )
