"""Hints to glibc's allocator. With another they do nothing."""

import ctypes
from contextlib import suppress

import numpy as np


def keep_freed_memory() -> None:
    """Once it has seen a large block freed, it reuses smaller ones without page faults."""
    np.empty(1 << 23, np.uint8)


def return_freed_memory() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def share_one_heap() -> None:
    """Before any thread starts: the top of a thread's own heap cannot be returned."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(-8, 1)  # M_ARENA_MAX
