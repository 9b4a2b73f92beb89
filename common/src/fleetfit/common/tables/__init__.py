"""From logs as they lie to columns of cells. docs/data.md has the rules."""

from fleetfit.common.tables.files import read_table
from fleetfit.common.tables.table import Table

__all__ = ["Table", "read_table"]
