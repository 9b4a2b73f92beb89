"""A broker of the user's own, with certificates from the openssl command, and each way to fail."""

import shutil
import socket
import subprocess
from dataclasses import replace

import pytest

from fleetfit.common import connection as connection_module
from fleetfit.common.connection import ConnectError, Connection, Tls
from fleetfit.common.errors import InputError
from tests.coordinator.broker.gateway import Peer, listening, mosquitto_program
from tests.fleet.harness import eventually, free_port


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """A plain connection, one with a client certificate, and one with a stranger's certificate."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("broker")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1"
    issued = {"ca": "-addext keyUsage=keyCertSign", "server": signed, "client": signed, "stranger": ""}
    for name, options in issued.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    plain, secure = free_port(), free_port()
    (folder / "conf").write_text(
        f"user root\nallow_anonymous true\nlistener {plain} 127.0.0.1\nlistener {secure} 127.0.0.1\n"
        "cafile ca.crt\ncertfile server.crt\nkeyfile server.key\nrequire_certificate true\n"
    )

    def certified(name):
        tls = Tls((folder / "ca.crt").read_text(), str(folder / f"{name}.crt"), str(folder / f"{name}.key"))
        return Connection("127.0.0.1", secure, tls=tls)

    with subprocess.Popen(
        [mosquitto_program(), "-c", "conf"], cwd=folder, stderr=subprocess.DEVNULL
    ) as broker:
        try:
            eventually(lambda: listening(secure))
            yield Connection("127.0.0.1", plain), certified("client"), certified("stranger")
        finally:
            broker.terminate()


def test_a_custom_ca_and_a_client_certificate_work(theirs):
    peer = Peer(theirs[1]).subscribe("a")
    peer.publish("a")
    assert peer.receive() == ("a", b"x")
    peer.close()


def test_each_failure_has_its_own_message(theirs):
    plain, secure, stranger = theirs
    for connection, message in [
        (replace(plain, port=free_port()), r"connection refused\): start it"),
        (replace(plain, tls=secure.tls), "no TLS, write mqtt://"),
        (replace(secure, tls=None), "write mqtts://"),
        (replace(secure, tls=replace(secure.tls, ca=None)), r"not trusted.*--ca"),
        (replace(secure, host="localhost"), "for another host"),
        (replace(secure, tls=Tls(secure.tls.ca)), "pass --cert and --key"),
        (stranger, "accepts the client certificate"),
    ]:
        with pytest.raises(ConnectError, match=message):
            Peer(connection)


def test_unusable_certificate_files_are_named(theirs):
    _, secure, stranger = theirs
    with pytest.raises(InputError, match="not a PEM certificate"):
        replace(secure, tls=Tls("hello")).new_client("a")
    with pytest.raises(InputError, match="cannot use the client certificate"):
        replace(secure, tls=replace(secure.tls, key_file=stranger.tls.key_file)).new_client("a")


def test_a_silent_or_unknown_host_is_worth_another_try(monkeypatch):
    monkeypatch.setattr(connection_module, "CONNECT_SECONDS", 0.05)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(ConnectError, match="no answer") as failed,
    ):
        Peer(Connection(*silent.getsockname(), tls=Tls()))
    assert not failed.value.permanent
    with pytest.raises(ConnectError, match="cannot find the host") as failed:
        Peer(Connection("a..b", 1883))  # Too malformed to be looked up.
    assert not failed.value.permanent


def test_the_next_host_is_tried(theirs):
    peer = Peer(replace(theirs[0], host="::1", other_hosts=("127.0.0.1",)))
    assert peer.client.host == "127.0.0.1"
    peer.close()


def test_urls():
    assert Connection.from_url("mqtt://gw") == Connection("gw", 1883)
    assert Connection.from_url("mqtts://a%40b:p%2Fq@[::1]/") == Connection(
        "::1", 8883, "a@b", "p/q", tls=Tls()
    )


@pytest.mark.parametrize(
    "url",
    ["gw", "gw:1883", "http://a:secret@gw:80", "mqtt://", "mqtt://a:secret/x@gw", "mqtt://a:1#secret@gw"],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(InputError, match="looks like") as refused:
        Connection.from_url(url)
    assert "secret" not in str(refused.value)
