"""Planning on real processes."""

import json

import numpy as np
import pytest

from tests.fleet.harness import eventually
from tests.fleet.limits import Cgroup, needs_cgroups
from tests.simulation.test_planning import long_job


def write_logs(folder, columns, names):
    for name, rows in zip(
        names, np.array_split(np.column_stack(list(columns.values())), len(names)), strict=True
    ):
        np.savetxt(folder / f"{name}.csv", rows, "%d", ",", header=",".join(columns), comments="")


def test_plan_says_what_train_will_do(fleet):
    write_logs(fleet.folder, long_job(900, features=4, classes=2)[0], "ab")
    for name in "ab":
        fleet.agent(name, f"{name}.csv", share_rows=name == "a")
    fleet.await_ready(2)
    options = ("--target", "y", "--holdout", 0, "--collection-points", 1)

    plan = json.loads(fleet.run("plan", *options, "--json", "--plot", "plan.svg").stdout)
    assert plan["moves"] == [{"sender": "a", "receiver": "b", "rows": 450}]
    assert "<svg" in (fleet.folder / "plan.svg").read_text()
    assert "gets 450 from a" in fleet.run("plan", *options).stdout
    assert fleet.train(*options)["rows_moved"] == 450


@pytest.mark.slow
@needs_cgroups
def test_a_device_slowed_for_real_during_a_job_gets_a_smaller_batch(fleet):
    write_logs(fleet.folder, long_job(30_000, features=300, classes=20)[0], "abc")
    with Cgroup("cpu") as group:
        try:
            for name in "abc":
                fleet.agent(
                    name, f"{name}.csv", share_rows=True, wrapper=group.wrapper if name == "a" else ()
                )
            fleet.await_ready(3)
            with fleet.client() as client:
                job = client.submit(target="y", task="classify", holdout=0, collection_points=3)
                before = eventually(lambda: (history := client.history(job)).rounds[2:] and history.plan)
                group.limit_cpu(0.04)
                trained = client.follow(job)
        finally:
            fleet.kill("a")
    assert trained.result.converged
    assert trained.plan.batches["a"] < before.batches["a"] / 2
