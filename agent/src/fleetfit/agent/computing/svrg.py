"""The centre's part of a DSVRG round (Valerio, Passarella and Conti, Eq. 5 and 6), in minibatches."""

import numpy as np

from fleetfit.agent.computing.workspace import Workspace
from fleetfit.common.arrays import Floats
from fleetfit.common.convex_work import svrg_schedule
from fleetfit.common.losses import LOSSES

_CHUNK_VALUES = 250_000


class SvrgCentre:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        shape, batch = workspace.shape, workspace.batch
        self._steps, self._minibatch = svrg_schedule(len(batch))
        sample = np.asarray(batch.features[:: -(-batch.features.size // _CHUNK_VALUES) or 1], np.float64)
        direction = np.ones(shape.features)
        for _ in range(8):
            direction = sample.T @ (sample @ direction) / len(sample)
            sharpest = float(np.linalg.norm(direction))
            direction /= sharpest or 1
        mean_square = float(np.square(sample).sum()) / len(sample)
        # A minibatch's smoothness lies between that of one row and that of the whole batch.
        self._smoothness = LOSSES[shape.loss].most_curvature * (1 + sharpest + mean_square / self._minibatch)
        self.flops = 1.5 * self._steps * self._minibatch * shape.gradient_flops

    def step(self, anchor: Floats, gradient: Floats, boldness: float, seed: int) -> Floats:
        """The mean iterate less the anchor. It is not finite if the iterates diverged."""
        workspace, minibatch = self._workspace, self._minibatch
        shape, loss = workspace.shape, LOSSES[workspace.shape.loss]
        layout = shape.features + 1, shape.outputs
        rate = boldness / self._smoothness
        drift = (rate * gradient).reshape(layout).astype(np.float32)
        # The penalty's part of Eq. 5 is taken at the new iterate, so that no penalty is too stiff for it.
        shrink = (1 / (1 + 2 * rate * workspace.penalty)).reshape(layout).astype(np.float32)
        offset, mean = np.zeros(layout, np.float32), np.zeros(layout)
        random = np.random.default_rng([workspace.seed, seed])
        steps_per_chunk = max(_CHUNK_VALUES // (minibatch * sum(layout)), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for done in range(0, self._steps, steps_per_chunk):
                rows = minibatch * min(steps_per_chunk, self._steps - done)
                chosen = random.integers(len(workspace.batch), size=rows)
                features = np.ones((rows, layout[0]), np.float32)
                features[:, :-1] = workspace.batch.features[chosen]
                targets = np.asarray(workspace.batch.targets[chosen])
                # In float64: near the optimum the two slopes of Eq. 5 agree in most of their digits.
                anchor_scores = features @ anchor.reshape(layout)
                anchor_slopes = loss.value_and_slope(anchor_scores, targets)[1]
                for start in range(0, rows, minibatch):
                    part = slice(start, start + minibatch)
                    scores = anchor_scores[part] + features[part] @ offset
                    slopes = loss.value_and_slope(scores, targets[part])[1] - anchor_slopes[part]
                    offset -= features[part].T @ (slopes * (rate / minibatch)).astype(np.float32)
                    offset -= drift
                    offset *= shrink
                    mean += offset
        return mean.ravel() / self._steps
