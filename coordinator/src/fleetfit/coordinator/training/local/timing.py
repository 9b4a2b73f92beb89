"""How long each device takes to compute and to exchange a model, learnt from its answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.coordinator.planning.types import Device
from fleetfit.coordinator.training.context import Answer

_SHORTEST = 1e-6  # seconds; a coarse clock may read 0


def link_seconds(device: Device, bytes_down: float, bytes_up: float) -> float:
    return 2 * device.latency + bytes_down / device.downlink_bytes + bytes_up / device.uplink_bytes


class Timing:
    """Bad news counts in full at once and good news by half, since one late device delays them all.

    A device's advertised speed is only the first guess: small minibatches run far below it.
    """

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self.seconds_per_flop: Floats = np.array([1 / device.flops for device in devices])
        self._delays: Floats = np.zeros(len(devices))  # beyond the links' own, such as a crowded gateway

    def transfer(self, bytes_down: float, bytes_up: float) -> Floats:
        return np.maximum(self._links(bytes_down, bytes_up) + self._delays, 0)

    def learn_speeds(self, answers: Sequence[Answer[Any]], flops: Floats | float) -> None:
        measured = np.array([max(answer.computing, _SHORTEST) for answer in answers]) / flops
        self.seconds_per_flop = np.maximum(measured, np.sqrt(measured * self.seconds_per_flop))

    def learn_delays(self, answers: Sequence[Answer[Any]], bytes_down: float, bytes_up: float) -> None:
        away = np.array([answer.elapsed - answer.computing for answer in answers])
        measured = away - self._links(bytes_down, bytes_up)
        self._delays = np.maximum(measured, (measured + self._delays) / 2)

    def _links(self, bytes_down: float, bytes_up: float) -> Floats:
        return np.array([link_seconds(device, bytes_down, bytes_up) for device in self._devices])
