import logging
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from fleetfit.common.connection import Connection
from fleetfit.common.errors import InputError
from fleetfit.coordinator.broker import commands
from fleetfit.coordinator.broker.access import broker_access
from fleetfit.coordinator.broker.registry import Registry
from tests.coordinator.broker.gateway import running_gateway


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_name_can_alter_a_topic_the_acl_or_a_path(gateway):
    before = contents(gateway.folder)
    names = ["a/b", "#", "a#", "+", "a\ntopic readwrite #", "a\n", "a\r", "a b", "a:b", "%u", "../a", "", "é"]
    for name in [*names, "x" * 65]:
        with pytest.raises(InputError, match="not a usable") as refused:
            gateway.run("enroll", name)
        assert "\n" not in str(refused.value)
    assert contents(gateway.folder) == before


def test_a_refused_command_changes_nothing(gateway):
    gateway.enroll("pi-1")
    Path("model.json").write_text("{}")
    before = contents(gateway.folder)
    for arguments, message in [
        (["enroll", "pi-1"], "already enrolled"),
        (["enroll", "coordinator"], "gateway's own"),
        (["enroll", "model"], "model.json exists"),
        (["enroll", "pi-2", "--out", "pi-1.json"], "pi-1.json exists"),
        (["enroll", "pi-2", "--out", "absent/pi-2.json"], "cannot write"),
        (["enroll", "pi-2", "--host", "a b"], "--host takes"),
        (["revoke", "pi-2"], "not enrolled"),
        (["revoke", "gateway-operator"], "gateway's own"),
    ]:
        with pytest.raises(InputError, match=message):
            gateway.run(*arguments)
    assert contents(gateway.folder) == before


def test_enrolments_at_the_same_time_all_hold(gateway):
    def enroll(number):
        with Registry(gateway.state).editing() as record:
            return record.enroll(f"pi-{number}", "device", [])

    with ThreadPoolExecutor(4) as pool:
        connections = list(pool.map(enroll, range(8)))
    assert [gateway.connect(connection).received() for connection in connections] == [[]] * 8


def test_secrets_are_private_and_never_shown(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    umask = os.umask(0)
    try:
        with running_gateway(tmp_path) as gateway:
            device = gateway.enroll("pi-1")
            gateway.connect(device)
            shown = gateway.run("enroll", "wall", "--role", "monitor") + repr(device)
            broker = psutil.Process(gateway.broker_pid)
            shown += " ".join(broker.cmdline())
            assert broker.uids().effective != 0
    finally:
        os.umask(umask)
    monitor_password = Path("wall.mosquitto/mosquitto_sub").read_text().split()[-1]
    for secret in (device.password, monitor_password, gateway.connection.password):
        assert secret not in shown + caplog.text
    assert not any(device.password.encode() in content for content in contents(gateway.state).values())
    assert [path for path in tmp_path.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.skipif(not shutil.which("mosquitto_sub"), reason="needs mosquitto-clients")
def test_the_line_printed_for_a_monitor_works(gateway):
    output = gateway.run("enroll", "wall", "--role", "monitor", "--out", "the wall's.json")
    gateway.connect(gateway.connection).publish(gateway.topics.coordinator_state(), "online", retain=True)
    line = output.splitlines()[-1] + " -C 1 -W 20"
    assert subprocess.check_output(line, shell=True, text=True) == "fleetfit/v1/coordinator/state online\n"


def test_without_a_broker_of_our_own_there_is_nobody_to_enroll(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "STARTUP_SECONDS", 0)
    monkeypatch.chdir(tmp_path)

    def enroll():
        CliRunner().invoke(commands.enroll, ["pi-1", "--state", str(tmp_path)], catch_exceptions=False)

    with pytest.raises(InputError, match="start `fleetfit coordinator`"):
        enroll()
    with (
        broker_access(tmp_path, Connection("127.0.0.1", 1), None, "fleetfit"),
        pytest.raises(InputError, match="manage its accounts there"),
    ):
        enroll()
