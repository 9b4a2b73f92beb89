"""Sees that every device ends up with its latest model, and with no rows of a job that is over."""

from collections.abc import Callable, Iterable

from fleetfit.common import wire
from fleetfit.common.control import Deliver, Release
from fleetfit.common.events import Computed
from fleetfit.coordinator.services import Services

_RETRY_SECONDS = 20.0
_MOST_TRIES = 4  # for one boot of a device, whose disk may be full


class Delivery:
    def __init__(self, services: Services, owed: dict[str, str], is_over: Callable[[str], bool]) -> None:
        self._services = services
        self._owed = owed
        self._is_over = is_over
        self._tries: dict[str, tuple[str, str, int, float]] = {}  # boot, job, how many, when next
        self._loading: dict[str, list[str]] = {}  # job: the devices that wait for it

    def owe(self, job: str, names: Iterable[str]) -> None:
        self._owed |= dict.fromkeys(names, job)

    def on_device(self, name: str) -> None:
        entry = self._services.roster.entries.get(name)
        if entry is None or entry.state is None or not entry.online:
            self._tries.pop(name, None)
            return
        state, job, now = entry.state, self._owed.get(name), self._services.node.now
        if state.job and self._is_over(state.job):
            self._services.courier.send(name, wire.encode(Release(state.job)))
        if job is None or state.model == job or state.state != "ready":
            return
        boot, tried_job, tries, next_at = self._tries.get(name, ("", "", 0, 0.0))
        if (boot, tried_job) != (state.boot, job):
            tries, next_at = 0, 0.0
        if now < next_at or tries == _MOST_TRIES:
            return
        pause = _RETRY_SECONDS * 2**tries
        if not self._services.courier.is_sending(name):
            tries += 1
            self._send(name, job)
        self._tries[name] = (state.boot, job, tries, now + pause)
        self._services.node.after(pause + 1, lambda: self.on_device(name))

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
