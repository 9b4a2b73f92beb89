"""The planner against a sweep of collection-point counts, in simulation.

    python -m tests.benchmarks.planner DATA_FOLDER [tuned|untuned|targets]...

The planner's constants were set on the tuned combinations only.
"""

import logging
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from fleetfit.common.options import JobOptions
from fleetfit.common.tables import read_table
from fleetfit.coordinator.planning.planner import plan_job
from fleetfit.simulation.fleet_file import DeviceSpec, mixed_fleet
from fleetfit.simulation.splits import deal
from fleetfit.simulation.sweep import sweep
from fleetfit.simulation.synthetic import SYNTHETIC_TARGET, sensor_readings
from fleetfit.simulation.virtual_fleet import VirtualFleet
from tests.benchmarks import datasets
from tests.benchmarks.datasets import TARGET, Dataset, made_up, shrunk
from tests.coordinator.planning.fleets import random_devices, workload


def alike(count, gflops, mbit, latency_ms=10, name="pi", **rest):
    fields = {"share_rows": True} | rest
    return [DeviceSpec(f"{name}-{at}", gflops, mbit, mbit, latency_ms, **fields) for at in range(count)]


def scattered(count, seed):
    """Speeds from 0.1 to 5 GFLOP/s, uplinks from 0.5 to 50 Mbit/s, latencies from 2 to 50 ms."""
    random = np.random.default_rng(seed)
    draws = np.exp(random.uniform(np.log([0.1, 0.5, 2, 1]), np.log([5, 50, 50, 5]), (count, 4))).tolist()
    return [
        DeviceSpec(f"pi-{at}", gflops, mbit, 3 * mbit, latency, share_rows=True, data=data)
        for at, (gflops, mbit, latency, data) in enumerate(draws)
    ]


def two_speeds(mbit):
    return alike(8, 0.2, mbit, 5) + alike(2, 4, mbit, 5, name="fast")


FLEETS = {
    "4 mixed": mixed_fleet(4),
    "10 of two speeds": two_speeds(50),
    "10 on slow links": two_speeds(1),
    "20 scattered": scattered(20, 0),
    "50 alike": alike(50, 1, 10),
    "100 mixed": mixed_fleet(100),
    "400 alike": alike(400, 1, 5),
    "5 scattered": scattered(5, 1),
    "6 and a lender": alike(6, 0.3, 20) + alike(1, 8, 100, 1, name="server", data=0),
    "12, a third private": alike(8, 0.3, 10) + alike(4, 2, 10, name="private", share_rows=False),
    "30 mixed": mixed_fleet(30),
    "60 scattered": scattered(60, 2),
    "200 on radio": alike(200, 0.5, 0.25, 60),
    "400 mixed": mixed_fleet(400),
}

# Data set, fleet, split, objective.
COMBINATIONS = {
    "tuned": [
        ("Occupancy", "4 mixed", "ordered", "time"),
        ("Occupancy", "20 scattered", "ordered", "traffic"),
        ("Occupancy", "400 alike", "iid", "cost"),
        ("Covtype 7", "10 on slow links", "skewed", "time"),
        ("Covtype 7", "20 scattered", "skewed", "time"),
        ("Covtype 7", "50 alike", "skewed", "cost"),
        ("Covtype 7", "100 mixed", "skewed", "traffic"),
        ("Covtype 7", "400 alike", "skewed", "cost"),
        ("Covtype, 7 classes", "10 of two speeds", "iid", "time"),
        ("Covtype, 7 classes", "20 scattered", "skewed", "traffic"),
        ("Covtype, 7 classes", "100 mixed", "iid", "time"),
        ("Covtype, 7 classes", "60 scattered", "iid", "cost"),
        ("Covtype 2, 32,000 rows", "400 mixed", "skewed", "time"),
        ("MNIST 0", "4 mixed", "iid", "traffic"),
        ("MNIST 0", "20 scattered", "skewed", "time"),
        ("MNIST 0", "50 alike", "skewed", "cost"),
        ("MNIST 3, 5 or 8", "12, a third private", "iid", "cost"),
        ("MNIST 3, 5 or 8", "30 mixed", "iid", "time"),
        ("MNIST 3, 5 or 8", "4 mixed", "ordered", "traffic"),
        ("MNIST, 3,000 rows", "10 of two speeds", "iid", "time"),
        ("MNIST, 3,000 rows", "50 alike", "skewed", "traffic"),
    ],
    "untuned": [
        ("Air quality", "5 scattered", "ordered", "time"),
        ("Air quality", "60 scattered", "ordered", "traffic"),
        ("Air quality", "200 on radio", "ordered", "cost"),
        ("Pumps", "6 and a lender", "iid", "time"),
        ("Pumps", "30 mixed", "skewed", "cost"),
        ("Pumps", "400 mixed", "ordered", "traffic"),
        ("Covtype 2, 32,000 rows", "5 scattered", "skewed", "cost"),
        ("Covtype 2, 32,000 rows", "30 mixed", "ordered", "time"),
        ("Covtype 2, 32,000 rows", "200 on radio", "iid", "time"),
        ("Pumps", "400 mixed", "iid", "time"),
        ("Covtype 7, SVM", "60 scattered", "iid", "time"),
        ("Covtype 7, SVM", "200 on radio", "skewed", "traffic"),
        ("Covtype, 7 classes", "12, a third private", "skewed", "time"),
        ("MNIST 4 or 9", "6 and a lender", "skewed", "time"),
        ("MNIST 4 or 9", "30 mixed", "iid", "cost"),
        ("MNIST 4 or 9", "60 scattered", "skewed", "traffic"),
        # Tasks that no tuning has seen, with fleets and splits drawn at random.
        ("Covtype elevation", "10 of two speeds", "ordered", "traffic"),
        ("Covtype elevation", "200 on radio", "ordered", "cost"),
        ("Covtype elevation", "400 alike", "iid", "time"),
        ("Covtype, 3 classes", "5 scattered", "ordered", "time"),
        ("Covtype, 3 classes", "6 and a lender", "iid", "cost"),
        ("Covtype, 3 classes", "60 scattered", "skewed", "traffic"),
        ("MNIST 4, 7 or 9", "60 scattered", "ordered", "time"),
        ("MNIST 4, 7 or 9", "200 on radio", "ordered", "traffic"),
        ("MNIST 4, 7 or 9", "12, a third private", "ordered", "cost"),
        ("MNIST even or odd", "100 mixed", "skewed", "time"),
        ("MNIST even or odd", "50 alike", "iid", "traffic"),
        ("MNIST even or odd", "400 alike", "skewed", "cost"),
        ("Occupancy, SVM", "10 on slow links", "ordered", "traffic"),
        ("Occupancy, SVM", "400 mixed", "ordered", "time"),
        ("Occupancy, SVM", "50 alike", "ordered", "cost"),
    ],
}


def class_two(whole, rows=slice(None)):
    return Dataset(whole.name, whole.features[rows], (whole.labels[rows] == 1).astype(int))


def covtype_two(folder):
    return class_two(datasets.covtype_classes(folder, "covertype_100k.csv"), slice(0, 96_000, 3))


def even_or_odd(folder):
    digits = datasets.mnist_digits(folder, 10_000)
    return Dataset(digits.name, digits.features, digits.labels % 2)


def only(classes, whole):
    rows = np.isin(whole.labels, classes)
    return Dataset(whole.name, whole.features[rows], whole.labels[rows])


@cache
def task(folder, name):
    """The table, and the job's options."""
    if name == "Occupancy":
        return read_table(sorted((folder / "occupancy").glob("*.txt"))), {"target": "Occupancy"}
    if name == "Occupancy, SVM":
        table, options = task(folder, "Occupancy")
        return table, options | {"model": "svm"}
    if name == "Air quality":
        table = read_table([folder / "air_quality" / "AirQualityUCI.csv"])
        return table, {"target": "C6H6(GT)", "missing": ("-200",)}
    if name == "Pumps":
        return sensor_readings(40_000, 0), {"target": SYNTHETIC_TARGET}
    load, options = {
        "Covtype 7": (datasets.covtype_seven, {}),
        "Covtype 7, SVM": (datasets.covtype_seven, {"model": "svm"}),
        "Covtype 7, 32,000 rows": (datasets.large_covtype, {}),
        "Covtype 2, 32,000 rows": (covtype_two, {}),
        "Covtype, 7 classes": (datasets.covtype_classes, {}),
        "MNIST 0": (datasets.mnist_zero, {"l2": 0.01}),
        "Covtype, 3 classes": (lambda folder: only((0, 1, 4), datasets.covtype_classes(folder)), {}),
        "Covtype elevation": (datasets.covtype_classes, {"target": "x0", "task": "regress"}),
        "MNIST 4 or 9": (lambda folder: only((4, 9), datasets.mnist_digits(folder, 30_000)), {}),
        "MNIST 3, 5 or 8": (lambda folder: only((3, 5, 8), datasets.mnist_digits(folder, 15_000)), {}),
        "MNIST 4, 7 or 9": (lambda folder: only((4, 7, 9), datasets.mnist_digits(folder, 20_000)), {}),
        "MNIST even or odd": (even_or_odd, {}),
        "MNIST, 3,000 rows": (lambda folder: datasets.mnist_digits(folder, 3000), {"l2": 0.01}),
        "MNIST": (datasets.mnist_digits, {}),
        "MNIST in 49 pixels": (lambda folder: shrunk(datasets.mnist_digits(folder, 6000), 4), {}),
        "MNIST 0 in 196 pixels": (lambda folder: shrunk(datasets.mnist_zero(folder), 2), {}),
        "Covtype 2, SVM": (lambda folder: class_two(datasets.covtype_classes(folder)), {"model": "svm"}),
        "200 unrelated columns": (lambda _: made_up(12_000, 200, 0, 2), {}),
        "40 unrelated columns, 4 classes": (lambda _: made_up(8000, 40, 0, 4), {}),
        "120 related columns": (lambda _: made_up(10_000, 120, 10, 2), {}),
        "60 related columns, a quantity": (lambda _: made_up(10_000, 60, 8, 0), {"task": "regress"}),
    }[name]
    return load(folder).table(), {"target": TARGET, "task": "classify", **options}


def prepare(folder, name, specs, split, **options):
    table, defaults = task(folder, name)
    shards = deal(table, split, [spec.data for spec in specs], defaults["target"], 0)
    return list(zip(specs, shards, strict=True)), JobOptions(**defaults | options)


def run_sweep(folder, name, specs, split, minimize):
    devices, options = prepare(folder, name, specs, split, minimize=minimize)
    return sweep(lambda: VirtualFleet(devices), options, counts=8)


def compare(folder, half):
    print(f"\n| {half} | fleet | least | best count | planned count | above the best |\n" + "|---" * 6 + "|")
    overheads = []
    for name, fleet, split, minimize in COMBINATIONS[half]:
        swept = run_sweep(folder, name, FLEETS[fleet], split, minimize)
        overheads.append(max(swept.overhead, 0))  # beating the sweep makes up for no miss
        counts = f"{swept.best.collection_points} | {swept.own.collection_points}"
        print(f"| {name} | {fleet} | {minimize} | {counts} | {swept.overhead:z.1%} |", flush=True)
    print(f"\n{half}: mean {np.mean(overheads):.1%}, worst {max(overheads):.1%}")


def mnist_on_two_speeds(folder):
    """As planned, and with every row left in place."""
    devices, options = prepare(folder, "MNIST", two_speeds(50), "iid")
    private = [(replace(spec, share_rows=False), table) for spec, table in devices]
    return [VirtualFleet(fleet).train(options).result for fleet in (devices, private)]


def targets(folder):
    planned, in_place = mnist_on_two_speeds(folder)
    print(
        f"Ten-class MNIST: {planned.seconds:.1f} s moving {planned.rows_moved:,} rows, and "
        f"{in_place.seconds:.1f} s in place (simulated); converged: {planned.converged & in_place.converged}"
    )
    for name in ("Covtype 7", "Covtype 7, 32,000 rows"):
        devices, options = prepare(folder, name, two_speeds(1), "iid")
        print(f"{name} behind 1 Mbit/s: {VirtualFleet(devices).train(options).result.rows_moved} rows moved")

    for minimize in ("time", "traffic", "cost"):
        fleet, began = random_devices(np.random.default_rng(0), 5000), time.process_time()
        plan_job(fleet, workload(minimize=minimize))
        print(f"Planning 5,000 devices for {minimize}: {time.process_time() - began:.2f} s of CPU")

    task(folder, "Covtype 7, 32,000 rows")
    began = time.process_time()
    devices, options = prepare(folder, "Covtype 7, 32,000 rows", mixed_fleet(400), "skewed")
    result = VirtualFleet(devices).train(options).result
    print(
        f"Simulating 400 devices: {time.process_time() - began:.1f} s of CPU; converged: {result.converged}"
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # of devices whose rows all lack the target
    for part in sys.argv[2:] or [*COMBINATIONS, "targets"]:
        if part == "targets":
            targets(Path(sys.argv[1]))
        else:
            compare(Path(sys.argv[1]), part)
