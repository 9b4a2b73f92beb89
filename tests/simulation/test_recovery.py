"""One fault at a time, at a known point of a job, on the virtual clock."""

import json
import logging
import random

import msgspec
import numpy as np
import pytest

from fleetfit.common import control, wire
from fleetfit.common.convex_work import Sums
from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.events import Publish
from fleetfit.common.options import JobOptions
from fleetfit.common.public import Round
from fleetfit.common.quantise import FLOAT32, encode
from fleetfit.common.topics import Topics
from tests.pooled import assert_pooled, readings
from tests.simulation.faults import FaultyFleet

FRAMES = {f"pi-{index}": readings(300, index) for index in range(1, 5)}
TOPICS = Topics()


def train(fleet, fault=None, at_round=2, **options):
    pending = [fault] if fault else []

    def on_update(update):
        if isinstance(update, Round) and update.round >= at_round and pending:
            pending.pop()()

    return fleet.train(JobOptions(**{"target": "alarm", "holdout": 0.0} | options), on_update)


def without(*names):
    return [frame for name, frame in FRAMES.items() if name not in names]


@pytest.mark.parametrize(("fault", "limit"), [("kill", 5), ("freeze", 15)])
def test_a_job_goes_on_without_a_device(fault, limit):
    undisturbed = train(FaultyFleet(FRAMES)).result.seconds
    fleet = FaultyFleet(FRAMES)
    trained = train(fleet, lambda: getattr(fleet, fault)("pi-2"))
    assert (trained.result.missing_devices, trained.result.exit_status) == (["pi-2"], 3)
    assert trained.result.seconds - undisturbed < limit
    assert_pooled(trained.model, without("pi-2"))
    assert json.loads(fleet.network.retained[TOPICS.device("pi-2", "state")])["state"] == "lost"


def test_a_busy_device_is_waited_for():
    fleet = FaultyFleet(FRAMES)
    trained = train(fleet, lambda: setattr(fleet.hosts["pi-2"].cpu, "rate", 50))
    assert max(record.seconds for record in trained.rounds) > 100
    assert trained.result.missing_devices == []


def test_the_rows_of_a_lost_collection_point_are_placed_again():
    fleet = FaultyFleet(FRAMES, share_rows=True)
    options = {"collection_points": 2, "solver": "dsvrg", "l2": 0.01}
    centre = fleet.client.plan(target="alarm", holdout=0, **options).collection_points[0]
    trained = train(fleet, lambda: fleet.kill(centre), **options)
    assert trained.result.missing_devices == [centre]
    assert_pooled(trained.model, without(centre), l2=0.01)


def test_an_owner_whose_rows_have_all_moved_is_not_missed():
    fleet = FaultyFleet(FRAMES, share_rows=True)
    options = {"collection_points": 2, "solver": "dsvrg", "l2": 0.01}
    points = fleet.client.plan(target="alarm", holdout=0, **options).collection_points
    owner = min(FRAMES.keys() - set(points))
    trained = train(fleet, lambda: fleet.kill(owner), **options)
    assert trained.result.missing_devices == []
    assert_pooled(trained.model, without(), l2=0.01)


def test_a_new_device_joins_a_running_job():
    fleet = FaultyFleet(FRAMES, gflops=1e-4)
    fleet.kill("pi-4")
    fleet.wait(5)
    trained = train(fleet, lambda: fleet.start_agent("pi-4"))
    assert trained.result.devices == list(FRAMES)
    assert_pooled(trained.model, without())


def test_a_restarted_coordinator_repeats_at_most_one_round():
    fleet = FaultyFleet(FRAMES, gflops=1e-5)
    trained = train(fleet, lambda: fleet.after(0.1, fleet.restart_coordinator, 5), at_round=4)
    numbers = [json.loads(m.payload)["round"] for m in fleet.network.published if m.topic.endswith("/round")]
    assert len(numbers) - len(set(numbers)) <= 1
    assert trained.rounds[4].objective <= trained.rounds[2].objective
    assert_pooled(trained.model, without())


def test_a_job_trains_on_the_rows_that_were_there_when_it_began():
    fleet = FaultyFleet(FRAMES, gflops=1e-5)
    machine = fleet.machines["pi-1"]

    def grow_and_restart():
        machine.table = machine.table.take(np.arange(400) % 300)
        fleet.kill("pi-1", back_after=1)

    assert train(fleet, grow_and_restart).result.rows_trained == 1200
    assert train(fleet).result.rows_trained == 1300


def test_the_model_reaches_a_device_that_was_offline_at_the_end():
    fleet = FaultyFleet(FRAMES)
    trained = train(fleet, lambda: fleet.kill("pi-3"))
    fleet.restart_coordinator(1)
    fleet.wait(5)
    fleet.start_agent("pi-3")
    fleet.wait(5)
    for machine in fleet.machines.values():
        assert json.loads(machine.model[1]) == json.loads(trained.model_json)


@pytest.mark.parametrize("gradient", [np.full(6, np.nan), np.ones(4)], ids=["NaN", "wrong shape"])
@pytest.mark.parametrize("always", [False, True])
def test_a_bad_gradient_is_refused_and_its_sender_named(gradient, always, caplog):
    fleet, spoilt = FaultyFleet(FRAMES), []

    def tamper(message):
        if message.topic == TOPICS.reply("pi-2") and (always or not spoilt):
            reply = wire.decode(message.payload, control.TO_COORDINATOR)
            if isinstance(reply.body, Sums):
                body = msgspec.structs.replace(reply.body, gradient=encode(gradient, FLOAT32))
                spoilt.append(wire.encode(msgspec.structs.replace(reply, body=body)))
                message = msgspec.structs.replace(message, payload=spoilt[-1])
        return [(0.0, message)]

    fleet.network.tamper = tamper
    trained = train(fleet)
    assert "refused a message from pi-2" in caplog.text
    assert any("pi-2" in note and "Refused" in note for note in trained.result.notes)
    assert_pooled(trained.model, without("pi-2") if always else without())


def test_an_agent_of_another_protocol_is_named(caplog):
    fleet = FaultyFleet(FRAMES)
    state = {"state": "ready", "version": "9", "protocol": 9, "boot": "x"}
    fleet.network.route(Publish(TOPICS.device("future", "state"), json.dumps(state).encode(), True))
    assert train(fleet).result.devices == list(FRAMES)
    assert "from future: its protocol is 9" in caplog.text


def test_the_order_of_replies_changes_no_weight():
    def weights(seed):
        fleet, chance = FaultyFleet(FRAMES), random.Random(seed)
        fleet.network.tamper = lambda message: [
            (chance.random() * 0.3 * ("/reply/" in message.topic), message)
        ]
        return train(fleet).model_json

    assert weights(1) == weights(2)


@pytest.mark.parametrize("seed", range(4))
def test_arbitrary_bytes_on_every_topic_crash_nothing(seed, caplog):
    fleet, chance = FaultyFleet(FRAMES, share_rows=True, gflops=1e-4), random.Random(seed)
    train(fleet, collection_points=2)
    genuine = [message for message in fleet.network.published if len(message.payload) > 1]
    topics = [
        *(TOPICS.task("pi-1"), TOPICS.reply("pi-1"), TOPICS.reply("nobody"), TOPICS.coordinator_state()),
        *(TOPICS.rows(a, b) for a in FRAMES for b in ("pi-1", "pi-4")),
        *(TOPICS.device(name, leaf) for name in ("pi-1", "new") for leaf in ("state", "resources", "other")),
        *(TOPICS.job("x", leaf) for leaf in ("state", "plan", "progress", "round")),
        *(
            side(verb)
            for side in (TOPICS.request, TOPICS.response)
            for verb in ("submit", "plan", "cancel", "jobs", "history", "model", "other")
        ),
    ]
    for _ in range(3000):
        other = chance.choice(genuine).payload
        noise = chance.randbytes(chance.choice([1, 3, 12, 200]))
        payload = chance.choice(
            [
                noise,
                bytes([chance.randrange(16, 21)]) + noise,
                other[: chance.randrange(1, len(other))],
                b"[" * 9999,
            ]
        )
        fleet.after(chance.uniform(0, 4), fleet.network.route, Publish(chance.choice(topics), payload))
    train(fleet, collection_points=2)
    fleet.wait(5)
    assert_pooled(train(fleet).model, without())
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_jobs_queue_and_can_be_cancelled():
    fleet = FaultyFleet(FRAMES, gflops=1e-5)
    first, second, third = (fleet.client.submit(target="alarm") for _ in range(3))
    fleet.wait(2)
    assert [state.phase == "queued" for state in fleet.client.jobs()] == [False, True, True]
    fleet.client.cancel(second)
    fleet.client.cancel(first)
    assert fleet.client.follow(third).result.converged
    with pytest.raises(FleetfitError, match="cancelled"):
        fleet.client.follow(first)
    with pytest.raises(InputError, match="not queued or running"):
        fleet.client.cancel(third)


def test_a_plan_during_a_job_disturbs_nothing():
    fleet = FaultyFleet(FRAMES, gflops=1e-5)
    job = fleet.client.submit(target="alarm", holdout=0)
    fleet.wait(2)
    assert fleet.client.plan(target="x0", holdout=0).rows == dict.fromkeys(FRAMES, 300)
    assert_pooled(fleet.client.follow(job).model, without())


def test_retained_topics_stay_bounded():
    fleet = FaultyFleet(FRAMES)
    counts = []
    for _ in range(25):
        train(fleet, tolerance=1.0)
        counts.append(len(fleet.network.retained))
    assert counts[-1] == counts[-4]


def test_a_device_with_too_few_private_rows_sends_no_sums():
    fleet = FaultyFleet(FRAMES | {"tiny": readings(9, 9)})
    result = train(fleet, min_devices=5).result
    assert (result.devices, result.exit_status) == (list(FRAMES), 0)
    assert any("tiny" in note for note in result.notes)
    replies = [
        message.payload for message in fleet.network.published if message.topic == TOPICS.reply("tiny")
    ]
    assert [wire.decode(reply, control.TO_COORDINATOR).body.survey for reply in replies] == [None]


def test_only_the_matching_devices_train():
    fleet = FaultyFleet(FRAMES)
    assert_pooled(train(fleet, only="pi-[12]").model, without("pi-3", "pi-4"))
    with pytest.raises(InputError, match="--only"):
        train(fleet, only="line2-*")


def test_a_deadline_holds_when_a_device_freezes():
    fleet = FaultyFleet(FRAMES)
    result = train(fleet, lambda: fleet.freeze("pi-1"), deadline=3.0).result
    assert result.stopped_by == "deadline"
    assert result.seconds < 4


def test_a_full_disk_on_a_collection_point_leaves_the_rows_at_home(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("fleetfit.agent.job_rows.JobRows.keep", full)
    trained = train(FaultyFleet(FRAMES, share_rows=True), collection_points=1)
    assert any("disk is full" in note for note in trained.result.notes)
    assert_pooled(trained.model, without())


@pytest.mark.parametrize("extra", [{}, {"new_column": np.arange(30_000) % 7}], ids=["same", "other columns"])
def test_a_result_claims_no_rows_that_came_too_late_to_be_trained_on(extra):
    fleet = FaultyFleet(FRAMES | {"late": readings(30_000, 9).assign(**extra)}, gflops=1e-4)
    fleet.kill("late")
    fleet.wait(5)
    result = train(fleet, lambda: fleet.start_agent("late"), deadline=15.0, solver="local-sgd").result
    assert (result.rows_trained, result.missing_devices) == (1200, ["late"])


def test_a_deadline_job_that_resumes_without_its_devices_returns_its_checkpoint():
    fleet = FaultyFleet(FRAMES, gflops=1e-5)

    def fail():
        fleet.kill("pi-1")
        fleet.after(0.1, fleet.restart_coordinator, 1)

    result = train(fleet, fail, deadline=60.0, min_devices=4).result
    assert (result.stopped_by, result.rows_trained) == ("deadline", 1200)


def test_a_job_waits_for_the_only_device_with_a_class():
    frames = {name: frame.assign(alarm=0) for name, frame in FRAMES.items()} | {"pi-1": FRAMES["pi-1"]}
    fleet = FaultyFleet(frames)
    assert_pooled(train(fleet, lambda: fleet.kill("pi-1", back_after=20)).model, list(frames.values()))
    with pytest.raises(FleetfitError, match="too few devices remain without pi-1"):
        train(fleet, lambda: fleet.kill("pi-1"))


def test_a_newcomer_cannot_turn_a_classifier_into_a_regression():
    fleet = FaultyFleet(FRAMES | {"odd": readings(300, 9).assign(alarm=np.linspace(0, 1, 300))}, gflops=1e-4)
    fleet.kill("odd")
    fleet.wait(5)
    trained = train(fleet, lambda: fleet.start_agent("odd"))
    assert trained.result.missing_devices == ["odd"]
    assert_pooled(trained.model, without())


@pytest.mark.parametrize("rows", [0, 8])
def test_a_device_that_returns_without_its_rows_is_missing(rows):
    fleet = FaultyFleet(FRAMES, gflops=1e-5)

    def rotate():
        fleet.machines["pi-1"].table = fleet.machines["pi-1"].table.take(np.arange(rows))
        fleet.kill("pi-1", back_after=1)

    trained = train(fleet, rotate)
    assert trained.result.missing_devices == ["pi-1"]
    assert_pooled(trained.model, without("pi-1"))


def test_devices_that_took_part_are_sent_no_model_file():
    fleet = FaultyFleet(FRAMES)
    for _ in range(2):
        train(fleet)
        fleet.wait(60)
    orders = [
        wire.decode(m.payload, control.TO_DEVICE) for m in fleet.network.published if "/task/" in m.topic
    ]
    assert orders and not any(isinstance(order, control.Deliver) for order in orders)


def test_a_job_that_could_not_be_saved_resumes_after_a_restart(monkeypatch):
    def full(*_):
        raise FleetfitError("the gateway's disk is full")

    fleet = FaultyFleet(FRAMES, gflops=1e-5)
    with pytest.raises(FleetfitError, match="disk is full"):
        train(fleet, lambda: monkeypatch.setattr("fleetfit.coordinator.store.Store.save", full))
    monkeypatch.undo()
    fleet.restart_coordinator(1)
    fleet.wait(3)
    assert_pooled(fleet.client.follow(fleet.client.jobs()[0].job).model, without())
