"""The coordinator: hands each message to the part that it is for."""

import logging

import msgspec

from fleetfit.common import control, wire
from fleetfit.common.errors import BadMessageError
from fleetfit.common.events import Node, Publish, Received
from fleetfit.common.logs import RefusalLog
from fleetfit.common.presence import Presence
from fleetfit.common.public import CoordinatorState
from fleetfit.common.topics import ANY, Topics, is_name
from fleetfit.common.version import __version__
from fleetfit.coordinator.desk import Desk
from fleetfit.coordinator.job_queue import JobQueue
from fleetfit.coordinator.services import Services
from fleetfit.coordinator.store import Store

log = logging.getLogger(__name__)

GATEWAY_MBIT = 1000.0


class Coordinator(Node):
    def __init__(self, boot: str, topics: Topics, store: Store, gateway_mbit: float = GATEWAY_MBIT) -> None:
        super().__init__(f"{topics.root}/coordinator")
        self._topics = topics
        self._online = CoordinatorState(state="online", version=__version__, boot=boot)
        self._services = Services(self, topics, store, boot, gateway_mbit)
        self.contacts = self._services.roster.contacts
        self._queue = JobQueue(self._services, store)
        self._desk = Desk(self._services, self._queue)
        self._refusals = RefusalLog()
        clash = (
            f"another coordinator is running under {topics.prefix}/: stop one, or give it another --prefix"
        )
        self._presence = Presence(self, boot, self._announce, clash)

    def will(self) -> Publish:
        offline = msgspec.structs.replace(self._online, state="offline")
        return Publish(self._topics.coordinator_state(), msgspec.json.encode(offline), retain=True)

    def _announce(self) -> None:
        self.publish(self._topics.coordinator_state(), msgspec.json.encode(self._online), retain=True)

    def on_connect(self) -> None:
        topics = self._topics
        self._services.roster.on_connect()
        self.subscribe(
            topics.device(ANY, ANY),
            topics.reply(ANY),
            topics.job(ANY, "state"),
            topics.request(ANY),
            topics.coordinator_state(),
        )
        self._presence.on_connect()
        self._queue.on_connect()
        log.info("online, under %s/", topics.root)

    def on_stop(self) -> None:
        if self._queue.running:
            self._queue.running.exchange.stop()
        if not self._presence.gave_way:
            self.publish(self.will().topic, self.will().payload, retain=True)

    def on_message(self, message: Received) -> None:
        levels = self._topics.levels(message.topic)
        try:
            match levels:
                case ["reply", name] if not message.retained:
                    self._on_packet(name, message)
                case ["device", name, leaf]:
                    self._services.roster.on_document(name, leaf, message)
                    self._services.prober.on_device(name)
                    if leaf == "state":
                        self._queue.delivery.on_device(name)
                case ["request", verb] if not message.retained:
                    self._desk.on_request(verb, message.payload)
                case ["job", job, "state"] if message.retained and message.payload and is_name(job):
                    self._queue.forget_if_unknown(job)
                case ["coordinator", "state"]:
                    self._presence.on_state(message)
        except BadMessageError as error:
            self._refusals.add(levels[1] if levels[0] != "request" else "a client", error, self.now)

    def _on_packet(self, name: str, packet: Received) -> None:
        if name not in self._services.roster.entries:
            raise BadMessageError("no such device has announced itself")
        self._services.roster.on_heard(name)
        self._services.roster.entries[name].heard_at = self.now
        job = self._queue.running
        exchanges = [exchange for exchange in (job and job.exchange, self._desk.enquiry) if exchange]
        for exchange in exchanges:
            exchange.on_packet(name)
        try:
            if (whole := self._services.courier.receive(name, packet)) is None:
                return
            message = wire.decode(whole, control.TO_COORDINATOR)
            if isinstance(message, control.Echo):
                self._services.prober.on_echo(name, message)
                return
            for exchange in exchanges:
                if exchange.session == message.session:
                    exchange.on_reply(name, message)
        except BadMessageError as error:
            for exchange in exchanges:
                exchange.on_refusal(name, error)
            raise
