"""Devices and jobs for the planner, without a network."""

import math

import numpy as np

from fleetfit.common.options import JobOptions
from fleetfit.common.shape import ModelShape
from fleetfit.coordinator.planning.types import Conditioning, Device, Workload

MBIT = 125_000
HARD = Conditioning(rare_share=0.3, collinearity=0.5, rows=50_000)


def device(name, rows, *, gflops=1.0, mbit=20.0, latency=0.005, shares=True, memory=math.inf, **rest):
    fields = {"class_counts": (), "packed_row_bytes": 100.0} | rest
    return Device(
        name=name,
        rows=rows,
        shares_rows=shares,
        flops=gflops * 1e9,
        uplink_bytes=mbit * MBIT,
        downlink_bytes=mbit * MBIT,
        latency=latency,
        memory_bytes=memory,
        **fields,
    )


def workload(features=784, outputs=10, *, gateway_mbit=1000, l2=1e-5, conditioning=HARD, **options):
    shape = ModelShape("logistic" if outputs == 1 else "softmax", features, outputs)
    return Workload(JobOptions(target="y", **options), shape, l2, gateway_mbit * MBIT, conditioning)


def random_devices(random, count, *, sharing=0.7):
    rows = (10 ** random.uniform(1, 4, count)).astype(int) * (random.random(count) < 0.85)
    rows[0] += 10
    return [
        device(
            f"d{index}",
            int(rows[index]),
            gflops=10 ** random.uniform(-2, 1),
            mbit=10 ** random.uniform(-0.5, 2),
            latency=10 ** random.uniform(-3, -1),
            shares=random.random() < sharing,
            memory=random.choice([np.inf, 1e6, 3e7]),
            class_counts=tuple(random.multinomial(rows[index], random.dirichlet([1, 1])).tolist()),
        )
        for index in range(count)
    ]
