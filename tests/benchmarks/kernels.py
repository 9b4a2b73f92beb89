"""Times a gradient against the two bare float32 products that it cannot do without.

python -m tests.benchmarks.kernels
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import time

import numpy as np

from fleetfit.agent.computing.convex import ConvexWorker
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common.arrays import Rows
from fleetfit.common.convex_work import Gradient
from fleetfit.common.quantise import encode
from fleetfit.common.shape import ModelShape

CASES = [
    ("logistic", 200_000, 100, 1),
    ("squared", 200_000, 100, 1),
    ("hinge", 200_000, 100, 1),
    ("softmax", 200_000, 100, 7),
    ("softmax", 20_000, 784, 10),
    ("logistic", 4_000, 5_000, 1),
    ("logistic", 1_000_000, 5, 1),
    ("logistic", 80, 54, 1),
]
REPEATS = 15


def timed(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(loss, rows, columns, outputs):
    """The median CPU seconds of a whole task, decoding and encoding included, and of the bare products."""
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, columns), np.float32)
    batch = Rows(features, random.integers(max(outputs, 2), size=rows).astype(np.float32))
    shape = ModelShape(loss, columns, outputs)
    worker = ConvexWorker(Workspace(shape, np.zeros(shape.parameters), 0, batch, batch))
    task = Gradient(encode(random.normal(size=shape.parameters) / columns), bits=8)
    weights = random.standard_normal((columns, outputs), np.float32).squeeze()
    pairs = [
        (timed(lambda: worker.run(task)), timed(lambda: features.T @ (features @ weights)))
        for _ in range(REPEATS)
    ]
    return np.median(pairs, axis=0)


def main():
    print("| Loss | Rows × columns × outputs | Gradient, ms | Bare products, ms | Ratio |")
    print("|---|---|---|---|---|")
    for loss, rows, columns, outputs in CASES:
        ours, bare = measure(loss, rows, columns, outputs)
        size = f"{rows:,} × {columns:,} × {outputs}"
        print(f"| {loss} | {size} | {1e3 * ours:.3g} | {1e3 * bare:.3g} | {ours / bare:.2f} |")


if __name__ == "__main__":
    main()
