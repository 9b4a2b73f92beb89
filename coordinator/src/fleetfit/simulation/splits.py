"""Deals one table out to the devices of a demo or a simulation."""

from collections.abc import Sequence

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.errors import InputError
from fleetfit.common.summaries import FEW_VALUES
from fleetfit.common.tables import Table
from fleetfit.common.tables.cells import codes


def deal(table: Table, split: str, shares: Sequence[float], target: str, seed: int) -> list[Table | None]:
    """Every row goes to exactly one device, and rows keep their order. A share of 0 gives None."""
    holders = np.flatnonzero(np.array(shares) > 0)
    if not len(holders):
        raise InputError("no device has a share of the data: set `data` above 0 for one")
    if table.rows < len(holders):
        raise InputError(f"{table.rows:,} rows are too few for {len(holders):,} devices: use fewer devices")
    weights = np.array(shares, float)[holders]
    random = np.random.default_rng(seed)
    if split == "iid":
        owners = random.permutation(_in_order(table.rows, weights))
    elif split == "ordered":
        owners = _in_order(table.rows, weights)
    elif split == "skewed":
        owners = _skewed(table.column(target), weights, random)
    elif split.startswith("by:"):
        owners = _by_value(table.column(split[3:]), weights, split)
    else:
        raise InputError(f"--split {split}: use iid, skewed, ordered or by:COLUMN")
    ends = np.cumsum(np.bincount(owners, minlength=len(holders)))
    tables: list[Table | None] = [None] * len(shares)
    for holder, rows in zip(
        holders.tolist(), np.split(np.argsort(owners, kind="stable"), ends[:-1]), strict=True
    ):
        tables[holder] = shard = table.take(rows)
        if holder == holders[0]:
            shard.problems, shard.notes = table.problems, table.notes
    return tables


def _in_order(rows: int, weights: Floats) -> Integers:
    """The owner of each row, in runs of the weights' proportions, of at least one row."""
    ends = np.rint(np.cumsum(weights) / weights.sum() * (rows - len(weights))).astype(int)
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0) + 1)


def _skewed(target: Floats, weights: Floats, random: np.random.Generator) -> Integers:
    """Section VII-C of Valerio et al.: multinomial sizes, and a liking for each class from 0.15 to 0.85.

    With two classes the likings add up to 1, as there. A quantity is cut into its quarters.
    """
    values, groups = np.unique(codes(target), return_inverse=True)
    if len(values) > FEW_VALUES and np.isfinite(target).mean() > 0.5:
        groups = np.searchsorted(np.nanquantile(target, [0.25, 0.5, 0.75]), target)
    liking = random.uniform(0.15, 0.85, (groups.max() + 1, len(weights)))
    if len(liking) == 2:
        liking[0] = 1 - liking[1]
    odds = liking / liking.sum(axis=0) * weights
    owners = np.empty(len(target), np.intp)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    for rows, chances in zip(members, odds, strict=True):
        owners[rows] = random.choice(len(weights), len(rows), p=chances / chances.sum())
    # Chance must not leave a device with a share but without a row.
    sizes = np.bincount(owners, minlength=len(weights))
    for empty in np.flatnonzero(sizes == 0):
        owners[np.argmax(owners == sizes.argmax())] = empty
        sizes[sizes.argmax()] -= 1
    return owners


def _by_value(column: Floats, weights: Floats, split: str) -> Integers:
    """Neighbouring values stay together. With few values, each value has devices of its own."""
    _, first, groups = np.unique(codes(column), return_index=True, return_inverse=True)
    if len(first) == 1 and len(weights) > 1:
        raise InputError(f"--split {split}: the column is constant, or holds timestamps: try --split ordered")
    groups = np.argsort(np.argsort(column[first], kind="stable"))[groups]
    if len(first) >= len(weights):
        return _in_order(len(first), weights)[groups]
    owners = np.empty(len(column), np.intp)
    sizes = np.bincount(groups)
    value_of = _in_order(len(weights), sizes - 1 + 1e-9)
    for value, size in enumerate(sizes):
        devices = np.flatnonzero(value_of == value)[:size]
        owners[groups == value] = devices[_in_order(size, weights[devices])]
    return owners
