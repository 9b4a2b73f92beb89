"""What is read from outside, in the same way for every product."""

import contextlib
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from tests.benchmarks.race.flower_app.marks import mark

MIB = 2**20


def _tree(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def _sum_over_tree(process, read):
    total = 0
    for member in _tree(process):
        with contextlib.suppress(psutil.Error, OSError):  # it has just ended
            total += read(member)
    return total


def _status_mib(member, key):
    lines = Path(f"/proc/{member.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def resident_mib(process):
    return _sum_over_tree(process, lambda member: member.memory_info().rss) / MIB


def cpu_seconds(process):
    """By Linux's CPU clock for each process, since one of psutil's ticks is a fifth of the target."""
    return _sum_over_tree(process, lambda member: time.clock_gettime(~member.pid << 3 | 2))


class PeakMemory:
    """The most that any one device's processes held, by the kernel's high-water marks."""

    def __init__(self, processes, period):
        self.mib = 0.0
        self._processes, self._period = processes, period
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self):
        while True:
            last = self._done.wait(self._period)
            for process in self._processes:
                self.mib = max(self.mib, _sum_over_tree(process, lambda m: _status_mib(m, "VmHWM")))
            if last:
                return


def link_bytes(process):
    """On the link of the device that this process runs on, both ways, with all headers."""
    return mark(process.pid)[1]


@dataclass
class Run:
    """The first entry of each array is from before the first round."""

    seconds: np.ndarray
    bytes: np.ndarray  # of all devices
    objectives: np.ndarray
    peak_mib: float
    gathers: Sequence[float]  # fleetfit's own figures: from sending the tasks until the last answer

    @classmethod
    def of(cls, marks, objectives, peak_mib, gathers=()):
        seconds, count = (np.array(marks) - marks[0]).T
        return cls(seconds, count, np.array(objectives, float), peak_mib, gathers)
