"""The `fleetfit` command. A subcommand's module is imported only to run it, so that help is instant."""

import json
import os
import sys
from importlib import import_module

import click

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.logs import printable
from fleetfit.common.version import __version__

# Each module holds a click command of the same name.
COMMANDS = {
    "demo": ("simulation.demo_command", "Train on a fleet of processes on this machine."),
    "coordinator": ("coordinator.command", "Run the service on the gateway."),
    "enroll": ("coordinator.broker.commands", "Write a join file for a device or a person."),
    "revoke": ("coordinator.broker.commands", "Withdraw a join file."),
    "agent": ("agent.command", "Run the service on a device."),
    "status": ("cli.status", "Show the devices, and what the round is waiting for."),
    "plan": ("cli.plan", "Show what train would do and cost."),
    "train": ("cli.jobs", "Train a model on the fleet."),
    "jobs": ("cli.jobs", "List the jobs."),
    "attach": ("cli.jobs", "Follow a job and fetch its model."),
    "cancel": ("cli.jobs", "Stop a job."),
    "predict": ("cli.predict", "Apply a model to a file."),
    "simulate": ("simulation.simulate_command", "Train on a virtual fleet."),
    "cost": ("coordinator.planning.cost_command", "Work out the best number of collection points."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"fleetfit.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="fleetfit %(version)s")
def _fleetfit() -> None:
    """Train a model on data that lies on many small devices."""


def main() -> None:
    # A device has other work to do, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _fleetfit()
    except FleetfitError as error:
        _fail(error)
    except ModuleNotFoundError as error:
        _fail(InputError(f"this needs {error.name}: install fleetfit with its extra, '.[coordinator]'"))
    except OSError as error:
        _fail(InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)))


def _fail(error: FleetfitError) -> None:
    click.echo(f"Error: {printable(str(error))}", err=True)
    if "--json" in sys.argv:
        click.echo(json.dumps({"error": str(error)}))
    sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
