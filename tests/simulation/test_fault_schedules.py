"""Whatever fails and whenever, a job ends in the optimum over the rows that it reports, or says why not."""

import random

import pytest

from fleetfit.common.errors import FleetfitError
from fleetfit.common.options import JobOptions
from tests.pooled import assert_pooled, readings
from tests.simulation.faults import FaultyFleet

LONGEST_SECONDS = 3600


def schedule_fault(fleet, chance, at):
    name = chance.choice(list(fleet.hosts))
    pause = chance.choice([0.5, 2, 6, 20, 45]) * chance.uniform(0.8, 1.2)
    faults = [
        lambda: fleet.kill(name),
        lambda: fleet.kill(name, will=False),
        lambda: fleet.kill(name, back_after=pause),
        lambda: fleet.kill(name, will=False, back_after=pause),
        lambda: fleet.freeze(name),
        lambda: fleet.freeze(name, pause),
        lambda: fleet.network.disconnect(fleet.hosts[name], pause),
        lambda: fleet.restart_coordinator(pause),
        lambda: fleet.network.restart_broker(pause),
        lambda: fleet.mangle(0.08),
    ]
    fleet.after(at, chance.choice(faults))


def run_schedule(seed):
    chance = random.Random(seed)
    count = chance.randint(2, 6)
    frames = {f"pi-{i}": readings(chance.choice([30, 200, 4000]), 10 * seed + i) for i in range(count)}
    shares = chance.random() < 0.6
    fleet = FaultyFleet(frames | ({"lender": None} if chance.random() < 0.3 else {}), share_rows=shares)
    fleet.network.random.seed(seed)
    options = JobOptions(
        target="alarm",
        holdout=0,
        l2=0.01,
        solver=chance.choice(["accelerated", "accelerated", "dsvrg"]),
        collection_points=chance.choice([None, 1, 2]) if shares else None,
        min_devices=chance.choice([1, 1, 1, count]),
    )
    job = fleet.client.submit(options, job="faulty")
    at = 0
    for _ in range(chance.randint(1, 6)):
        at += chance.choice([0.05, 0.5, 1.5, 8]) * chance.random()
        schedule_fault(fleet, chance, at)
    fleet.after(LONGEST_SECONDS, pytest.fail, f"schedule {seed} hangs")
    try:
        trained = fleet.client.follow(job)
    except FleetfitError as error:
        working = [name for name in frames if fleet.network.works(fleet.hosts[name])]
        needed = max(options.min_devices, options.collection_points or 1)
        assert len(working) < needed, f"{error}, though {working} work"
        assert "device" in str(error)
        return "failed"
    result = trained.result
    counted = [name for name in frames if name in result.devices]
    assert result.converged
    assert result.rows_trained == sum(len(frames[name]) for name in counted)
    assert not set(counted) & set(result.missing_devices)
    for name in frames.keys() - {*counted, *result.missing_devices}:
        assert any(name in note for note in result.notes), f"nothing says that {name} is left out"
    assert_pooled(trained.model, [frames[name] for name in counted], l2=0.01)
    fleet.wait(200)
    for name, host in fleet.hosts.items():
        if name in counted and fleet.network.works(host):
            assert fleet.machines[name].model == (job, trained.model_json)
    return "whole" if len(counted) == count else "partial"


@pytest.mark.parametrize("seed", range(40))
def test_a_fault_schedule(seed):
    run_schedule(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1000, 200))
def test_a_thousand_fault_schedules(first):
    assert {run_schedule(seed) for seed in range(first, first + 200)} == {"whole", "partial", "failed"}
