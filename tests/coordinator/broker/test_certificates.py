import shutil
import ssl
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from fleetfit.common.connection import ConnectError, Tls
from fleetfit.common.errors import InputError
from fleetfit.common.join_file import read_join_file
from fleetfit.common.private_files import write_private
from fleetfit.coordinator.broker import access, certificates, mosquitto
from fleetfit.coordinator.broker.addresses import Listener
from fleetfit.coordinator.broker.registry import Registry
from tests.fleet.harness import eventually

NOW = datetime.now(UTC)


def served(gateway):
    return ssl.get_server_certificate(("127.0.0.1", gateway.connection.port))


def serve_certificate(gateway, hosts, issued):
    registry = Registry(gateway.state)
    with registry.editing() as record:
        identity = certificates.new_server_identity(record.authority.encode(), hosts, issued)
    write_private(registry.mosquitto_folder / mosquitto.IDENTITY, identity)
    mosquitto.reload(registry.mosquitto_folder)
    eventually(lambda: served(gateway) == certificates.certificate_text(identity))


def accepts(gateway, connection):
    try:
        return gateway.connect(connection)
    except ConnectError:
        return None


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_openssl_accepts_the_chain_by_name_and_address_even_in_1970(tmp_path):
    authority = certificates.new_authority()
    identity = certificates.new_server_identity(authority, ["gw", "gw.local", "10.0.0.5", "fd00::5"], NOW)
    (tmp_path / "ca").write_text(certificates.certificate_text(authority))
    (tmp_path / "server").write_text(certificates.certificate_text(identity))

    def verifies(*options):
        command = ["openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", "ca"]
        return (
            subprocess.run([*command, *options, "server"], cwd=tmp_path, capture_output=True).returncode == 0
        )

    assert verifies("-verify_hostname", "gw.local")
    assert verifies("-verify_ip", "10.0.0.5", "-attime", "1")
    assert verifies("-verify_ip", "fd00::5")
    assert not verifies("-verify_hostname", "other")


def test_a_certificate_is_due_well_before_it_ends():
    identity = certificates.new_server_identity(certificates.new_authority(), ["gw"], NOW)
    assert certificates.still_serves(identity, ["gw"], NOW + timedelta(days=200))
    assert not certificates.still_serves(identity, ["gw"], NOW + timedelta(days=300))


@pytest.mark.parametrize(
    ("hosts", "issued", "message"),
    [
        (["127.0.0.1", "localhost"], datetime(1970, 1, 1, tzinfo=UTC), "set this machine's clock"),
        (["10.9.9.9"], NOW, "for another host"),
    ],
)
def test_a_join_file_works_whatever_the_clock_or_address_and_the_certificate_catches_up(
    gateway, monkeypatch, hosts, issued, message
):
    monkeypatch.setattr(access, "CERTIFICATE_CHECK_SECONDS", 1e9)
    device = gateway.enroll("pi-1")
    strict = replace(device, enrolled=False)
    serve_certificate(gateway, hosts, issued)
    connected = gateway.connect(device)
    with pytest.raises(ConnectError, match=message):
        gateway.connect(strict)

    monkeypatch.setattr(access, "CERTIFICATE_CHECK_SECONDS", 0)
    eventually(lambda: accepts(gateway, strict))
    assert connected.received() == []


def test_another_gateway_is_not_trusted(gateway):
    other = Tls(certificates.certificate_text(certificates.new_authority()))
    with pytest.raises(ConnectError, match=r"not trusted.*enroll again") as refused:
        gateway.connect(replace(gateway.connection, tls=other))
    assert refused.value.permanent


def test_a_host_given_to_enroll_comes_first_and_is_certified(gateway):
    gateway.run("enroll", "pi-1", "--host", "127.0.0.2")
    eventually(lambda: certificates.still_serves(served(gateway).encode(), ["127.0.0.2", "127.0.0.1"], NOW))
    assert read_join_file(gateway.folder / "pi-1.json").hosts == ("127.0.0.2", "127.0.0.1")


def test_join_files_list_addresses_then_names(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "Gateway.example.org")
    names = ["gateway.example.org", "gateway.local"]
    assert Listener.parse("10.0.0.5:1").public_hosts() == ["10.0.0.5", *names]
    assert Listener.parse("[::1]:1").public_hosts() == ["::1"]
    assert Listener.parse(None) == Listener.parse(":8883")
    everywhere = Listener.parse(None).public_hosts()
    assert everywhere[-2:] == names
    assert "127.0.0.1" not in everywhere


@pytest.mark.parametrize("text", ["8883", "a:b", "a:0", "a:70000", "a\nlistener 1883:1", "a b:1", "a:1/b"])
def test_a_bad_listen_address_is_refused(text):
    with pytest.raises(InputError, match="--listen takes"):
        Listener.parse(text)
