"""The devices as arrays, and where their rows lie now."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.coordinator.planning.types import Device, Share, Workload

_USABLE_MEMORY = 0.8
_SLOWEST = 1e-3  # stands in for a rate of zero, which an offline device has


class Fleet:
    """Arrays have one entry per device, in name order."""

    def __init__(self, devices: Sequence[Device], workload: Workload, held: Iterable[Share] = ()) -> None:
        self.workload = workload
        self.devices = sorted(devices, key=lambda device: device.name)
        self.names = [device.name for device in self.devices]
        self.index = {name: index for index, name in enumerate(self.names)}

        self.rows = self._column("rows")
        self.total = int(self.rows.sum())
        self.online = self._column("flops") > 0
        self.shares_rows = self._column("shares_rows") > 0
        self.flops = np.maximum(self._column("flops"), _SLOWEST)
        self.uplink = np.maximum(self._column("uplink_bytes"), _SLOWEST)
        self.downlink = np.maximum(self._column("downlink_bytes"), _SLOWEST)
        self.latency = self._column("latency")
        self.burst = self._column("burst_bytes")
        # Each device packs only a small sample, so lean towards the fleet's mean.
        sampled = self._column("packed_row_bytes")
        self.mean_row_bytes = max(float(sampled @ self.rows) / self.total, 1)
        self.row_bytes = (sampled + self.mean_row_bytes) / 2

        self.shares = list(self._place(held))
        away = [share for share in self.shares if share.holder != share.owner]
        self._away_owner = np.array([self.index[share.owner] for share in away], dtype=int)
        self._away_holder = np.array([self.index[share.holder] for share in away], dtype=int)
        self._away_rows = np.array([share.rows for share in away], dtype=float)
        self._away_movable = self._away_rows * self.shares_rows[self._away_owner]

        at_home = self.rows - self._sum_by(self._away_owner, self._away_rows)
        self._guests = self._sum_by(self._away_holder, self._away_movable)
        self.placed = at_home + self._sum_by(self._away_holder, self._away_rows)
        self.immovable = self.placed - self._guests - at_home * self.shares_rows

        # A device streams its own rows from disk, so memory limits only what it is given.
        self.memory = self._column("memory_bytes")
        fitting = _USABLE_MEMORY * self.memory / (4 * (workload.shape.features + 1))
        self.capacity = np.floor(np.clip(fitting, np.maximum(self.rows, self.placed), self.total))
        self.capacity[~self.online] = 0

        self.class_mix = self._class_mix()
        self.pooled_mix = self.rows @ self.class_mix / max(self.total, 1)

    def flows(self, batches: Floats | Integers) -> tuple[Floats, Floats]:
        """The rows that each device sends and receives for these batches.

        A holder gives up others' rows before its own. Their owner takes them back or sends them anew.
        """
        surplus, lacking = np.maximum(self.placed - batches, 0), np.maximum(batches - self.placed, 0)
        dropped = np.minimum(surplus, self._guests)
        fraction = dropped / np.maximum(self._guests, 1)
        released = self._sum_by(self._away_owner, self._away_movable * fraction[self._away_holder])
        taken_back = np.minimum(released, lacking)
        sent, received = surplus - dropped + released - taken_back, lacking - taken_back
        if sent.sum() < 0.5:  # a rounding error in `fraction`: rows move whole
            return np.zeros_like(sent), np.zeros_like(received)
        return sent, received

    def _column(self, field: str) -> Floats:
        return np.array([getattr(device, field) for device in self.devices], dtype=float)

    def _sum_by(self, devices: Integers, values: Floats) -> Floats:
        return np.bincount(devices, values, len(self.names)).astype(float)

    def _class_mix(self) -> Floats:
        counts = np.zeros((len(self.names), max(len(device.class_counts) for device in self.devices)))
        for row, device in zip(counts, self.devices, strict=True):
            row[: len(device.class_counts)] = device.class_counts
        mix: Floats = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return mix

    def _place(self, held: Iterable[Share]) -> Iterator[Share]:
        """Every row once: with a device that holds a copy, or else with its owner."""
        copies = defaultdict[str, list[Share]](list)
        for share in held:
            holder = self.index.get(share.holder)
            if share.holder != share.owner and holder is not None and self.online[holder]:
                copies[share.owner].append(share)
        for owner in self.devices:
            position = 0
            for copy in sorted(copies[owner.name]) if owner.shares_rows or not owner.flops else []:
                start, stop = max(copy.start, position), min(copy.stop, owner.rows)
                if start < stop:
                    if position < start:
                        yield Share(owner.name, position, start, owner.name)
                    yield Share(owner.name, start, stop, copy.holder)
                    position = stop
            if position < owner.rows:
                yield Share(owner.name, position, owner.rows, owner.name)
