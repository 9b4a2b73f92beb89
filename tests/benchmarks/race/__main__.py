"""fleetfit beside Flower: `python -m tests.benchmarks.race DATA_FOLDER`. Needs root and Mosquitto."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import click

from tests.benchmarks.race import parts
from tests.benchmarks.race.problem import Problem
from tests.benchmarks.race.racers import Deployment, Fleetfit, Legacy, install_flower
from tests.benchmarks.race.table import print_table

PARTS = {
    "idle": parts.idle,
    "trivial": parts.trivial,
    "loopback": partial(parts.training, link="loopback"),
    "slow": partial(parts.training, link="1 Mbit/s"),
}


@click.command()
@click.argument("data_folder", type=click.Path(exists=True, file_okay=False))
@click.option("--part", "chosen", multiple=True, default=list(PARTS), type=click.Choice(PARTS))
@click.option("--legacy-only", is_flag=True, help="Leave out the deployment runtime, which takes long.")
def main(data_folder, chosen, legacy_only):
    install_flower()
    problem, rows = Problem(data_folder), []
    kinds = [Fleetfit, Legacy] if legacy_only else [Fleetfit, Legacy, Deployment]
    with tempfile.TemporaryDirectory() as folder:
        problem.write(Path(folder))
        for part in chosen:
            print(part, file=sys.stderr)
            rows += PARTS[part](problem, Path(folder), kinds)
    print_table(rows)


if __name__ == "__main__":
    main()
