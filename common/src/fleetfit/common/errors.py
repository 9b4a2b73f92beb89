"""Failures that people read: one line that names the cause and the remedy."""


class FleetfitError(Exception):
    """The job failed, or the fleet could not be reached."""

    exit_status = 1


class InputError(FleetfitError):
    """Bad usage or input."""

    exit_status = 2


class BadMessageError(Exception):
    """A message that its receiver refuses."""
