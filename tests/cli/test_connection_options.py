import os
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from fleetfit.cli import connection_options
from fleetfit.common.connection import Connection, Tls
from fleetfit.common.errors import InputError
from fleetfit.common.join_file import encode_join_file
from fleetfit.common.topics import Topics

JOINED, LOCAL = Connection("joined", 1), Connection("local", 2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(connection_options, "_installed_state", lambda service: tmp_path / service)
    for name in [name for name in os.environ if name.startswith("FLEETFIT_")]:
        monkeypatch.delenv(name)
    Path("state").mkdir()
    Path("state/operator.json").write_bytes(encode_join_file(LOCAL))
    Path("join.json").write_bytes(encode_join_file(JOINED))
    Path("pem").write_text("text")


def chosen(arguments="", **variables):
    @click.command()
    @connection_options.operator_options
    def command(connection):
        found.append(connection)

    found = []
    environment = {f"FLEETFIT_{name}": value for name, value in variables.items()}
    CliRunner().invoke(command, arguments, env=environment, catch_exceptions=False)
    return found[0]


def test_everything_can_come_from_the_environment():
    connection = chosen(BROKER="mqtts://gw", USERNAME="u", PASSWORD="p", CA="pem", CERT="pem", PREFIX="a")
    assert connection == Connection(
        "gw", 8883, "u", "p", Topics("a"), Tls("text", str(Path("pem").absolute()))
    )
    assert chosen(JOIN="join.json") == JOINED
    assert chosen(STATE="state") == LOCAL


def test_what_is_typed_outranks_the_environment():
    assert chosen("--join join.json", BROKER="mqtt://gw") == JOINED
    assert chosen("--broker mqtt://gw", JOIN="join.json").host == "gw"
    assert chosen("--state state", BROKER="mqtt://gw") == LOCAL


def test_the_installed_service_is_found_with_no_options():
    with pytest.raises(InputError, match="start `fleetfit coordinator`"):
        chosen()
    Path("state").rename("coordinator")
    assert chosen() == LOCAL


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--join join.json --broker mqtt://gw", "only one"),
        ("--join join.json --prefix other", "leave --prefix out"),
        ("--broker mqtt://gw --ca pem", "write mqtts://"),
        ("--broker mqtts://gw --key pem", "pass --cert"),
        ("--broker mqtt://:secret@gw", "needs a user name"),
    ],
)
def test_options_that_do_not_go_together(arguments, message):
    with pytest.raises(InputError, match=message):
        chosen(arguments)
