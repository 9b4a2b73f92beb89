"""Who takes part in one job, whose rows count, and whose are missing."""

import logging
import math
import statistics
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec

from fleetfit.common.control import FEWEST_PRIVATE_ROWS, Agreed, Description, Segment
from fleetfit.common.events import Node
from fleetfit.common.public import DeviceState, Resources
from fleetfit.common.survey import Survey
from fleetfit.common.units import BYTES_PER_MBIT, some_of
from fleetfit.coordinator.planning.types import Device, Share
from fleetfit.coordinator.roster import Roster

log = logging.getLogger(__name__)

_MOST_DROPS = 20
_TIMED_SECONDS = 0.002  # a shorter task measures overhead, not speed
_UNMEASURED = {"gflops": 1.0, "uplink_mbit": 10.0, "downlink_mbit": 10.0, "latency_ms": 5.0}


@dataclass
class Member:
    boot: str
    shares_rows: bool
    survey: Survey | None
    held: list[Segment]
    present: bool = True
    agreed: Agreed | None = None  # what it has been told
    batch: tuple[Segment, ...] | None = None
    flops: float | None = None  # per second, on this job's own work
    fingerprint: int = field(init=False)

    def __post_init__(self) -> None:
        self.fingerprint = zlib.crc32(msgspec.msgpack.encode(self.survey))

    @property
    def rows(self) -> int:
        return self.survey.training_rows if self.survey else 0

    def observe(self, flops: float, seconds: float) -> None:
        if seconds >= _TIMED_SECONDS and flops > 0:
            # The mean of the times, so that a slowdown shows at once.
            self.flops = 2 / (seconds / flops + 1 / self.flops) if self.flops else flops / seconds


class Members:
    def __init__(self, node: Node, roster: Roster, pattern: str) -> None:
        self.all: dict[str, Member] = {}
        self.expected: set[str] = set()  # whose rows the model should have
        self.faults: dict[str, str] = {}
        self.too_small: set[str] = set()
        self._node = node
        self._roster = roster
        self._pattern = pattern
        self._barred: dict[str, str] = {}  # name: the boot that may not take part
        self._drops: dict[str, tuple[int, float]] = {}  # how often, and when last

    @property
    def present(self) -> list[str]:
        return sorted(name for name, member in self.all.items() if member.present)

    def wanted(self, name: str) -> bool:
        return fnmatchcase(name, self._pattern)

    def newcomers(self, urgently: bool) -> dict[str, DeviceState]:
        """Devices that could join. One that keeps dropping out waits ever longer, unless it is needed."""
        found = {}
        for name, state in self._roster.online():
            member = self.all.get(name)
            if (member and member.present and member.boot == state.boot) or self._barred.get(
                name
            ) == state.boot:
                continue
            drops, last = self._drops.get(name, (0, 0.0))
            if (
                self.wanted(name)
                and drops < _MOST_DROPS
                and (urgently or drops < 2 or self._node.now >= last + 2**drops)
            ):
                found[name] = state
        return dict(sorted(found.items()))

    def admit(self, name: str, state: DeviceState, description: Description, had_rows: bool) -> None:
        survey = description.survey
        self.all[name] = member = Member(state.boot, state.share_rows, survey, list(description.held))
        self.faults.pop(name, None)
        self.too_small.discard(name)
        if survey and survey.source_rows:
            self.expected.add(name)
        elif had_rows:
            self.drop(name, "it came back without its rows")
        else:
            self.expected.discard(name)
            if description.too_few_rows:
                self.too_small.add(name)
                self._barred[name], member.present = state.boot, False

    def drop(self, name: str, fault: str | None) -> None:
        """With a fault the device stays out until it restarts."""
        if name in self.all:
            self.all[name].present = False
        self._drops[name] = (self._drops.get(name, (0, 0.0))[0] + 1, self._node.now)
        entry = self._roster.entries.get(name)
        if fault:
            self.faults[name] = fault
            if entry and entry.state:
                self._barred[name] = entry.state.boot
        log.warning("going on without %s: %s", name, fault or "it is gone or has restarted")

    def drop_the_gone(self) -> None:
        for name in self.present:
            if self._roster.is_gone(name):
                self.drop(name, None)

    def edition(self, owner: str, layout: int) -> int:
        return (self.all[owner].fingerprint ^ layout) & 0xFFFFFFFF

    def held(self, layout: int) -> list[Share]:
        """The rows that lie on a present device other than their owner, in runs as long as can be."""
        runs: list[Share] = []
        for holder in self.present:
            for part in sorted(self.all[holder].held, key=lambda part: (part.owner, part.start)):
                if part.owner not in self.all or part.edition != self.edition(part.owner, layout):
                    continue
                start, stop = part.start, min(part.stop, self.all[part.owner].rows)
                if (
                    runs
                    and (runs[-1].owner, runs[-1].holder) == (part.owner, holder)
                    and runs[-1].stop >= start
                ):
                    earlier = runs.pop()
                    start, stop = earlier.start, max(stop, earlier.stop)
                runs.append(Share(part.owner, start, stop, holder))
        return runs

    def measured(
        self, names: Iterable[str], class_counts: dict[str, tuple[int, ...]], width: int
    ) -> dict[str, Device]:
        """For the planner. What is not yet measured is taken to be typical of the fleet.

        `width` is the outputs of the model's first layer.
        """
        entries = self._roster.entries
        known = {name: entries[name].resources if name in entries else Resources() for name in sorted(names)}
        typical = {
            key: statistics.median([getattr(r, key) for r in known.values() if getattr(r, key)] or [default])
            for key, default in _UNMEASURED.items()
        }
        devices = {}
        for name, resources in known.items():
            member = self.all[name]
            latency = typical["latency_ms"] if resources.latency_ms is None else resources.latency_ms
            devices[name] = Device(
                name=name,
                rows=member.rows,
                class_counts=class_counts.get(name, ()),
                shares_rows=member.shares_rows and member.present,
                packed_row_bytes=member.survey.packed_row_bytes if member.survey else 0.0,
                flops=(member.flops or 1e9 * (_gflops(resources, width) or typical["gflops"]))
                if member.present
                else 0.0,
                uplink_bytes=BYTES_PER_MBIT * (resources.uplink_mbit or typical["uplink_mbit"]),
                downlink_bytes=BYTES_PER_MBIT * (resources.downlink_mbit or typical["downlink_mbit"]),
                latency=latency / 1000,
                burst_bytes=resources.burst_bytes or 0.0,
                memory_bytes=math.inf if resources.memory_mb is None else resources.memory_mb * 2**20,
            )
        return devices

    def notes(self, missing: Iterable[str]) -> list[str]:
        notes = [f"{name} was left out: {fault}" for name, fault in self.faults.items()]
        if lost := sorted(set(missing) - set(self.faults)):
            notes.append(f"Lost during the job, or too late for it: {some_of(lost)}.")
        if self.too_small:
            notes.append(
                f"Sat out, since the sums of fewer than {FEWEST_PRIVATE_ROWS} training rows would give them "
                f"away (--share-rows lets them take part): {some_of(sorted(self.too_small))}."
            )
        absent = [
            name
            for name, entry in sorted(self._roster.entries.items())
            if entry.state
            and entry.state.rows != 0
            and self.wanted(name)
            and name not in self.expected | self.too_small
        ]
        if absent:
            notes.append(f"Not online in time to take part: {some_of(absent)}.")
        return notes


def _gflops(resources: Resources, width: int) -> float | None:
    """More outputs share each read of a row, so a row's time grows along the line through both tests."""
    if resources.gflops is None or resources.ten_class_gflops is None:
        return resources.gflops
    one, ten, width = 1 / resources.gflops, 10 / resources.ten_class_gflops, min(width, 10)
    return width / (one + (ten - one) * (width - 1) / 9)
