"""What a device says of itself on its retained topics."""

import logging
import zlib
from typing import Any

import msgspec

from fleetfit.agent.machine import Machine
from fleetfit.common.control import Link
from fleetfit.common.errors import explain
from fleetfit.common.events import Computed, Node, Publish
from fleetfit.common.presence import Presence
from fleetfit.common.public import DeviceState, Resources
from fleetfit.common.topics import Topics
from fleetfit.common.version import __version__
from fleetfit.common.wire import PROTOCOL

log = logging.getLogger(__name__)

# Seldom enough for under 1 KB a minute, often enough to notice a rebooted gateway while its job waits.
_SAMPLE_SECONDS = 45.0
_SAMPLES_PER_SPEED_TEST = 20
_MOST_ERROR_LETTERS = 500


def model_fields(job: str, model: bytes) -> dict[str, Any]:
    return {"model": job, "model_checksum": zlib.crc32(model)}


class SelfReport:
    def __init__(
        self, node: Node, name: str, boot: str, shares_rows: bool, machine: Machine, topics: Topics
    ) -> None:
        self.state_topic = topics.device(name, "state")
        self.state = DeviceState(
            state="busy", version=__version__, protocol=PROTOCOL, boot=boot, share_rows=shares_rows
        )
        clash = f"another agent is running as {name}: give each its own name"
        self.presence = Presence(node, boot, self._publish_state, clash)
        self._node = node
        self._machine = machine
        self._resources_topic = topics.device(name, "resources")
        self._resources = Resources()
        self._samples = 0

    def on_connect(self) -> None:
        self.presence.on_connect()
        if self._samples:
            self._update_resources()
        else:
            self._sample()
            self._node.do(self._take_stock, self._on_stock)

    def farewell(self, state: str) -> Publish:
        return Publish(
            self.state_topic, msgspec.json.encode(msgspec.structs.replace(self.state, state=state)), True
        )

    def update(self, **changes: Any) -> None:
        if error := changes.get("error"):
            changes["error"] = error[:_MOST_ERROR_LETTERS]
            if changes["error"] != self.state.error:
                log.warning("%s", error)
        if (state := msgspec.structs.replace(self.state, **changes)) != self.state:
            self.state = state
            self._publish_state()

    def on_link(self, link: Link) -> None:
        self._update_resources(**msgspec.structs.asdict(link))

    def _publish_state(self) -> None:
        self._node.publish(self.state_topic, msgspec.json.encode(self.state), retain=True)

    def _update_resources(self, **changes: float) -> None:
        self._resources = msgspec.structs.replace(self._resources, **changes)
        self._node.publish(self._resources_topic, msgspec.json.encode(self._resources), retain=True)

    def _take_stock(self) -> dict[str, Any]:
        latest = self._machine.latest_model()
        stock = {"rows": 0} | (model_fields(*latest) if latest else {})
        try:
            if (table := self._machine.read()) is not None:
                stock |= {"rows": table.rows, "error": "; ".join(table.problems) or None}
        except Exception as error:
            stock |= {"rows": None, "error": explain(error)}
        return stock

    def _on_stock(self, stock: Computed[dict[str, Any]]) -> None:
        changes = {"error": explain(stock.value)} if isinstance(stock.value, Exception) else stock.value
        self.update(state="busy" if self.state.job else "ready", **changes)
        log.info("ready, with %s rows", self.state.rows or 0)

    def _sample(self) -> None:
        test_speed = self._samples % _SAMPLES_PER_SPEED_TEST == 0 and self.state.job is None
        self._samples += 1

        def measure() -> dict[str, float]:
            speeds = self._machine.measure_speeds() if test_speed else {}
            speed = {name: float(f"{value:.3g}") for name, value in speeds.items()}
            sample = msgspec.structs.asdict(self._machine.sample())
            return {key: value for key, value in sample.items() if value is not None} | speed

        self._node.do(measure, self._on_sample)

    def _on_sample(self, sample: Computed[dict[str, float]]) -> None:
        if isinstance(sample.value, Exception):
            log.warning("could not measure this device: %s", sample.value)
        else:
            self._update_resources(**sample.value)
        self._node.after(_SAMPLE_SECONDS, self._sample)
