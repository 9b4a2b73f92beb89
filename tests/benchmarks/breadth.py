"""Every command and model, on small and large generated inputs: `python -m tests.benchmarks.breadth`.

Real agents on Mosquitto, timed from outside. Beside them stands scikit-learn on the pooled rows, already
in memory, at the same tolerance.
"""

import json
import subprocess
import sys
import time
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from tests.fleet.harness import FLEETFIT, new_fleet

SHAPES = [(1_000, 5, 2), (100_000, 50, 8), (5_000_000, 5, 4), (20_000, 500, 4), (4_000, 5_000, 2)]
TARGETS = ("two", "five", "amount")
JOBS = {
    "logistic": ("two", {}, LogisticRegression(tol=1e-5, max_iter=10_000)),
    "5 classes": ("five", {"task": "classify"}, LogisticRegression(tol=1e-5, max_iter=10_000)),
    "linear": ("amount", {}, Ridge()),
    "svm": ("two", {"model": "svm"}, LinearSVC(tol=1e-5, dual=False)),
    "mlp": ("two", {"model": "mlp"}, None),
}


def generate(rows, columns):
    """Correlated readings, and the three targets."""
    random = np.random.default_rng(rows + columns)
    causes = random.normal(size=(rows, min(columns, 20)))
    readings = causes @ random.normal(size=(causes.shape[1], columns)) + random.normal(size=(rows, columns))
    scores = causes[:, :5] + random.gumbel(size=(rows, 5)) / 2
    targets = [scores[:, 0] > 0, scores.argmax(axis=1), scores[:, 1]]
    return np.round(np.column_stack([readings, *targets]), 2)


def write(path, values):
    names = [*(f"x{at}" for at in range(values.shape[1] - len(TARGETS))), *TARGETS]
    with path.open("w") as file:
        print(*names, sep=",", file=file)
        for block in np.array_split(values, 1 + values.size // 10**6):
            print(json.dumps(block.tolist(), separators=(",", ":"))[2:-2].replace("],[", "\n"), file=file)


def seconds(step, *arguments, **keywords):
    start = time.perf_counter()
    value = step(*arguments, **keywords)
    return time.perf_counter() - start, value


def command_seconds(fleet, command):
    return seconds(subprocess.run, command, cwd=fleet.folder, check=True, capture_output=True)[0]


def measure(fleet, rows, columns, devices):
    values = generate(rows, columns)
    for index, part in enumerate(np.array_split(values, devices)):
        write(fleet.folder / f"pi-{index}.csv", part)
    for index in range(devices):
        fleet.agent(f"pi-{index}", f"pi-{index}.csv")
    print(
        f"{rows:,} x {columns:,} on {devices} agents, ready in {seconds(fleet.await_ready, devices)[0]:.1f} s"
    )
    scaled = StandardScaler().fit_transform(values[:, :columns])
    with fleet.client() as client:
        for name, (target, options, peer) in JOBS.items():
            others = sorted({*TARGETS} - {target})
            took, trained = seconds(
                client.train, target=target, ignore=others, holdout=0 if peer else 0.2, **options
            )
            line = (
                f"  {name:10}{took:7.2f} s {trained.result.rounds:4} rounds, {trained.result.stopped_by:15}"
            )
            pooled = (
                peer is not None and seconds(peer.fit, scaled, values[:, columns + TARGETS.index(target)])[0]
            )
            print(line, f"scikit-learn {pooled:.2f} s" if pooled else "", flush=True)
    job, trained = ["--target", "two", "--ignore", "five,amount"], trained.result.job
    commands = {
        "--help": [FLEETFIT, "--help"],
        "status": fleet.command("status"),
        "jobs": fleet.command("jobs"),
        "attach": fleet.command("attach", trained),
        "plan": fleet.command("plan", *job),
        "train": fleet.command("train", *job),
        "predict": [FLEETFIT, "predict", "model.json", "pi-0.csv"],
        "demo": [FLEETFIT, "demo", "pi-0.csv", *job],
        "simulate": [
            FLEETFIT,
            "simulate",
            "pi-0.csv",
            "--devices",
            str(min(400, rows // devices // 50)),
            *job,
        ],
        "cost": [FLEETFIT, "cost", *map(str, ("--devices", devices, "--rows", rows, "--features", columns))],
    }
    print(
        " ",
        ", ".join(f"{name} {command_seconds(fleet, line):.2f}" for name, line in commands.items()),
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for shape in [SHAPES[int(index)] for index in sys.argv[1:]] or SHAPES:
        with new_fleet() as fleet:
            measure(fleet, *shape)
