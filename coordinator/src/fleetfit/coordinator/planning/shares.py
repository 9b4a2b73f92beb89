"""From batch sizes to who works on which rows, moving as few as possible."""

from collections.abc import Iterator, Sequence

import numpy as np

from fleetfit.common.arrays import Integers
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.types import Share

_PORTIONS = 8  # in all the centres' batches together; each further sender costs messages
_CHOICES = 64  # senders compared for each portion, which bounds the work in a large fleet


def assign_shares(fleet: Fleet, batches: Integers, centres: Sequence[int]) -> tuple[list[Share], list[Share]]:
    """The shares that need no transfer, and those that do. `centres` choose their rows first."""
    lacking = dict(zip(fleet.names, (batches - fleet.placed).astype(int).tolist(), strict=True))
    settled, released = [], []
    for share in sorted(fleet.shares, key=lambda share: share.holder == share.owner):
        spare = (
            min(max(-lacking[share.holder], 0), share.rows)
            if fleet.shares_rows[fleet.index[share.owner]]
            else 0
        )
        lacking[share.holder] += spare
        settled.append(Share(share.owner, share.start, share.stop - spare, share.holder))
        released.append(Share(share.owner, share.stop - spare, share.stop, share.owner))

    loose = []
    for share in released:
        taken_back = min(lacking[share.owner], share.rows)
        lacking[share.owner] -= taken_back
        settled.append(Share(share.owner, share.start, share.start + taken_back, share.owner))
        if taken_back < share.rows:
            loose.append(Share(share.owner, share.start + taken_back, share.stop, share.owner))

    pool, moved = _Pool(fleet, loose), list[Share]()
    for centre in centres:
        moved += pool.take_balanced(
            centre, lacking.pop(fleet.names[centre]), max(_PORTIONS // len(centres), 2)
        )
    for holder, rows in lacking.items():
        moved += pool.take(holder, rows)
    return [share for share in settled if share.rows], moved


class _Pool:
    """Rows that are looking for a holder."""

    def __init__(self, fleet: Fleet, loose: list[Share]) -> None:
        self._fleet = fleet
        # Neighbours by name often hold alike rows.
        self._loose = [loose[index] for index in np.random.default_rng(0).permutation(len(loose))]
        self._left = np.array([share.rows for share in self._loose], dtype=int)
        self._excess = fleet.class_mix[[fleet.index[share.owner] for share in self._loose]] - fleet.pooled_mix
        self._next = 0

    def take(self, holder: str, rows: int) -> Iterator[Share]:
        while rows:
            if taken := min(int(self._left[self._next]), rows):
                rows -= taken
                yield self._cut(self._next, taken, holder)
            else:
                self._next += 1

    def take_balanced(self, holder: int, rows: int, portions: int) -> list[Share]:
        """Takes the portions that bring the holder's classes nearest to the fleet's."""
        fleet, portion = self._fleet, -(-rows // portions)
        excess = fleet.placed[holder] * (fleet.class_mix[holder] - fleet.pooled_mix)
        taken: dict[int, int] = {}
        left = self._left.copy()
        while rows:
            senders = np.flatnonzero(left)[:_CHOICES]
            sizes = np.minimum(left[senders], min(portion, rows))
            outcomes = excess + sizes[:, None] * self._excess[senders]
            # Among equals, as when there are no classes, draw on the sender that has the most left.
            best = np.lexsort((-left[senders], np.square(outcomes).sum(axis=1)))[0]
            sender, size, excess = int(senders[best]), int(sizes[best]), outcomes[best]
            taken[sender] = taken.get(sender, 0) + size
            left[sender] -= size
            rows -= size
        return [self._cut(sender, size, fleet.names[holder]) for sender, size in taken.items()]

    def _cut(self, index: int, rows: int, holder: str) -> Share:
        share = self._loose[index]
        start = share.stop - int(self._left[index])
        self._left[index] -= rows
        return Share(share.owner, start, start + rows, holder)
