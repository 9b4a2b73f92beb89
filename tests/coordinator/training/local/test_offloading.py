import math

import numpy as np
import pytest

from fleetfit.common.options import JobOptions
from fleetfit.common.shape import ModelShape
from fleetfit.coordinator.planning.types import Device, Workload
from fleetfit.coordinator.training.local.offloading import Offloading
from tests.coordinator.planning.fleets import HARD


def device(name, rows=0, shares=False, gflops=1.0, memory=math.inf):
    return Device(name, rows, (), shares, 100, gflops * 1e9, 1e7, 1e5, 0.01, memory)


def offloading(*devices, allocation="adaptive", **link_seconds):
    options = JobOptions(target="y", model="mlp", allocation=allocation)
    workload = Workload(options, ModelShape("softmax", 100, 10, (300,)), 0.0, 1e7, HARD)
    links = {d.name: link_seconds.get(d.name, 0.1) for d in devices}
    return Offloading({d.name: d for d in devices}, workload, links)


@pytest.mark.parametrize("seed", range(30))
def test_in_the_end_every_row_has_one_holder_and_private_rows_stay(seed):
    random = np.random.default_rng(seed)
    owners = [
        device(f"o{k}", int(10 ** random.uniform(0, 4.5)), random.random() < 0.7, random.uniform(0.1, 3))
        for k in range(random.integers(1, 4))
    ]
    helpers = [device(f"h{k}", gflops=random.uniform(0.1, 3)) for k in range(random.integers(8))]
    plan = offloading(*owners, *helpers, allocation=random.choice(["adaptive", "equal"]))
    while plan.lend(random.uniform(0, 1)):
        assert plan.held_rows.shape == (len(plan.final_rows),)
    assert plan.held_rows.tolist() == list(plan.final_rows.values())
    for owner in owners:
        shares = sorted(share for share in plan.shares if share.owner == owner.name)
        assert [row for share in shares for row in range(share.start, share.stop)] == list(range(owner.rows))
        assert owner.shares_rows or {share.holder for share in shares} == {owner.name}


def test_the_first_rows_lent_are_a_fair_sample_of_a_sorted_file():
    plan = offloading(device("gateway", 50_000, shares=True), *(device(f"h{k}") for k in range(4)))
    plan.lend(seconds=4)
    for k in range(4):
        rows = np.concatenate([np.arange(s.start, s.stop) for s in plan.shares if s.holder == f"h{k}"])
        assert 3500 < len(rows) <= 4000  # what its link carries in that time
        assert np.bincount(rows // 12_500, minlength=4).min() > len(rows) / 8


def test_rows_go_by_speed_within_memory_and_not_over_a_hopeless_link():
    helpers = device("fast", gflops=3), device("slow"), device("small", memory=2e6), device("far")
    rows = offloading(device("gateway", 60_000, shares=True), *helpers, far=100).final_rows
    assert rows["fast"] == pytest.approx(3 * rows["slow"], rel=0.05)
    assert 0 < rows["small"] * 404 < 2e6 / 2
    assert "far" not in rows
