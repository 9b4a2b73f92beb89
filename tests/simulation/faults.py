"""A virtual fleet whose devices, broker, coordinator and packets can be made to fail."""

import random

from msgspec.structs import replace

from fleetfit.common import events
from fleetfit.common.tables import Table
from fleetfit.simulation.fleet_file import DeviceSpec
from fleetfit.simulation.network import Network
from fleetfit.simulation.virtual_fleet import VirtualFleet


class FaultyNetwork(Network):
    def __init__(self, gateway_bytes):
        super().__init__(gateway_bytes)
        self.random = random.Random(0)
        self.broker_up = True
        self.tamper = lambda message: [(0.0, message)]  # gives what arrives instead, and how much later
        self.published = []
        self._dead = set()
        self._frozen = {}
        self._wills = {}

    def attach(self, host):
        self.hosts[host.node] = host
        self._connect(host)

    def dispatch(self, host, event):
        if host in self._frozen:
            self._frozen[host].append(event)
        elif host not in self._dead and (host.node.connected or not isinstance(event, events.Received)):
            super().dispatch(host, event)

    def route(self, message):
        if self.broker_up:
            self.published.append(message)
            super().route(message)

    def deliver(self, host, message):
        for delay, arriving in self.tamper(message):
            self.at(self.now + delay, super().deliver, host, arriving)

    def kill(self, host, will=True):
        """Without a will, as in a power cut."""
        if host not in self._dead:
            self._hang_up(host, will)
            self._frozen.pop(host, None)
            self._dead.add(host)

    def works(self, host):
        return host not in self._dead and host not in self._frozen

    def freeze(self, host):
        if host not in self._dead:
            self._frozen.setdefault(host, [])

    def thaw(self, host):
        for event in self._frozen.pop(host, ()):
            self.dispatch(host, event)

    def disconnect(self, host, seconds):
        self._hang_up(host, will=True)
        self.at(self.now + seconds, self._connect, host)

    def restart_broker(self, seconds):
        if self.broker_up:
            self.broker_up = False
            self.retained.clear()
            self.at(self.now + seconds, setattr, self, "broker_up", True)
            for host in self.hosts.values():
                self.disconnect(host, 0.1)

    def _hang_up(self, host, will):
        for hosts in self.subscribers.values():
            hosts.pop(host, None)
        if will and host not in self._dead and host.node.connected and (last_words := self._wills[host]):
            # Behind whatever it has sent already.
            self.at(max(self.now, host.uplink.free_at) + 1.01 * host.latency, self.route, last_words)
        self.dispatch(host, events.Disconnected())

    def _connect(self, host):
        if host in self._dead:
            return
        if not self.broker_up or host in self._frozen:
            self.at(self.now + self.random.uniform(0.5, 4), self._connect, host)
        elif not host.node.connected:
            self._wills[host] = host.node.will()
            self.dispatch(host, events.Connected())


def as_table(frame):
    return None if frame is None else Table.from_columns({name: frame[name].to_numpy() for name in frame})


class FaultyFleet(VirtualFleet):
    def __init__(self, frames, share_rows=False, gflops=0.01, mbit=1.0):
        """`frames` are by device. The devices are slow, so that there is time for faults."""
        devices = [
            (DeviceSpec(name, gflops, mbit, mbit, 40.0, share_rows=share_rows), as_table(frame))
            for name, frame in frames.items()
        ]
        super().__init__(devices, network=FaultyNetwork)

    def after(self, seconds, step, *arguments):
        self.network.at(self.network.now + seconds, step, *arguments)

    def wait(self, seconds):
        self.network.run(lambda: False, seconds)

    def kill(self, name, will=True, back_after=None):
        host = self.hosts[name]
        self.network.kill(host, will)
        if back_after is not None:
            self.after(back_after, lambda: self.hosts[name] is host and self.start_agent(name))

    def freeze(self, name, seconds=None):
        self.network.freeze(self.hosts[name])
        if seconds is not None:
            self.after(seconds, self.network.thaw, self.hosts[name])

    def restart_coordinator(self, seconds):
        host = self.coordinator
        self.network.kill(host)

        def start():
            if self.coordinator is host:
                self.coordinator = self.start_coordinator()

        self.after(seconds, start)

    def mangle(self, share):
        """This share of binary packets is dropped, repeated, delayed, cut, padded or of another version."""
        chance = self.network.random

        def tamper(message):
            if message.topic.split("/")[2] not in ("task", "reply", "rows") or chance.random() >= share:
                return [(0.0, message)]
            payload = message.payload
            return chance.choice(
                [
                    [],
                    [(0.0, message), (chance.uniform(0, 3), message)],
                    [(chance.uniform(0, 3), message)],
                    [(0.0, replace(message, payload=payload[: chance.randrange(len(payload))]))],
                    [(0.0, replace(message, payload=b"\x20" + payload[1:]))],
                    [(0.0, replace(message, payload=payload + bytes(70_000)))],
                ]
            )

        self.network.tamper = tamper
