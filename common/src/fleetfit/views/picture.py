"""The current picture of the fleet, built from the public topics as any subscriber could build it."""

import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import asdict

from fleetfit.common import public
from fleetfit.common.errors import BadMessageError
from fleetfit.common.public import FINAL_PHASES, CoordinatorState, DeviceState, JobPlan, JobState, Progress
from fleetfit.common.topics import ANY, Topics, is_name

_MOST_BYTES = {"coordinator": 8192, "device": 8192, "job": 1_000_000}
_MOST_DOCUMENTS = 50_000


class Device(public.Resources, frozen=True, kw_only=True):
    name: str
    state: str
    version: str
    rows: int | None
    share_rows: bool
    job: str | None
    model: str | None
    error: str | None
    batch: int | None  # in the running job
    awaited: bool
    last_contact_seconds: float | None


class Job(msgspec.Struct, frozen=True):
    state: JobState
    plan: JobPlan | None = None
    progress: Progress | None = None

    @property
    def running(self) -> bool:
        return self.state.phase not in ("queued", *FINAL_PHASES)


class Status(msgspec.Struct, frozen=True):
    """What `fleetfit status --json` prints."""

    coordinator: CoordinatorState | None
    job: Job | None  # the running one
    queued: list[str]
    devices: list[Device]

    @property
    def online(self) -> bool:
        return self.coordinator is not None and self.coordinator.state == "online"


class Picture:
    """Keeps each topic's latest payload, and parses it only when asked: taking one costs next to nothing.

    One thread may take messages while others look.
    """

    def __init__(self, topics: Topics) -> None:
        self.patterns = (
            *(topics.device(ANY, leaf) for leaf in ("state", "resources")),
            *(topics.job(ANY, leaf) for leaf in ("state", "plan", "progress")),
        )
        self._topics = topics
        self._payloads: dict[str, bytes] = {}
        patterns = "|".join(map(re.escape, (topics.coordinator_state(), *self.patterns)))
        self._is_wanted = re.compile(patterns.replace(re.escape(ANY), "[^/]{1,64}")).fullmatch

    def take(self, topic: str, payload: bytes) -> None:
        """An empty payload means that its subject is gone."""
        if not self._is_wanted(topic):
            return
        if not payload or len(payload) > _MOST_BYTES[self._topics.levels(topic)[0]]:
            self._payloads.pop(topic, None)
        elif topic in self._payloads or len(self._payloads) < _MOST_DOCUMENTS:
            self._payloads[topic] = payload

    def jobs(self) -> list[Job]:
        """In the order in which they were first heard of."""
        return [
            Job(
                state,
                self._read(self._topics.job(name, "plan"), JobPlan),
                self._read(self._topics.job(name, "progress"), Progress),
            )
            for name, state in self._states("job", JobState).items()
        ]

    def status(self, contacts: Mapping[str, float]) -> Status:
        """`contacts` is the answer to `request/contacts`."""
        jobs = self.jobs()
        running = next((job for job in jobs if job.running), None)
        batches = running.plan.batches if running and running.plan else {}
        awaited = running.progress.waiting_for if running and running.progress else []
        states = self._states("device", DeviceState)
        devices = [
            Device(
                **asdict(self._resources(name)),
                **{k: value for k, value in asdict(states[name]).items() if k in Device.__struct_fields__},
                name=name,
                batch=batches.get(name),
                awaited=name in awaited,
                last_contact_seconds=contacts.get(name),
            )
            for name in sorted(states, key=name_order)
        ]
        queued = [job.state.job for job in jobs if job.state.phase == "queued"]
        return Status(self.coordinator(), running, queued, devices)

    def coordinator(self) -> CoordinatorState | None:
        return self._read(self._topics.coordinator_state(), CoordinatorState)

    def _resources(self, name: str) -> public.Resources:
        return self._read(self._topics.device(name, "resources"), public.Resources) or public.Resources()

    def _states(self, branch: str, kind: type[public.T]) -> dict[str, public.T]:
        start, end = f"{self._topics.root}/{branch}/", "/state"
        return {
            name: state
            for topic in self._payloads.copy()
            if topic.startswith(start) and topic.endswith(end)
            if is_name(name := topic[len(start) : -len(end)]) and (state := self._read(topic, kind))
        }

    def _read(self, topic: str, kind: type[public.T]) -> public.T | None:
        """A malformed document counts as none."""
        if payload := self._payloads.get(topic):
            with suppress(BadMessageError):
                return public.parse(payload, kind)
        return None


def name_order(name: str) -> str:
    """Puts pi-2 before pi-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
