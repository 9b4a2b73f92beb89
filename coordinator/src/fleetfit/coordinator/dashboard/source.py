"""What the dashboard knows: the public documents that pass through the coordinator, and stored histories.

The coordinator's thread only hands over payloads. All parsing happens when someone looks, on that
request's thread, so the dashboard needs no account on the broker and costs nothing while it is closed.
"""

import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from fleetfit.common.errors import InputError
from fleetfit.common.events import Action, Event, Node, Publish, Received
from fleetfit.common.topics import Topics
from fleetfit.coordinator.coordinator import Coordinator
from fleetfit.coordinator.store import Store
from fleetfit.views.page_view import JobView, PageView, fleet_view, job_view
from fleetfit.views.picture import Job, Picture, Status


class Source(Node):
    """Stands between the coordinator and its driver."""

    def __init__(self, node: Coordinator, topics: Topics, store: Path) -> None:
        super().__init__(node.client_id)
        self.picture = Picture(topics)
        self._node = node
        self._devices = f"{topics.root}/device/"
        self._store = store

    def will(self) -> Publish | None:
        return self._node.will()

    def handle(self, event: Event, now: float) -> list[Action]:
        if isinstance(event, Received) and event.topic.startswith(self._devices):
            self.picture.take(event.topic, event.payload)
        actions = self._node.handle(event, now)
        self.connected = self._node.connected
        for action in actions:
            if isinstance(action, Publish) and action.retain:
                self.picture.take(action.topic, action.payload)
        return actions

    def status(self) -> Status:
        return self.picture.status(self._node.contacts(time.monotonic()))

    def view(self, name: str = "", held: str = "", after: int = 0) -> PageView:
        """Of the named job, or else the running or the latest one.

        The reader has the rounds of the job `held` up to `after` already.
        """
        status, jobs = self.status(), self.picture.jobs()
        if not name and (latest := status.job or (jobs[-1] if jobs else None)):
            name = latest.state.job
        job = self._job(name, next((job for job in jobs if job.state.job == name), None), status)
        if job and name == held:
            job = replace(job, rounds=[record for record in job.rounds if record.round > after])
        return PageView(job, fleet_view(status, jobs, self.connected))

    def _job(self, name: str, live: Job | None, status: Status) -> JobView | None:
        try:
            with closing(Store(self._store)) as store:
                history = store.history(name)
        except InputError:
            return None
        # The store has the long lists whole, and the topics have the latest phase.
        state = live.state if live and not history.state.result else history.state
        return job_view(Job(state, history.plan, live.progress if live else None), history.rounds, status)
