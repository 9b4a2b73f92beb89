"""The agent: does each of the coordinator's tasks once, and takes rows only from the peers it names."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fleetfit.agent.job_work import JobWork
from fleetfit.agent.machine import Machine
from fleetfit.agent.self_report import SelfReport, model_fields
from fleetfit.agent.shipment import Shipment, parcels
from fleetfit.common import control, wire
from fleetfit.common.control import Reply, ReplyBody, Task
from fleetfit.common.convex_work import Evaluate, Gradient
from fleetfit.common.errors import BadMessageError, explain
from fleetfit.common.events import Computed, Node, Publish, Received
from fleetfit.common.logs import RefusalLog
from fleetfit.common.topics import ANY, Topics
from fleetfit.common.transfer import Courier

log = logging.getLogger(__name__)

_COORDINATOR = "the coordinator"
_QUICK_FLOPS = 1e7  # less is done sooner than a thread wakes
_ABANDONED_SECONDS = 3600.0  # of silence, after which a job's rows are deleted


@dataclass
class _Session:
    number: int
    work: JobWork | None  # None once the job is over; the last reply may still be asked for
    heard_at: float
    serial: int = 0
    reply: bytes | None = None  # None while the task is being done
    senders: frozenset[str] = frozenset()
    shipment: Shipment | None = None

    def stop_sending(self) -> None:
        if self.shipment:
            self.shipment.abandon()


class Agent(Node):
    def __init__(self, name: str, boot: str, shares_rows: bool, machine: Machine, topics: Topics) -> None:
        super().__init__(f"{topics.root}/device/{name}")
        self.name = name
        self._shares_rows = shares_rows
        self._machine = machine
        self._topics = topics
        self._task_topic = topics.task(name)
        self._report = SelfReport(self, name, boot, shares_rows, machine, topics)
        self._uplink = Courier(self, lambda _: topics.reply(name))
        self._peers = Courier(self, lambda peer: topics.rows(peer, name))
        self._refusals = RefusalLog()
        self._job: _Session | None = None
        self._enquiry: _Session | None = None  # a plan may be asked for while a job runs
        self._past_sessions: deque[int] = deque(maxlen=8)
        self._watching_silence = False

    def will(self) -> Publish:
        return self._report.farewell("lost")

    def on_connect(self) -> None:
        self.subscribe(self._report.state_topic, self._task_topic, self._topics.rows(self.name, ANY))
        self._report.on_connect()

    def on_stop(self) -> None:
        if not self._report.presence.gave_way:
            self.publish(self._report.state_topic, self._report.farewell("offline").payload, retain=True)

    def on_message(self, message: Received) -> None:
        if message.topic == self._report.state_topic:
            self._report.presence.on_state(message)
            return
        if message.retained:
            return
        sender = _COORDINATOR if message.topic == self._task_topic else message.topic.rpartition("/")[2]
        try:
            if message.topic != self._task_topic:
                self._on_peer_packet(sender, message)
            elif (whole := self._uplink.receive(sender, message)) is not None:
                self._on_order(whole)
        except BadMessageError as error:
            self._refusals.add(sender, error, self.now)

    def _on_order(self, data: bytes) -> None:
        match order := wire.decode(data, control.TO_DEVICE):
            case Task():
                self._on_task(order)
            case control.Nudge():
                self._on_nudge(order.session, order.serial)
            case control.Echo():
                self._uplink.pad(_COORDINATOR, order.padding)
                self._tell(control.Echo(order.token))
            case control.Link():
                self._report.on_link(order)
            case control.Release():
                if order.job == self._report.state.job:
                    self._release()
            case control.Deliver():
                self._store(order.job, lambda: order.model, self._report.update)

    def _tell(self, message: wire.Message) -> None:
        self._uplink.send(_COORDINATOR, wire.encode(message))

    def _session(self, number: int) -> _Session | None:
        for session in (self._job, self._enquiry):
            if session and session.number == number:
                session.heard_at = self.now
                return session
        return None

    def _on_nudge(self, number: int, serial: int) -> None:
        session = self._session(number)
        if session is None:
            self._tell(Reply(number, serial, control.UnknownSession()))
        elif serial > session.serial:
            self._tell(Reply(number, serial, control.NotReceived()))
        elif serial < session.serial or session.reply is None or self._uplink.is_sending(_COORDINATOR):
            self._tell(Reply(number, serial, control.Working()))
        else:
            self._uplink.send(_COORDINATOR, session.reply)

    def _on_task(self, task: Task) -> None:
        session, body = self._session(task.session), task.body
        if session and task.serial <= session.serial:
            self._on_nudge(task.session, task.serial)
            return
        if isinstance(body, control.Describe) and task.session not in self._past_sessions:
            session = self._open(task.session, body)
        if session is None or session.work is None:
            self._tell(Reply(task.session, task.serial, control.UnknownSession()))
            return
        work = session.work
        session.serial, session.reply = task.serial, None
        session.stop_sending()
        answer = partial(self._answer, session, task.serial)
        match body:
            case control.Describe():
                self.compute(lambda: work.describe(body), partial(self._on_described, work, answer))
            case control.Arrange():
                session.senders = frozenset(body.senders)
                self.compute(lambda: work.arrange(body), answer)
            case control.SendRows():
                self._send_rows(session, work, body)
            case Evaluate():
                self.compute(lambda: work.evaluate(body), partial(self._on_evaluated, work, body, answer))
            case _:
                quick = isinstance(body, Gradient) and work.gradient_flops < _QUICK_FLOPS
                self.compute(lambda: work.solve(body), answer, quick)

    def _open(self, number: int, request: control.Describe) -> _Session:
        work = JobWork(self.name, self._shares_rows, self._machine, request)
        if request.job is None:
            self._enquiry = _Session(number, work, self.now)
            return self._enquiry
        if self._job:
            if self._job.work and self._job.work.job == request.job:
                work = self._job.work  # the coordinator has restarted; the rows are still good
            if self._job.number != number:
                self._past_sessions.append(self._job.number)
            self._job.stop_sending()
        self._job = _Session(number, work, self.now)
        self._report.update(state="busy", job=request.job)
        log.info("joined job %s", request.job)
        if not self._watching_silence:
            self._release_if_abandoned()
        return self._job

    def _answer(self, session: _Session, serial: int, done: Computed[ReplyBody]) -> None:
        body = done.value
        if isinstance(body, Exception):
            body = control.Failed(explain(body))
            self._report.update(error=body.reason)
        self._reply(session, serial, body, done.flops, done.seconds)

    def _reply(
        self, session: _Session, serial: int, body: ReplyBody, flops: float, seconds: float = 0
    ) -> None:
        if session.serial == serial:
            reply = Reply(session.number, serial, body, round(seconds * 1e6), round(flops))
            session.reply = wire.encode(reply, deflate=isinstance(body, control.Description))
            self._uplink.send(_COORDINATOR, session.reply)
            if session is self._enquiry:
                session.work = None

    def _on_described(
        self, work: JobWork, answer: Callable[[Computed[ReplyBody]], None], done: Computed[ReplyBody]
    ) -> None:
        if not isinstance(done.value, Exception):
            self._report.update(rows=work.table_rows, error="; ".join(work.problems) or None)
        answer(done)

    def _on_evaluated(
        self,
        work: JobWork,
        request: Evaluate,
        answer: Callable[[Computed[ReplyBody]], None],
        done: Computed[ReplyBody],
    ) -> None:
        def finish(**changes: Any) -> None:
            if self._job and self._job.work is work:
                self._release(**changes)
            answer(done)

        if work.job is None or isinstance(done.value, Exception):
            answer(done)
        else:
            self._store(work.job, partial(work.model, work.job, request), finish)

    def _store(self, job: str, model: Callable[[], bytes], then: Callable[..., None]) -> None:
        """Calls `then` with what has changed in the device's state."""

        def store() -> dict[str, Any]:
            self._machine.store_model(job, content := model())
            log.info("stored the model of job %s", job)
            return model_fields(job, content)

        def on_stored(done: Computed[dict[str, Any]]) -> None:
            if isinstance(done.value, Exception):
                then(error=f"could not store the model: {explain(done.value)}")
            else:
                then(**done.value)

        self.do(store, on_stored)

    def _release(self, **changes: Any) -> None:
        """Deletes the job's rows."""
        if self._job:
            self._job.stop_sending()
            self._job.work, self._job.shipment, self._job.senders = None, None, frozenset()
        self._peers.forget_all()
        self._report.update(state="ready", job=None, **changes)

    def _release_if_abandoned(self) -> None:
        self._watching_silence = False
        if self._job and self._job.work:
            if self.now - self._job.heard_at >= _ABANDONED_SECONDS and self._job.reply is not None:
                self._release()
            else:
                self._watching_silence = True
                self.after(_ABANDONED_SECONDS / 20, self._release_if_abandoned)

    def _send_rows(self, session: _Session, work: JobWork, request: control.SendRows) -> None:
        reply = partial(self._reply, session, session.serial)
        if not self._shares_rows:
            reply(control.Failed("it was started without --share-rows, so its rows stay where they are"), 0)
        elif work.agreed is None:
            reply(control.Failed("the columns have not been agreed"), 0)
        else:
            packed = parcels(self.name, work.rows, work.agreed.schema, session.number, request)
            session.shipment = Shipment(self, self._peers, packed, request.patience, reply)

    def _on_peer_packet(self, peer: str, packet: Received) -> None:
        session = self._job
        if session is None or session.work is None:
            return
        if peer not in session.senders and not (session.shipment and session.shipment.goes_to(peer)):
            raise BadMessageError("the plan expects nothing from it")
        if (whole := self._peers.receive(peer, packet)) is None:
            return
        message, rows = wire.decode(whole, control.TO_PEER), session.work.rows
        if message.session != session.number:
            raise BadMessageError("it belongs to another job")
        if isinstance(message, control.Receipt):
            if session.shipment:
                session.shipment.on_receipt(peer, message)
        elif peer in session.senders and message.segment.owner == peer:
            self.do(lambda: rows.keep(message), partial(self._on_kept, peer, message))
        else:
            raise BadMessageError("only its owner may send a row, and only where the plan says")

    def _on_kept(self, peer: str, parcel: control.Parcel, done: Computed[None]) -> None:
        problem = explain(done.value) if isinstance(done.value, Exception) else None
        self._peers.send(peer, wire.encode(control.Receipt(parcel.session, parcel.segment, problem)))
