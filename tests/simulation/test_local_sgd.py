"""Local SGD through the real coordinator and agents, on the virtual clock."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from fleetfit.agent.computing import network
from fleetfit.common.options import JobOptions
from fleetfit.common.public import Round
from fleetfit.common.tables import Table
from fleetfit.coordinator.training.local import team
from fleetfit.simulation.fleet_file import DeviceSpec
from fleetfit.simulation.virtual_fleet import VirtualFleet
from tests.benchmarks.deadline import BASELINE, Experiment

# Slow enough that small models keep them busy.
FAST, SLOW = 0.02, 0.004


def columns(features):
    return {f"x{at}": column for at, column in enumerate(features.T)}


def fleet(parts, gflops=(FAST, SLOW, FAST), share_rows=False, mbit=10):
    return VirtualFleet(
        [
            (
                DeviceSpec(f"d{k}", speed, mbit, mbit, 5, share_rows=share_rows),
                part and Table.from_columns({**columns(part[0]), "y": part[1]}),
            )
            for k, (part, speed) in enumerate(zip(parts, gflops, strict=True))
        ]
    )


def dealt(features, targets, count=3):
    return list(zip(np.array_split(features, count), np.array_split(targets, count), strict=True))


def checkerboard(rows=1800, seed=0):
    features = np.random.default_rng(seed).uniform(-1, 1, (rows, 3))
    return features, np.where(features[:, 0] * features[:, 1] > 0, "same", "different")


def mlp(hidden=(16,), **options):
    return JobOptions(target="y", model="mlp", hidden=hidden, **options)


def accuracy(trained):
    features, labels = checkerboard(seed=1)
    return np.mean(trained.model.predict(columns(features)) == labels)


def batches(finished):
    return {name: times.rows for name, times in finished.devices.items()}


def test_without_a_deadline_it_stops_by_itself_with_the_best_model_that_it_saw():
    trained = fleet(dealt(*checkerboard())).train(mlp())
    losses = [finished.details["loss"] for finished in trained.rounds]
    assert (trained.result.stopped_by, trained.result.converged) == ("no improvement", True)
    assert trained.result.metrics["log_loss"] == pytest.approx(min(losses), rel=1e-3)
    assert accuracy(trained) > 0.96


def test_devices_finish_together_and_the_job_ends_on_time():
    trained = fleet(dealt(*checkerboard(6000))).train(mlp(deadline=3))
    assert trained.result.stopped_by == "deadline"
    assert 2.7 < trained.result.seconds <= 3
    middle = trained.rounds[5]
    assert batches(middle)["d0"] > 3 * batches(middle)["d1"]
    assert max(times.waiting for times in middle.devices.values()) < 0.05 * middle.seconds
    assert middle.details["beta"] > 0 < middle.details["delta"]


def test_equal_batches_and_fixed_steps_are_obeyed():
    trained = fleet(dealt(*checkerboard())).train(mlp(deadline=3, allocation="equal", local_steps=5))
    assert len(set(batches(trained.rounds[2]).values())) == 1
    assert {finished.details["local_steps"] for finished in trained.rounds} == {5}


@pytest.mark.parametrize("slowed_at", [10, 17, 19])
def test_a_device_that_turns_five_times_slower_gets_less_and_makes_no_one_late(slowed_at):
    devices, before = fleet(dealt(*checkerboard(6000)), [SLOW] * 3), []

    def slow_down(update):
        if isinstance(update, Round) and update.elapsed >= slowed_at and not before:
            before.append(update)
            devices.hosts["d0"].cpu.rate /= 5

    trained = devices.train(mlp((32,), deadline=20), slow_down)
    assert 19 <= trained.result.seconds <= 21
    assert set(trained.result.device_metrics) == {"d0", "d1", "d2"}
    for adapted in trained.rounds[before[0].round + 2 :]:
        assert batches(adapted)["d0"] < batches(adapted)["d1"] / 3


def test_fast_devices_do_not_tilt_the_model():
    features = np.random.default_rng(0).normal(size=(3000, 2))
    targets = features[:, 0] * np.repeat([1.0, -2.0, 1.0], 1000) + features[:, 1]
    options = JobOptions(target="y", solver="local-sgd", holdout=0)
    trained = fleet(dealt(features, targets), (0.002, 0.0004, 0.002)).train(options)
    assert batches(trained.rounds[3])["d0"] > 3 * batches(trained.rounds[3])["d1"]
    # Weighting by batches would give the first feature a slope of 0.7 instead of 0.
    pooled = Ridge().fit(features, targets).predict(np.eye(2))
    np.testing.assert_allclose(trained.model.predict(columns(np.eye(2))), pooled, atol=0.05)


@pytest.mark.parametrize("l2", [1e-4, 0.1])
def test_a_linear_model_nears_the_pooled_optimum_from_sorted_rows(l2):
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [200, 500, 300])
    features = random.normal(size=(1000, 4)) + random.normal(size=(3, 4))[labels]
    options = JobOptions(target="y", model="logistic", solver="local-sgd", holdout=0, l2=l2)
    trained = fleet(dealt(features, labels), (0.002, 0.0004, 0.002)).train(options)
    scaled = (features - features.mean(0)) / features.std(0)
    peer = LogisticRegression(C=1 / (2000 * l2), tol=1e-8).fit(scaled, labels)
    optimum = log_loss(labels, peer.predict_proba(scaled)) + l2 * np.sum(peer.coef_**2)
    assert 0.9999 * optimum < trained.result.objective < 1.01 * optimum


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_regression_copes_with_badly_behaved_features(scale):
    random = np.random.default_rng(0)
    plain, flag = random.normal(size=(3, 2400)), random.random(2400) < 0.02
    spikes = (random.random((20, 2400)) < 0.002) * random.uniform(1, 255, (20, 2400))
    features = np.vstack(
        [1e6 * plain[0] + 1e9, 1e-4 * plain[1], plain[2], plain[2], flag, np.ones(2400), spikes]
    ).T
    targets = 500 + 40 * (np.abs(plain[0]) + plain[1] * plain[2] + 3 * flag)
    trained = fleet(dealt(features, targets), [0.2] * 3).train(mlp((32,), scale=scale, l2=0, deadline=1.5))
    assert trained.result.metrics["r2"] > 0.9


@pytest.mark.parametrize("longest_step", [0.5, 5, np.inf])
def test_it_recovers_from_a_rate_far_too_high(monkeypatch, longest_step):
    monkeypatch.setattr(network, "LONGEST_STEP", longest_step)
    monkeypatch.setitem(team._BOLDNESS, "squared", 300)
    monkeypatch.setattr(team, "_HIGHEST_RATE", 1000)
    features = np.random.default_rng(0).normal(size=(900, 3))
    trained = fleet(dealt(features, np.abs(features[:, 0]) + features[:, 1])).train(mlp())
    assert trained.result.metrics["r2"] > 0.97


@pytest.mark.parametrize("holdout", [0.2, 0])
def test_offloaded_rows_travel_once_though_sorted_by_class(holdout):
    features, labels = checkerboard(6000)
    order = np.argsort(labels)
    parts = [(features[order], labels[order]), None, None, None]
    trained = fleet(parts, (SLOW, FAST, FAST, SLOW), share_rows=True).train(mlp(deadline=5, holdout=holdout))
    last = batches(trained.rounds[10])
    assert last["d1"] > 3 * last["d3"] > 0
    assert 0.8 < trained.result.rows_moved / trained.result.rows_trained < 1
    assert accuracy(trained) > 0.96


def test_without_consent_no_row_is_offloaded():
    trained = fleet([checkerboard(), None, None]).train(mlp(deadline=1))
    assert trained.result.rows_moved == 0
    assert set(batches(trained.rounds[-1])) == {"d0"}


def test_training_goes_on_from_its_model_when_a_device_is_lost():
    devices = fleet(dealt(*checkerboard()), [0.0005] * 3)

    def lose(update):
        if isinstance(update, Round) and update.round == 12:
            devices.hosts["d1"].uplink.rate = 1e-9

    trained = devices.train(mlp(), lose)
    last_with, first_without = next(pair for pair in pairwise(trained.rounds) if "d1" not in pair[1].devices)
    assert first_without.details["loss"] < 1.5 * last_with.details["loss"] < trained.rounds[0].details["loss"]
    assert trained.result.missing_devices == ["d1"]
    assert accuracy(trained) > 0.96


def test_the_same_seed_gives_the_same_model():
    parts = dealt(*checkerboard(300))
    models = [fleet(parts).train(mlp(deadline=0.5, seed=seed)).model_json for seed in (1, 1, 2)]
    assert models[0] == models[1] != models[2]


def test_a_million_parameters_travel_compressed():
    trained = fleet(dealt(*checkerboard(600), 2), (2.4, 0.7)).train(mlp((1000, 1000), deadline=14))
    assert trained.rounds[1].bytes < 2 * 2 * 4e6 / 7
    assert trained.result.seconds <= 14
    assert accuracy(trained) > 0.7


@pytest.mark.slow
def test_on_the_papers_fleet_the_defaults_reach_96_percent_three_times_sooner(real_data):
    experiment = Experiment(real_data, "federated", seed=0)
    sooner = experiment.run(600, until_goal_or=60).to_goal
    # The benchmark's sweep finds 6 to be the baseline's best.
    assert experiment.run(600, until_goal_or=60, local_steps=6, **BASELINE).to_goal >= 3 * sooner < 60
