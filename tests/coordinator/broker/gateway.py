"""The coordinator's own Mosquitto on loopback, and plain MQTT clients to try it with."""

import queue
import socket
from contextlib import ExitStack, contextmanager

import pytest
from click.testing import CliRunner

from fleetfit.common.errors import InputError
from fleetfit.common.join_file import read_join_file
from fleetfit.coordinator.broker import commands, mosquitto
from fleetfit.coordinator.broker.access import broker_access
from tests.fleet.harness import free_port

PATIENCE = 20


def mosquitto_program():
    try:
        return mosquitto.find_program()
    except InputError:
        pytest.skip("needs Mosquitto")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Peer:
    """Raises the ConnectError that a person would be shown."""

    def __init__(self, connection, client_id="peer", will=None):
        self.dropped = False
        self._events = queue.SimpleQueue()
        self._messages = queue.SimpleQueue()
        self.client = client = connection.new_client(client_id)
        client.on_connect = lambda _c, _u, _f, reason, _p: self._events.put(reason)
        client.on_subscribe = lambda *_: self._events.put("subscribed")
        client.on_disconnect = self._on_disconnect
        client.on_message = lambda _c, _u, message: self._messages.put((message.topic, message.payload))
        if will:
            client.will_set(*will)
        connection.connect(client)
        client.loop_start()
        answer = self._events.get(timeout=PATIENCE)
        if answer is None or answer.is_failure:
            self.close()
            raise connection.hangup() if answer is None else connection.refusal(answer)

    def _on_disconnect(self, *_):
        self.dropped = True
        self._events.put(None)
        self.client.loop_stop()

    def subscribe(self, *patterns):
        self.client.subscribe([(pattern, 0) for pattern in patterns])
        assert self._events.get(timeout=PATIENCE) == "subscribed"
        return self

    def publish(self, topic, payload=b"x", retain=False):
        """Returns once the broker has dealt with it."""
        sent = self.client.publish(topic, payload, qos=1, retain=retain)
        sent.wait_for_publish(PATIENCE)
        assert sent.is_published()

    def receive(self):
        return self._messages.get(timeout=PATIENCE)

    def received(self):
        """All that the broker has sent so far: its answer to a subscription queues behind that."""
        self.subscribe("nothing")
        return [self._messages.get() for _ in range(self._messages.qsize())]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Gateway:
    def __init__(self, folder, connection, cleanup):
        self.folder = folder
        self.state = folder / "state"
        self.connection = connection
        self.topics = connection.topics
        self._cleanup = cleanup

    def run(self, command, *arguments):
        result = CliRunner().invoke(
            getattr(commands, command), ["--state", str(self.state), *arguments], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.output

    def enroll(self, name, role="device"):
        self.run("enroll", name, "--role", role, "--out", str(self.folder / f"{name}.json"))
        return read_join_file(self.folder / f"{name}.json")

    def connect(self, connection, client_id=None, **options):
        peer = Peer(connection, client_id or connection.username, **options)
        self._cleanup.callback(peer.close)
        return peer

    @property
    def broker_pid(self):
        return int((self.state / "broker" / "pid").read_text())


@contextmanager
def running_gateway(folder, port=None, prefix="fleetfit"):
    mosquitto_program()
    with ExitStack() as cleanup:
        listen = f"127.0.0.1:{port or free_port()}"
        connection = cleanup.enter_context(broker_access(folder / "state", None, listen, prefix))
        yield Gateway(folder, connection, cleanup)
