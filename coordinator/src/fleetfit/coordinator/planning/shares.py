"""From batch sizes to who works on which rows, moving as few as possible."""

from collections import deque
from dataclasses import replace

import numpy as np

from fleetfit.common.arrays import Integers
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.types import Share

_CENTRE_PORTIONS = 16
_CENTRE_CHOICES = 64  # senders compared for each portion, which bounds the work in a large fleet


def assign_shares(fleet: Fleet, batches: Integers, centre: int | None) -> tuple[list[Share], list[Share]]:
    """The shares that need no transfer, and those that do."""
    lacking = dict(zip(fleet.names, (batches - fleet.placed).astype(int).tolist(), strict=True))
    settled, released = [], []
    for share in sorted(fleet.shares, key=lambda share: share.holder == share.owner):
        spare = max(-lacking[share.holder], 0) if fleet.shares_rows[fleet.index[share.owner]] else 0
        kept, given = _cut(share, share.rows - spare)
        lacking[share.holder] += given.rows
        settled.append(kept)
        released.append(given)

    loose: deque[Share] = deque()
    for share in released:
        back, rest = _cut(share, lacking[share.owner])
        lacking[share.owner] -= back.rows
        settled.append(replace(back, holder=share.owner))
        if rest.rows:
            loose.append(rest)

    moved: list[Share] = []
    if centre is not None and 0 < lacking[fleet.names[centre]] < sum(share.rows for share in loose):
        moved, loose = _fill_centre(fleet, centre, lacking.pop(fleet.names[centre]), list(loose))
    for holder, rows in lacking.items():
        while rows > 0:
            taken, rest = _cut(loose.popleft(), rows)
            moved.append(replace(taken, holder=holder))
            rows -= taken.rows
            if rest.rows:
                loose.appendleft(rest)
    return [share for share in settled if share.rows], moved


def _cut(share: Share, rows: int) -> tuple[Share, Share]:
    """The first `rows`, or as many as there are, and the rest."""
    middle = share.start + min(max(rows, 0), share.rows)
    return (
        Share(share.owner, share.start, middle, share.holder),
        Share(share.owner, middle, share.stop, share.holder),
    )


def _fill_centre(
    fleet: Fleet, centre: int, wanted: int, loose: list[Share]
) -> tuple[list[Share], deque[Share]]:
    """The centre's rows stand in for everyone's: take portions that bring its classes nearest the fleet's."""
    offered = np.array([share.rows for share in loose])
    excess_per_row = fleet.class_mix[[fleet.index[share.owner] for share in loose]] - fleet.pooled_mix
    excess = fleet.placed[centre] * (fleet.class_mix[centre] - fleet.pooled_mix)
    portion = -(-wanted // _CENTRE_PORTIONS)
    left = offered.copy()
    shuffled = np.random.default_rng(0).permutation(len(loose))
    while wanted:
        senders = shuffled[left[shuffled] > 0][:_CENTRE_CHOICES]
        rows = np.minimum(left[senders], min(portion, wanted))
        outcomes = excess + rows[:, None] * excess_per_row[senders]
        # Among equals, as when there are no classes, draw on the sender that has given the least.
        best = np.lexsort((-left[senders] / offered[senders], np.square(outcomes).sum(axis=1)))[0]
        excess = outcomes[best]
        left[senders[best]] -= rows[best]
        wanted -= int(rows[best])
    halves = [_cut(share, rows) for share, rows in zip(loose, (offered - left).tolist(), strict=True)]
    return (
        [replace(taken, holder=fleet.names[centre]) for taken, _ in halves if taken.rows],
        deque(rest for _, rest in halves if rest.rows),
    )
