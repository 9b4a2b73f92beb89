"""What a set of batches will take: getting the rows ready + rounds × (slowest gather + the centre's step)."""

from dataclasses import dataclass

import numpy as np

from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.packing import ENCODE_FLOPS_PER_VALUE, PACK_FLOPS_PER_VALUE, UNPACK_FLOPS_PER_VALUE
from fleetfit.common.public import Prediction, Traffic
from fleetfit.common.tables.table import BLOCK_CELLS
from fleetfit.common.transfer import CHUNK_BYTES, SMALLEST_WINDOW
from fleetfit.common.units import counted
from fleetfit.coordinator.planning.fleet import Fleet
from fleetfit.coordinator.planning.paper_cost import run_cost
from fleetfit.coordinator.training.effort import PACKET_BYTES, Effort, Layout, expected_effort

_SETUP_BYTES, _SETUP_BYTES_PER_FEATURE = 1400, 25  # per device: the survey, the columns and the metrics
_SENDER_BYTES = 150  # orders and receipts
_PARCEL_VALUES = 2 * BLOCK_CELLS
_LOCAL_SGD_ROUNDS = 20
_ALIKE = 0.95


@dataclass(frozen=True)
class Forecast:
    batches: Integers
    points: int
    effort: Effort
    rounds: float
    move_seconds: float
    round_seconds: float
    seconds: float
    bytes: Traffic
    cost: float
    value: float  # of whatever the job minimises

    def rank(self) -> tuple[float, ...]:
        return self.value, self.seconds

    def prediction(self) -> Prediction:
        return Prediction(
            rounds=max(round(self.rounds), 1),
            round_seconds=self.round_seconds,
            move_seconds=self.move_seconds,
            seconds=self.seconds,
            bytes=self.bytes,
            cost=self.cost,
        )


class Forecaster:
    """`rounds_scale` corrects the solver's estimate of its rounds, once some have been seen."""

    def __init__(self, fleet: Fleet, rounds_scale: float = 1.0, begun: bool = False) -> None:
        self.fleet, self.workload = fleet, fleet.workload
        self._rounds_scale, self._begun = rounds_scale, begun
        features = self.workload.shape.features
        # Per row. Packing overlaps with sending, but a holder unpacks only once it has everything.
        self._pack_seconds = features * PACK_FLOPS_PER_VALUE / fleet.flops
        self._encode_seconds = features * ENCODE_FLOPS_PER_VALUE / fleet.flops
        self._unpack_seconds = features * UNPACK_FLOPS_PER_VALUE / fleet.flops
        self.send_seconds: Floats = np.maximum(fleet.row_bytes / fleet.uplink, self._pack_seconds)
        self.receive_seconds: Floats = fleet.mean_row_bytes / fleet.downlink

    def row_seconds(self, effort: Effort) -> Floats:
        return effort.flops_per_row / self.fleet.flops

    def fixed_seconds(self, effort: Effort) -> Floats:
        """A device's round without any rows."""
        return self._exchange_seconds(effort.down_bytes, effort.up_bytes)

    def forecast(self, batches: Integers) -> Forecast:
        fleet, options, features = self.fleet, self.workload.options, self.workload.shape.features
        effort = self._effort(batches)
        points, rounds = int(np.count_nonzero(batches)), effort.rounds * self._rounds_scale
        sent, received = fleet.flows(batches)
        moved = float(sent.sum())

        move_seconds = self._move_seconds(batches, sent, received) if moved else 0.0
        round_seconds = self._gather_seconds(batches, effort) + self._step_seconds(batches, effort)
        around, once = self._around_seconds(batches, received), self._first_round_extra(batches, effort)
        seconds = around + move_seconds + once + rounds * round_seconds
        round_seconds += once / effort.rounds

        round_bytes = points * (effort.down_bytes + effort.up_bytes + 2 * PACKET_BYTES)
        round_bytes += 2 * (effort.centre_bytes + PACKET_BYTES) if effort.centre_bytes else 0
        per_device = _SETUP_BYTES + _SETUP_BYTES_PER_FEATURE * features + 4 * self.workload.shape.parameters
        traffic = Traffic(
            setup=0 if self._begun else per_device * len(batches),
            rows=round(2 * float(sent @ fleet.row_bytes + _SENDER_BYTES * np.count_nonzero(sent))),
            rounds=round(rounds * round_bytes),
        )
        flops = rounds * (effort.flops_per_row * fleet.total + effort.centre_flops)
        flops += features * (ENCODE_FLOPS_PER_VALUE * fleet.total + UNPACK_FLOPS_PER_VALUE * moved)
        flops += 0 if self._begun else effort.sources * effort.source_flops
        cost = run_cost(options, traffic.rows + traffic.rounds, flops, len(batches), points)

        value = {"time": seconds, "traffic": traffic.rows + traffic.rounds, "cost": cost}[options.minimize]
        if options.deadline and seconds > options.deadline and options.minimize == "time":
            # The job will be cut short, so what counts is the share of its rounds that fits.
            left = max(options.deadline - around - move_seconds, 1e-9)
            value = options.deadline * rounds * round_seconds / left
        return Forecast(
            batches, points, effort, rounds, move_seconds, round_seconds, seconds, traffic, cost, value
        )

    def bottleneck(self, forecast: Forecast) -> str:
        """The largest single part of the time, in plain words."""
        fleet, effort, batches, rounds = self.fleet, forecast.effort, forecast.batches, forecast.rounds
        sent, received = fleet.flows(batches)
        finish = np.where(batches > 0, self.fixed_seconds(effort) + batches * self.row_seconds(effort), 0)
        last = rounds * (finish >= _ALIKE * finish.max())
        per_device = {
            "computing on {}": last * batches * self.row_seconds(effort),
            "the latency to {}": last * 2 * fleet.latency,
            "the link of {}, in the rounds": last * (self.fixed_seconds(effort) - 2 * fleet.latency),
            "packing rows on {}": sent * self._pack_seconds,
            "sending rows over the uplink of {}": sent * fleet.row_bytes / fleet.uplink,
            "receiving rows over the downlink of {}": received * self.receive_seconds,
        }
        parts = {text.format(self._slowest(each)): each.max() for text, each in per_device.items()}
        shared = (forecast.bytes.rows + forecast.bytes.rounds) / 2 / self.workload.gateway_bytes
        parts |= {
            "the gateway's link": shared,
            "the centre's step": rounds * self._step_seconds(batches, effort),
        }
        return max(parts, key=lambda text: parts[text])

    def _effort(self, batches: Integers) -> Effort:
        fleet, shape = self.fleet, self.workload.shape
        if self.workload.options.chosen_solver == "local-sgd":  # it settles its work only as it goes
            message = shape.parameters * (4 if self.workload.options.compression == "none" else 1)
            return Effort(_LOCAL_SGD_ROUNDS, message, message, shape.gradient_flops)
        measured = (fleet.flops, fleet.uplink, fleet.downlink, fleet.latency, fleet.memory)
        return expected_effort(self.workload, Layout.of(self.workload, batches, *measured))

    def _slowest(self, seconds: Floats) -> str:
        others = np.count_nonzero(seconds >= _ALIKE * seconds.max()) - 1
        return self.fleet.names[seconds.argmax()] + f" and {counted(int(others), 'other')}" * bool(others)

    def _exchange_seconds(self, down_bytes: float, up_bytes: float) -> Floats:
        fleet = self.fleet
        down, up = down_bytes + PACKET_BYTES, up_bytes + PACKET_BYTES
        held_back = (
            np.maximum(down - fleet.burst, 0) / fleet.downlink
            + np.maximum(up - fleet.burst, 0) / fleet.uplink
        )
        # A burst saves time only if the link has had a pause in which to earn it.
        sustained = np.maximum(down / fleet.downlink, up / fleet.uplink)
        seconds: Floats = np.maximum(2 * fleet.latency + held_back, sustained)
        return seconds

    def _gather_seconds(self, batches: Integers, effort: Effort) -> float:
        """Tasks leave the gateway's link in name order, and answers enter it as they come."""
        finish = (self.fixed_seconds(effort) + batches * self.row_seconds(effort))[batches > 0]
        turns = np.arange(1, len(finish) + 1) / self.workload.gateway_bytes
        finish = np.sort(finish + turns * (effort.down_bytes + PACKET_BYTES))
        return float((finish + turns[::-1] * (effort.up_bytes + PACKET_BYTES)).max())

    def _step_seconds(self, batches: Integers, effort: Effort) -> float:
        """Of a centre that rotates."""
        if not effort.centre_bytes:
            return 0.0
        exchange = self._exchange_seconds(effort.centre_bytes, effort.centre_bytes)
        return float((exchange + effort.centre_flops / self.fleet.flops)[batches > 0].mean())

    def _first_round_extra(self, batches: Integers, effort: Effort) -> float:
        """The largest batches work out their main directions."""
        if self._begun or not effort.sources:
            return 0.0
        sources = np.flatnonzero(batches >= np.partition(batches, -effort.sources)[-effort.sources])
        return float(effort.source_flops / self.fleet.flops[sources].min())

    def _move_seconds(self, batches: Integers, sent: Floats, received: Floats) -> float:
        fleet = self.fleet
        far, link_seconds = fleet.latency[received > 0].max(), fleet.row_bytes / fleet.uplink
        # The first parcel is packed before anything travels, and the window of chunks opens by doubling.
        first_parcel = np.minimum(sent, _PARCEL_VALUES / (self.workload.shape.features + 1))
        doublings = np.log2(1 + sent * fleet.row_bytes / (SMALLEST_WINDOW * CHUNK_BYTES))
        sending = sent * self.send_seconds + first_parcel * np.minimum(self._pack_seconds, link_seconds)
        sending += 4 * fleet.latency + doublings * (fleet.latency + far)
        first_arrival = (first_parcel * self._pack_seconds + 4 * fleet.latency)[sent > 0].min()
        receiving = max(
            (received * self.receive_seconds).max(), sent @ fleet.row_bytes / self.workload.gateway_bytes
        )
        travelling = max(sending[sent > 0].max(), first_arrival + receiving)
        unpacking = 2 * fleet.latency + batches * self._encode_seconds + received * self._unpack_seconds
        return float(travelling + 2 * far + unpacking[received > 0].max())

    def _around_seconds(self, batches: Integers, received: Floats) -> float:
        """The survey, arranging the rows that stay, and the evaluation."""
        fleet, shape = self.fleet, self.workload.shape
        encoding = np.where(received > 0, 0, batches * self._encode_seconds)
        if self._begun:
            return float((2 * fleet.latency + encoding * (batches != fleet.placed))[batches > 0].max())
        columns = _SETUP_BYTES_PER_FEATURE * shape.features / 2
        phases = (
            self._exchange_seconds(0, columns),
            self._exchange_seconds(columns, 0) + encoding,
            self._exchange_seconds(4 * shape.parameters, 0),
        )
        return float(sum(phase[fleet.online].max() for phase in phases))
