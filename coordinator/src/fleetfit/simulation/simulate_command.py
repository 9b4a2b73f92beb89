"""`fleetfit simulate`."""

from pathlib import Path

import click

from fleetfit.cli.job_options import job_options
from fleetfit.cli.outputs import Outputs, output_options
from fleetfit.cli.progress import ProgressLine
from fleetfit.common.errors import InputError
from fleetfit.common.options import JobOptions
from fleetfit.common.tables import read_table
from fleetfit.simulation.dealing_options import dealt, split_option
from fleetfit.simulation.fleet_file import mixed_fleet, read_fleet
from fleetfit.simulation.virtual_fleet import VirtualFleet

_REMARK = "Times are simulated, from counted FLOPs and bytes."


@click.command()
@click.argument("file", type=Path)
@click.option(
    "--devices", type=click.IntRange(1, 10_000), help="This many devices of mixed speeds, sharing rows."
)
@click.option("--fleet", type=Path, metavar="FILE", help="The devices, as a TOML file.")
@split_option
@click.option("--sweep", "sweeping", is_flag=True, help="Also try a range of collection-point counts.")
@job_options
@output_options
def simulate(
    file: Path,
    devices: int | None,
    fleet: Path | None,
    split: str,
    sweeping: bool,
    options: JobOptions,
    outputs: Outputs,
) -> None:
    """Deal FILE out to a virtual fleet, and train on a virtual clock."""
    if (devices is None) == (fleet is None):
        raise InputError("describe the fleet with either --devices N or --fleet FILE")
    specs = read_fleet(fleet) if fleet else mixed_fleet(devices or 0)
    if options.min_devices > len(specs):
        raise InputError(f"--min-devices {options.min_devices} is more than the fleet's {len(specs)}")
    shards = dealt(read_table([file]), specs, split, options)
    if sweeping:
        from fleetfit.simulation.sweep import sweep

        swept = sweep(lambda: VirtualFleet(shards), options)
        outputs.finish(swept.planned, swept.as_json(), f"\n{swept.describe()}\n{_REMARK}")
    with ProgressLine() as progress:
        trained = VirtualFleet(shards).train(options, progress)
    outputs.finish(trained, remark=_REMARK)
