"""What the dashboard costs: `python -m tests.benchmarks.dashboard DATA_FOLDER [REPEATS]`.

Four agents train on Covtype with DSVRG, whose short rounds keep the coordinator busy. The dashboard is in
turn off, closed, and open in a Chromium on this same machine. Then the coordinator's memory is followed over
100 jobs, with the dashboard open.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

from tests.fleet.harness import Fleet, free_port
from tests.views.browser import open_page

AGENTS = 4
JOB = {"target": "Cover_Type", "task": "classify", "solver": "dsvrg", "l2": 1e-2}
SHORT_JOB = JOB | {"features": ["Elevation", "Slope"], "only": "pi-[01]", "l2": 1e-3}


def cpu_seconds(processes):
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def restart(fleet, address):
    if "coordinator" in fleet.processes:
        fleet.kill("coordinator")
    fleet.coordinator("--dashboard", address).await_ready(AGENTS)
    return psutil.Process(fleet.processes["coordinator"].pid)


def one_run(fleet, address, mode):
    coordinator = restart(fleet, "off" if mode == "off" else address)
    with fleet.client() as client:
        client.train(**SHORT_JOB)
        with open_page(f"http://{address}/") if mode == "open" else nullcontext():
            time.sleep(3)  # for the browser to finish starting
            browser = [each for each in psutil.Process().children(recursive=True) if "chrom" in each.name()]
            before = cpu_seconds([coordinator]), cpu_seconds(browser)
            result = client.train(**JOB).result
            used = cpu_seconds([coordinator]) - before[0], cpu_seconds(browser) - before[1]
    print(f"{mode}: {result.seconds:.2f} s", file=sys.stderr)
    return result.rounds, result.seconds, *used


def follow_memory(fleet, address):
    coordinator, rounds = restart(fleet, address), 0
    print("\njobs  rounds  coordinator MiB")
    with fleet.client() as client, open_page(f"http://{address}/"):
        for jobs in range(1, 101):
            rounds += client.train(**SHORT_JOB).result.rounds
            if jobs % 25 == 0:
                print(f"{jobs:4}  {rounds:6}  {coordinator.memory_info().rss / 2**20:15.1f}", flush=True)


def main(data, repeats=7):
    header, *rows = (Path(data) / "covtype/covertype_100k.csv").read_text().splitlines()
    address, runs = f"127.0.0.1:{free_port()}", defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        fleet.broker()
        for number in range(AGENTS):
            path = fleet.folder / f"{number}.csv"
            path.write_text("\n".join([header, *rows[number::AGENTS]]) + "\n")
            fleet.agent(f"pi-{number}", path)
        for _ in range(int(repeats)):
            for mode in ("off", "closed", "open"):
                runs[mode].append(one_run(fleet, address, mode))
        print("dashboard  rounds  median s   range s     against off  coordinator CPU s  browser CPU s")
        base = statistics.median(run[1] for run in runs["off"])
        for mode, figures in runs.items():
            rounds, seconds, coordinator, browser = map(statistics.median, zip(*figures, strict=True))
            spread = f"{min(run[1] for run in figures):.2f}-{max(run[1] for run in figures):.2f}"
            print(
                f"{mode:9}  {rounds:6.0f}  {seconds:8.2f}   {spread:11} {seconds / base - 1:+11.1%}"
                f"  {coordinator:17.2f}  {browser:13.2f}",
                flush=True,
            )
        follow_memory(fleet, address)


if __name__ == "__main__":
    main(*sys.argv[1:])
