"""What each account can and cannot do on a real Mosquitto."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from fleetfit.common.connection import ConnectError
from fleetfit.common.topics import Topics
from fleetfit.coordinator.broker.accounts import acl_file
from tests.coordinator.broker.gateway import running_gateway
from tests.fleet.harness import eventually

ROLES = {"a": "device", "b": "device", "op": "operator", "mon": "monitor"}
PEOPLE = {"op", "mon", "coordinator"}

# Topic: who may write it, and who may read it.
RIGHTS = {
    "coordinator/state": ({"coordinator"}, PEOPLE),
    "device/a/state": ({"a", "coordinator"}, {"a", *PEOPLE}),
    "device/b/resources": ({"b", "coordinator"}, PEOPLE),
    "job/j1/round": ({"coordinator"}, PEOPLE),
    "request/submit": ({"op", "coordinator"}, {"coordinator"}),
    "response/model": ({"coordinator"}, {"op", "coordinator"}),
    "task/a": ({"coordinator"}, {"a"}),
    "task/b": ({"coordinator"}, {"b"}),
    "reply/a": ({"a"}, {"coordinator"}),
    "reply/b": ({"b"}, {"coordinator"}),
    "rows/a/b": ({"b"}, {"a"}),
    "rows/b/a": ({"a"}, {"b"}),
    "rows/c/a": ({"a"}, set()),
    "rows/a/c": (set(), {"a"}),
    # People cannot pose as devices of their own name.
    "device/op/state": ({"coordinator"}, {"mon", "coordinator"}),
    "device/mon/state": ({"coordinator"}, {"op", "coordinator"}),
    "reply/op": (set(), set()),
    "reply/mon": (set(), set()),
    "task/mon": (set(), set()),
    "rows/a/op": (set(), set()),
    "rows/mon/a": (set(), set()),
    "elsewhere": (set(), set()),
}


@pytest.mark.parametrize("prefix", ["fleetfit", "site-2/hall"])
def test_every_account_writes_and_reads_only_what_is_its_own(tmp_path, prefix):
    with running_gateway(tmp_path, prefix=prefix) as gateway:
        connections = {name: gateway.enroll(name, role) for name, role in ROLES.items()}
        connections["coordinator"] = gateway.connection
        peers = {name: gateway.connect(each).subscribe("#", "$SYS/#") for name, each in connections.items()}
        for name, peer in peers.items():
            for topic in RIGHTS:
                peer.publish(f"{prefix}/v1/{topic}", name)
        delivered = {
            (topic.removeprefix(f"{prefix}/v1/"), writer.decode(), reader)
            for reader, peer in peers.items()
            for topic, writer in peer.received()
        }
    assert delivered == {
        (topic, writer, reader)
        for topic, (writers, readers) in RIGHTS.items()
        for writer in writers
        for reader in readers
    }


def test_neither_a_will_nor_a_retained_message_gets_past_the_acl(gateway):
    a, b = gateway.enroll("a"), gateway.enroll("b")
    coordinator = gateway.connect(gateway.connection).subscribe("#")
    coordinator.publish(gateway.topics.task("b"), retain=True)
    assert gateway.connect(a).subscribe("#").received() == []
    gateway.connect(b, will=(gateway.topics.device("a", "state"), "lost"))
    gateway.connect(b)  # Evicts the first, whose will is then due.
    assert coordinator.received() == []


def test_an_anonymous_client_and_a_wrong_password_are_refused(gateway):
    device = gateway.enroll("pi-1")
    by_hand = replace(device, enrolled=False)
    for connection, message in [
        (replace(by_hand, username=None, password=None), "admits no anonymous client"),
        (replace(by_hand, password="guess"), "wrong user name or password"),
        (replace(by_hand, password=None), "wrong user name or password"),
        (replace(by_hand, username="coordinator"), "wrong user name or password"),
    ]:
        with pytest.raises(ConnectError, match=message) as refused:
            gateway.connect(connection, "client")
        assert refused.value.permanent
    assert gateway.connect(by_hand).received() == []


def test_revoking_drops_that_device_at_once_and_disturbs_nobody_else(gateway):
    a, b = gateway.enroll("a"), gateway.enroll("b")
    leaving, staying = gateway.connect(a), gateway.connect(b)
    leaving.publish(gateway.topics.device("a", "state"), "ready", retain=True)
    coordinator = gateway.connect(gateway.connection).subscribe("#")

    gateway.run("revoke", "a")
    eventually(lambda: leaving.dropped)
    assert coordinator.received()[-1] == (gateway.topics.device("a", "state"), b"")
    assert gateway.connect(gateway.connection, "later").subscribe("#").received() == []
    with pytest.raises(ConnectError, match="revoked") as refused:
        gateway.connect(a)
    assert refused.value.permanent

    gateway.connect(gateway.enroll("a"))
    with pytest.raises(ConnectError, match="revoked"):
        gateway.connect(a)
    staying.publish(gateway.topics.reply("b"))
    assert coordinator.received()[-1] == (gateway.topics.reply("b"), b"x")


def test_no_account_evicts_another_by_its_client_id_and_one_account_can_run_many(gateway):
    a, b, operator = gateway.enroll("a"), gateway.enroll("b"), gateway.enroll("op", "operator")
    peers = [gateway.connect(a, "a"), gateway.connect(gateway.connection, "coordinator")]
    peers += [gateway.connect(operator, f"command-{number}") for number in range(3)]
    for client_id in ("a", "coordinator"):
        gateway.connect(b, client_id)
        gateway.connect(replace(b, enrolled=False), client_id)
    assert [peer.received() for peer in peers] == [[]] * 5

    gateway.connect(a, "a")  # The device itself, after a reboot, does replace its old connection.
    eventually(lambda: peers[0].dropped)


def test_the_manual_gives_the_acl_that_the_coordinator_writes():
    manual = (Path(__file__).parents[3] / "docs" / "deploying.md").read_text()
    (documented,) = re.findall(r"```text\n(pattern .*?)```", manual, re.DOTALL)
    assert documented == acl_file({"coordinator": "coordinator", "alice": "operator"}, Topics())
