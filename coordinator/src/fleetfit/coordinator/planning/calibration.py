"""What a job's own rounds say about the rest of it: above all, how many more there will be."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median, median_low

from fleetfit.common.public import Round
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.forecast import Forecast, Forecaster
from fleetfit.coordinator.planning.types import Device

# Rounds taken, as a multiple of those expected, and how likely that is.
_OUTCOMES = ((0.5, 0.2), (1.0, 0.6), (2.0, 0.2))
_TELLING_ROUNDS = 8  # after which these can be told apart
_LOOKS = (4, 8, 12, 16, 24, 32)  # after this many rounds under one plan
_LATER_LOOKS_EVERY = 50
_SHIFT_ROUNDS = 3
_SHIFT = 1.5
_JITTER_SECONDS = 0.01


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
    usual = max(expected - age, age / 2)
    return min(extended, math.sqrt(extended * usual), 3 * usual)


def slow_links(fleet: Fleet, rounds: Sequence[Round], known: Mapping[str, float]) -> dict[str, float]:
    """How many times longer than measured a device's messages keep taking, where that is far longer.

    What is `known` of a device stands while it is out of the rounds, or it would be taken back at once.
    """
    forecaster = Forecaster(fleet)
    usual = forecaster.fixed_seconds(forecaster.forecast(fleet.placed.astype(int)).effort).tolist()
    latest = rounds[-_SHIFT_ROUNDS:]
    timed = {
        name: (min(each.devices[name].transfer for each in latest), expected)
        for name, expected in zip(fleet.names, usual, strict=True)
        if all(name in each.devices for each in latest)
    }
    # A delay that most devices share arises at the gateway.
    common = max(median_low([seen - expected for seen, expected in timed.values()] or [0]), 0)
    return {name: factor for name, factor in known.items() if name not in timed} | {
        name: (seen - common) / expected
        for name, (seen, expected) in timed.items()
        if seen - common > _SHIFT * expected + _JITTER_SECONDS
    }


def with_slower_link(device: Device, factor: float) -> Device:
    """Small messages do not tell rate from latency, so both get the blame."""
    uplink, downlink = device.uplink_bytes / factor, device.downlink_bytes / factor
    return replace(device, uplink_bytes=uplink, downlink_bytes=downlink, latency=device.latency * factor)
