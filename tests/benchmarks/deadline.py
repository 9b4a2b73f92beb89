"""The experiment of Mohammad, Sorour and Hefeida in the simulator: python -m tests.benchmarks.deadline DATA

Twenty devices train 784-300-124-60-10 on MNIST's 60,000 training images, of which they hold a fifth out.
Accuracy is on the 10,000 test images, which no device sees, for the model that the coordinator keeps after
each round. The baseline is the product with --allocation equal --compression none, at the --local-steps
with which it reaches 96% soonest. All seconds are simulated; the whole takes about 45 minutes of one core.
"""

import argparse
import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fleetfit.cli.pictures import BLUE, GREEN, GREY, ORANGE, picture
from fleetfit.common.options import JobOptions
from fleetfit.coordinator.job_log import JobLog
from fleetfit.coordinator.training.local.progress import Progress
from fleetfit.simulation.fleet_file import DeviceSpec
from fleetfit.simulation.virtual_fleet import VirtualFleet
from tests.benchmarks.datasets import TARGET, Dataset, mnist_digits

MODES = ("federated", "offloaded", "skewed")
GOAL = 0.96
SLOW_CLASSES = (8, 9)  # in the skewed mode only the slow devices hold these
BASELINE = {"allocation": "equal", "compression": "none"}
LOCAL_STEPS = (6, 3, 4, 8, 5, 2, 12, 1, 16)  # the likely ones first, so that the others are cut short


class Answered(BaseException):
    """Ends a run from inside the coordinator, which would take an Exception for a failed job."""


@dataclass
class Run:
    curve: list = field(default_factory=list)  # (seconds, accuracy)
    steps: list = field(default_factory=list)
    accuracy: float = 0.0  # of the model returned
    recall: float = 0.0
    seconds: float = 0.0
    megabytes: float = 0.0

    @property
    def to_goal(self):
        return next((seconds for seconds, accuracy in self.curve if accuracy >= GOAL), np.inf)


class Experiment:
    def __init__(self, folder, mode, seed):
        mnist = mnist_digits(folder, 70_000)
        self._labels = mnist.labels[60_000:]
        self._test = Dataset("test", mnist.features[60_000:], self._labels).table()
        self._seed = seed
        links = np.tile(np.linspace(2, 20, 10), 2).tolist()
        specs = [
            DeviceSpec(f"pi-{k:02}", 2.4 if k < 10 else 0.7, mbit, mbit, 10) for k, mbit in enumerate(links)
        ]
        rows = np.random.default_rng(seed).permutation(60_000)
        if mode == "skewed":
            fast = rows[~np.isin(mnist.labels[rows], SLOW_CLASSES)][:30_000]
            rows = np.concatenate([fast, rows[~np.isin(rows, fast)]])
        parts = np.split(rows, 20)
        if mode == "offloaded":
            specs.append(DeviceSpec("gateway", 2.4, 100, 100, 1, share_rows=True))
            parts = [None] * 20 + [rows]
        self._devices = [
            (spec, None if part is None else Dataset("", mnist.features[part], mnist.labels[part]).table())
            for spec, part in zip(specs, parts, strict=True)
        ]

    def run(self, deadline, until_goal_or=None, **options):
        """`until_goal_or`, in seconds, ends the run early."""
        run, keep, seen = Run(), JobLog.record, {}

        def record(log, finished):
            keep(log, finished)
            best, schema, shape = log.best, log.best.basis.schema, log.best.basis.shape
            if "features" not in seen:
                blocks = self._test.blocks([*map(self._test.find, schema.columns), -1])
                seen["features"] = np.vstack([schema.scaled(schema.raw(b)).T for b in blocks])
            if seen.get("weights") != best.weights:
                scores = shape.scores(np.frombuffer(best.weights).astype(np.float32), seen["features"])
                digits = np.array(schema.classes, int)[scores.argmax(axis=1)]
                seen.update(weights=best.weights, accuracy=np.mean(digits == self._labels))
            run.curve.append((finished.elapsed, seen["accuracy"]))
            run.steps.append(finished.details["local_steps"])
            if until_goal_or and (seen["accuracy"] >= GOAL or finished.elapsed >= until_goal_or):
                raise Answered

        job = JobOptions(
            target=TARGET,
            task="classify",
            model="mlp",
            hidden=(300, 124, 60),
            deadline=deadline,
            seed=self._seed,
            **options,
        )
        with patch.object(JobLog, "record", record), contextlib.suppress(Answered):
            trained = VirtualFleet(self._devices).train(job)
            columns = {name: self._test.column(name) for name in trained.model.columns}
            right = trained.model.predict(columns).astype(int) == self._labels
            run.accuracy, run.recall = right.mean(), right[np.isin(self._labels, SLOW_CLASSES)].mean()
            run.seconds = trained.result.seconds
            run.megabytes = (trained.result.bytes.rows + trained.result.bytes.rounds) / 1e6
        return run


def compare(experiment, mode, deadlines):
    """Prints a mode's lines of the table, and gives its runs at the longest deadline by name."""
    longest, sweep = max(deadlines), {}
    for steps in LOCAL_STEPS:
        soonest = min(sweep.values(), default=longest)
        sweep[steps] = experiment.run(longest, soonest, local_steps=steps, **BASELINE).to_goal
    best = min(sweep, key=sweep.get)
    times = [f"{steps}: {'later' if np.isinf(t) else f'{t:.1f} s'}" for steps, t in sorted(sweep.items())]
    print(f"{mode}: the baseline's time to {GOAL:.0%} by --local-steps: {', '.join(times)}", flush=True)

    with patch.object(Progress, "corrected_steps", lambda _, by_bound, worthwhile: by_bound):
        runs = {"bound alone": experiment.run(longest, longest)}
    show(mode, longest, "bound alone", runs["bound alone"])
    for deadline in sorted(deadlines):
        for name, options in (("baseline", {"local_steps": best, **BASELINE}), ("defaults", {})):
            runs[name] = experiment.run(deadline, **options)
            show(mode, deadline, name, runs[name])
    print(f"{mode}: the defaults reach {GOAL:.0%} {sweep[best] / runs['defaults'].to_goal:.1f} times sooner")
    return runs


def show(mode, deadline, name, run):
    line = f"{mode:10}{deadline:9.0f}  {name:12}{run.to_goal:9.1f}"
    line += (
        f"{run.accuracy:10.2%}{run.recall:12.2%}{run.seconds:8.1f}{run.megabytes:7.0f}"
        if run.seconds
        else " " * 37
    )
    print(line, "", *(f"{steps:.0f}" for steps in run.steps[:6]), flush=True)


def plot(runs_by_mode, path):
    with picture(path, 4 * len(runs_by_mode), 3.6) as figure:
        panels = figure.subplots(1, len(runs_by_mode), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (mode, runs) in zip(panels, runs_by_mode.items(), strict=True):
            axes.axhline(100 * GOAL, color=GREY, linewidth=0.8, linestyle=":")
            for name, colour in (("defaults", BLUE), ("bound alone", GREEN), ("baseline", ORANGE)):
                seconds, accuracy = np.array(runs[name].curve).T
                axes.plot(seconds, 100 * accuracy, ".-", color=colour, markersize=4, label=name)
            axes.set(title=mode, xscale="log", xlabel="simulated seconds", ylim=(88, 99))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        panels[0].set_ylabel("test accuracy, %")
        panels[0].legend(frameon=False, loc="lower right")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--deadlines", nargs="+", type=float, default=(300, 600))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("deadline.png"))
    arguments = parser.parse_args()
    print(
        "mode       deadline  run          s to 96%  accuracy  recall 8,9   ended     MB  first local steps"
    )
    runs = {
        mode: compare(Experiment(arguments.folder, mode, arguments.seed), mode, arguments.deadlines)
        for mode in arguments.modes
    }
    plot(runs, arguments.plot)


if __name__ == "__main__":
    main()
