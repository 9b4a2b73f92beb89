import json
import re
import socket
import tracemalloc
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fleetfit.common.errors import InputError
from fleetfit.common.events import Received
from fleetfit.coordinator.broker.addresses import Listener
from fleetfit.coordinator.coordinator import Coordinator
from fleetfit.coordinator.dashboard.server import parse_address, with_dashboard
from fleetfit.coordinator.store import Checkpoint, Store
from tests.fleet.harness import free_port
from tests.views.documents import TOPICS, device, plan, round_of, running, state


class Served:
    def __init__(self, source, port, store):
        self.source, self.port, self.store = source, port, store

    def get(self, path, method="GET", **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def show(self, documents):
        for topic, document in documents.items():
            self.source.picture.take(topic, msgspec.json.encode(document))


@pytest.fixture
def served(tmp_path):
    port, jobs = free_port(), tmp_path / "jobs.sqlite"
    store = Store(jobs)
    with with_dashboard(Coordinator("b", TOPICS, store), TOPICS, jobs, Listener("127.0.0.1", port)) as source:
        yield Served(source, port, store)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("off", None),
        (":9000", Listener("127.0.0.1", 9000)),
        ("0.0.0.0:9000", Listener("0.0.0.0", 9000)),
        ("[::1]:9000", Listener("::1", 9000)),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize(
    "text", ["", "9000", "localhost", "localhost:", "[::1]", "a:b", "http://a:1", "a:70000"]
)
def test_a_malformed_address_is_refused(text):
    with pytest.raises(InputError, match="--dashboard takes HOST:PORT"):
        parse_address(text)


def test_a_taken_port_costs_only_a_warning(tmp_path, caplog):
    node = Coordinator("b", TOPICS, Store(None))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = Listener(*taken.getsockname())
        with with_dashboard(node, TOPICS, tmp_path / "jobs.sqlite", address) as driven:
            assert driven is node
    assert "--dashboard" in caplog.text


def test_it_answers_only_reads_that_name_loopback(served):
    for host in ("localhost:1", "127.0.0.1", "[::1]:8780"):
        assert served.get("/", Host=host)[0] == 200
    for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example:8780", ""):
        assert {served.get(path, Host=host)[0] for path in ("/", "/view.json", "/metrics")} == {403}
    assert served.get("/view.json", "POST")[0] == 501
    assert served.get("/../jobs.sqlite")[0] == 404
    assert served.get("/view.json?after=x")[0] == 400
    assert json.loads(served.get("/view.json?job=%27")[1])["job"] is None


def test_a_reader_gets_only_the_rounds_that_it_lacks(served):
    served.store.add(state())
    served.store.save(state(), plan(), [round_of(n, a=(1, 1)) for n in (1, 2, 3)], Checkpoint())
    served.show(running())
    for held, expected in (("j1", [3]), ("another", [1, 2, 3])):
        job = json.loads(served.get(f"/view.json?held={held}&after=2")[1])["job"]
        assert [record["round"] for record in job["rounds"]] == expected


def test_metrics_are_in_base_units_and_are_those_documented(served):
    for topic, document in (device("pi-1") | device("pi-2", "lost")).items():
        served.source.handle(Received(topic, msgspec.json.encode(document)), 0.0)
    served.show(running(["pi-1"], 4.0))
    families = list(text_string_to_metric_families(served.get("/metrics")[1]))
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert values["fleetfit_devices", "lost"] == 1
    assert (values["fleetfit_device_up", "pi-1"], values["fleetfit_device_up", "pi-2"]) == (1, 0)
    assert values["fleetfit_device_uplink_bytes_per_second", "pi-1"] == 940e6 / 8
    assert values["fleetfit_device_latency_seconds", "pi-1"] == 0.00025
    assert values["fleetfit_job_waiting_seconds",] == 4
    assert ("fleetfit_device_temperature_celsius", "pi-1") not in values
    # The broker's word that a device is lost is no contact with it.
    assert {key[1] for key in values if key[0] == "fleetfit_device_last_contact_seconds"} == {"pi-1"}
    documented = re.findall(r"fleetfit_\w+", (Path(__file__).parents[3] / "docs/watching.md").read_text())
    assert {family.name for family in families if family.name.startswith("fleetfit")} == set(documented)


def test_jobs_that_the_coordinator_forgets_take_no_memory(served):
    def pass_by(jobs):
        for job in jobs:
            for leaf in ("state", "plan", "progress"):
                served.source.picture.take(TOPICS.job(f"j{job}", leaf), bytes(1000))
            served.source.handle(Received(TOPICS.job(f"j{job}", "state"), b"{}", retained=True), 0.0)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = pass_by(range(100))
        assert pass_by(range(100, 1000)) - before < 50_000
    finally:
        tracemalloc.stop()
