"""The production coordinator, agents and client, on the virtual network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from fleetfit.agent.agent import Agent
from fleetfit.client import Client, Trained, Update
from fleetfit.common.connection import Connection
from fleetfit.common.options import JobOptions
from fleetfit.common.public import JobPlan, Resources, Round
from fleetfit.common.tables import Table
from fleetfit.common.units import BYTES_PER_MBIT
from fleetfit.coordinator.coordinator import GATEWAY_MBIT, Coordinator
from fleetfit.coordinator.store import Store
from fleetfit.simulation.fleet_file import DeviceSpec
from fleetfit.simulation.network import Host, Network, Queue

_CONNECTION = Connection("virtual", 0)
_START_SECONDS = 10.0  # for the devices to announce themselves


@dataclass
class VirtualMachine:
    spec: DeviceSpec
    table: Table | None
    scratch: Path | None = None
    model: tuple[str, bytes] | None = None

    def read(self) -> Table | None:
        return self.table

    def measure_speeds(self) -> dict[str, float]:
        return {"gflops": self.spec.gflops}

    def sample(self) -> Resources:
        return Resources(
            uplink_mbit=self.spec.uplink_mbit,
            downlink_mbit=self.spec.downlink_mbit,
            latency_ms=self.spec.latency_ms,
            memory_mb=self.spec.memory_mb,
        )

    def latest_model(self) -> tuple[str, bytes] | None:
        return self.model

    def store_model(self, job: str, model: bytes) -> None:
        self.model = job, model


class VirtualFleet:
    def __init__(
        self,
        devices: Sequence[tuple[DeviceSpec, Table | None]],
        gateway_mbit: float = GATEWAY_MBIT,
        network: type[Network] = Network,
    ) -> None:
        self.network = network(gateway_mbit * BYTES_PER_MBIT)
        self.machines = {spec.name: VirtualMachine(spec, table) for spec, table in devices}
        self.hosts: dict[str, Host] = {}
        self._gateway_mbit = gateway_mbit
        self._store = Store(None)
        self._boots = 0
        self.coordinator = self.start_coordinator()
        for name in self.machines:
            self.start_agent(name)
        self.network.run(lambda: False, _START_SECONDS)
        self.client = Client(_CONNECTION, self.network)

    def start_coordinator(self) -> Host:
        host = Host(Coordinator(self._new_boot(), _CONNECTION.topics, self._store, self._gateway_mbit))
        self.network.attach(host)
        return host

    def start_agent(self, name: str) -> None:
        spec = self.machines[name].spec
        self.hosts[name] = Host(
            Agent(name, self._new_boot(), spec.share_rows, self.machines[name], _CONNECTION.topics),
            remote=True,
            cpu=Queue(spec.gflops * 1e9),
            uplink=Queue(spec.uplink_mbit * BYTES_PER_MBIT),
            downlink=Queue(spec.downlink_mbit * BYTES_PER_MBIT),
            latency=spec.latency_ms / 1000,
        )
        self.network.attach(self.hosts[name])

    def plan(self, options: JobOptions) -> JobPlan:
        return self.client.plan(options)

    def train(
        self, options: JobOptions, on_update: Callable[[Update], None] = lambda update: None
    ) -> Trained:
        """With every round, where a stored history thins a long job out."""
        rounds: dict[int, Round] = {}

        def watch(update: Update) -> None:
            if isinstance(update, Round):
                rounds[update.round] = update
            on_update(update)

        trained = self.client.follow(self.client.submit(options, job=f"sim-{self._new_boot()}"), watch)
        return replace(
            trained, history=msgspec.structs.replace(trained.history, rounds=list(rounds.values()))
        )

    def _new_boot(self) -> str:
        self._boots += 1
        return f"{self._boots:04x}"
