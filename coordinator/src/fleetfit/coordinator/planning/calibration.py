"""What a job's own rounds say about the rest of it."""

import math
from collections.abc import Sequence
from statistics import median

from fleetfit.common.public import Round

_LOOKS = (4, 8, 16, 32)  # after this many rounds under one plan
_LATER_LOOKS_EVERY = 50
_SHIFT_ROUNDS = 3
_SHIFT = 1.5


def worth_a_look(rounds: Sequence[Round]) -> bool:
    """On a schedule that backs off, and when the time of a round has changed and stayed changed."""
    if len(rounds) < _LOOKS[0]:
        return False
    if len(rounds) in _LOOKS or (len(rounds) > _LOOKS[-1] and rounds[-1].round % _LATER_LOOKS_EVERY == 0):
        return True
    if len(rounds) < 2 * _SHIFT_ROUNDS:
        return False
    latest = [each.seconds for each in rounds[-_SHIFT_ROUNDS:]]
    earlier = median(each.seconds for each in rounds[-2 * _SHIFT_ROUNDS : -_SHIFT_ROUNDS])
    return min(latest) > _SHIFT * earlier or max(latest) < earlier / _SHIFT


def rounds_left(rounds: Sequence[Round], tolerance: float, expected: float) -> float:
    """Extends the fall of the gradient's logarithm over the later half of the rounds."""
    lowest, levels = math.inf, []
    for each in rounds:
        lowest = min(lowest, each.gradient_norm or lowest)
        levels.append(math.log(lowest / tolerance))
    span = max(len(levels) // 2, 3)
    fall = (levels[-span - 1] - levels[-1]) / span
    # A flat stretch may be brief, so trust it only as far as the job's own age bears out.
    most = 3 * max(expected, rounds[-1].round)
    return min(max(levels[-1], 0) / fall, most) if fall > 0 else most
