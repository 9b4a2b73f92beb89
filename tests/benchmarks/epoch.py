"""An epoch on one agent against scikit-learn's MLPClassifier: python -m tests.benchmarks.epoch DATA

Both get the same float32 rows, shape, minibatches of 32 and one thread. The agent's time is that of a whole
task, with judging the model, probing and coding the update. scikit-learn runs its cheapest solver, plain
SGD, and its default, Adam. Times are the least CPU seconds of three turns.
"""

import sys
import time

import numpy as np
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from fleetfit.agent.computing.local import LocalWorker
from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common.arrays import Rows, to_float32
from fleetfit.common.local_work import MINIBATCH, Begin, Descend
from fleetfit.common.shape import ModelShape
from tests.benchmarks.datasets import covtype_classes, mnist_digits

RATE = 0.05


def epochs(dataset, hidden):
    features = (dataset.features / np.abs(dataset.features).max(axis=0).clip(1)).astype(np.float32, order="C")
    classes = np.unique(dataset.labels)
    shape = ModelShape("softmax", features.shape[1], len(classes), hidden)
    rows = Rows(features, dataset.labels.astype(np.float32))
    worker = LocalWorker(Workspace(shape, np.full(shape.parameters, 0.5 / len(rows)), 0, rows, rows))
    worker.run(Begin(to_float32(np.ones(shape.features)), 0))
    sgd = MLPClassifier(hidden, batch_size=MINIBATCH, solver="sgd", momentum=0, learning_rate_init=RATE)
    adam = MLPClassifier(hidden, batch_size=MINIBATCH)
    return [
        lambda: worker.run(Descend(None, 256, 32, len(rows), RATE, bits=4)),
        lambda: sgd.partial_fit(features, dataset.labels, classes=classes),
        lambda: adam.partial_fit(features, dataset.labels, classes=classes),
    ]


def cpu_seconds(epoch):
    began = time.process_time()
    epoch()
    return time.process_time() - began


def main(folder):
    print(f"{'task':20}{'rows':>7}  {'hidden':14}{'agent':>7}{'SGD':>7}{'Adam':>7}  ahead of SGD")
    for dataset, hidden in [
        (mnist_digits(folder, 12_000), (300, 124, 60)),
        (mnist_digits(folder, 3_000), (1024, 256)),
        (covtype_classes(folder), (100,)),
        (covtype_classes(folder), (16,)),
    ]:
        runners = epochs(dataset, hidden)
        ours, sgd, adam = np.min([[cpu_seconds(epoch) for epoch in runners] for _ in range(3)], axis=0)
        task = f"{dataset.name:20}{len(dataset.labels):7}  {','.join(map(str, hidden)):14}"
        print(f"{task}{ours:7.3f}{sgd:7.3f}{adam:7.3f}  {sgd / ours:.1f}x", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1])
