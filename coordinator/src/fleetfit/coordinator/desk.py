"""Answers `request/<verb>` on `response/<verb>`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from fleetfit.common.errors import BadMessageError, FleetfitError, InputError, explain
from fleetfit.common.options import JobOptions, parse_options
from fleetfit.common.public import History, Response, parse
from fleetfit.common.topics import check_name
from fleetfit.coordinator.assembly import enquire
from fleetfit.coordinator.exchange import Exchange
from fleetfit.coordinator.job_queue import JobQueue
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.services import MOST_PACKET_BYTES, Services, abridged
from fleetfit.coordinator.store import Store

_CHUNK_LETTERS = 15_000  # four bytes each at worst
_LONG_ANSWER_SECONDS = 60.0
_MOST_LONG_ANSWERS = 8
_MOST_PLANS = 16
_JOBS_LISTED = 200

_Answer = Callable[[Any], None]  # takes the data, or an exception


class Desk:
    def __init__(self, services: Services, queue: JobQueue) -> None:
        self.enquiry: Exchange | None = None
        self._services = services
        self._queue = queue
        self._plans: dict[str, tuple[JobOptions, _Answer]] = {}  # by transaction
        self._long_answers: dict[
            str, tuple[str, float]
        ] = {}  # by transaction: the text, and when it was last read

    def on_request(self, verb: str, payload: bytes) -> None:
        verbs = {
            "submit": self._submit,
            "plan": self._plan,
            "cancel": self._cancel,
            "jobs": self._jobs,
            "history": self._history,
            "model": self._model,
            "contacts": self._contacts,
        }
        if verb not in verbs:
            raise BadMessageError(f"a request is one of {', '.join(verbs)}")
        transaction = None
        try:
            if len(payload) > MOST_PACKET_BYTES:
                raise InputError(f"a request has at most {MOST_PACKET_BYTES} bytes")
            request = parse(payload or b"{}", dict[str, Any])
            transaction = request.pop("transaction", None)
            if "chunk" in request:
                self._send_chunk(verb, transaction, request["chunk"])
            else:
                verbs[verb](request, transaction, partial(self._answer, verb, transaction))
        except BadMessageError as error:
            self._answer(verb, transaction, InputError(f"a request is one JSON object, but {error}"))
        except FleetfitError as error:
            self._answer(verb, transaction, error)

    def _submit(self, request: dict[str, Any], _transaction: object, answer: _Answer) -> None:
        job = _job(request) if "job" in request else None
        self._queue.submit(job, parse_options(request), answer)

    def _cancel(self, request: dict[str, Any], _transaction: object, answer: _Answer) -> None:
        self._queue.cancel(job := _job(request))
        answer({"job": job})

    def _jobs(self, _request: dict[str, Any], _transaction: object, answer: _Answer) -> None:
        unfinished = self._queue.unfinished()

        def listing(store: Store) -> dict[str, Any]:
            finished = {
                state.job: abridged(state) for state in store.states(finished=True, most=_JOBS_LISTED)
            }
            return {
                "jobs": [*finished.values(), *(state for state in unfinished if state.job not in finished)]
            }

        self._from_store(listing, answer)

    def _history(self, request: dict[str, Any], _transaction: object, answer: _Answer) -> None:
        job = _job(request)
        live = self._queue.state_of(job)

        def history(store: Store) -> History:
            stored = store.history(job)
            return stored if live is None or stored.state.result else replace(stored, state=live)

        self._from_store(history, answer)

    def _model(self, request: dict[str, Any], _transaction: object, answer: _Answer) -> None:
        job = _job(request)
        self._from_store(lambda store: msgspec.Raw(store.model(job)), answer)

    def _contacts(self, _request: dict[str, Any], _transaction: object, answer: _Answer) -> None:
        answer(self._services.roster.contacts(self._services.node.now))

    def _from_store(self, read: Callable[[Store], Any], answer: _Answer) -> None:
        self._services.use_store(read, lambda done: answer(done.value))

    def _plan(self, request: dict[str, Any], transaction: object, answer: _Answer) -> None:
        if len(self._plans) >= _MOST_PLANS:
            raise FleetfitError("too many plans are being made: try again shortly")
        self._plans.setdefault(repr(transaction), (parse_options(request), answer))
        self._next_plan()

    def _next_plan(self) -> None:
        if self.enquiry or not self._plans:
            return
        key, (options, answer) = next(iter(self._plans.items()))

        def on_end(plan: object) -> None:
            self.enquiry = None
            del self._plans[key]
            answer(plan)
            self._next_plan()

        members = Members(self._services.node, self._services.roster, options.only)
        self.enquiry = self._services.new_exchange()
        self.enquiry.start(enquire(self._services, members, options), members.drop, on_end)

    def _answer(self, verb: str, transaction: object, data: object) -> None:
        if isinstance(data, Exception):
            failure = Response(transaction=transaction, status="error", error=explain(data))
            self._publish(verb, replace(failure, bad_input=isinstance(data, InputError)))
            return
        text = msgspec.json.encode(data)
        if len(text) <= 4 * _CHUNK_LETTERS:
            self._publish(verb, Response(transaction=transaction, status="ok", data=msgspec.Raw(text)))
            return
        if len(self._long_answers) >= _MOST_LONG_ANSWERS:
            del self._long_answers[next(iter(self._long_answers))]
        self._long_answers[repr(transaction)] = (text.decode(), self._services.node.now)
        self._expire(repr(transaction))
        self._send_chunk(verb, transaction, 0)

    def _send_chunk(self, verb: str, transaction: object, index: object) -> None:
        text, _ = self._long_answers.get(repr(transaction), ("", 0))
        count = -(-len(text) // _CHUNK_LETTERS)
        if not isinstance(index, int) or not 0 <= index < count:
            raise FleetfitError("there is no such chunk, or it has expired: make the request again")
        self._long_answers[repr(transaction)] = (text, self._services.node.now)
        part = text[index * _CHUNK_LETTERS : (index + 1) * _CHUNK_LETTERS]
        self._publish(
            verb, Response(transaction=transaction, status="ok", chunk=index, chunks=count, text=part)
        )

    def _expire(self, key: str) -> None:
        if key in self._long_answers:
            if self._services.node.now - self._long_answers[key][1] >= _LONG_ANSWER_SECONDS:
                del self._long_answers[key]
            else:
                self._services.node.after(_LONG_ANSWER_SECONDS, lambda: self._expire(key))

    def _publish(self, verb: str, response: Response) -> None:
        self._services.node.publish(self._services.topics.response(verb), msgspec.json.encode(response))


def _job(request: dict[str, Any]) -> str:
    job = request.pop("job", None)
    if not isinstance(job, str):
        raise InputError('name the job, as in {"job": "1a2b3c4d"}')
    return check_name(job, "job name")
