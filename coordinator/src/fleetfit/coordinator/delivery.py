"""Sees that every device ends up with its latest model, and with no rows of a job that is over."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fleetfit.common import wire
from fleetfit.common.control import Deliver, Release
from fleetfit.common.events import Computed
from fleetfit.common.public import FINAL_PHASES, DeviceState, JobState
from fleetfit.coordinator.services import Services

_RETRY_SECONDS = 10.0
_MOST_TRIES = 6  # for one boot of a device, whose disk may be full

Owed = tuple[str, int]  # a job, and the checksum of its model


@dataclass
class _Attempt:
    goal: tuple[str, Release | Owed]  # for this boot of the device
    tries: int = 0


class Delivery:
    def __init__(
        self, services: Services, owed: dict[str, Owed], state_of: Callable[[str], JobState | None]
    ) -> None:
        self._services = services
        self._owed = owed
        self._state_of = state_of
        self._attempts: dict[str, _Attempt] = {}
        self._loading: dict[str, list[str]] = {}  # job: the devices that wait for it

    @property
    def devices(self) -> Iterable[str]:
        return self._owed.keys()

    def owe(self, model: Owed, names: Iterable[str]) -> None:
        self._owed |= dict.fromkeys(names, model)

    def on_device(self, name: str) -> None:
        entry = self._services.roster.entries.get(name)
        state = entry.state if entry and entry.online else None
        if state is None or (need := self._need(name, state)) is None:
            self._attempts.pop(name, None)
        elif name not in self._attempts or self._attempts[name].goal != (state.boot, need):
            self._attempts[name] = _Attempt((state.boot, need))
            self._try(name, self._attempts[name])

    def _need(self, name: str, state: DeviceState) -> Release | Owed | None:
        if state.job:
            job = self._state_of(state.job)
            return Release(state.job) if job and job.phase in FINAL_PHASES else None
        # A device stores a model as it evaluates it, a moment before the job is done.
        latest = self._state_of(state.model) if state.model else None
        if state.state != "ready" or (latest and latest.phase not in FINAL_PHASES):
            return None
        return None if self._owed.get(name) == (state.model, state.model_checksum) else self._owed.get(name)

    def _try(self, name: str, attempt: _Attempt) -> None:
        if self._attempts.get(name) is not attempt or attempt.tries == _MOST_TRIES:
            return
        if isinstance(need := attempt.goal[1], Release):
            self._services.courier.send(name, wire.encode(need))
        elif not self._services.courier.is_sending(name):
            attempt.tries += 1
            self._send(name, need[0])
        self._services.node.after(_RETRY_SECONDS * 2**attempt.tries, lambda: self._try(name, attempt))

    def _send(self, name: str, job: str) -> None:
        if job not in self._loading:
            self._services.use_store(
                lambda store: wire.encode(Deliver(job, store.model(job)), deflate=True),
                lambda loaded: self._on_loaded(job, loaded),
            )
        self._loading.setdefault(job, []).append(name)

    def _on_loaded(self, job: str, loaded: Computed[bytes]) -> None:
        for name in self._loading.pop(job):
            if not isinstance(loaded.value, Exception):
                self._services.courier.send(name, loaded.value)
