"""CPU load, memory and temperature. psutil sees the host, so a container's limits come from its cgroup."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from fleetfit.common.public import Resources

_CPU_SENSORS = ("cpu_thermal", "coretemp", "k10temp", "soc_thermal")


class Sensors:
    def __init__(self, cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> None:
        self._groups = list(_groups_above(cgroups, own))
        self._quota = min(
            ((cores, group) for group in self._groups if (cores := _cpu_quota(group))), default=None
        )
        self._last_usage = (time.monotonic(), _cpu_seconds(self._quota[1]) if self._quota else 0.0)
        self._sampled = False

    def sample(self) -> Resources:
        available = min([psutil.virtual_memory().available, *map(_memory_left, self._groups)])
        return Resources(
            cpu_percent=round(self._cpu_percent(), 1),
            memory_mb=round(available / 2**20),
            temperature_c=_temperature(),
        )

    def _cpu_percent(self) -> float:
        if self._quota is None:
            # psutil compares with this thread's last call, so the first must wait a moment.
            interval, self._sampled = (None if self._sampled else 0.1), True
            return psutil.cpu_percent(interval)
        cores, group = self._quota
        then, used_then = self._last_usage
        now, used = self._last_usage = time.monotonic(), _cpu_seconds(group)
        return min(100.0, 100 * (used - used_then) / (cores * max(now - then, 1e-3)))


def _groups_above(cgroups: Path, own: Path) -> Iterator[Path]:
    """This process's cgroups and their parents, of version 1 or 2."""
    for line in _text(own).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
            inner = Path(path.lstrip("/"))
            yield from (cgroups / controllers / level for level in (inner, *inner.parents))


def _text(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""


def _statistics(path: Path) -> dict[str, int]:
    return {key: int(value) for key, value in map(str.split, _text(path).splitlines())}


def _memory_left(group: Path) -> float:
    limit = _text(group / "memory.max") or _text(group / "memory.limit_in_bytes")
    if not limit.isdigit():
        return float("inf")
    # Cached files give way under pressure, so only anonymous memory counts as used.
    used = _statistics(group / "memory.stat")
    return max(0, int(limit) - used.get("anon", used.get("total_rss", 0)))


def _cpu_quota(group: Path) -> float | None:
    """In cores."""
    words = _text(group / "cpu.max").split() or [
        _text(group / f"cpu.cfs_{n}_us") for n in ("quota", "period")
    ]
    return int(words[0]) / int(words[1]) if words[0].isdigit() else None


def _cpu_seconds(group: Path) -> float:
    if microseconds := _statistics(group / "cpu.stat").get("usage_usec"):
        return microseconds / 1e6
    if nanoseconds := _text(group / "cpuacct.usage"):
        return int(nanoseconds) / 1e9
    return time.process_time()  # version 1, with the accounting in another hierarchy


def _temperature() -> float | None:
    if not hasattr(psutil, "sensors_temperatures"):  # only Linux and FreeBSD have it
        return None
    sensors = psutil.sensors_temperatures()
    readings = [reading.current for name in _CPU_SENSORS for reading in sensors.get(name, ())]
    return round(max(readings), 1) if readings else None
