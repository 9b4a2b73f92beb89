"""Deadlines on real processes."""

import time

import numpy as np
import pytest

from fleetfit.common.options import JobOptions
from fleetfit.common.public import Round
from tests.fleet.limits import Cgroup, needs_cgroups

pytestmark = pytest.mark.slow

DEADLINE = 20
CORES = 0.25  # for each agent, so that the machine's other work does not decide their speeds


def write_readings(path, seed, rows=4000):
    features = np.random.default_rng(seed).normal(size=(rows, 20))
    table = np.column_stack([features, features[:, 0] * features[:, 1] > 0])
    np.savetxt(path, table, "%.4g", ",", header=",".join([*(f"x{at}" for at in range(20)), "y"]), comments="")
    return path


def train(fleet, deadline, on_update=lambda update: None):
    """The job, and the seconds from submitting it to having its model."""
    options = JobOptions(target="y", model="mlp", hidden=(512, 256), deadline=deadline)
    with fleet.client() as client:
        began = time.monotonic()
        return client.follow(client.submit(options), on_update), time.monotonic() - began


def train_while_a_device_slows(fleet, slowed_at):
    """As `train`, and the failing device's batch over the other's: before, and in each round after."""
    with Cgroup("cpu") as steady, Cgroup("cpu") as failing:
        for seed, (name, group) in enumerate({"steady": steady, "failing": failing}.items()):
            fleet.agent(name, write_readings(fleet.folder / f"{name}.csv", seed), wrapper=group.wrapper)
        try:
            fleet.await_ready(2)
            steady.limit_cpu(CORES)
            failing.limit_cpu(CORES)
            shares, slowed_after = {}, []

            def watch(update):
                if isinstance(update, Round):
                    shares[update.round] = update.devices["failing"].rows / update.devices["steady"].rows
                    if update.elapsed >= slowed_at and not slowed_after:
                        failing.limit_cpu(CORES / 5)
                        slowed_after.append(update.round)

            trained, seconds = train(fleet, DEADLINE, watch)
        finally:
            fleet.kill("steady")
            fleet.kill("failing")

    before = np.median([share for number, share in shares.items() if number <= slowed_after[0]])
    return trained, seconds, before, [share for number, share in shares.items() if number > slowed_after[0]]


@needs_cgroups
def test_the_batch_of_a_device_that_turns_five_times_slower_adapts_within_three_rounds(fleet):
    trained, _, before, after = train_while_a_device_slows(fleet, DEADLINE / 2)
    assert trained.result.stopped_by == "deadline"
    assert trained.result.metrics["accuracy"] > 0.9
    assert min(after[:3]) < before / 2


def test_agents_without_data_train_on_the_rows_of_one_that_shares(fleet):
    fleet.agent("gateway", write_readings(fleet.folder / "all.csv", 0, rows=12_000), share_rows=True)
    fleet.agent("idle-1")
    fleet.agent("idle-2")
    fleet.await_ready(3)
    trained, _ = train(fleet, 8)
    assert 0 < trained.result.rows_moved < trained.result.rows_trained
    assert trained.result.collection_points == ["gateway", "idle-1", "idle-2"]
    assert trained.result.metrics["accuracy"] > 0.9
