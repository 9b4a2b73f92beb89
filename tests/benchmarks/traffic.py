"""Simulated traffic and rounds to a gradient norm of 1e-5, beside the baselines on the same splits.

python -m tests.benchmarks.traffic DATA_FOLDER [SEED]
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from fleetfit.common.options import JobOptions
from fleetfit.common.tables import Table
from fleetfit.simulation.fleet_file import mixed_fleet
from fleetfit.simulation.splits import deal
from fleetfit.simulation.virtual_fleet import VirtualFleet
from tests.benchmarks import baselines
from tests.benchmarks.datasets import TARGET, covtype_classes, covtype_seven, mnist_zero

TASKS = [(mnist_zero, 50), (covtype_seven, 40), (covtype_classes, 20)]
PENALTIES = [0.01, None]


def skewed_parts(labels, devices, seed):
    numbered = Table.from_columns({"row": np.arange(len(labels)), TARGET: labels})
    return [part.column("row").astype(int) for part in deal(numbered, "skewed", [1] * devices, TARGET, seed)]


def train(dataset, parts, share_rows, **options):
    table = dataset.table()
    specs = [replace(spec, share_rows=share_rows) for spec in mixed_fleet(len(parts))]
    fleet = VirtualFleet([(spec, table.take(part)) for spec, part in zip(specs, parts, strict=True)])
    trained = fleet.train(JobOptions(target=TARGET, model="logistic", holdout=0, **options))
    assert trained.result.converged
    return trained


def packet_bytes(dataset, parts):
    """What surrounds the values of a message, measured on fleetfit's own float32 rounds."""
    trained = train(dataset, parts, False, solver="dsvrg", l2=1, tolerance=1e-2)
    classes = dataset.labels.max() + 1
    values = (dataset.features.shape[1] + 1) * (1 if classes == 2 else classes)
    # A reply's loss is a float64 of 9 bytes. The baselines are charged for theirs as a value.
    return (trained.rounds[1].bytes - 9 * len(parts)) / (2 * len(parts) + 2) - 4 * values


def compare(dataset, parts, l2):
    problem = baselines.Problem(
        dataset.features, dataset.labels, parts, l2 or 0.5 / len(dataset.labels), packet_bytes(dataset, parts)
    )
    lbfgs, newton = baselines.lbfgs(problem), baselines.newton(problem)
    dsvrg = baselines.best_dsvrg(problem, min(lbfgs.bytes, newton.bytes))
    least = min(run.bytes for run in (lbfgs, newton, dsvrg) if run)
    in_place, shared = (
        train(dataset, parts, share, l2=l2, minimize="traffic").result for share in (False, True)
    )
    cells = [f"{dataset.name}, {len(parts)} devices", str(l2 or "default")]
    cells += [f"{run.bytes / 1e6:.3g} ({run.rounds})" for run in (lbfgs, newton)]
    cells.append(f"{dsvrg.bytes / 1e6:.3g} ({dsvrg.setting})" if dsvrg else "worse")
    for result in (in_place, shared):
        sent = result.bytes.rows + result.bytes.rounds
        cells += [f"{sent / 1e6:.3g} ({result.rounds})", f"**{sent / least:.2f}**"]
    allowed = 50 * (dataset.features.shape[1] + 1) + 4000
    cells.append(
        f"{max(in_place.bytes.setup, shared.bytes.setup) / len(parts) / 1e3:.1f} of {allowed / 1e3:.1f}"
    )
    print("| " + " | ".join(cells) + " |", flush=True)
    return in_place.rounds / lbfgs.rounds, shared.rounds / lbfgs.rounds


def main(folder, seed="0"):
    print("MB of rows and rounds, with rounds in brackets. Ratios are to the best baseline.\n")
    print("| Task | λ | L-BFGS | Newton | DSVRG | In place | Ratio | Shared | Ratio | Set-up, kB a device |")
    print("|---" * 10 + "|")
    ratios = []
    for load, devices in TASKS:
        dataset = load(folder)
        parts = skewed_parts(dataset.labels, devices, int(seed))
        ratios += [compare(dataset, parts, l2) for l2 in PENALTIES]
    in_place, shared = (geometric_mean(column) for column in zip(*ratios, strict=True))
    print(f"\nRounds against L-BFGS's, geometric mean: {in_place:.2f} in place, {shared:.2f} shared.")


if __name__ == "__main__":
    main(*sys.argv[1:])
