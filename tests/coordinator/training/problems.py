"""Awkward tables dealt out awkwardly, and their pooled optimum by scikit-learn and scipy."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression, Ridge

from fleetfit.common.model_file import parse_model
from fleetfit.common.options import JobOptions
from fleetfit.common.tables import Table
from fleetfit.simulation.fleet_file import DeviceSpec
from fleetfit.simulation.splits import deal
from fleetfit.simulation.virtual_fleet import VirtualFleet

MODELS = [("logistic", 2), ("logistic", 4), ("linear", 0), ("svm", 2), ("svm", 3)]  # with their classes
SPLITS = ["iid", "skewed", "ordered", "by class"]


@dataclass
class Problem:
    model: str
    features: np.ndarray
    targets: np.ndarray
    parts: list  # each device's row numbers

    @property
    def columns(self):
        return {f"x{at}": column for at, column in enumerate(self.features.T)}

    def fleet(self, share_rows=False, memory_mb=None, **arguments):
        table = Table.from_columns({**self.columns, "y": self.targets})
        specs = [
            DeviceSpec(f"d{at}", 1.0, 5.0, 20.0, 10.0, memory_mb, share_rows) for at in range(len(self.parts))
        ]
        return VirtualFleet(list(zip(specs, map(table.take, self.parts), strict=True)), **arguments)

    def options(self, **options):
        return JobOptions(**{"target": "y", "model": self.model, "holdout": 0, **options})

    def train(self, **options):
        return self.fleet().train(self.options(**options))

    def objective_of(self, trained, l2=None, scale=True):
        """Worked out from the model file, with the target standardised."""
        _, schema, shape, weights = parse_model(trained.model_json)
        scores = np.concatenate(list(trained.model.scores(self.columns, [])))
        slopes = shape.layers(weights.astype(float))[0][:-1]
        if not scale:
            slopes = slopes / schema.scales[:, None]
        return self._objective(scores, slopes, l2)

    def optimum(self, l2=None, scale=True):
        centred = self.features - self.features.mean(axis=0)
        deviations = centred.std(axis=0)
        features = centred / np.where(deviations > 0, deviations, 1) if scale else centred
        strength = 2 * self._l2(l2) * len(features)
        if self.model == "svm":
            return self._svm_optimum(features, l2)
        with warnings.catch_warnings(action="ignore"):
            if self.model == "linear":
                fitted = Ridge(alpha=strength, solver="svd").fit(features, self._standardised_targets)
            else:
                fitted = LogisticRegression(C=1 / strength, solver="newton-cholesky", tol=1e-11, max_iter=500)
                fitted.fit(features, self.targets)
        slopes = np.atleast_2d(fitted.coef_).T
        return self._objective(features @ slopes + fitted.intercept_, slopes, l2)

    def assert_optimal(self, trained, l2=None, scale=True):
        assert trained.result.converged
        optimum = self.optimum(l2, scale)
        assert abs(self.objective_of(trained, l2, scale) - optimum) <= max(1e-5 * optimum, 1e-6)

    def _objective(self, scores, slopes, l2):
        if self.model == "linear":
            losses = 0.5 * (scores[:, 0] - self._standardised_targets) ** 2
        elif self.model == "svm":
            losses = np.maximum(1 - self._signs * scores, 0) ** 2
        else:
            scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
            losses = -log_softmax(scores, axis=1)[np.arange(len(scores)), self.targets]
        return losses.sum() / len(scores) + self._l2(l2) * (slopes**2).sum()

    def _svm_optimum(self, features, l2):
        features = np.column_stack([features, np.ones(len(features))])
        penalty = np.append(np.full(features.shape[1] - 1, self._l2(l2)), 0)

        def optimum(signs):
            def value_and_gradient(weights):
                shortfalls = np.maximum(1 - signs * (features @ weights), 0)
                gradient = 2 * penalty * weights - 2 * (signs * shortfalls) @ features / len(signs)
                return np.mean(shortfalls**2) + penalty @ weights**2, gradient

            def hessian(weights):
                inside = features[signs * (features @ weights) < 1]
                return 2 * inside.T @ inside / len(signs) + np.diag(2 * penalty + 1e-12)

            start, options = np.zeros(len(penalty)), {"gtol": 1e-9}
            return minimize(
                value_and_gradient, start, jac=True, hess=hessian, method="trust-exact", options=options
            ).fun

        return sum(map(optimum, self._signs.T))

    def _l2(self, l2):
        return 0.5 / len(self.targets) if l2 is None else l2

    @property
    def _standardised_targets(self):
        return (self.targets - self.targets.mean()) / self.targets.std()

    @property
    def _signs(self):
        signs = 2 * np.eye(self.targets.max() + 1)[self.targets] - 1
        return signs[:, 1:] if signs.shape[1] == 2 else signs


def plain(model="logistic", classes=2, sizes=(300, 200, 400), columns=6, split="skewed", seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(sum(sizes), columns)) + random.normal(size=(sum(sizes), 1))
    targets = _targets(features, classes, 1.0, random)
    return Problem(model, features, targets, _parts(features, targets, sizes, split, seed))


def awkward(seed, most_rows):
    """The seed picks the model and the split in turn, and everything else at random."""
    random = np.random.default_rng(seed)
    (model, classes), split = MODELS[seed % len(MODELS)], SPLITS[seed % len(SPLITS)]
    largest = random.choice([45, most_rows // 10, most_rows])
    sizes = [
        20,
        largest,
        *np.geomspace(20, largest, 9).astype(int)[random.integers(9, size=random.integers(5))],
    ]
    rows, columns = sum(sizes), random.choice([2, 5, 12, 30])
    features = random.normal(size=(rows, columns))
    if random.random() < 0.5:  # nearly collinear
        features = features[:, :2] @ random.normal(size=(2, columns)) + 10 ** random.uniform(-3, 0) * features
    if random.random() < 0.3:  # heavy-tailed
        features[:, 0] = np.exp(2 * random.normal(size=rows))
    if random.random() < 0.3:  # rare flags
        features[:, columns // 2 :] = random.random((rows, columns - columns // 2)) < 0.004
    targets = _targets(features, classes, random.choice([0, 0.1, 1]), random)
    features = (features + random.normal(0, 100, columns)) * 10 ** random.uniform(-6, 6, columns)
    features = np.column_stack([features, features[:, 0], np.full(rows, 7.0)])
    return Problem(model, features, targets, _parts(features, targets, sizes, split, seed))


def _targets(features, classes, noise, random):
    """Without noise the classes are separable."""
    scores = (features - features.mean(axis=0)) @ random.normal(size=features.shape[1])
    scores = scores / scores.std() + noise * random.normal(size=len(scores))
    if not classes:
        return 50 + 8 * scores
    return np.searchsorted(np.quantile(scores, np.arange(1, classes) / classes), scores)


def _parts(features, targets, sizes, split, seed):
    if split == "skewed":
        numbered = Table.from_columns({"row": np.arange(len(targets)), "y": targets})
        # Cut again at the sizes asked for, since a device with under ten rows would sit the job out.
        order = np.concatenate(
            [part.column("row") for part in deal(numbered, split, sizes, "y", seed)]
        ).astype(int)
    else:
        keys = {"iid": np.arange(len(targets)), "ordered": features[:, 1], "by class": targets}[split]
        order = np.argsort(keys, kind="stable")
    if split == "by class" and targets.dtype.kind == "i":
        return [np.flatnonzero(targets == label) for label in np.unique(targets)]
    return [np.sort(part) for part in np.split(order, np.cumsum(sizes)[:-1])]
