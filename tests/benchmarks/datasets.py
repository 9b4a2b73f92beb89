"""The benchmarks' tasks, from the folder of public data sets.

The first paper's tasks are balanced: every row of one class, and as many drawn from the others. As there,
MNIST keeps four fifths of those (11,044 rows). Covtype is Kaggle's subset, not the paper's full set.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from fleetfit.common.tables import Table

TARGET = "label"


@dataclass(frozen=True)
class Dataset:
    name: str
    features: np.ndarray  # (rows, columns), unscaled
    labels: np.ndarray  # (rows,), from 0

    def table(self):
        columns = {f"x{at}": column for at, column in enumerate(self.features.T)}
        return Table.from_columns({**columns, TARGET: self.labels})


def mnist_zero(folder):
    return _one_against_rest("MNIST 0", *_mnist(Path(folder)), positive=0, share=0.8)


def mnist_digits(folder, rows=60_000):
    features, labels = _mnist(Path(folder))
    return Dataset("MNIST, 10 classes", features[:rows], labels[:rows])


def covtype_seven(folder, file="covertype_15k.csv"):
    return _one_against_rest("Covtype 7", *_covtype(Path(folder), file), positive=6, share=1.0)


def covtype_classes(folder, file="covertype_15k.csv"):
    return Dataset("Covtype, 7 classes", *_covtype(Path(folder), file))


def _one_against_rest(name, features, labels, positive, share):
    random = np.random.default_rng(0)
    own = np.flatnonzero(labels == positive)
    others = random.choice(np.flatnonzero(labels != positive), len(own), replace=False)
    rows = random.permutation(np.concatenate([own, others]))[: int(share * 2 * len(own))]
    return Dataset(name, features[rows], (labels[rows] == positive).astype(int))


@cache
def _mnist(folder):
    with np.load(folder / "mnist" / "mnist.npz") as arrays:
        images = np.concatenate([arrays["x_train"], arrays["x_test"]])
        return images.reshape(len(images), -1), np.concatenate([arrays["y_train"], arrays["y_test"]]).astype(
            int
        )


@cache
def _covtype(folder, file):
    """The last 55 columns, which leaves out a row number."""
    values = np.loadtxt(folder / "covtype" / file, delimiter=",", skiprows=1)
    return values[:, -55:-1], values[:, -1].astype(int) - 1


def large_covtype(folder):
    """The paper's large job: class 7 against the rest, on 32,000 rows."""
    features, labels = _covtype(Path(folder), "covertype_100k.csv")
    rows = np.random.default_rng(0).choice(len(labels), 32_000, replace=False)
    return Dataset("Covtype 7, 32,000 rows", features[rows], (labels[rows] == 6).astype(int))


def shrunk(mnist, factor):
    side = 28 // factor
    pixels = mnist.features.reshape(-1, side, factor, side, factor).mean(axis=(2, 4))
    return Dataset(mnist.name, pixels.reshape(len(pixels), -1), mnist.labels)


def made_up(rows, columns, causes, classes):
    """Noisy mixes of a few causes, or unrelated columns if there are none. No classes mean a quantity."""
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, columns))
    if causes:
        features = random.normal(size=(rows, causes)) @ random.normal(size=(causes, columns)) + 0.3 * features
    features = features.round(2)
    scores = features @ random.normal(size=(columns, max(classes, 1)))
    scores = scores / scores.std() + 0.5 * random.normal(size=scores.shape)
    return Dataset("Made up", features, scores.argmax(axis=1) if classes else scores[:, 0].round(3))
