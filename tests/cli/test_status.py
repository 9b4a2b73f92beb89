import json
import signal

import paho.mqtt.publish as publish

from tests.fleet.harness import Fleet, eventually, needs_mosquitto
from tests.views.test_report import write_log


@needs_mosquitto
def test_status_follows_devices_and_the_coordinator_coming_and_going(tmp_path):
    def sees(words):
        eventually(lambda: words in (tmp_path / "watch.out").read_text(), what=words)

    with Fleet(tmp_path) as fleet:
        watch = fleet.broker().start("watch", fleet.command("status", "--watch"))
        sees("No coordinator has been on this broker")
        fleet.coordinator().agent("pi-1", write_log(tmp_path / "log.csv"))
        (device,) = fleet.await_ready(1)
        assert (device["name"], device["rows"]) == ("pi-1", 600)
        assert device["last_contact_seconds"] is not None
        sees("pi-1 is ready")

        fleet.kill("pi-1")
        fleet.kill("coordinator")
        sees("pi-1 is lost")
        sees("The coordinator is offline")
        late = json.loads(fleet.run("status", "--json").stdout)
        assert (late["coordinator"]["state"], late["devices"][0]["state"]) == ("offline", "lost")

        publish.single("fleetfit/v1/device/pi-1/state", retain=True, hostname="127.0.0.1", port=fleet.port)
        sees("pi-1 has left")
        fleet.kill("broker")
        sees("The broker is out of reach")
        watch.send_signal(signal.SIGINT)
        assert watch.wait(30) == 0
    assert "\x1b" not in (tmp_path / "watch.out").read_text()
