import pytest

from fleetfit.views.picture import Job
from fleetfit.views.verdicts import health, holdup, payoff
from tests.views.documents import plan, prediction, progress, result, round_of, state


def done(**fields):
    return state("done", result=result(**fields))


@pytest.mark.parametrize(
    ("job", "lost", "tone", "words"),
    [
        (Job(state(), None, progress()), [], "good", "round 7"),
        (Job(state(), None, progress()), ["pi-3"], "warn", "Lost pi-3"),
        (Job(state(), None, progress(["a"], 5)), [], "warn", "round 7"),
        (Job(state("waiting", message="waiting for devices: 1 of 3")), [], "warn", "1 of 3"),
        (Job(state("failed", message="no column x")), [], "bad", "No column x"),
        (Job(done()), ["pi-3"], "good", "Converged"),
        (Job(done(missing_devices=["pi-3"])), [], "warn", "pi-3"),
        (Job(done(stopped_by="stalled")), [], "bad", "NOT converge"),
    ],
)
def test_health(job, lost, tone, words):
    verdict = health(job, lost)
    assert verdict.tone == tone
    assert words in verdict.answer + verdict.detail


@pytest.mark.parametrize(
    ("times", "answer", "words"),
    [
        ({"a": (1, 0), "b": (4, 1), "c": (1, 1)}, "b", "5.0 s a round, mostly computing"),
        ({"a": (1, 0), "b": (1, 4), "c": (1, 3.5)}, "b, c", "mostly in transfer"),
        ({"a": (1, 0), "b": (1.1, 0)}, "No single device", "b takes"),
        ({"a": (1, 0)}, "a", "all the work"),
    ],
)
def test_holdup_names_whoever_is_clearly_slowest(times, answer, words):
    verdict = holdup(Job(state()), [round_of(1, **times), round_of(2, **times)])
    assert verdict.answer == answer
    assert words in verdict.detail


def test_holdup_forgets_an_earlier_plan_and_puts_an_overdue_device_first():
    rounds = [round_of(1, a=(90, 0), b=(1, 0)), round_of(2, a=(1, 0), b=(2, 0))]
    assert holdup(Job(state(), plan(after_round=1)), rounds).answer == "b"
    assert holdup(Job(state(), None, progress(list("vwxyz"), 9)), rounds).answer == "v, w, x and 2 more"


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (Job(state(), plan()), "Move 7 rows"),
        (Job(done(seconds=19.0), plan()), "paid off"),
        (Job(done(seconds=21.0), plan()), "No gain"),
        (Job(done(seconds=1.0, converged=False, stopped_by="deadline"), plan()), "before converging"),
        (Job(done(), plan(after_round=4)), "Changed after round 4"),
        (Job(done(rows_moved=0), plan(moves=[], if_shared=prediction(4))), "4.0 s with --share-rows"),
    ],
)
def test_payoff(job, words):
    verdict = payoff(job)
    assert words in verdict.answer + verdict.detail
