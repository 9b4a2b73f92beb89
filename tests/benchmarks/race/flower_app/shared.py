"""What the two Flower programs have in common. Their files are in the folder that RACE_FOLDER names."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np

from . import fedavg
from .marks import mark

FOLDER = Path(os.environ["RACE_FOLDER"])
NODES, PARAMETERS = 4, 785


@cache
def shard(name):
    return tuple(np.load(FOLDER.parent / f"{name}-{part}.npy") for part in ("features", "labels"))


def local_round(name, weights, server_round, settings):
    """Without settings, a round of no work."""
    return fedavg.train(weights, *shard(name), server_round, **settings) if settings else weights


class Recorder:
    """Keeps each round's weights to be judged afterwards, so that Flower spends no time on evaluation."""

    def __init__(self):
        order = json.loads((FOLDER / "order.json").read_text())
        self.settings, self._rounds = order["settings"], order["rounds"]
        self._marks, self._weights = [], []

    def record(self, weights):
        """The first call starts the clock. The last ends the process."""
        self._marks.append(mark())
        self._weights.append(weights)
        if len(self._marks) > self._rounds:
            np.savez(FOLDER / "partial.npz", marks=self._marks, weights=self._weights)
            (FOLDER / "partial.npz").replace(FOLDER / "rounds.npz")
            os._exit(0)
