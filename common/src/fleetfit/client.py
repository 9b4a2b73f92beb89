"""Submit and follow jobs from Python.

with fleetfit.client.connect() as client:
    trained = client.train(target="Occupancy")
trained.model.predict("today.csv")
"""

import math
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import msgspec

from fleetfit.common.connection import ConnectError, Connection
from fleetfit.common.errors import BadMessageError, FleetfitError, InputError
from fleetfit.common.events import Node, Received
from fleetfit.common.options import JobOptions, parse_options
from fleetfit.common.public import (
    FINAL_PHASES,
    CoordinatorState,
    History,
    JobPlan,
    JobState,
    Progress,
    Response,
    Result,
    Round,
    parse,
)
from fleetfit.common.runtime import Runtime
from fleetfit.common.topics import ANY, DEFAULT_PREFIX, Topics, check_name

if TYPE_CHECKING:
    from fleetfit.model import Model

Update = JobState | JobPlan | Progress | Round | CoordinatorState

_UPDATES: dict[str, type[Update]] = {"state": JobState, "plan": JobPlan, "progress": Progress, "round": Round}
_ASK_AGAIN_SECONDS = 2.0
_OFFLINE_TRIES, _ONLINE_TRIES = 2, 15


@dataclass(frozen=True)
class Trained:
    history: History
    result: Result
    model_json: bytes

    @property
    def plan(self) -> JobPlan | None:
        return self.history.plan

    @property
    def rounds(self) -> list[Round]:
        return self.history.rounds

    @cached_property
    def model(self) -> "Model":
        from fleetfit.model import loads  # numpy is slow to import, and commands do not need it

        return loads(self.model_json)


class Driver(Protocol):
    def add(self, node: Node, connection: Connection) -> None: ...

    def call(self, node: Node, step: Callable[[], None]) -> None: ...

    def run(self, until: Callable[[], object], timeout: float) -> bool: ...


class _Inbox(Node):
    def __init__(self, topics: Topics) -> None:
        super().__init__(f"fleetfit-{secrets.token_hex(6)}")
        self.patterns = {topics.coordinator_state()}
        self.messages: deque[Received] = deque()
        self.transaction = ""
        self.responses: deque[Response] = deque()
        self.coordinator_online = False
        self._topics = topics

    def on_connect(self) -> None:
        self.subscribe(*sorted(self.patterns))

    def on_message(self, message: Received) -> None:
        try:
            match self._topics.levels(message.topic):
                case ["response", _]:
                    if (response := parse(message.payload, Response)).transaction == self.transaction:
                        self.responses.append(response)
                    return
                case ["coordinator", "state"]:
                    self.coordinator_online = parse(message.payload, CoordinatorState).state == "online"
        except BadMessageError:
            return
        self.messages.append(message)


class Client:
    """Job options are keywords, named as on the command line: `min_devices=3` for `--min-devices 3`."""

    def __init__(self, connection: Connection, driver: Driver | None = None) -> None:
        self.topics = connection.topics
        self._connection = connection
        self._inbox = _Inbox(self.topics)
        self._submitted: str | None = None
        with ExitStack() as stack:
            self._driver: Driver = driver or stack.enter_context(Runtime())
            self._driver.add(self._inbox, connection)
            if not self._driver.run(lambda: self._inbox.connected, 15.0):
                raise ConnectError(f"{connection.host}:{connection.port} does not answer as an MQTT broker")
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connected(self) -> bool:
        return self._inbox.connected

    @property
    def unread(self) -> int:
        """How many messages `watch` has yet to give."""
        return len(self._inbox.messages)

    def train(self, options: JobOptions | None = None, **keywords: Any) -> Trained:
        return self.follow(self.submit(options, **keywords))

    def submit(self, options: JobOptions | None = None, job: str | None = None, **keywords: Any) -> str:
        # Named here, so that a repeated request queues no second job.
        job = job or secrets.token_hex(4)
        self._request("submit", _fields(options, keywords) | {"job": job})
        self._submitted = job
        return job

    def plan(self, options: JobOptions | None = None, **keywords: Any) -> JobPlan:
        return parse(self._request("plan", _fields(options, keywords), online_tries=math.inf), JobPlan)

    def jobs(self) -> list[JobState]:
        return parse(self._request("jobs", {}), dict[str, list[JobState]])["jobs"]

    def history(self, job: str) -> History:
        return parse(self._request("history", {"job": job}), History)

    def contacts(self) -> dict[str, float]:
        """The seconds since the coordinator last heard from each device. It asks only once."""
        return parse(self._request("contacts", {}, online_tries=1), dict[str, float])

    def cancel(self, job: str) -> None:
        self._request("cancel", {"job": job})

    def follow(self, job: str, on_update: Callable[[Update], None] = lambda update: None) -> Trained:
        """Waits for the job's end, through any restart of the coordinator or the broker."""
        messages = self.watch(self.topics.job(check_name(job, "job name"), ANY))
        patience = (math.inf, math.inf) if job == self._submitted else ()
        history = parse(self._request("history", {"job": job}, *patience), History)
        while history.state.phase not in FINAL_PHASES:
            for message in messages:
                update = message and self._update(message, job)
                if update:
                    on_update(update)
                # A restarted coordinator may not know the job, and then says nothing of it.
                if (isinstance(update, JobState) and update.phase in FINAL_PHASES) or (
                    isinstance(update, CoordinatorState) and update.state == "online"
                ):
                    break
            history = parse(self._request("history", {"job": job}, math.inf, math.inf), History)
        self._inbox.patterns.discard(self.topics.job(job, ANY))
        if (result := history.state.result) is None:
            kind = InputError if history.state.bad_input else FleetfitError
            raise kind(history.state.message or f"job {job} was {history.state.phase}")
        return Trained(history, result, self._request("model", {"job": job}, math.inf, math.inf) + b"\n")

    def watch(self, *patterns: str, pause: float = 1.0) -> Iterator[Received | None]:
        """The messages on these topics and the coordinator's state, and None after each quiet `pause`."""
        self._subscribe(*patterns)
        waiting = self._inbox.messages
        return iter(lambda: waiting.popleft() if self._driver.run(lambda: waiting, pause) else None, ...)

    def _subscribe(self, *patterns: str) -> None:
        self._inbox.patterns.update(patterns)
        self._driver.call(self._inbox, lambda: self._inbox.subscribe(*patterns))

    def _update(self, message: Received, job: str) -> Update | None:
        try:
            match self.topics.levels(message.topic):
                case ["job", name, leaf] if name == job and leaf in _UPDATES:
                    return parse(message.payload, _UPDATES[leaf])
                case ["coordinator", "state"]:
                    return parse(message.payload, CoordinatorState)
        except BadMessageError:
            pass
        return None

    def _request(
        self,
        verb: str,
        fields: dict[str, Any],
        online_tries: float = _ONLINE_TRIES,
        offline_tries: float = _OFFLINE_TRIES,
    ) -> bytes:
        """The JSON of the answer's data."""
        self._connection.require_role("operator")
        if self.topics.response(verb) not in self._inbox.patterns:
            self._subscribe(self.topics.response(verb))
        self._inbox.transaction = secrets.token_hex(8)
        parts: list[str] = []
        silences = absences = 0
        while True:
            response = self._ask(verb, {"chunk": len(parts)} if parts else fields, len(parts))
            if response is None:
                silences, absences = silences + 1, 0 if self._inbox.coordinator_online else absences + 1
                if absences >= offline_tries:
                    raise InputError("no coordinator is online on this broker: start `fleetfit coordinator`")
                if silences >= online_tries:
                    raise FleetfitError("the coordinator does not answer: is this an operator's account?")
            elif response.status == "error":
                if not parts:
                    raise (InputError if response.bad_input else FleetfitError)(response.error)
                parts = []  # the coordinator has restarted, and forgotten the long answer
            elif response.text is None:
                return bytes(response.data)
            else:
                parts, silences = [*parts, response.text], 0
                if len(parts) == response.chunks:
                    return "".join(parts).encode()

    def _ask(self, verb: str, fields: dict[str, Any], chunk: int) -> Response | None:
        inbox, payload = self._inbox, msgspec.json.encode(fields | {"transaction": self._inbox.transaction})
        inbox.responses.clear()
        self._driver.call(inbox, lambda: inbox.publish(self.topics.request(verb), payload))
        while self._driver.run(lambda: inbox.responses, _ASK_AGAIN_SECONDS):
            if (response := inbox.responses.popleft()).chunk in (None, chunk):
                return response
        return None


def connect(
    broker: str | None = None,
    *,
    join: str | PathLike[str] | None = None,
    state: str | PathLike[str] | None = None,
    prefix: str = DEFAULT_PREFIX,
) -> Client:
    """By a broker's URL, by an operator's join file, or on the gateway by the coordinator's state folder."""
    from fleetfit.cli.connection_options import default_state, gateway_connection
    from fleetfit.common.join_file import read_join_file

    if broker:
        return Client(Connection.from_url(broker, prefix))
    if join:
        return Client(read_join_file(Path(join)))
    return Client(gateway_connection(Path(state) if state else default_state("coordinator")))


def _fields(options: JobOptions | None, keywords: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = (msgspec.to_builtins(options) if options else {}) | keywords
    parse_options(fields)
    return fields
