"""The fleet and the running job, for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleetfit.common.public import Phase
from fleetfit.common.units import BYTES_PER_MBIT
from fleetfit.common.version import __version__
from fleetfit.coordinator.dashboard.source import Source
from fleetfit.views.picture import Status

_STATES = ("ready", "busy", "offline", "lost")

# Each has its field of Device, the factor to base units, and its help.
_OF_DEVICE = {
    "rows": ("rows", 1, "Rows that the device has logged."),
    "batch_rows": ("batch", 1, "Rows that it works on in the running job."),
    "flops": ("gflops", 1e9, "Floating-point operations per second, on the gradient kernel."),
    "uplink_bytes_per_second": ("uplink_mbit", BYTES_PER_MBIT, "From the device to the broker."),
    "downlink_bytes_per_second": ("downlink_mbit", BYTES_PER_MBIT, "From the broker to the device."),
    "latency_seconds": ("latency_ms", 1e-3, "One way, to the broker."),
    "cpu_ratio": ("cpu_percent", 1e-2, "CPU load, from 0 to 1."),
    "memory_available_bytes": ("memory_mb", 2**20, "Memory that is available."),
    "temperature_celsius": ("temperature_c", 1, "Temperature."),
    "last_contact_seconds": ("last_contact_seconds", 1, "Time since the coordinator heard from it."),
}
_OF_PROGRESS = {
    "round": ("round", "Rounds that the running job has ended."),
    "objective": ("objective", "The objective after its latest round."),
    "gradient_norm": ("gradient_norm", "The gradient's norm after its latest round."),
    "elapsed_seconds": ("elapsed", "Time since it began."),
    "waiting_devices": ("waiting_count", "Devices that have yet to answer."),
    "waiting_seconds": ("waiting_seconds", "How long it has waited for them."),
}


def registry(source: Source) -> CollectorRegistry:
    made = CollectorRegistry()
    ProcessCollector(registry=made)
    made.register(_FleetCollector(source))
    return made


class _FleetCollector(Collector):
    def __init__(self, source: Source) -> None:
        self._source = source

    def collect(self) -> Iterator[Metric]:
        status = self._source.status()
        phases = Counter(job.state.phase for job in self._source.picture.jobs())
        yield _gauge("build_info", "The coordinator's version.", "version", {__version__: 1})
        yield _single(
            "broker_connected", "Whether the coordinator reaches its broker.", self._source.connected
        )
        jobs = {phase: phases[phase] for phase in get_args(Phase)}
        yield _gauge("jobs", "Jobs by phase. Of those that have ended, only the latest count.", "phase", jobs)
        yield from _of_devices(status)
        # No label names the job: each would start new series, without end.
        if progress := status.job and status.job.progress:
            for name, (field, text) in _OF_PROGRESS.items():
                yield _single(f"job_{name}", text, getattr(progress, field))
            yield _gauge(
                "job_bytes", "The running job's traffic.", "use", msgspec.structs.asdict(progress.bytes)
            )


def _of_devices(status: Status) -> Iterator[Metric]:
    devices, states = status.devices, Counter(device.state for device in status.devices)
    yield _gauge("devices", "Devices by state.", "state", {state: states[state] for state in _STATES})
    up = {device.name: device.state in ("ready", "busy") for device in devices}
    yield _gauge("device_up", "Whether the device is ready or busy.", "device", up)
    errors = {device.name: bool(device.error) for device in devices}
    yield _gauge("device_error", "Whether it reports an error.", "device", errors)
    for name, (field, factor, text) in _OF_DEVICE.items():
        values = {d.name: value * factor for d in devices if (value := getattr(d, field)) is not None}
        yield _gauge(f"device_{name}", text, "device", values)


def _single(name: str, text: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"fleetfit_{name}", text, value)


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"fleetfit_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
