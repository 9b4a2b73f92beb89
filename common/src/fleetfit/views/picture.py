"""The current picture of the fleet, built from the public topics as any subscriber could build it."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import asdict

from fleetfit.common import public
from fleetfit.common.errors import BadMessageError
from fleetfit.common.events import Received
from fleetfit.common.public import FINAL_PHASES, CoordinatorState, DeviceState, JobPlan, JobState, Progress
from fleetfit.common.topics import ANY, Topics, is_name

_MOST_SUBJECTS = 20_000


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
    def ended(self) -> bool:
        return self.state.phase in FINAL_PHASES


class Status(msgspec.Struct, frozen=True):
    """What `fleetfit status --json` prints."""

    coordinator: CoordinatorState | None
    job: Job | None  # the running one
    queued: list[str]
    devices: list[Device]


class Picture:
    def __init__(self, topics: Topics) -> None:
        self.coordinator: CoordinatorState | None = None
        self.patterns = (
            topics.device(ANY, "state"),
            topics.device(ANY, "resources"),
            *(topics.job(ANY, leaf) for leaf in ("state", "plan", "progress")),
        )
        self._topics = topics
        self._states: dict[str, DeviceState] = {}
        self._resources: dict[str, public.Resources] = {}
        self._jobs: dict[str, JobState] = {}
        self._plans: dict[str, JobPlan] = {}
        self._progress: dict[str, Progress] = {}

    def take(self, message: Received) -> None:
        """A malformed document changes nothing. An empty one means that its subject is gone."""
        with suppress(BadMessageError):
            match self._topics.levels(message.topic):
                case ["coordinator", "state"]:
                    self.coordinator = public.parse(message.payload, CoordinatorState)
                case ["device", name, "state"]:
                    _keep(self._states, name, message.payload, DeviceState)
                case ["device", name, "resources"]:
                    _keep(self._resources, name, message.payload, public.Resources)
                case ["job", name, "state"]:
                    _keep(self._jobs, name, message.payload, JobState)
                case ["job", name, "plan"]:
                    _keep(self._plans, name, message.payload, JobPlan)
                case ["job", name, "progress"]:
                    _keep(self._progress, name, message.payload, Progress)

    def jobs(self) -> list[Job]:
        return [
            Job(state, self._plans.get(name), self._progress.get(name)) for name, state in self._jobs.items()
        ]

    def status(self, contacts: Mapping[str, float]) -> Status:
        """`contacts` is the answer to `request/contacts`."""
        jobs = self.jobs()
        running = next((job for job in jobs if not job.ended and job.state.phase != "queued"), None)
        batches = running.plan.batches if running and running.plan else {}
        awaited = running.progress.waiting_for if running and running.progress else []
        devices = [
            Device(
                **asdict(self._resources.get(name, public.Resources())),
                **{key: value for key, value in asdict(state).items() if key not in ("protocol", "boot")},
                name=name,
                batch=batches.get(name),
                awaited=name in awaited,
                last_contact_seconds=contacts.get(name),
            )
            for name, state in sorted(self._states.items())
        ]
        queued = [job.state.job for job in jobs if job.state.phase == "queued"]
        return Status(self.coordinator, running, queued, devices)


def _keep(documents: dict[str, public.T], name: str, payload: bytes, kind: type[public.T]) -> None:
    if not payload:
        documents.pop(name, None)
    elif is_name(name) and (name in documents or len(documents) < _MOST_SUBJECTS):
        documents[name] = public.parse(payload, kind)
