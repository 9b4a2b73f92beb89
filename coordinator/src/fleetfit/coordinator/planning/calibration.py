"""How many rounds a job takes is the planner's great unknown. The job's own rounds narrow it down."""

import math
from collections.abc import Sequence
from statistics import median

from fleetfit.common.public import Round
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.forecast import Forecast, Forecaster

# Rounds taken, as a multiple of those expected, and how likely that is. Unrelated columns need very few.
_OUTCOMES = ((0.2, 0.125), (1.0, 0.875))
_TELLING_ROUNDS = 8  # after which these two can be told apart
_LOOKS = (4, 8, 12, 16, 24, 32)  # after this many rounds under one plan
_LATER_LOOKS_EVERY = 50
_SHIFT_ROUNDS = 3
_SHIFT = 1.5


def better_to_watch_first(fleet: Fleet, moving: Forecast, staying: Forecast) -> bool:
    """Whether some slower rounds in place cost less, on average, than a move that may prove needless."""

    def gain(rounds_scale: float, begun: bool = False) -> float:
        forecaster = Forecaster(fleet, rounds_scale, begun)
        return forecaster.forecast(staying.batches).value - forecaster.forecast(moving.batches).value

    delay = gain(_TELLING_ROUNDS / staying.rounds) - gain(0, begun=True)
    return sum(chance * min(gain(scale), delay) for scale, chance in _OUTCOMES) < 0


def worth_a_look(rounds: Sequence[Round]) -> bool:
    """On a schedule that backs off, and when the time of a round has changed and stayed changed."""
    if len(rounds) in _LOOKS or (len(rounds) > _LOOKS[-1] and rounds[-1].round % _LATER_LOOKS_EVERY == 0):
        return True
    if len(rounds) < 2 * _SHIFT_ROUNDS:
        return False
    latest = [each.seconds for each in rounds[-_SHIFT_ROUNDS:]]
    earlier = median(each.seconds for each in rounds[-2 * _SHIFT_ROUNDS : -_SHIFT_ROUNDS])
    return min(latest) > _SHIFT * earlier or max(latest) < earlier / _SHIFT


def rounds_left(rounds: Sequence[Round], tolerance: float, expected: float) -> float:
    """Extends the fall of the gradient's norm over the later half of at least four rounds."""
    lowest, digits = math.inf, []
    for each in rounds:
        lowest = min(lowest, max(each.gradient_norm or 0, tolerance))
        digits.append(math.log10(lowest / tolerance))
    span, age = max(len(digits) // 2, 3), rounds[-1].round
    pace = (digits[-span - 1] - digits[-1]) / span
    if digits[-1] == 0:
        return 0
    slowing = 1 + 2 * digits[-1] / max(age, 8)  # the first digits come easiest
    extended = slowing * digits[-1] / pace if pace > 0 else math.inf
    # A flat stretch may be brief, so go only half of the way beyond what was expected.
    usual = max(expected - len(rounds), age / 2)
    return min(extended, math.sqrt(extended * usual), 3 * usual)
