"""Pure functions from a fleet and a job to a plan."""
