"""Failures that people read: one line that names the cause and the remedy."""

import errno
import logging


class FleetfitError(Exception):
    """The job failed, or the fleet could not be reached."""

    exit_status = 1


class InputError(FleetfitError):
    """Bad usage or input."""

    exit_status = 2


class BadMessageError(Exception):
    """A message that its receiver refuses."""


def explain(error: Exception) -> str:
    """One line for a failure that a service outlives."""
    if isinstance(error, FleetfitError | BadMessageError):
        return str(error)
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return "the disk is full: free some space, or choose another --state folder"
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError):
        return "out of memory: use fewer columns or a smaller model"
    # A bug's own text may quote a row, so it goes only to the local log.
    logging.getLogger(__name__).error("internal error", exc_info=error)
    return f"internal error ({type(error).__name__}): see the log"
