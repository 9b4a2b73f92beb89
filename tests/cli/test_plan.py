from dataclasses import replace

import numpy as np
import pytest

from fleetfit.cli.plan import describe_plan
from fleetfit.cli.plan_picture import draw_plan
from fleetfit.coordinator.planning.planner import plan_job
from tests.coordinator.planning.fleets import device, random_devices, workload

PAIR = [device("slow", 20_000, gflops=0.1, mbit=100), device("fast", 0, gflops=8, mbit=100)]


def test_says_who_sends_what_and_what_that_saves():
    text = describe_plan(plan_job(PAIR, workload(collection_points=1)).summary)
    assert "fast  20,000 rows  the centre; gets 20,000 from slow" in text
    assert "With every row left in place" in text


def test_names_the_bottleneck_and_what_sharing_would_save():
    text = describe_plan(plan_job([replace(each, shares_rows=False) for each in PAIR], workload()).summary)
    assert "none to move" in text
    assert "Bottleneck: computing on slow." in text
    assert "With --share-rows on every device" in text


@pytest.mark.parametrize("count", [1, 400])
def test_any_fleet_fits_a_screen_and_a_picture(count, tmp_path):
    plan = plan_job(random_devices(np.random.default_rng(0), count), workload()).summary
    assert len(describe_plan(plan).splitlines()) < 20
    draw_plan(plan, tmp_path / "plan.png")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
