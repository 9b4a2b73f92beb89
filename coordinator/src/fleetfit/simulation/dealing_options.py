"""What `demo` and `simulate` share: a file, dealt out to devices."""

from collections.abc import Sequence

import click

from fleetfit.common.options import JobOptions
from fleetfit.common.tables import Table
from fleetfit.simulation.fleet_file import DeviceSpec
from fleetfit.simulation.splits import deal

split_option = click.option(
    "--split",
    default="iid",
    show_default=True,
    help="How to deal the rows: iid, skewed, ordered or by:COLUMN.",
)


def dealt(
    table: Table, specs: Sequence[DeviceSpec], split: str, options: JobOptions
) -> list[tuple[DeviceSpec, Table | None]]:
    shards = deal(table, split, [spec.data for spec in specs], options.target, options.seed)
    return list(zip(specs, shards, strict=True))
