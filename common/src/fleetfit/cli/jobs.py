"""`fleetfit train`, `attach`, `jobs` and `cancel`."""

import sys

import click

from fleetfit.cli.connection_options import operator_options
from fleetfit.cli.job_options import job_options
from fleetfit.cli.outputs import Outputs, echo_json, json_option, output_options
from fleetfit.cli.progress import ProgressLine
from fleetfit.client import Client
from fleetfit.common.connection import Connection
from fleetfit.common.logs import printable
from fleetfit.common.options import JobOptions
from fleetfit.common.public import JobState
from fleetfit.common.units import counted, duration, some_of


@click.command()
@job_options
@output_options
@operator_options
def train(connection: Connection, options: JobOptions, outputs: Outputs) -> None:
    """Train a model on the fleet, and write it to a file."""
    with Client(connection) as client:
        job = client.submit(options)
        click.echo(f"Job {job}", err=True)
        _follow(client, job, outputs)


@click.command()
@click.argument("job")
@output_options
@operator_options
def attach(connection: Connection, job: str, outputs: Outputs) -> None:
    """Follow a job, or fetch the model of one that is done."""
    with Client(connection) as client:
        _follow(client, job, outputs)


def _follow(client: Client, job: str, outputs: Outputs) -> None:
    try:
        with ProgressLine() as progress:
            trained = client.follow(job, progress)
    except KeyboardInterrupt:
        click.echo(
            f"\nThe job goes on: `fleetfit attach {job}` follows it, `fleetfit cancel {job}` stops it.",
            err=True,
        )
        sys.exit(1)
    outputs.finish(trained)


@click.command()
@json_option
@operator_options
def jobs(connection: Connection, as_json: bool) -> None:
    """List the jobs, oldest first."""
    with Client(connection) as client:
        states = client.jobs()
    if as_json:
        echo_json({"jobs": states})
        return
    if not states:
        click.echo("No jobs yet: `fleetfit train --target COLUMN` starts one.")
        return
    rows = [("JOB", "PHASE", "TARGET", "")]
    rows += [
        (state.job, state.phase, printable(state.options.target), printable(_outcome(state)))
        for state in states
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _outcome(state: JobState) -> str:
    if (result := state.result) is None:
        return state.message or ""
    words = [f"{counted(result.rounds, 'round')} in {duration(result.seconds)}"]
    if result.stopped_by == "stalled":
        words.append("did not converge")
    if result.missing_devices:
        words.append(f"without {some_of(result.missing_devices, 3)}")
    return ", ".join(words)


@click.command()
@click.argument("job")
@json_option
@operator_options
def cancel(connection: Connection, job: str, as_json: bool) -> None:
    """Stop a job that is queued or running."""
    with Client(connection) as client:
        client.cancel(job)
    if as_json:
        echo_json({"job": job, "phase": "cancelled"})
    else:
        click.echo(f"Cancelled job {job}.")
