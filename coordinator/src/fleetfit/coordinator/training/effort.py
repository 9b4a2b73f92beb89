"""How each solver will go about a job on given collection points, and what that should take.

The solver and the planner both ask here, so a plan is priced on the method that will run.
"""

import math
from dataclasses import dataclass

import numpy as np

from fleetfit.common import curvature_coding as coding
from fleetfit.common.arrays import Floats, Integers
from fleetfit.common.convex_work import svrg_schedule
from fleetfit.common.losses import LOSSES
from fleetfit.common.optimiser.preconditioners import factorising_flops
from fleetfit.common.optimiser.search import FIRST_HESSIAN
from fleetfit.common.quantise import FLOAT32, encoded_bytes
from fleetfit.coordinator.planning.paper_cost import run_cost
from fleetfit.coordinator.planning.types import Workload
from fleetfit.coordinator.training.round_counts import passes_and_hessians, textbook_rounds

PACKET_BYTES = 45  # around a payload: MQTT's header, the topic and the envelope
SECONDS_PER_VISIT = 2.0  # that a lone collection point works before it reports
_MESSAGE_SECONDS = 2e-4  # the coordinator's time for one device in a round
_PASS_SECONDS = 2e-4  # a device's time around one pass over its rows
_FACTORISATIONS = 2  # of each Hessian, as its damping falls
_MOST_SOURCES = 4
_SAVED_BY_DIRECTIONS = 0.4  # of the rounds, on a good day
_EARLY_HESSIAN = 8  # one that costs fewer rounds than this comes too soon for directions to pay
_WIDE = 256  # columns, from which coarser messages were seen to cost next to no rounds
_FINE_HESSIAN_VALUES = 1000
_RELATED = 1.5  # by `common.collinearity`, on which the pixels of MNIST come to about 1
_LEAST_COARSE_ROUNDS = 100


@dataclass(frozen=True)
class Layout:
    """The collection points, boiled down to what the effort depends on."""

    devices: int  # in the job, with or without a batch
    points: int
    rows: float
    largest_batch: float
    hessian_rows: float  # in batches that are large enough to send a Hessian
    pass_seconds: float  # of the slowest gradient
    slowest_flops: float
    fastest_flops: float
    uplink_bytes: float  # the slowest
    downlink_bytes: float
    latency: float  # the longest, one way
    memory_bytes: float = math.inf  # the least that is free

    @classmethod
    def of(
        cls,
        workload: Workload,
        batches: Integers,
        flops: Floats,
        uplink_bytes: Floats,
        downlink_bytes: Floats,
        latency: Floats,
        memory_bytes: Floats | None = None,
    ) -> "Layout":
        """From one value per device. A batch of 0 marks a device that is no collection point."""
        points = np.flatnonzero(batches)
        rows, speeds = batches[points], flops[points]
        return cls(
            len(batches),
            len(points),
            float(rows.sum()),
            float(rows.max()),
            float(rows[rows >= coding.fewest_hessian_rows(workload.shape.features)].sum()),
            float((rows / speeds).max()) * workload.shape.gradient_flops,
            float(speeds.min()),
            float(speeds.max()),
            float(uplink_bytes[points].min()),
            float(downlink_bytes[points].min()),
            float(latency[points].max()),
            math.inf if memory_bytes is None else float(memory_bytes[points].min()),
        )


@dataclass(frozen=True)
class Method:
    """The accelerated solver's choices."""

    bits: int  # per value of steps and gradients
    fine_bits: int  # the same, from the first Hessian on or after `coarse_rounds`
    coarse_rounds: float  # a search that takes more is slowed by the rounding
    hessian_bits: int
    hessian_cost: float | None  # in plain rounds, by what the job minimises; None to do without
    sources: int  # how many of the largest batches send their main directions in the first round
    directions: int  # from each, at most


@dataclass(frozen=True)
class Effort:
    """Per round, with Hessians and the like spread over all rounds. Bytes leave out `PACKET_BYTES`."""

    rounds: float
    down_bytes: float  # per collection point
    up_bytes: float
    flops_per_row: float
    centre_bytes: float = 0.0  # each way, in an exchange of its own after the gather; 0 if there is none
    centre_flops: float = 0.0
    sources: int = 0  # the largest batches, which each spend `source_flops` once
    source_flops: float = 0.0


def expected_effort(workload: Workload, layout: Layout) -> Effort:
    if workload.options.chosen_solver == "dsvrg":
        return _textbook_effort(workload, layout)
    shape, method = workload.shape, choose_method(workload, layout)
    passes, hessians = passes_and_hessians(workload, method.hessian_cost)
    flops = passes * shape.gradient_flops + hessians * _hessian_flops(workload, layout) / layout.rows
    source_flops = coding.directions_flops(method.directions, shape.features, layout.largest_batch)
    if layout.points == 1:
        flops += source_flops / layout.rows
        memory_flops = 4 * shape.parameters * min(passes / (1 + hessians), 300)
        flops += (hessians * _FACTORISATIONS * factorising_flops(shape) + passes * memory_flops) / layout.rows
        rounds = math.ceil(flops * layout.rows / layout.slowest_flops / SECONDS_PER_VISIT)
        return Effort(rounds, 30, 4 * shape.parameters + 25, flops / rounds)
    coarse = min(FIRST_HESSIAN * (method.hessian_cost or 0) if hessians else method.coarse_rounds, passes)
    message = encoded_bytes(shape.parameters, method.bits) * coarse / passes
    message += encoded_bytes(shape.parameters, method.fine_bits) * (1 - coarse / passes)
    directions = method.sources * coding.directions_bytes(method.directions, shape.features, method.bits)
    curvature = hessians * _hessian_bytes(workload, method.hessian_bits) + directions / layout.points
    up_bytes = message + 9 + curvature / passes
    return Effort(
        passes, message, up_bytes, flops / passes, sources=method.sources, source_flops=source_flops
    )


def choose_method(workload: Workload, layout: Layout) -> Method:
    shape, options = workload.shape, workload.options
    for_time = options.minimize == "time"
    if options.compression == "none":
        bits = fine_bits = hessian_bits = FLOAT32
    else:
        fine_bits = 16 if for_time or shape.parameters <= PACKET_BYTES else 12
        bits = 16 if shape.parameters <= PACKET_BYTES else 8
        # Related columns leave flat valleys, in which rounding errors cost rounds.
        if not for_time and shape.features >= _WIDE and workload.conditioning.collinearity < _RELATED:
            bits = 6
        small = _FINE_HESSIAN_VALUES if for_time else 2 * PACKET_BYTES
        hessian_bits = 16 if _hessian_bytes(workload, 8) <= small else 8
    cost = None
    enough_rows = layout.hessian_rows >= layout.rows / 2 or layout.points == 1
    if enough_rows and coding.hessian_fits(shape, layout.memory_bytes):
        cost = _hessian_price(workload, layout, hessian_bits) / _round_price(workload, layout, bits)
        if for_time or layout.points == 1:
            # In coarse steps, so that noise in the measurements seldom changes the weights' last digits.
            cost = 3.0 ** max(round(math.log(cost, 3)), 0)
    directions = coding.most_directions(int(layout.largest_batch), shape.features)
    seconds = coding.directions_flops(directions, shape.features, layout.largest_batch) / layout.slowest_flops
    passes = passes_and_hessians(workload, cost)[0]
    saved = _SAVED_BY_DIRECTIONS * passes * _round_price(workload, layout, bits)
    if (cost is not None and cost < _EARLY_HESSIAN) or (for_time and seconds > saved):
        directions = 0
    sources = min(layout.points if for_time else 1 + layout.points // 12, _MOST_SOURCES) if directions else 0
    coarse_rounds = max(0 if for_time else 2 * passes, _LEAST_COARSE_ROUNDS)
    return Method(bits, fine_bits, coarse_rounds, hessian_bits, cost, sources, directions)


def _textbook_effort(workload: Workload, layout: Layout) -> Effort:
    shape = workload.shape
    steps, minibatch = svrg_schedule(layout.rows / layout.points)
    message = 4 * shape.parameters
    centre_flops = 1.5 * steps * minibatch * shape.gradient_flops
    rounds = textbook_rounds(workload, steps, minibatch)
    return Effort(rounds, message, message + 9, shape.gradient_flops, message, centre_flops)


def _round_price(workload: Workload, layout: Layout, bits: int) -> float:
    if layout.points == 1:
        return layout.pass_seconds + _PASS_SECONDS
    message = encoded_bytes(workload.shape.parameters, bits) + PACKET_BYTES
    seconds = layout.pass_seconds + 2 * layout.latency + _PASS_SECONDS + _MESSAGE_SECONDS * layout.points
    seconds += _transfer_seconds(workload, layout, message) + message / layout.downlink_bytes
    return _price(workload, layout, seconds, 2 * message, layout.rows * workload.shape.gradient_flops)


def _hessian_price(workload: Workload, layout: Layout, bits: int) -> float:
    """Of a Hessian on top of a round."""
    shape = workload.shape
    flops = _hessian_flops(workload, layout)
    factors = LOSSES[shape.loss].axis_count(shape.outputs) * (shape.features + 1) ** 3
    seconds = layout.pass_seconds * flops / (layout.rows * shape.gradient_flops)
    if layout.points == 1:
        return seconds + _FACTORISATIONS * factorising_flops(shape) / layout.slowest_flops
    # The coordinator is taken to be a few times faster than the fastest device.
    seconds += (
        (_FACTORISATIONS * factorising_flops(shape) + factors * layout.points) / layout.fastest_flops / 4
    )
    message = _hessian_bytes(workload, bits)
    seconds += _transfer_seconds(workload, layout, message) + factors / 3 / layout.slowest_flops
    return _price(workload, layout, seconds, message, flops)


def _hessian_flops(workload: Workload, layout: Layout) -> float:
    shape = workload.shape
    sampled = min(coding.hessian_share(shape, layout.rows), 0.6) * layout.rows
    axes = LOSSES[shape.loss].axis_count(shape.outputs)
    return axes * sampled * (shape.features + 1) ** 2 + layout.rows * (2 * shape.features + 5 * axes)


def _hessian_bytes(workload: Workload, bits: int) -> int:
    shape = workload.shape
    return coding.hessian_bytes(LOSSES[shape.loss].axis_count(shape.outputs), shape.features + 1, bits)


def _transfer_seconds(workload: Workload, layout: Layout, message: float) -> float:
    return message * max(1 / layout.uplink_bytes, layout.points / workload.gateway_bytes)


def _price(workload: Workload, layout: Layout, seconds: float, bytes_per_point: float, flops: float) -> float:
    options, traffic = workload.options, bytes_per_point * layout.points
    if options.minimize == "cost":
        return run_cost(options, round(traffic), flops, layout.devices, layout.points)
    return seconds if options.minimize == "time" else traffic
