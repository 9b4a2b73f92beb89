"""Measured link rates and predicted round times, on real agents behind rate-limited links. Needs root.

python -m tests.benchmarks.links DATA_FOLDER
"""

import json
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from fleetfit.coordinator.store import Store
from tests.benchmarks import datasets
from tests.benchmarks.datasets import TARGET
from tests.fleet.harness import Fleet
from tests.fleet.limits import Namespaces

LINKS = {"a": (0.256, 1), "b": (1, 0.256), "c": (2, 10), "d": (20, 5), "e": (10, 20)}  # Mbit/s, up and down


@contextmanager
def limited_fleet(folder, dataset, links):
    """Gives the fleet, and its devices as `status` shows them."""
    header = ",".join([*(f"x{at}" for at in range(dataset.features.shape[1])), TARGET])
    parts = np.array_split(np.column_stack([dataset.features, dataset.labels]), len(links))
    with Namespaces() as namespaces, Fleet(folder, namespaces) as fleet:
        fleet.broker().coordinator()
        for (name, rates), rows in zip(links.items(), parts, strict=True):
            np.savetxt(folder / f"{name}.csv", rows, "%g", ",", header=header, comments="")
            namespaces.add(name, *rates)
            fleet.agent(name, folder / f"{name}.csv")
        yield fleet, fleet.await_ready(len(links))


def round_seconds(fleet, *options):
    """The mean round, as predicted and as measured."""
    options = ("--target", TARGET, "--task", "classify", *options)
    predicted = json.loads(fleet.run("plan", "--json", *options).stdout)["predicted"]["round_seconds"]
    job = fleet.train(*options)["job"]
    with closing(Store(fleet.folder / "coordinator" / "jobs.sqlite")) as store:
        return predicted, np.mean([each.seconds for each in store.history(job).rounds])


def show_rates(devices):
    print("| device | uplink set, measured (Mbit/s) | downlink set, measured |\n|---|---|---|")
    for device in devices:
        pairs = zip(LINKS[device["name"]], (device["uplink_mbit"], device["downlink_mbit"]), strict=True)
        cells = [f"{rate}, {measured} ({measured / rate - 1:+.0%})" for rate, measured in pairs]
        print(f"| {device['name']} | {' | '.join(cells)} |")


def show_rounds(fleet):
    print("\n| devices | solver | round predicted (ms) | measured | error |\n|---|---|---|---|---|")
    for only in ("[a-e]", "[c-e]", "[de]"):
        for solver in ("accelerated", "dsvrg"):
            options = ("--only", only, "--solver", solver, "--l2", 0.1, "--deadline", 20)
            predicted, measured = round_seconds(fleet, *options)
            cells = f"{predicted * 1000:.0f} | {measured * 1000:.0f} | {predicted / measured - 1:+.0%}"
            print(f"| {only} | {solver} | {cells} |", flush=True)


def main(data):
    with (
        tempfile.TemporaryDirectory() as folder,
        limited_fleet(Path(folder), datasets.mnist_digits(data, 5000), LINKS) as (fleet, devices),
    ):
        show_rates(devices)
        show_rounds(fleet)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
