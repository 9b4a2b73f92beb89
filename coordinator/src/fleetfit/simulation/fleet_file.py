"""The devices of a simulation: from a fleet file, or a mix of Pi-like ones."""

import tomllib
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec
from charset_normalizer import from_bytes
from msgspec import Meta

from fleetfit.common.errors import InputError
from fleetfit.common.topics import check_name

MAX_DEVICES = 10_000
_MAX_BYTES = 1 << 22

_Positive = Annotated[float, Meta(ge=1e-6, le=1e9)]
_NotNegative = Annotated[float, Meta(ge=0, le=1e9)]


@dataclass(frozen=True)
class DeviceSpec:
    name: str
    gflops: float
    uplink_mbit: float
    downlink_mbit: float
    latency_ms: float
    memory_mb: float | None = None
    share_rows: bool = False
    data: float = 1.0  # its share of the file, relative to the others'


class _Entry(msgspec.Struct):
    name: str
    gflops: _Positive
    uplink_mbit: _Positive
    downlink_mbit: _Positive
    latency_ms: _NotNegative
    memory_mb: _Positive | None = None
    share_rows: bool = False
    data: _NotNegative = 1.0
    count: Annotated[int, Meta(ge=0, le=MAX_DEVICES)] | None = None


def mixed_fleet(count: int) -> list[DeviceSpec]:
    """Made-up speeds and links, in cycles of different lengths so that they combine in many ways."""
    if not 1 <= count <= MAX_DEVICES:
        raise InputError(f"--devices must be from 1 to {MAX_DEVICES:,}")
    speeds = (2.4, 0.7, 1.2, 0.3)
    links = ((20.0, 50.0, 5.0), (5.0, 20.0, 15.0), (2.0, 10.0, 25.0))
    return [
        DeviceSpec(f"pi-{at + 1}", speeds[at % 4], *links[at % 3], share_rows=True) for at in range(count)
    ]


def read_fleet(path: Path) -> list[DeviceSpec]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES >> 20} MB: is it a fleet file?")
        text = str(from_bytes(data, threshold=1.0).best() or "")
        return _devices(tomllib.loads("\n".join(text.replace("\xa0", " ").splitlines())))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: it is not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _devices(document: dict[str, Any]) -> list[DeviceSpec]:
    entries = _known(document, ("device",)).get("device", [])
    devices: dict[str, DeviceSpec] = {}
    for number, values in enumerate(entries if isinstance(entries, list) else [entries], 1):
        try:
            for device in _expand(values):
                if devices.setdefault(device.name, device) is not device:
                    raise InputError(f"the name '{device.name}' is taken: choose another")
        except InputError as error:
            raise InputError(f"[[device]] {number}: {error}") from None
        if len(devices) > MAX_DEVICES:
            raise InputError(f"it has more than the limit of {MAX_DEVICES:,} devices")
    if not devices:
        raise InputError("it has no device: add a [[device]] table")
    return list(devices.values())


def _expand(values: object) -> list[DeviceSpec]:
    if not isinstance(values, dict):
        raise InputError("it is not a table of keys and values")
    try:
        entry = msgspec.convert(_known(values, _Entry.__struct_fields__), _Entry, strict=False)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        problem = problem.replace("Object missing required field", "add the key")
        raise InputError(f"{key.rstrip('`')}: {problem}" if key else problem) from None
    fields = msgspec.structs.asdict(entry)
    name, count = fields.pop("name").strip(), fields.pop("count")
    names = [name] if count is None else [f"{name}-{number}" for number in range(1, count + 1)]
    return [DeviceSpec(check_name(name), **fields) for name in names]


def _known(values: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Under the proper keys, whatever their case, and whether with hyphens or underscores."""
    known = {}
    for written, value in values.items():
        key = written.strip().lower().replace("-", "_")
        if key not in keys:
            near = get_close_matches(key, keys, 1)
            hint = f"did you mean '{near[0]}'?" if near else f"the keys here are {', '.join(keys)}"
            raise InputError(f"unknown key '{written}': {hint}")
        if key in known:
            raise InputError(f"'{key}' is given twice: remove one")
        known[key] = value
    return known
