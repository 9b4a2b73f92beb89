"""`fleetfit demo`."""

import signal
from functools import partial
from pathlib import Path
from typing import Any

import click

from fleetfit.cli.job_options import job_options
from fleetfit.cli.outputs import Outputs, output_options
from fleetfit.cli.progress import ProgressLine
from fleetfit.common.errors import InputError
from fleetfit.common.options import parse_options
from fleetfit.common.tables import read_table
from fleetfit.common.units import counted
from fleetfit.simulation.dealing_options import dealt, split_option
from fleetfit.simulation.demo_fleet import demo_fleet
from fleetfit.simulation.fleet_file import mixed_fleet
from fleetfit.simulation.synthetic import SYNTHETIC_TARGET, sensor_readings

_SYNTHETIC_ROWS = 40_000


@click.command()
@click.argument("file", type=Path, required=False)
@click.option("--devices", type=click.IntRange(1, 100), default=4, show_default=True, help="Agent processes.")
@split_option
@partial(job_options, required=False)
@output_options
def demo(file: Path | None, devices: int, split: str, fields: dict[str, Any], outputs: Outputs) -> None:
    """Start a broker, a coordinator and agents on this machine, deal FILE out to them, and train."""
    if file and "target" not in fields:
        raise InputError("say which column to predict: --target COLUMN")
    options = parse_options({"target": SYNTHETIC_TARGET} | fields)
    if options.min_devices > devices:
        raise InputError(f"--min-devices {options.min_devices} is more than --devices {devices}")
    table = read_table([file]) if file else sensor_readings(_SYNTHETIC_ROWS, options.seed)
    shards = dealt(table, mixed_fleet(devices), split, options)
    rows = f"{counted(table.rows, 'row')} of {file.name if file else 'synthetic sensor readings'}"
    click.echo(f"Dealing {rows} to {counted(devices, 'agent')} on this machine.", err=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with demo_fleet(shards) as client, ProgressLine() as progress:
        trained = client.follow(client.submit(options), progress)
    outputs.finish(
        trained,
        remark="" if file else "The readings are synthetic. To use yours: fleetfit demo FILE --target COLUMN",
    )
