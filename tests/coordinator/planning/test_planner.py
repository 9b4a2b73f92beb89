from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fleetfit.common.errors import InputError
from fleetfit.coordinator.planning.planner import plan_job
from fleetfit.coordinator.planning.types import Share
from tests.coordinator.planning.fleets import device, random_devices, workload

UNEQUAL = [device(f"slow-{i}", 4800, gflops=0.2, mbit=50) for i in range(8)] + [
    device(f"fast-{i}", 4800, gflops=4, mbit=50) for i in range(2)
]


def check(plan, devices, job):
    """What holds for every plan."""
    batches = Counter()
    for owner in devices:
        own = sorted(share for share in plan.shares if share.owner == owner.name)
        assert [0] + [share.stop for share in own] == [share.start for share in own] + [owner.rows]
        for share in own:
            assert share.rows > 0
            assert owner.shares_rows or not owner.flops or share.holder == owner.name
            batches[share.holder] += share.rows
    assert batches == plan.summary.batches
    assert sorted(batches) == plan.summary.collection_points
    assert plan.centre is None or plan.centre in batches
    for each in devices:
        assert batches[each.name] <= max(each.rows, each.memory_bytes / (4 * job.shape.features))


@pytest.mark.parametrize("minimize", ["time", "traffic", "cost"])
@pytest.mark.parametrize("solver", ["accelerated", "dsvrg"])
def test_random_fleets_get_valid_plans_no_worse_than_staying(minimize, solver):
    random = np.random.default_rng(0)
    for _ in range(12):
        devices = random_devices(random, random.integers(1, 30), sharing=random.choice([0, 0.7, 1]))
        job = workload(*[(5, 1), (54, 1), (784, 10)][random.integers(3)], minimize=minimize, solver=solver)
        plan = plan_job(devices, job)
        check(plan, devices, job)
        chosen, staying = (
            {"time": each.seconds, "traffic": each.bytes.rows + each.bytes.rounds, "cost": each.cost}[
                minimize
            ]
            for each in (plan.summary.predicted, plan.summary.in_place)
        )
        assert chosen <= staying


@pytest.mark.parametrize("allocation", ["adaptive", "equal"])
def test_a_count_is_met_or_refused(allocation):
    random = np.random.default_rng(1)
    met = 0
    for _ in range(80):
        devices = random_devices(random, random.integers(1, 12))
        count = int(random.integers(1, len(devices) + 1))
        minimize = random.choice(["time", "traffic", "cost"])
        job = workload(54, 1, collection_points=count, allocation=allocation, minimize=minimize)
        try:
            plan = plan_job(devices, job)
        except InputError:
            continue
        check(plan, devices, job)
        assert len(plan.summary.batches) == count
        met += 1
    assert met > 30


@pytest.mark.parametrize(
    ("devices", "count", "reason"),
    [
        ([device("a", 100), device("b", 100)], 3, "at most 2"),
        ([device("a", 100, shares=False), device("b", 100, shares=False)], 1, "--share-rows"),
        ([device("a", 100, memory=1000), device("b", 100, memory=1000)], 1, "memory"),
    ],
)
def test_says_why_a_count_cannot_be_met(devices, count, reason):
    with pytest.raises(InputError, match=reason):
        plan_job(devices, workload(collection_points=count))


def test_a_heavy_model_goes_to_the_fast_devices():
    summary = plan_job(UNEQUAL, workload()).summary
    assert summary.batches["fast-0"] + summary.batches["fast-1"] > 0.6 * 48_000
    assert summary.centre.startswith("fast")


def test_a_light_model_behind_slow_links_stays():
    slow = [replace(each, uplink_bytes=125_000, downlink_bytes=125_000) for each in UNEQUAL]
    assert plan_job(slow, workload(54, 1)).summary.moves == []


def test_a_device_without_data_lends_its_processor():
    devices = [device("a", 20_000, gflops=0.1, mbit=100), device("idle", 0, gflops=8, mbit=100, shares=False)]
    assert plan_job(devices, workload()).summary.batches["idle"] > 15_000


def test_a_narrow_gateway_keeps_rows_in_place():
    devices = [device("a", 20_000, gflops=0.1, mbit=100), device("b", 20_000, gflops=8, mbit=100)]
    assert plan_job(devices, workload(54, 7, gateway_mbit=1000)).summary.moves
    assert not plan_job(devices, workload(54, 7, gateway_mbit=0.5)).summary.moves


def test_tells_what_sharing_would_save():
    summary = plan_job([replace(each, shares_rows=False) for each in UNEQUAL], workload()).summary
    assert summary.moves == []
    assert summary.if_shared.seconds < 0.7 * summary.predicted.seconds


def test_equal_allocation_gives_every_device_the_same_batch():
    devices = [device("a", 900, gflops=9), device("b", 300), device("c", 0)]
    assert plan_job(devices, workload(allocation="equal")).summary.batches == {"a": 400, "b": 400, "c": 400}


def test_the_centre_gets_a_mix_of_classes_like_the_fleets():
    devices = [device(f"d{i:02}", 100, class_counts=(100, 0) if i < 20 else (0, 100)) for i in range(40)]
    plan = plan_job(devices, workload(54, 1, collection_points=4, allocation="equal"))
    at_centre = [share for share in plan.shares if share.holder == plan.centre]
    assert sum(share.rows for share in at_centre if share.owner < "d20") == pytest.approx(500, abs=50)


def test_rows_that_have_moved_do_not_move_again():
    first = plan_job(UNEQUAL, workload(collection_points=2))
    again = plan_job(UNEQUAL, workload(collection_points=2), first.shares)
    assert sum(move.rows for move in again.summary.moves) < 0.1 * sum(
        move.rows for move in first.summary.moves
    )


def test_an_offline_owners_rows_stay_where_they_are():
    gone = replace(device("gone", 1000), flops=0, shares_rows=False, uplink_bytes=0, downlink_bytes=0)
    held = [Share("gone", 0, 700, "slow-0"), Share("gone", 700, 1000, "fast-1")]
    plan = plan_job([*UNEQUAL, gone], workload(), held)
    check(plan, [*UNEQUAL, gone], workload())
    assert [share for share in plan.shares if share.owner == "gone"] == held


def test_overlapping_copies_give_valid_plans():
    random = np.random.default_rng(2)
    for _ in range(20):
        devices = [replace(each, memory_bytes=np.inf) for each in random_devices(random, 6)]
        held = [
            Share(
                owner.name, *sorted(random.integers(0, owner.rows + 1, 2).tolist()), f"d{random.integers(7)}"
            )
            for owner in devices * 3
        ]
        check(plan_job(devices, workload(), held), devices, workload())


def test_a_near_deadline_is_not_spent_on_moving_rows():
    pair = [device("a", 50_000, gflops=0.1, mbit=1), device("b", 0, gflops=8, mbit=100)]
    assert plan_job(pair, workload()).summary.predicted.move_seconds > 40
    assert plan_job(pair, workload(deadline=40)).summary.predicted.move_seconds < 40
