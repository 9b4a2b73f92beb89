"""Gives every device its batch, moving only the rows that a holder lacks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fleetfit.common.control import Agreed, Arrange, Done, Segment, SendRows, Sent
from fleetfit.common.transfer import CHUNK_BYTES, SMALLEST_WINDOW
from fleetfit.coordinator.exchange import DevicesChangedError, Gather, expect
from fleetfit.coordinator.job_log import JobLog
from fleetfit.coordinator.members import Members
from fleetfit.coordinator.planning.types import Device, Share
from fleetfit.coordinator.training.context import Steps


def lacking(shares: Iterable[Share], held: Sequence[Share]) -> Iterator[Share]:
    """The parts of `shares` that must travel. `held` is in order of rows."""
    runs = defaultdict(list)
    for run in held:
        runs[run.owner, run.holder].append(run)
    for share in shares:
        if share.holder == share.owner:
            continue
        position = share.start
        for run in runs[share.owner, share.holder]:
            if position < run.start < share.stop:
                yield Share(share.owner, position, run.start, share.holder)
            if run.start < share.stop:
                position = max(position, run.stop)
        if position < share.stop:
            yield Share(share.owner, position, share.stop, share.holder)


def place(
    shares: Sequence[Share],
    agreed: Agreed,
    members: Members,
    devices: Mapping[str, Device],
    job_log: JobLog,
    fresh_workers: bool,
) -> Steps[None]:
    layout = agreed.schema.layout
    batches: dict[str, list[Segment]] = {name: [] for name in members.present}
    for share in shares:
        batches[share.holder].append(
            Segment(share.owner, members.edition(share.owner, layout), share.start, share.stop)
        )
    moves = list(lacking(shares, members.held(layout)))
    senders: dict[str, dict[str, None]] = defaultdict(dict)
    for move in moves:
        senders[move.holder][move.owner] = None

    def arrange(names: Iterable[str], fresh: bool, rows_to_come: bool) -> Steps[None]:
        tasks = {}
        for name in names:
            member = members.all[name]
            waits = rows_to_come and name in senders
            batch = None if waits else tuple(batches[name])
            if member.agreed is not agreed or batch != member.batch or waits or (fresh and batch):
                news = None if member.agreed is agreed else agreed
                tasks[name] = Arrange(news, fresh, batch, tuple(senders[name]) if waits else ())
        for name in tasks:  # unknown, should this be interrupted
            members.all[name].agreed = members.all[name].batch = None
        answers = yield Gather(tasks, expect(Done), until=job_log.training_ends_at)
        for name, task in tasks.items():
            members.all[name].agreed, members.all[name].batch = agreed, task.batch
            job_log.flops += answers[name].flops

    with job_log.counting("setup" if fresh_workers else "rows"):
        yield from arrange(batches, fresh_workers, rows_to_come=True)
    if moves:
        with job_log.counting("rows"):
            yield from _move(moves, layout, members, devices, job_log)
            yield from arrange(senders, fresh=False, rows_to_come=False)


def _move(
    moves: Sequence[Share], layout: int, members: Members, devices: Mapping[str, Device], job_log: JobLog
) -> Steps[None]:
    by_owner: dict[str, list[Share]] = defaultdict(list)
    first_burst: Counter[str] = Counter()
    for move in moves:
        by_owner[move.owner].append(move)
        first_burst[move.holder] += min(
            math.ceil(move.rows * devices[move.owner].packed_row_bytes), SMALLEST_WINDOW * CHUNK_BYTES
        )
    patience = math.floor(
        2 * max(size / devices[holder].downlink_bytes for holder, size in first_burst.items())
    )
    tasks = {
        owner: SendRows(
            members.edition(owner, layout), tuple((m.holder, m.start, m.stop) for m in own), patience
        )
        for owner, own in by_owner.items()
    }
    failed = []

    def read(owner: str, sent: Sent) -> None:
        expect(Sent)(owner, sent)
        job_log.add_bytes("rows", sent.packet_bytes)
        if sent.problem:
            job_log.note(f"{owner} kept its rows: {sent.problem}")
            members.all[owner].shares_rows = False
            failed.append(owner)
            return
        for move in by_owner[owner]:
            members.all[move.holder].held.append(Segment(owner, tasks[owner].edition, move.start, move.stop))
            job_log.moved[owner, move.holder] += move.rows

    yield Gather(tasks, read, watching=first_burst, patience=patience, until=job_log.training_ends_at)
    if failed:
        raise DevicesChangedError
