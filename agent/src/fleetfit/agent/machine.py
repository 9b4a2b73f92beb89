"""The device under an agent: its files, its sensors and its state folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from fleetfit.agent.computing.kernels import measure_speed
from fleetfit.agent.sensors import Sensors
from fleetfit.common.files import write_atomically
from fleetfit.common.public import Resources
from fleetfit.common.tables import Table, read_table

_SPEED_SECONDS = 0.2  # two periods of a container's CPU quota
_MODELS_KEPT = 20


class Machine(Protocol):
    """An agent calls these only in its `Compute` actions."""

    scratch: Path | None  # where a job's rows lie; None for memory

    def read(self) -> Table | None: ...

    def measure_speeds(self) -> dict[str, float]:
        """As fields of `Resources`."""

    def sample(self) -> Resources: ...

    def latest_model(self) -> tuple[str, bytes] | None: ...

    def store_model(self, job: str, model: bytes) -> None: ...


class RealMachine:
    def __init__(self, data: Sequence[Path], state: Path) -> None:
        self.scratch: Path | None = state
        self._data = data
        self._state = state
        self._models = state / "models"
        self._sensors = Sensors()

    def read(self) -> Table | None:
        return read_table(self._data, self._state / "cache") if self._data else None

    def measure_speeds(self) -> dict[str, float]:
        return {
            "gflops": measure_speed(_SPEED_SECONDS) / 1e9,
            "ten_class_gflops": measure_speed(_SPEED_SECONDS, outputs=10) / 1e9,
        }

    def sample(self) -> Resources:
        return self._sensors.sample()

    def latest_model(self) -> tuple[str, bytes] | None:
        link = self._state / "model.json"
        return (link.resolve().stem, link.read_bytes()) if link.exists() else None

    def store_model(self, job: str, model: bytes) -> None:
        """Writes models/<job>.json, and points model.json at it."""
        self._models.mkdir(exist_ok=True)
        path = self._models / f"{job}.json"
        write_atomically(path, model)
        link = self._state / "model.json.new"
        link.unlink(missing_ok=True)
        link.symlink_to(path.relative_to(self._state))
        link.replace(self._state / "model.json")
        older = sorted(set(self._models.iterdir()) - {path}, key=os.path.getmtime)
        for stale in older[: 1 - _MODELS_KEPT]:
            stale.unlink()
