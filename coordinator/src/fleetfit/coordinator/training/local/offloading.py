"""Lending the rows of devices that share them to devices that have none."""

from collections import deque
from collections.abc import Mapping
from itertools import islice

import numpy as np

from fleetfit.common.arrays import Integers
from fleetfit.common.packing import PACK_FLOPS_PER_VALUE
from fleetfit.common.shape import ModelShape
from fleetfit.coordinator.planning.allocation import allocate
from fleetfit.coordinator.planning.types import Device, Share, Workload
from fleetfit.coordinator.training.local.schedule import round_rows

_BLOCKS_PER_DEVICE = 32  # on average, unless they would be too large
_LARGEST_BLOCK = 1024
_MOST_BLOCKS = 256  # for one device
_SMALLEST_LOT = 4  # blocks; fewer are no fair sample
_TYPICAL_STEPS = 4
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Offloading:
    """Each row's holder is settled at once. The rows follow a few at a time, so training need not wait."""

    def __init__(self, devices: Mapping[str, Device], workload: Workload, link_seconds: Mapping[str, float]):
        self._devices, self._workload = devices, workload
        self._equal = workload.options.allocation == "equal"
        self._due = _deal(devices, _quotas(devices, workload.shape, link_seconds, self._equal))
        lent = [share for shares in self._due.values() for share in shares]
        self.shares = [share for device in devices.values() for share in _kept(device, lent)]
        self.final_rows = _rows_by_holder([*self.shares, *lent])
        self.held_rows = np.array(list(self.final_rows.values()))  # in that order; right once `lend` has run

    def lend(self, seconds: float) -> bool:
        """Adds to `shares` what can be sent in about `seconds`, or a smallest lot. False when done."""
        due = {name: blocks for name, blocks in self._due.items() if blocks}
        if not due:
            return False
        owners = [self._devices[name] for name in sorted({block.owner for b in due.values() for block in b})]
        row_bytes = max(1.0, *(owner.packed_row_bytes for owner in owners))
        per_row = np.array([row_bytes / self._devices[name].downlink_bytes for name in due])  # C1
        lacking = np.array([sum(block.rows for block in blocks) for blocks in due.values()])
        outflow = min(self._workload.gateway_bytes / row_bytes, sum(map(self._rows_per_second, owners)))
        total = int(min(np.minimum(lacking, seconds / per_row).sum(), seconds * outflow))
        zeros = np.zeros(len(due))
        lots = allocate(total, zeros + 1 if self._equal else per_row, zeros, lacking)
        counts = [
            min(max(len(b) * lot // lack, _SMALLEST_LOT), len(b))
            for b, lot, lack in zip(due.values(), lots, lacking, strict=True)
        ]
        # They are sent in this order, which keeps every downlink busy.
        turns = [(at / count, name) for name, count in zip(due, counts, strict=True) for at in range(count)]
        self.shares += [due[name].popleft() for _, name in sorted(turns)]
        self.held_rows = np.array(list(_rows_by_holder(self.shares).values()))
        return True

    def _rows_per_second(self, owner: Device) -> float:
        packing = PACK_FLOPS_PER_VALUE * self._workload.shape.features / owner.flops
        return 1 / max(packing, owner.packed_row_bytes / owner.uplink_bytes)


def _quotas(
    devices: Mapping[str, Device], shape: ModelShape, link_seconds: Mapping[str, float], equal: bool
) -> dict[str, int]:
    """The rows for each device without any: its part of the work, and none if it would hold the rounds up."""
    pool = sum(device.rows for device in devices.values() if device.shares_rows)
    team = [device for device in devices.values() if device.shares_rows or not device.rows]
    if not pool:
        return {}
    work: Integers = np.ones(len(team), np.int64)
    if not equal:
        rows = round_rows(pool, len(team))
        per_row = np.array([_TYPICAL_STEPS * shape.gradient_flops / device.flops for device in team])
        # An owner is in every round anyway, so whoever answers no later than the owners costs nothing.
        unavoidable = max(link_seconds[device.name] for device in devices.values() if device.rows)
        fixed = np.array([max(link_seconds[device.name], unavoidable) for device in team])
        work = allocate(rows, per_row, fixed, np.full(len(team), rows))
    row_bytes = 4 * (shape.features + 1)
    return {
        device.name: int(min(pool * part, device.memory_bytes / 4 / row_bytes))
        for device, part in zip(team, work / work.sum(), strict=True)
        if not device.rows
    }


def _deal(devices: Mapping[str, Device], quotas: Mapping[str, int]) -> dict[str, deque[Share]]:
    """Blocks for each quota, in an order of which every stretch is spread evenly over the owners' files.

    A file may be sorted by class or by time, and each holder must still get a fair sample, from the start.
    """
    owners = [device for device in devices.values() if device.shares_rows]
    size = 1 + sum(owner.rows for owner in owners) // (_BLOCKS_PER_DEVICE * (len(quotas) + 1))
    size = min(size, _LARGEST_BLOCK)
    # Each owner keeps its first block, and so always has a batch.
    blocks = [
        (owner.name, start, min(start + size, owner.rows))
        for owner in owners
        for start in range(size, owner.rows, size)
    ]
    ranks = np.argsort(np.argsort(np.arange(len(blocks)) * _GOLDEN_RATIO % 1))
    spread = (blocks[rank] for rank in ranks)
    return {
        holder: deque(
            Share(owner, start, stop, holder)
            for owner, start, stop in islice(spread, min(quota // size, _MOST_BLOCKS))
        )
        for holder, quota in quotas.items()
    }


def _kept(owner: Device, lent: list[Share]) -> list[Share]:
    gone = sorted(share for share in lent if share.owner == owner.name)
    starts, stops = [0, *(share.stop for share in gone)], [*(share.start for share in gone), owner.rows]
    gaps = zip(starts, stops, strict=True)
    return [Share(owner.name, start, stop, owner.name) for start, stop in gaps if start < stop]


def _rows_by_holder(shares: list[Share]) -> dict[str, int]:
    rows = dict.fromkeys(sorted({share.holder for share in shares}), 0)
    for share in shares:
        rows[share.holder] += share.rows
    return rows
