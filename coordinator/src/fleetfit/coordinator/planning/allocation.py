"""Batches with which unequal devices finish together (Mohammad, Sorour and Hefeida).

A device with a batch of n > 0 rows needs `fixed_seconds + n * seconds_per_row`. One with no batch sits
the round out and needs nothing.
"""

import numpy as np

from fleetfit.common.arrays import Floats, Integers


def allocate(
    total: int,
    seconds_per_row: Floats,
    fixed_seconds: Floats,
    most_rows: Floats | Integers,
    least_rows: Floats | Integers | None = None,
) -> Integers:
    """Whole batches that add up to `total`, and of which the slowest finishes as early as possible."""
    least = np.zeros(len(most_rows)) if least_rows is None else np.ceil(least_rows).astype(float)
    most = np.minimum(np.floor(most_rows), total).astype(float)
    if (least > most).any() or not least.sum() <= total <= most.sum():
        raise ValueError(f"{total} rows do not fit batches of {least.sum():.0f} to {most.sum():.0f} in all")

    batches = np.floor(fractional_batches(total, seconds_per_row, fixed_seconds, most, least))
    while (leftover := total - int(batches.sum())) > 0:
        finish = np.where(batches < most, fixed_seconds + (batches + 1) * seconds_per_row, np.inf)
        first = np.argsort(finish, kind="stable")[:leftover]
        # A fast device may fit a second leftover row in before a slow one fits its first.
        second = np.where(batches + 1 < most, finish + seconds_per_row, np.inf).min()
        batches[first[(finish[first] <= second) & np.isfinite(finish[first])]] += 1
    return batches.astype(np.int64)


def fractional_batches(total: float, slope: Floats, fixed: Floats, most: Floats, least: Floats) -> Floats:
    """clip((t − fixed) / slope, least, most), at the time t where these add up to `total`."""
    # The sum is piecewise linear in t. It bends where a device starts or stops taking more rows.
    bends = np.concatenate([fixed + least * slope, fixed + most * slope])
    order = np.argsort(bends, kind="stable")
    rates = np.maximum(np.cumsum(np.concatenate([1 / slope, -1 / slope])[order]), 0)
    sums = least.sum() + np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(bends[order]))])
    seconds = np.interp(total, sums, bends[order])
    batches: Floats = np.clip((seconds - fixed) / slope, least, most)
    return batches
