"""The experiment of Valerio, Passarella and Conti (Section VII), in simulation, with both solvers.

    python -m tests.benchmarks.paper DATA_FOLDER [TOLERANCE]...

The production coordinator and agents run it, but the paper's deliberately skewed choice of collection
points (Section VII-C) stands in for the planner's.
"""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.stats import entropy

from fleetfit.common.options import JobOptions
from fleetfit.coordinator.planning.planner import plan_job
from fleetfit.coordinator.planning.types import Share
from fleetfit.simulation.splits import deal
from fleetfit.simulation.virtual_fleet import VirtualFleet
from tests.benchmarks import datasets
from tests.benchmarks.datasets import TARGET
from tests.benchmarks.planner import alike
from tests.coordinator.planning.paper_tables import TABLES_V_TO_VII, TOLERANCES

GAMMAS = (1, 2, 3, 4, 5, 6, 7, 9, 12, 20, 50)
MU = 1e-4
# Table V, per tolerance: the best γ, its rounds, its cost in millions, and the predicted γ's overhead.
TABLE_V = {
    "covtype": [
        (6, 34, 1.91, 1.1),
        (6, 29, 1.82, 1.9),
        (6, 24, 1.76, 0),
        (5, 22, 1.66, 1.5),
        (1, 24, 1.05, 44.7),
    ],
    "mnist": [(3, 58, 12.06, 0), (3, 50, 10.68, 0), (3, 42, 9.27, 0), (3, 33, 8.14, 4.1), (2, 43, 7.09, 0)],
}


def skewed_plan(devices, workload, held=()):
    """The least balanced devices collect. Others send each class where much of it lies already."""
    random = np.random.default_rng(workload.options.seed)
    ranked = sorted(devices, key=lambda device: entropy(device.class_counts))
    points, senders = np.split(np.array(ranked), [workload.options.collection_points])
    shares = [Share(point.name, 0, point.rows, point.name) for point in points]
    attraction = np.array([point.class_counts for point in points]).T + 1e-9
    for sender in senders:
        start = 0
        for rows, weights in zip(sender.class_counts, attraction, strict=True):
            holder = random.choice(points, p=weights / weights.sum())
            shares += [Share(sender.name, start, start + rows, holder.name)] * (rows > 0)
            start += rows
    plan = plan_job(devices, workload)
    return replace(plan, shares=tuple(sorted(shares)), centre=plan.centre and points[0].name)


def dealt_by_class(dataset, count):
    """Each device's rows are in order of class, so that a class is one run of rows."""
    shards = deal(dataset.table(), "skewed", [1] * count, TARGET, 0)
    ordered = [shard.take(np.argsort(shard.column(TARGET), kind="stable")) for shard in shards]
    return list(zip(alike(count, 1, 10), ordered, strict=True))


def train_skewed(devices, options):
    with (
        patch("fleetfit.coordinator.assembly.plan_job", skewed_plan),
        patch("fleetfit.coordinator.job_training.replan", return_value=None),
    ):
        return VirtualFleet(devices).train(options).result


def paper_cost(result, features):
    """Eq. 16 with the measured rounds and rows, and the settings that reproduce the paper's tables."""
    points, parameters = len(result.collection_points), features + 1
    flops = 14 * parameters * result.rows_trained * (1 + 1 / points) * result.rounds
    traffic = 2 * parameters * (points - 1) * result.rounds + result.rows_moved * features
    return traffic + MU * len(result.devices) / points * flops


def compare(name, devices, features, tolerance, scale):
    def options(**chosen):
        common = {"target": TARGET, "l2": 0.01, "holdout": 0, "minimize": "cost", "mu": MU, "scale": scale}
        return JobOptions(tolerance=tolerance, **common, **chosen)

    def curve(solver):
        runs = {
            gamma: train_skewed(
                devices, options(solver=solver, collection_points=round(len(devices) / gamma))
            )
            for gamma in GAMMAS
        }
        assert all(run.converged for run in runs.values())
        return runs

    row = TOLERANCES.index(tolerance)
    gamma, rounds, cost, overhead = TABLE_V[name][row]
    cells = [name, f"{tolerance:.0e}", f"{gamma}, {rounds}, {cost:.2f}", f"{overhead:.0f}%"]

    textbook, accelerated = curve("dsvrg"), curve("accelerated")
    costs = {gamma: paper_cost(run, features) for gamma, run in textbook.items()}
    best, predicted = min(costs, key=costs.get), TABLES_V_TO_VII[name, 1][row]
    cells += [
        f"{best}, {textbook[best].rounds}, {costs[best] / 1e6:.2f}",
        f"{costs[predicted] / costs[best] - 1:.0%}",
    ]

    chosen = [min(runs.values(), key=lambda run: run.cost) for runs in (textbook, accelerated)]
    for run in (*chosen, VirtualFleet(devices).train(options()).result):
        cells.append(f"{len(devices) / len(run.collection_points):.0f}, {run.rounds}, {run.cost / 1e6:.2f}")
    print(f"| {' | '.join(cells)} |", flush=True)


def main(folder, tolerances):
    print("Triples: the best γ, its rounds, its cost in millions. Overhead: of the paper's predicted γ.")
    print("The last three columns price counted bytes and FLOPs; the others follow Eq. 16.\n")
    print("| data | ε | Table V | overhead | dsvrg | overhead | dsvrg, counted | accelerated | planned |")
    print("|---" * 9 + "|")
    mnist = datasets.mnist_zero(folder)
    for name, dataset, count, scale in (
        ("covtype", datasets.large_covtype(folder), 400, "standard"),
        ("mnist", replace(mnist, features=np.round(mnist.features / 255, 3)), 50, "none"),
    ):
        devices = dealt_by_class(dataset, count)
        for tolerance in tolerances:
            compare(name, devices, dataset.features.shape[1], tolerance, scale)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [float(word) for word in sys.argv[2:]] or TOLERANCES)
