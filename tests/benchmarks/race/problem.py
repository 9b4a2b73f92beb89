"""MNIST's digit 0 against the rest, dealt to four devices, and the pooled optimum by scikit-learn."""

import zlib
from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from fleetfit.common.options import JobOptions
from fleetfit.common.survey import Snapshot
from fleetfit.coordinator.agreement import agree
from tests.benchmarks.datasets import TARGET, Dataset, mnist_digits

DEVICES = ("node1", "node2", "node3", "node4")
PENALTIES = {"default l2": None, "l2 0.01": 0.01}  # ill-conditioned, and easy
WITHIN = 1.01
_FEW_ROWS = 20


class Problem:
    def __init__(self, data_folder):
        digits = mnist_digits(data_folder, rows=70_000)
        dealt = np.array_split(np.random.default_rng(0).permutation(len(digits.labels)), len(DEVICES))
        self._logs = {
            name: Dataset(name, digits.features[rows], (digits.labels[rows] == 0).astype(int))
            for name, rows in zip(DEVICES, dealt, strict=True)
        }
        # Flower gets the very rows that an agent trains on, in the fleet's scaling.
        options = JobOptions(target=TARGET)
        snapshots = {
            name: Snapshot(log.table(), options, zlib.crc32(name.encode(), options.seed))
            for name, log in self._logs.items()
        }
        schema = agree({name: snapshot.survey for name, snapshot in snapshots.items()}, options).schema
        blocks = [schema.encode(raw) for snapshot in snapshots.values() for raw in snapshot.training(schema)]
        self.features = np.concatenate([block.features for block in blocks])
        self.labels = np.concatenate([block.targets for block in blocks])
        self.shards = list(
            zip(*(np.split(a, len(DEVICES)) for a in (self.features, self.labels)), strict=True)
        )
        self.optimum = cache(self._optimum)

    def write(self, folder):
        for (name, log), (features, labels) in zip(self._logs.items(), self.shards, strict=True):
            frame = pd.DataFrame(log.features).add_prefix("x").assign(**{TARGET: log.labels})
            frame.to_csv(folder / f"{name}.csv", index=False)
            frame[:_FEW_ROWS].to_csv(folder / f"{name}-few.csv", index=False)
            np.save(folder / f"{name}-features.npy", features)
            np.save(folder / f"{name}-labels.npy", labels)

    def l2(self, penalty):
        return PENALTIES[penalty] or 1 / (2 * len(self.labels))

    def objectives(self, weights, penalty):
        """For each row of `weights`."""
        weights = np.asarray(weights, np.float32)
        margins = (weights[:, :-1] @ self.features.T + weights[:, -1:]) * (1 - 2 * self.labels)
        losses = np.logaddexp(0, margins).mean(axis=1, dtype=float)
        return losses + self.l2(penalty) * (weights[:, :-1].astype(float) ** 2).sum(axis=1)

    def _optimum(self, penalty):
        strength = 1 / (2 * self.l2(penalty) * len(self.labels))
        model = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-6)
        model.fit(self.features, self.labels)
        return self.objectives([np.append(model.coef_, model.intercept_)], penalty)[0]
