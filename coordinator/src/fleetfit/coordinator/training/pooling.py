"""The one place where the devices' replies are added up, so that masked sums could replace plain ones."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from fleetfit.common.arrays import Floats

T = TypeVar("T")


def pool(replies: Mapping[str, T], term: Callable[[T], Floats | float]) -> Floats:
    """Σ term(reply), in float64 and in name order, so the order of arrival cannot change a bit of it."""
    first, *others = sorted(replies)
    total = np.array(term(replies[first]), np.float64)
    for name in others:
        total += term(replies[name])
    return total
