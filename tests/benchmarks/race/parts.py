"""The parts of the race. Each gives rows of the table."""

import time
from contextlib import ExitStack

import numpy as np

from tests.benchmarks.race.meters import cpu_seconds, link_bytes, resident_mib
from tests.benchmarks.race.problem import DEVICES, PENALTIES, WITHIN
from tests.benchmarks.race.racers import Deployment, Fleetfit, Legacy
from tests.benchmarks.race.table import Figure, Row
from tests.benchmarks.race.tuning import BEST

_SETTLING_SECONDS, _IDLE_MINUTES = 10, 3  # a whole number of reports and of keepalives
_FEW_ROUNDS = {Legacy: 500, Deployment: 3}
_EASY_ROUNDS, _HARD_ROUNDS = 30, 300  # after which FedAvg is stopped


def idle(problem, data, kinds):
    """Every fleet at once, on links of its own. An agent has read its file; Flower's nodes have not."""

    def counters(racer):
        return np.array([(link_bytes(device), cpu_seconds(device)) for device in racer.devices])

    with ExitStack() as stack:
        racers = {kind: stack.enter_context(kind(problem, data, "1 Mbit/s")) for kind in kinds}
        time.sleep(_SETTLING_SECONDS)
        before = {kind: counters(racer) for kind, racer in racers.items()}
        time.sleep(60 * _IDLE_MINUTES)
        used = {
            kind: (counters(racer) - before[kind]).mean(axis=0) / _IDLE_MINUTES
            for kind, racer in racers.items()
        }
        memory = {kind: Figure(max(map(resident_mib, racer.devices))) for kind, racer in racers.items()}
    return [
        Row("Idle resident memory", "MiB", memory, most=50),
        Row("Idle traffic per minute", "KB", {k: Figure(used[k][0] / 1e3) for k in kinds}, most=1),
        Row("Idle CPU per minute", "s", {k: Figure(used[k][1]) for k in kinds}, most=0.05),
    ]


def trivial(problem, data, kinds):
    """Flower's nodes hand the weights back. An agent works out a gradient of 16 rows."""
    rounds, gathers = {}, {}
    for kind in kinds:
        with kind(problem, data, "loopback", few_rows=True) as racer:
            if kind is Fleetfit:
                # Small jobs are short, so there are several.
                runs = [racer.train() for _ in range(10)]
            else:
                runs = [racer.train({}, _FEW_ROUNDS[kind])]
        # The first round is left out, since it carries the set-up.
        rounds[kind] = Figure(1e3 * np.median(np.concatenate([np.diff(run.seconds[1:]) for run in runs])))
        gathered = [seconds for run in runs for seconds in run.gathers]
        gathers[kind] = Figure(1e3 * np.median(gathered)) if gathered else rounds[kind]
    return [
        Row("A gather with trivial work", "ms", gathers, share=0.5),
        Row("The whole round, with the step and its report", "ms", rounds),
    ]


def training(problem, data, kinds, link):
    """The deployment runtime is timed for a few rounds. It would need as many as legacy."""
    rows, runs = [], {}
    for penalty, l2 in PENALTIES.items():
        optimum = problem.optimum(penalty)
        with Fleetfit(problem, data, link) as racer:
            runs[Fleetfit] = racer.train(l2=l2)
        assert abs(runs[Fleetfit].objectives[-1] / optimum - 1) < 1e-3, "they solve different problems"
        settings = BEST[penalty, link] | {"l2": problem.l2(penalty)}
        with Legacy(problem, data, link) as racer:
            runs[Legacy] = racer.train(settings, _EASY_ROUNDS if l2 else _HARD_ROUNDS, penalty)
        if Deployment in kinds and Deployment not in runs:
            with Deployment(problem, data, link) as racer:
                runs[Deployment] = racer.train(settings, _FEW_ROUNDS[Deployment], penalty)
            begun = runs[Deployment].objectives
            np.testing.assert_allclose(begun, runs[Legacy].objectives[: len(begun)], rtol=0.01)
        times = _until_near(optimum, runs, lambda run: run.seconds)
        rows.append(Row(f"Time to within 1%, {link}, {penalty}", "s", times, share=0.2))
        if link != "loopback":
            totals = _until_near(optimum, runs, _kilobytes)
            rows.append(Row(f"Bytes per device to within 1%, {penalty}", "KB", totals))
        if l2 is None and link == "loopback":
            peaks = {kind: Figure(run.peak_mib) for kind, run in runs.items()}
            rows.insert(0, Row("Peak resident memory", "MiB", peaks, share=0.5))
        elif l2 is None:
            rows[:0] = _round_traffic(runs)
    return rows


def _round_traffic(runs):
    """The two differ where fleetfit finds that sending a Hessian will save time."""
    median = {kind: Figure(np.median(np.diff(_kilobytes(run)[1:]))) for kind, run in runs.items()}
    mean = {kind: Figure(_per_round(_kilobytes(run))) for kind, run in runs.items()}
    return [
        Row("Bytes per round and device, median", "KB", median, most=2.5),
        Row("Bytes per round and device, mean", "KB", mean, most=2.5),
    ]


def _kilobytes(run):
    return run.bytes / len(DEVICES) / 1e3


def _per_round(amounts):
    """Without the first round, which carries the set-up."""
    return np.diff(amounts[1:]).mean()


def _until_near(optimum, runs, amounts):
    figures, rounds = {}, {}
    for kind in (Fleetfit, Legacy):
        gaps = runs[kind].objectives / optimum - 1
        near = np.flatnonzero(gaps <= WITHIN - 1)
        last = rounds[kind] = near[0] if len(near) else len(gaps) - 1
        remark = f"{last} rounds" if len(near) else f"{np.nanmin(gaps):.1%} off after {last} rounds"
        figures[kind] = Figure(amounts(runs[kind])[last], remark, at_least=not len(near))
    if Deployment in runs:
        projected = _per_round(amounts(runs[Deployment])) * rounds[Legacy]
        figures[Deployment] = Figure(projected, "projected", figures[Legacy].at_least)
    return figures
