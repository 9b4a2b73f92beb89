import os
import selectors
import signal
import socket
import stat
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from fleetfit.cli.connection_options import gateway_connection
from fleetfit.common.connection import ConnectError, Connection
from fleetfit.common.errors import InputError
from fleetfit.coordinator.broker import mosquitto
from fleetfit.coordinator.broker.access import broker_access
from fleetfit.coordinator.broker.addresses import Listener
from fleetfit.coordinator.broker.registry import Registry
from tests.coordinator.broker.gateway import listening, mosquitto_program, running_gateway
from tests.fleet.harness import eventually, free_port


def test_the_only_listener_speaks_tls(gateway):
    sockets = psutil.Process(gateway.broker_pid).net_connections("all")
    assert [each.laddr for each in sockets if each.status == "LISTEN"] == [
        ("127.0.0.1", gateway.connection.port)
    ]
    with pytest.raises(ConnectError, match="write mqtts://"):
        gateway.connect(replace(gateway.connection, tls=None, enrolled=False))


def test_a_broker_that_dies_is_started_again_and_join_files_outlast_restarts(tmp_path):
    folder = tmp_path / "a name\nwith # anything"
    port = free_port()
    with running_gateway(folder, port) as gateway:
        device, operator, first = (
            gateway.enroll("pi-1"),
            gateway_connection(gateway.state),
            gateway.broker_pid,
        )
        os.kill(first, signal.SIGKILL)
        eventually(lambda: gateway.broker_pid != first and listening(port))
        assert gateway.connect(device).received() == []
    assert not listening(port)
    with running_gateway(folder, port) as gateway:
        assert gateway.connect(device).received() == gateway.connect(operator).received() == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_broker_ends_with_a_killed_coordinator(tmp_path):
    mosquitto_program()
    port = free_port()
    script = f"""
import pathlib, time
from fleetfit.coordinator.broker.access import broker_access
with broker_access(pathlib.Path("state"), None, "127.0.0.1:{port}", "fleetfit"):
    print(flush=True)
    time.sleep(60)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE
    ) as coordinator:
        coordinator.stdout.readline()
        assert listening(port)
        coordinator.kill()
    eventually(lambda: not listening(port))


def test_an_orphan_is_replaced_but_a_stranger_with_its_number_is_spared(tmp_path):
    mosquitto_program()
    port, state = free_port(), tmp_path / "state"
    state.mkdir()
    registry = Registry(state)
    registry.set_up(Listener("127.0.0.1", port), "fleetfit")
    orphan = mosquitto.Mosquitto(registry.mosquitto_folder, Listener("127.0.0.1", port))
    with running_gateway(tmp_path, port):
        assert not orphan.alive
    with subprocess.Popen(["sleep", "60"]) as stranger:
        (state / "broker" / "pid").write_text(str(stranger.pid))
        with running_gateway(tmp_path, port):
            assert stranger.poll() is None
        stranger.kill()


def test_what_keeps_it_from_starting_is_named(tmp_path, monkeypatch):
    mosquitto_program()
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match=r"already in use.*--listen"),
        running_gateway(tmp_path, taken.getsockname()[1]),
    ):
        pass
    (tmp_path / "state" / "broker" / "registry.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="damaged or from a newer"), running_gateway(tmp_path):
        pass
    monkeypatch.setattr(mosquitto.shutil, "which", lambda *_, **__: None)
    with (
        pytest.raises(InputError, match="apt install mosquitto"),
        broker_access(tmp_path, None, "127.0.0.1:1", "fleetfit"),
    ):
        pass


def test_operators_get_only_their_own_account_from_an_installed_state_folder(tmp_path):
    state = tmp_path / "state"
    state.mkdir()
    state.chmod(0o2750)

    def shared():
        return [path.name for path in state.iterdir() if path.stat().st_mode & stat.S_IRGRP]

    with running_gateway(tmp_path):
        assert shared() == ["operator.json"]
        assert gateway_connection(state).username == "gateway-operator"
    external = Connection("127.0.0.1", 1, "coordinator", "secret")
    with broker_access(state, external, None, "fleetfit") as connection:
        assert connection == external == gateway_connection(state)
        assert shared() == []


def test_a_megabyte_passes(gateway):
    operator = gateway.connect(gateway_connection(gateway.state)).subscribe("#")
    gateway.connect(gateway.connection).publish(gateway.topics.response("model"), bytes(2**20))
    assert len(operator.receive()[1]) == 2**20


@pytest.mark.slow
def test_a_burst_from_a_thousand_devices_waits_for_a_busy_coordinator(gateway):
    with Registry(gateway.state).editing() as record:
        devices = [record.enroll(f"pi-{number}", "device", []) for number in range(1000)]
    clients, replies, acknowledged = [], [], []
    with selectors.DefaultSelector() as selector:

        def pump(until):
            while not until():
                ready = selector.select(20)
                assert ready
                for key, _ in ready:
                    assert key.data.loop_read() == 0

        def connect(connection):
            client = connection.new_client(connection.username)
            connection.connect(client)
            selector.register(client.socket(), selectors.EVENT_READ, client)
            clients.append(client)
            pump(client.is_connected)
            client.on_subscribe = lambda *_: acknowledged.append(client)
            return client

        coordinator = connect(gateway.connection)
        coordinator.on_message = lambda _c, _u, message: replies.append(message.topic)
        coordinator.subscribe(gateway.topics.reply("+"))
        pump(lambda: acknowledged)
        selector.unregister(coordinator.socket())
        for device in devices:
            client = connect(device)
            for _ in range(8):
                client.publish(gateway.topics.reply(device.username), bytes(4096))
            client.subscribe("nothing")
        pump(lambda: len(acknowledged) == 1001)
        gateway.enroll("one-more")  # A reload keeps every connection, and what is queued.
        selector.register(coordinator.socket(), selectors.EVENT_READ, coordinator)
        pump(lambda: len(replies) == 8000)
    assert len(set(replies)) == 1000
    for client in clients:
        client.disconnect()
