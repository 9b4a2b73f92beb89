"""A real agent on the coordinator's own broker, with the test in the coordinator's seat."""

import itertools
import subprocess

import pytest

from fleetfit.common import control, wire
from fleetfit.common.options import JobOptions
from fleetfit.coordinator.agreement import agree
from tests.deploy.readings import readings_csv
from tests.fleet.harness import FLEETFIT, Fleet


@pytest.mark.parametrize("shares_rows", [False, True])
def test_only_an_agent_with_share_rows_obeys_an_order_for_rows(gateway, shares_rows):
    topics, options, serials = gateway.topics, JobOptions(target="fault"), itertools.count(1)
    gateway.enroll("a")
    receiver = gateway.connect(gateway.enroll("b")).subscribe(topics.rows("b", "+"))
    watcher = gateway.connect(gateway.connection, "watcher").subscribe(topics.device("a", "state"))
    coordinator = gateway.connect(gateway.connection).subscribe(topics.reply("a"))
    (gateway.folder / "readings.csv").write_text(readings_csv(0))

    def order(body):
        coordinator.publish(topics.task("a"), wire.encode(control.Task(1, next(serials), body)))

    def answer():
        return wire.decode(coordinator.receive()[1], control.TO_COORDINATOR).body

    with Fleet(gateway.folder) as processes:
        command = [FLEETFIT, "agent", "--join", "a.json", "--data", "readings.csv", "--state", "a"]
        processes.start("a", command + ["--share-rows"] * shares_rows)
        watcher.receive()
        order(control.Describe("job", options))
        agreement = agree({"a": answer().survey}, options)
        order(control.Arrange(control.Agreed(agreement.schema, agreement.shape, 0.01), True, None))
        assert answer() == control.Done()

        order(control.SendRows(0, (("b", 0, 50),), 0))
        if shares_rows:
            assert wire.decode(receiver.receive()[1], control.TO_PEER).segment.stop == 50
        else:
            assert "without --share-rows" in answer().reason
            assert receiver.received() == []


@pytest.mark.parametrize(
    ("role", "command", "needed"),
    [
        ("monitor", "train --target y", "operator"),
        ("device", "status", "operator"),
        ("operator", "agent", "device"),
    ],
)
def test_a_join_file_of_the_wrong_role_is_named_as_such(gateway, role, command, needed):
    gateway.enroll("who", role)
    done = subprocess.run([FLEETFIT, *command.split(), "--join", "who.json"], capture_output=True, timeout=20)
    assert (done.returncode, f"--role {needed}" in done.stderr.decode()) == (2, True)


@pytest.mark.slow
def test_an_agent_that_the_acl_denies_says_so(gateway):
    gateway.enroll("a")
    with Fleet(gateway.folder) as processes:
        agent = processes.start(
            "agent", [FLEETFIT, "agent", "--join", "a.json", "--name", "b", "--state", "b"]
        )
        assert agent.wait(90) == 2
        assert "ACL denies 'a'" in processes.log("agent")
