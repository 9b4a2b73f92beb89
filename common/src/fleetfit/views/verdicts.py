"""The three answers that come first: is the job healthy, who holds it up, and did the plan pay off?"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec

from fleetfit.common.public import Progress, Result, Round
from fleetfit.common.units import byte_size, counted, duration, some_of
from fleetfit.views.picture import Job, Status

Tone = Literal["", "good", "warn", "bad"]

NOTABLE_WAIT_SECONDS = 2
_RECENT_ROUNDS = 30
_NEARLY_AS_SLOW = 0.8

_ENDINGS = {
    "tolerance": "Converged",
    "no improvement": "Stopped improving",
    "deadline": "Reached the deadline",
    "stalled": "Did NOT converge",
}


class Verdict(msgspec.Struct, frozen=True):
    answer: str
    detail: str = ""
    tone: Tone = ""


def ending(result: Result) -> tuple[str, str]:
    """How it ended, and after what."""
    return _ENDINGS[result.stopped_by], f"{counted(result.rounds, 'round')} in {duration(result.seconds)}"


def awaited(progress: Progress) -> str:
    shown = progress.waiting_for[:3]
    more = progress.waiting_count - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def census(status: Status) -> str:
    states = Counter(device.state for device in status.devices)
    counts = [f"{states[state]:,} {state}" for state in ("busy", "ready", "offline", "lost") if states[state]]
    return f"{counted(len(status.devices), 'device')}: {', '.join(counts)}"


def health(job: Job, lost: Sequence[str] = ()) -> Verdict:
    """`lost` are the devices that a running job would have used."""
    state, progress = job.state, job.progress
    if result := state.result:
        answer, detail = ending(result)
        if result.missing_devices:
            answer += ", with rows missing"
            detail += f", without the rows of {some_of(result.missing_devices, 3)}"
        tone: Tone = "bad" if result.stopped_by == "stalled" else "warn" if result.missing_devices else "good"
        return Verdict(answer, f"After {detail}.", tone)
    answer = state.phase.capitalize()
    details = [state.message[0].upper() + state.message[1:]] if state.message else []
    if not job.running:
        return Verdict(answer, _sentences(details), "bad" if state.phase == "failed" else "")
    if progress and progress.objective is not None:
        answer += f", round {progress.round:,}"
        details.append(f"Objective {progress.objective:.5g} after {duration(progress.elapsed)}")
    if lost:
        details.append(f"Lost {some_of(lost, 3)}")
    stuck = progress is not None and progress.waiting_seconds >= NOTABLE_WAIT_SECONDS
    return Verdict(answer, _sentences(details), "warn" if lost or stuck or state.message else "good")


def holdup(job: Job, rounds: Sequence[Round]) -> Verdict:
    progress = job.progress
    if job.running and progress and progress.waiting_seconds >= NOTABLE_WAIT_SECONDS:
        return Verdict(awaited(progress), f"No answer yet, after {progress.waiting_seconds:.0f} s.", "warn")
    # Under an earlier plan the work was shared differently.
    recent = [each for each in rounds if job.plan and each.round > job.plan.after_round] or rounds
    recent = recent[-_RECENT_ROUNDS:]
    computing, busy = dict[str, float](), dict[str, float]()
    for record in recent:
        for name, time in record.devices.items():
            computing[name] = computing.get(name, 0) + time.computing / len(recent)
            busy[name] = busy.get(name, 0) + (time.computing + time.transfer) / len(recent)
    if not busy:
        return Verdict("Not known", "No round has ended.")
    slowest, *others = sorted(busy, key=lambda name: -busy[name])
    cause = "computing" if computing[slowest] >= busy[slowest] / 2 else "in transfer"
    pace = f"{duration(busy[slowest])} a round, mostly {cause}"
    if not others:
        return Verdict(slowest, f"It does all the work: {pace}.")
    peers = [name for name in others if busy[name] >= _NEARLY_AS_SLOW * busy[slowest]]
    if len(peers) == len(others) or len(peers) > 2:
        return Verdict("No single device", f"{slowest} takes {pace}, and others take nearly as long.")
    rest = duration(busy[others[len(peers)]])
    return Verdict(", ".join([slowest, *peers]), f"{slowest} takes {pace}. The rest take {rest} at most.")


def payoff(job: Job) -> Verdict:
    """What leaving the rows in place would have taken is never measured, so it is called a prediction."""
    plan, result = job.plan, job.state.result
    if plan is None:
        return Verdict("No plan")
    show = {"time": duration, "traffic": byte_size, "cost": "a cost of {:.3g}".format}[plan.minimize]
    predicted = plan.predicted.measure(plan.minimize)
    moved = result.rows_moved if result else sum(move.rows for move in plan.moves)
    actual = None
    if result:
        traffic = sum(msgspec.structs.astuple(result.bytes))
        actual = {"time": result.seconds, "traffic": traffic, "cost": result.cost}[plan.minimize]
    details = [] if actual is None else [f"Took {show(actual)}"]
    if result and not result.converged:  # predictions are of a job that runs to its end
        details[0] += ", and stopped before converging"
        return Verdict(
            f"{counted(moved, 'row')} moved" if moved else "Rows stay in place", _sentences(details)
        )
    if plan.after_round:
        details.append(f"{counted(moved, 'row')} moved")
        return Verdict(f"Changed after round {plan.after_round:,}", _sentences(details))
    if moved and plan.in_place:
        staying = plan.in_place.measure(plan.minimize)
        details.append(f"Predicted {show(predicted)}, or {show(staying)} with no row moved")
        if actual is None:
            return Verdict(f"Move {counted(moved, 'row')}", _sentences(details))
        if actual < staying:
            return Verdict("Moving rows paid off", _sentences(details), "good")
        return Verdict("No gain seen from moving rows", _sentences(details), "warn")
    details.append(f"Predicted {show(predicted)}")
    if plan.if_shared and (shared := plan.if_shared.measure(plan.minimize)) < 0.9 * predicted:
        details[-1] += f", or {show(shared)} with --share-rows on every device"
    return Verdict(f"{counted(moved, 'row')} moved" if moved else "Rows stay in place", _sentences(details))


def _sentences(parts: Sequence[str]) -> str:
    return " ".join(f"{part.rstrip('.')}." for part in parts)
