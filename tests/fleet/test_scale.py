import numpy as np
import pandas as pd
import psutil
import pytest

from fleetfit.model import load
from tests.benchmarks.datasets import TARGET, large_covtype
from tests.fleet.crowd import allow_many_sockets, start_crowd
from tests.fleet.harness import Fleet, needs_mosquitto
from tests.fleet.test_training import start_agents
from tests.pooled import assert_pooled, readings

pytestmark = [pytest.mark.slow, needs_mosquitto]


@pytest.mark.parametrize("count", [400, 1000])
def test_a_large_fleet_finishes_the_papers_covtype_job(tmp_path, real_data, count):
    dataset = large_covtype(real_data)
    frame = pd.DataFrame(dataset.features).add_prefix("x").assign(**{TARGET: dataset.labels})
    allow_many_sockets()
    with Fleet(tmp_path) as fleet:
        start_crowd(fleet.broker().coordinator(), dataset.table(), count)
        for layout in ([], ["--collection-points", count]):
            result = fleet.train("--target", TARGET, "--holdout", 0, "--l2", 0.01, *layout)
            assert (len(result["devices"]), result["rows_trained"]) == (count, 32_000)
            assert_pooled(load(tmp_path / "model.json"), [frame], TARGET, l2=0.01)


def memory_growth(fleet):
    """The jobs and rounds run, and each service's resident memory at the end over that after six jobs."""
    start_agents(fleet, {f"pi-{i}": readings(200, i, columns=20) for i in range(3)}, share_rows=True)
    fleet.await_ready(3)
    services = {name: psutil.Process(fleet.processes[name].pid) for name in ("coordinator", "pi-0", "pi-1")}
    rounds, resident = 0, []
    with fleet.client() as client:
        while (seed := len(resident)) < 100 or rounds < 2000:
            solver = ("accelerated", "dsvrg")[seed % 2]
            options = {"solver": solver, "collection_points": 2, "tolerance": 1e-7, "l2": 1e-5, "seed": seed}
            rounds += client.train(target="alarm", **options).result.rounds
            resident.append([process.memory_info().rss for process in services.values()])
    return len(resident), rounds, dict(zip(services, np.divide(resident[-1], resident[5]), strict=True))


def test_memory_stays_level_over_many_jobs(fleet):
    _, _, growth = memory_growth(fleet)
    assert max(growth.values()) < 1.1, growth
