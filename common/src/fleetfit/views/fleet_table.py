"""The table of devices, for the terminal and the dashboard alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleetfit.views.picture import Device
from fleetfit.views.verdicts import Tone

UNKNOWN = "-"


@dataclass(frozen=True)
class Column:
    title: str
    short_title: str
    field: str
    show: Callable[[Any], str] = str
    numeric: bool = True

    def cell(self, device: Device) -> str:
        value = getattr(device, self.field)
        return UNKNOWN if value is None else self.show(value)


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def _age(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


# A narrow terminal drops columns from the end.
COLUMNS = (
    Column("Device", "DEVICE", "name", numeric=False),
    Column("State", "STATE", "state", numeric=False),
    Column("Last contact", "SEEN", "last_contact_seconds", _age),
    Column("Version", "VERSION", "version", lambda text: text[:20] or UNKNOWN, numeric=False),
    Column("Rows", "ROWS", "rows", "{:,}".format),
    Column("Batch", "BATCH", "batch", "{:,}".format),
    Column("GFLOPS", "GFLOPS", "gflops", _figure),
    Column("Up Mbit/s", "UP", "uplink_mbit", _figure),
    Column("Down Mbit/s", "DOWN", "downlink_mbit", _figure),
    Column("Latency ms", "MS", "latency_ms", _figure),
    Column("CPU %", "CPU%", "cpu_percent", "{:.0f}".format),
    Column("Free MiB", "FREE", "memory_mb", "{:.0f}".format),
    Column("°C", "TEMP", "temperature_c", "{:.0f}".format),
    Column("Shares rows", "SHARES", "share_rows", lambda shares: "yes" if shares else "no", numeric=False),
)


def tone(device: Device) -> Tone:
    return "bad" if device.state == "lost" else "warn" if device.error else ""


def urgency(device: Device) -> tuple[bool, ...]:
    """Sorts first the devices that need a look."""
    return device.state != "lost", not device.error, device.state != "offline"
