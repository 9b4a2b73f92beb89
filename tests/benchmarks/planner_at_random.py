"""The planner against a sweep on fleets drawn at random, to show how often it misses by much.

    python -m tests.benchmarks.planner_at_random DATA_FOLDER

Seeds under 1,000 were used while tuning, with the same tasks.
"""

import logging
import sys
from pathlib import Path

import numpy as np

from fleetfit.simulation.fleet_file import mixed_fleet
from tests.benchmarks.planner import alike, run_sweep, scattered

SEEDS = range(1000, 1132)
TASKS = [
    "200 unrelated columns",
    "40 unrelated columns, 4 classes",
    "120 related columns",
    "60 related columns, a quantity",
    "MNIST in 49 pixels",
    "MNIST 0 in 196 pixels",
    "Covtype 2, SVM",
    "Occupancy",
    "Covtype 7",
    "Covtype, 7 classes",
    "Covtype 7, 32,000 rows",
]


def draw(seed):
    """The task, the fleet, the split and the objective."""
    random, name = np.random.default_rng(seed), TASKS[seed % len(TASKS)]
    draws = random.uniform(np.log([4, 0.1, 0.1, 2]), np.log([300, 4, 50, 80]))
    count, gflops, mbit, latency = np.exp(draws).tolist()
    count = int(count)
    fleets = [
        alike(count, gflops, mbit, latency),
        scattered(count, seed),
        mixed_fleet(count),
        alike(count, gflops / 2, mbit, latency) + alike(1 + count // 10, 8 * gflops, 4 * mbit, name="fast"),
    ]
    split = random.choice(["iid", "ordered"] + ["skewed"] * ("quantity" not in name))
    return name, fleets[random.integers(len(fleets))], str(split), ("time", "traffic", "cost")[seed % 3]


def main(folder):
    overheads = []
    for seed in SEEDS:
        name, fleet, split, minimize = draw(seed)
        swept = run_sweep(folder, name, fleet, split, minimize)
        overheads.append(max(swept.overhead, 0))
        if swept.overhead > 0.15:
            print(f"Seed {seed}: {name} on {len(fleet)} devices, {split}\n{swept.describe()}\n", flush=True)
    mean, misses = np.mean(overheads), sum(overhead > 0.15 for overhead in overheads)
    print(f"{len(overheads)} cases: mean {mean:.1%}, worst {max(overheads):.1%}, {misses} over 15%")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(Path(sys.argv[1]))
