"""The demo's agent: it holds a dealt-out table, and idles to play a slower device."""

import time
from collections.abc import Callable
from pathlib import Path

from fleetfit.agent.agent import Agent
from fleetfit.agent.machine import RealMachine
from fleetfit.common.events import Computed, T
from fleetfit.common.tables import Table
from fleetfit.common.topics import Topics


class _DealtMachine(RealMachine):
    def __init__(self, folder: Path, slowdown: float) -> None:
        super().__init__((), folder)
        self._table = folder / "table"
        self._slowdown = slowdown

    def read(self) -> Table | None:
        return Table.open(self._table) if self._table.exists() else None

    def measure_speeds(self) -> dict[str, float]:
        return {name: speed / self._slowdown for name, speed in super().measure_speeds().items()}


class SlowedAgent(Agent):
    def __init__(self, folder: Path, slowdown: float, topics: Topics) -> None:
        super().__init__(folder.name, "demo", True, _DealtMachine(folder, slowdown), topics)
        self._slowdown = slowdown

    def compute(
        self, work: Callable[[], tuple[T, float]], then: Callable[[Computed[T]], None], quick: bool = False
    ) -> None:
        def slowly() -> tuple[T, float]:
            start = time.thread_time()
            value, flops = work()
            if flops:
                time.sleep((self._slowdown - 1) * (time.thread_time() - start))
            return value, flops

        super().compute(slowly, then, quick)
