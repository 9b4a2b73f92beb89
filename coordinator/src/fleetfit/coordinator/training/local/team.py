"""The devices of a local SGD job, and the model that they all hold. Weights here are damped ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleetfit.common import quantise
from fleetfit.common.arrays import Floats, Integers, from_float32, to_float32
from fleetfit.common.local_work import (
    MINIBATCH,
    SHARPNESS_GRADIENTS,
    Begin,
    Descend,
    Descent,
    Gauge,
    Magnitudes,
    Sharpness,
    first_weights,
    fixed_flops,
    spread_dampings,
    visit_flops,
)
from fleetfit.coordinator.exchange import expect
from fleetfit.coordinator.training.context import Steps, Training
from fleetfit.coordinator.training.local.offloading import Offloading
from fleetfit.coordinator.training.local.progress import Judged
from fleetfit.coordinator.training.local.schedule import Costs, round_rows
from fleetfit.coordinator.training.local.timing import Timing, link_seconds
from fleetfit.coordinator.training.pooling import pool

_LARGE_MODEL = 10_000  # parameters; below it, packets and latency outweigh the bits per value
_JUDGED_ROWS = 4096
_HIGHEST_RATE = 1.0
# Rate × sharpness at the first weights. These losses flatten as the model learns; for others it is 1.
_BOLDNESS = {"logistic": 4.0, "softmax": 5.0}


@dataclass(frozen=True)
class Report:
    """One exchange, pooled."""

    judged: Judged  # the model that went out
    update: Floats | None  # None if none was asked for, or a device overflowed
    smoothness: float = 0.0
    divergence: float = 0.0


class Team:
    def __init__(self, training: Training) -> None:
        self._training, workload = training, training.workload
        self._shape, self._options = workload.shape, workload.options
        size = self._shape.parameters
        self._bits = (
            quantise.FLOAT32 if self._options.compression == "none" else 4 if size > _LARGE_MODEL else 8
        )
        self._bytes = quantise.encoded_bytes(size, self._bits)
        links = {name: link_seconds(d, self._bytes, self._bytes) for name, d in training.devices.items()}
        self._offloading = Offloading(training.devices, workload, links)
        self._stands_for = self._offloading.final_rows
        self.names = list(self._stands_for)
        devices = [training.devices[name] for name in self.names]
        self._owns = {device.name: device.rows for device in devices}
        self.parts = _fractions(self._stands_for)
        self._timing = Timing(devices)
        self._model = quantise.Mirror(size, np.float32)
        self._model.held = self.first_weights = first_weights(self._shape, self._options.seed)

        self._lending_seconds = self._seconds_since_lending = 0.0
        judged = min(max(_JUDGED_ROWS, 10**8 // size), 4 * _JUDGED_ROWS)
        holdout = self._options.holdout
        self._holdout_rows = np.ceil(_fractions(self._owns) * (judged if holdout else 0)).astype(int)
        self._training_rows = np.ceil(self.parts * judged / (8 if holdout else 1)).astype(int)
        self._likely_holdout = np.array(list(self._owns.values())) * holdout / (1 - holdout)

    def begin(self) -> Steps[Floats]:
        """Agrees on the dampings and the first weights. Gives each device's safe learning rate."""
        dampings = yield from self._gauge()
        self._factors = spread_dampings(self._shape, dampings)
        one_pass = round_rows(sum(self._owns.values()), len(self.names)) * visit_flops(self._shape)
        exchanging = self._timing.transfer(self._bytes, self._bytes).max()
        yield from self._lend(exchanging + one_pass / (1 / self._timing.seconds_per_flop).sum())
        tasks = dict.fromkeys(self.names, Begin(to_float32(dampings), self._options.seed))
        answers = yield from self._training.ask(tasks, expect(Sharpness))
        flops = SHARPNESS_GRADIENTS * MINIBATCH * visit_flops(self._shape)
        self._timing.learn_speeds([answers[name] for name in self.names], flops)
        sharpness = np.array([answers[name].value.value for name in self.names])
        boldness = _BOLDNESS.get(self._shape.loss, 1.0)
        # One minibatch can flatter a device, so none is taken to be smoother than the average.
        sharpness = np.maximum(sharpness, self.parts @ sharpness)
        rates: Floats = boldness / np.maximum(sharpness, boldness / _HIGHEST_RATE)
        return rates

    def _gauge(self) -> Steps[Floats]:
        """A feature's damping is its mean magnitude over its mean square.

        That makes any unit about 1, and takes back what standardising does to a feature that is nearly
        always the same, whose rare other values it turns into hundreds.
        """

        def read(name: str, result: Any) -> Floats:
            sizes, count = expect(Magnitudes)(name, result), self._shape.features
            pair = [from_float32(sizes.mean_absolute, count), from_float32(sizes.root_mean_square, count)]
            return np.stack([np.abs(pair[0]), np.square(pair[1], dtype=float)])

        answers = yield from self._training.ask({n: Gauge() for n, rows in self._owns.items() if rows}, read)
        absolute, square = _mean({name: answer.value for name, answer in answers.items()}, self._owns)
        dampings: Floats = np.divide(absolute, square, out=np.zeros_like(square), where=square > 1e-60)
        return dampings.astype(np.float32)

    def damped(self, weights: Floats) -> Floats:
        return np.divide(weights, self._factors, out=self.first_weights.copy(), where=self._factors > 0)

    def undamped(self, weights: Floats) -> Floats:
        return weights * self._factors

    def lend(self) -> Steps[bool]:
        """Lends for half as long as it has trained meanwhile, in growing lots. True if rows moved."""
        if self._seconds_since_lending < 3 * self._lending_seconds:
            return False
        return (yield from self._lend(self._seconds_since_lending / 2))

    def _lend(self, seconds: float) -> Steps[bool]:
        self._lending_seconds, self._seconds_since_lending = seconds, 0.0
        if lent := self._offloading.lend(min(seconds, max(self._training.seconds_left, 0) / 5)):
            yield from self._training.place(self._offloading.shares)
        return lent

    def costs(self) -> Costs:
        speeds = self._timing.seconds_per_flop
        return Costs(
            per_visit=speeds * visit_flops(self._shape),
            fixed=speeds * self._fixed_flops(trains=True) + self._timing.transfer(self._bytes, self._bytes),
            held=self._offloading.held_rows,
            parts=self.parts,
            equal=self._options.allocation == "equal",
        )

    def judging_seconds(self) -> float:
        computing = self._timing.seconds_per_flop * self._fixed_flops(trains=False)
        return float((computing + self._timing.transfer(self._bytes, 0)).max())

    def _fixed_flops(self, trains: bool) -> Floats:
        rows = np.minimum(self._holdout_rows, self._likely_holdout)
        rows += np.minimum(self._training_rows, self._offloading.held_rows)
        return np.array([fixed_flops(self._shape, count, trains) for count in rows])

    def exchange(
        self, weights: Floats, visits: Integers, rates: Floats, far: bool, dropout: bool = False
    ) -> Steps[Report]:
        """Sends the model out to be judged, and trained where `visits` are not 0.

        `far` is for weights that are no small step from the last ones, and so need more bits.
        """
        change = None
        if not np.array_equal(weights, self._model.held):
            change = self._model.send(weights, max(self._bits, 16) if far else self._bits)
        orders = zip(self._holdout_rows, self._training_rows, visits, rates, strict=True)
        tasks = {
            name: Descend(change, int(held_out), int(trained), int(count), float(rate), self._bits, dropout)
            for name, (held_out, trained, count, rate) in zip(self.names, orders, strict=True)
        }
        by_name = yield from self._training.ask(tasks, self._read)
        answers = [by_name[name] for name in self.names]
        descents = {name: answer.value[0] for name, answer in by_name.items()}
        updates = {name: own for name, answer in by_name.items() if (own := answer.value[1]) is not None}
        judged = self._judged(descents)
        self._seconds_since_lending += max(answer.elapsed for answer in answers)
        if len(updates) < len(descents):
            return Report(judged, None)

        self._timing.learn_speeds(answers, self._fixed_flops(trains=True) + visits * visit_flops(self._shape))
        self._timing.learn_delays(answers, len(change or b""), self._bytes)
        update = _mean(updates, self._stands_for).astype(np.float32)
        # An update over its reach is the mean gradient on the way, so δ needs no vector of its own.
        strays = {name: float(np.linalg.norm(own - update)) for name, own in updates.items()}
        divergence = _mean(strays, self._stands_for) / (self.parts @ (rates * visits / MINIBATCH))
        smoothness = _mean({name: descent.smoothness for name, descent in descents.items()}, self._stands_for)
        return Report(judged, update, float(smoothness), float(divergence))

    def _read(self, name: str, result: Any) -> tuple[Descent, Floats | None]:
        descent = expect(Descent)(name, result)
        update = None if descent.update is None else quantise.decode(descent.update, self._shape.parameters)
        return descent, update

    def _judged(self, descents: Mapping[str, Descent]) -> Judged:
        weights = self.undamped(self._model.held)
        trained = {name: descent.training_loss for name, descent in descents.items()}
        penalty = self._training.penalty @ np.square(weights, dtype=float)
        objective = float(_mean(trained, self._stands_for) + penalty)
        held_out = {name: d.holdout_loss for name, d in descents.items() if d.holdout_loss is not None}
        return Judged(weights, float(_mean(held_out, self._owns)) if held_out else objective, objective)


def _mean(values: Mapping[str, Floats | float], rows: Mapping[str, int]) -> Floats:
    total = sum(rows[name] for name in values)
    return pool({name: name for name in values}, lambda name: values[name] * (rows[name] / total))


def _fractions(rows: Mapping[str, int]) -> Floats:
    fractions: Floats = np.array(list(rows.values())) / sum(rows.values())
    return fractions
