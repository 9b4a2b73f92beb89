"""Runs the jobs one at a time, and publishes an end only once it is stored."""

import logging
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from fleetfit.common.errors import FleetfitError, InputError, explain
from fleetfit.common.events import Computed
from fleetfit.common.options import JobOptions
from fleetfit.common.public import JobState
from fleetfit.coordinator.conclusion import Finished
from fleetfit.coordinator.delivery import Delivery
from fleetfit.coordinator.job import Job
from fleetfit.coordinator.job_log import UnsavedError
from fleetfit.coordinator.services import Services, abridged
from fleetfit.coordinator.store import Store

log = logging.getLogger(__name__)

_MOST_QUEUED = 100
_RETAINED_JOBS = 20


class _CancelledError(Exception):
    pass


class JobQueue:
    def __init__(self, services: Services, store: Store) -> None:
        self.running: Job | None = None
        self.delivery = Delivery(services, store.deliveries(), self.state_of)
        self._services = services
        self._queued = {state.job: state for state in store.states(finished=False)}
        self._checkpoints = {job: store.checkpoint(job) for job in self._queued}
        self._ended = {
            state.job: abridged(state) for state in store.states(finished=True, most=_RETAINED_JOBS)
        }
        self._ending: dict[str, JobState] = {}

    def unfinished(self) -> list[JobState]:
        return [
            *self._ending.values(),
            *([self.running.log.state] if self.running else []),
            *self._queued.values(),
        ]

    def state_of(self, job: str) -> JobState | None:
        return self._ended.get(job) or next((state for state in self.unfinished() if state.job == job), None)

    def on_connect(self) -> None:
        """The broker may have restarted, and lost what was retained."""
        for state in (*self._ended.values(), *self._queued.values()):
            self._services.publish(state.job, "state", state)
        if self.running:
            self.running.log.republish()
        else:
            self._services.node.after(0.5, self._start_next)  # once the devices' retained states are in

    def forget_if_unknown(self, job: str) -> None:
        if self.state_of(job) is None:
            for leaf in ("state", "plan", "progress"):
                self._services.node.publish(self._services.topics.job(job, leaf), b"", retain=True)

    def submit(self, job: str | None, options: JobOptions, then: Callable[[object], None]) -> None:
        if len(self._queued) >= _MOST_QUEUED:
            raise FleetfitError(f"{_MOST_QUEUED} jobs are queued already: wait, or cancel some")
        state = JobState(
            job=job or f"{self._services.random.getrandbits(32):08x}", phase="queued", options=options
        )

        def add(store: Store) -> bool:
            is_new = store.add(state)
            if not is_new and store.history(state.job).state.options != options:
                raise InputError(f"there is a different job {state.job} already: choose another name")
            return is_new

        def on_added(added: Computed[bool]) -> None:
            then(added.value if isinstance(added.value, Exception) else {"job": state.job})
            if added.value is True:
                log.info("job %s: queued, to predict %s", state.job, options.target)
                behind = f"queued behind job {self.running.log.state.job}" if self.running else None
                self._queued[state.job] = state
                self._services.publish(state.job, "state", replace(state, message=behind))
                self._start_next()

        self._services.use_store(add, on_added)

    def cancel(self, job: str) -> None:
        if self.running and self.running.log.state.job == job:
            self._on_end(job, _CancelledError())
        elif state := self._queued.pop(job, None):
            self._checkpoints.pop(job, None)
            cancelled = replace(state, phase="cancelled")
            self._store_end(state, lambda store: store.finish(cancelled), cancelled)
        elif (state := self.state_of(job)) is None or state.phase in ("done", "failed"):
            raise InputError(f"job {job} is not queued or running: `fleetfit jobs` lists them")

    def _start_next(self) -> None:
        if self.running is None and self._queued:
            state = self._queued.pop(next(iter(self._queued)))
            start = self._checkpoints.pop(state.job, None)
            if start:
                log.info("job %s: resuming after round %d", state.job, start.rounds)
            self.running = Job(
                self._services, replace(state, phase="queued"), start, partial(self._on_end, state.job)
            )
            self.running.start()

    def _on_end(self, name: str, end: Finished | Exception) -> None:
        job = self.running
        if job is None or job.log.state.job != name:
            return
        self.running = None
        job.exchange.stop()
        self._services.prober.pause(False)
        state, owed_to = replace(job.log.state, message=None), []
        if isinstance(end, Finished):
            state = replace(state, phase="done", result=end.result)
            # After a reboot the broker no longer tells of devices that are offline.
            known = {*self._services.roster.entries, *job.members.expected, *self.delivery.devices}
            owed_to = sorted(filter(job.members.wanted, known))
        elif isinstance(end, _CancelledError):
            state = replace(state, phase="cancelled")
        else:
            state = replace(
                state, phase="failed", message=explain(end), bad_input=isinstance(end, InputError)
            )
        plan, rounds = job.log.plan, job.log.take_rounds(final=True)

        def finish(store: Store) -> int | None:
            if isinstance(end, UnsavedError):
                raise end
            model = end.model() if isinstance(end, Finished) else None
            store.finish(state, plan, rounds, model, owed_to)
            return zlib.crc32(model) if model else None

        self._store_end(job.log.state, finish, state, owed_to)
        job.log.state = state
        job.log.show_progress((), 0.0)

    def _store_end(
        self,
        before: JobState,
        write: Callable[[Store], int | None],
        end: JobState,
        owed_to: Sequence[str] = (),
    ) -> None:
        """`write` gives the checksum of the model, if there is one."""
        self._ending[end.job] = before

        def on_stored(stored: Computed[int | None]) -> None:
            state = end
            if isinstance(stored.value, Exception):
                message = f"{explain(stored.value)}, then restart the coordinator to resume the job"
                state = replace(end, phase="failed", result=None, message=message)
            elif stored.value is not None:
                self.delivery.owe((end.job, stored.value), owed_to)
            log.info("job %s: %s%s", state.job, state.phase, f": {state.message}" if state.message else "")
            del self._ending[state.job]
            self._ended[state.job] = abridged(state)
            self._services.publish(state.job, "state", state)
            if len(self._ended) > _RETAINED_JOBS:
                self.forget_if_unknown(self._ended.pop(next(iter(self._ended))).job)
            for device in self._services.roster.entries:
                self.delivery.on_device(device)
            self._start_next()

        self._services.use_store(write, on_stored)
