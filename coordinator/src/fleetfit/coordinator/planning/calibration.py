"""What a job's own rounds say about the rest of it: above all, how many more there will be."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import median, median_low

from fleetfit.common.public import Round
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.forecast import Forecast, Forecaster
from fleetfit.coordinator.planning.types import Device

# Rounds taken, as a multiple of those expected, and how likely that is.
_OUTCOMES = ((0.5, 0.2), (1.0, 0.6), (2.0, 0.2))
_TELLING_ROUNDS = 8  # after which these can be told apart
_SLOWING = 1.6  # rounds grow as this power of the digits gained
_PACE_ROUNDS = 24  # the norm jumps about too much to take its pace from fewer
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
    """Extends the fall of the gradient's norm, and trusts that more than `expected` as the job ages."""
    lowest = list(accumulate((max(each.gradient_norm or 0, tolerance) for each in rounds), min))
    digits, age = math.log10(lowest[-1] / tolerance), rounds[-1].round
    # On standardised columns the norm starts near 1. Without Hessians each digit takes longer than the last.
    gained = max(-math.log10(lowest[-1]), 0.1)
    slowing = 1 if rounds[-1].details.get("hessians") else _SLOWING
    extended: float = age * ((1 + digits / gained) ** slowing - 1)
    if len(rounds) > 2 * _PACE_ROUNDS and (fall := math.log10(lowest[-1 - _PACE_ROUNDS] / lowest[-1])):
        extended = min(extended, _PACE_ROUNDS * digits / fall)
    usual, trust = max(expected - age, age / 2), age / (age + _TELLING_ROUNDS)
    # Rows that have moved for nothing cannot be taken back, whereas a move can still come later.
    return min(math.pow(extended, trust) * math.pow(usual, 1 - trust), 3 * usual, 2 * extended)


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
