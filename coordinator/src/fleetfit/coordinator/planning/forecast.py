"""What a layout will take: time to move the rows + rounds × (slowest gather + the centre's step)."""

from dataclasses import dataclass

import numpy as np

from fleetfit.common.arrays import Integers
from fleetfit.common.public import Prediction, Traffic
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.paper_cost import run_cost

_PACKET_BYTES = 40


@dataclass(frozen=True)
class Forecast:
    batches: Integers
    centre: int | None
    points: int
    rows_moved: float
    rounds: float
    move_seconds: float
    gather_seconds: float
    step_seconds: float
    seconds: float
    bytes: Traffic
    cost: float
    value: float  # of whatever the job minimises

    def rank(self) -> tuple[float, ...]:
        return self.value, self.seconds

    def prediction(self) -> Prediction:
        return Prediction(
            rounds=max(round(self.rounds), 1),
            round_seconds=self.gather_seconds + self.step_seconds,
            move_seconds=self.move_seconds,
            seconds=self.seconds,
            bytes=self.bytes,
            cost=self.cost,
        )


class Forecaster:
    """`rounds_scale` corrects the solver's estimate of its rounds, once some have been seen."""

    def __init__(self, fleet: Fleet, rounds_scale: float = 1.0) -> None:
        self.fleet, self.rounds_scale = fleet, rounds_scale
        workload = fleet.workload
        self.has_centre = workload.options.chosen_solver == "accelerated"
        self.message = workload.shape.parameters * (1 if self.has_centre else 4) + _PACKET_BYTES
        self.row_seconds = workload.shape.gradient_flops / fleet.flops
        self.fixed_seconds = 2 * fleet.latency + self.message * (1 / fleet.uplink + 1 / fleet.downlink)
        self.step_seconds = self.fixed_seconds + 6 * self.row_seconds * fleet.total / len(fleet.names)
        row_bytes = fleet.row_bytes @ fleet.rows / fleet.total
        self.send_seconds = np.maximum(fleet.row_bytes, 1) / fleet.uplink
        self.receive_seconds = max(row_bytes, 1) / fleet.downlink

    def forecast(self, batches: Integers, centre: int | None) -> Forecast:
        fleet, workload = self.fleet, self.fleet.workload
        points = np.flatnonzero(batches)
        sent, received = fleet.flows(batches)
        row_bytes = float(sent @ fleet.row_bytes)
        move = max((sent * self.send_seconds).max(), (received * self.receive_seconds).max())
        move = max(move, row_bytes / workload.gateway_bytes) + 4 * fleet.latency.mean() * (row_bytes > 0)
        finish = self.fixed_seconds[points] + batches[points] * self.row_seconds[points]
        gather = (finish + np.arange(len(points)) * self.message / workload.gateway_bytes).max()
        steppers = points if centre is None else np.array([centre])
        step = (self.fixed_seconds[steppers] + 6 * batches[steppers] * self.row_seconds[steppers]).mean()
        centre_rows = batches[steppers].mean()
        rounds = self.rounds_scale * 15 * (1 + workload.shape.features * 10 / centre_rows) ** 0.3
        traffic = Traffic(
            rows=round(2 * row_bytes), rounds=round(rounds * 2 * (len(points) + 1) * self.message)
        )
        flops = rounds * workload.shape.gradient_flops * (fleet.total + 6 * centre_rows)
        total = traffic.rows + traffic.rounds
        cost = run_cost(workload.options, total, flops, len(fleet.names), len(points))
        seconds = float(move + rounds * (gather + step))
        value = {"time": seconds, "traffic": total, "cost": cost}[workload.options.minimize]
        return Forecast(
            batches,
            centre,
            len(points),
            float(sent.sum()),
            float(rounds),
            float(move),
            float(gather),
            float(step),
            seconds,
            traffic,
            cost,
            value,
        )

    def bottleneck(self, layout: Forecast) -> str:
        return "the rounds"
