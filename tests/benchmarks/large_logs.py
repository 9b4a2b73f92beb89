"""A real agent in a 200 MB cgroup, on logs of 100 MB and 1 GB: python -m tests.benchmarks.large_logs

Needs root and Mosquitto. The time runs from the agent's start, so it includes parsing.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from tests.fleet.harness import Fleet
from tests.fleet.limits import Cgroup


def write_log(path, megabytes):
    """The same 100,000 rows again and again. Gives the number of rows."""
    random = np.random.default_rng(0)
    readings = random.normal(size=(100_000, 12))
    frame = pd.DataFrame(100 + 30 * readings).round(2).add_prefix("sensor_")
    frame["time"] = pd.date_range("2025-01-01", periods=len(frame), freq="s")
    frame["mode"] = random.choice(["idle", "normal", "boost"], len(frame))
    frame["fault"] = (readings @ random.normal(size=12) + random.logistic(size=len(frame)) > 0).astype(int)
    header, _, body = frame.to_csv(index=False).encode().partition(b"\n")
    copies = round(megabytes / 10)
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[body] * copies])
    return copies * len(frame)


def train_in_200_mb(folder, megabytes):
    rows = write_log(folder / "log.csv", megabytes)
    with Cgroup("memory") as cgroup, Fleet(folder) as fleet:
        cgroup.limit_memory(200)
        fleet.broker().coordinator()
        start = time.monotonic()
        agent = psutil.Process(fleet.agent("pi", folder / "log.csv", wrapper=cgroup.wrapper).pid)
        result = fleet.train("--target", "fault")
        figures = {"Seconds": time.monotonic() - start, "Agent's CPU seconds": sum(agent.cpu_times()[:2])}
        time.sleep(2)
        figures["Idle MiB afterwards"] = agent.memory_info().rss / 2**20
    return rows, result, figures


def main():
    for megabytes in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            rows, result, figures = train_in_200_mb(Path(folder), megabytes)
            size = Path(folder, "log.csv").stat().st_size / 1e6
        if megabytes == 100:
            print("| MB | Rows | Rounds | " + " | ".join(figures) + " |\n" + "|---" * 6 + "|")
        measured = " | ".join(f"{figure:.1f}" for figure in figures.values())
        print(f"| {size:,.0f} | {rows:,} | {result['rounds']} | {measured} |")


if __name__ == "__main__":
    main()
