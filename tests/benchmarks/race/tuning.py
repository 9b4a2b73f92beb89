"""FedAvg's best settings, and the search for them: `python -m tests.benchmarks.race.tuning DATA_FOLDER`."""

import sys
from functools import cache

import numpy as np

from tests.benchmarks.race.flower_app import fedavg
from tests.benchmarks.race.problem import PENALTIES, WITHIN, Problem

BEST = {
    ("default l2", "loopback"): {"rate": 2.0, "halving": 30.0, "epochs": 2.0, "batch": 280},
    ("default l2", "1 Mbit/s"): {"rate": 2.0, "halving": 30.0, "epochs": 2.0, "batch": 280},
    ("l2 0.01", "loopback"): {"rate": 1.0, "halving": 3.0, "epochs": 2.0, "batch": 280},
    ("l2 0.01", "1 Mbit/s"): {"rate": 1.0, "halving": 3.0, "epochs": 2.0, "batch": 280},
}

_GRID = {
    "rate": (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0),
    "halving": (0.5, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0),
    "epochs": (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0),
    "batch": (35, 70, 140, 280, 560, 1400),
}
_START = (7, 4, 4, 3)
_ROUND_COSTS = {"loopback": 0.2, "1 Mbit/s": 2.0}  # what a round adds to its work, in epochs
_STEP_COST = 25  # what a minibatch adds to its work, in rows
_MOST_EPOCHS, _MOST_ROUNDS = 1000, 2000


@cache
def _outcome(problem, penalty, place):
    """The rounds to get within 1%, and the smallest gap."""
    settings, l2 = _settings(place), problem.l2(penalty)
    weights, gap, unjudged = np.zeros(problem.features.shape[1] + 1, np.float32), np.inf, []
    rounds = min(int(_MOST_EPOCHS / settings["epochs"]), _MOST_ROUNDS)
    for number in range(1, rounds + 1):
        local = [fedavg.train(weights, *shard, number, **settings, l2=l2) for shard in problem.shards]
        unjudged.append(weights := np.mean(local, axis=0))
        if len(unjudged) == 16 or number == rounds:
            ratios = problem.objectives(unjudged, penalty) / problem.optimum(penalty)
            gap = min(gap, float(ratios.min() - 1))
            if (ratios <= WITHIN).any():
                return number - len(unjudged) + int(np.argmax(ratios <= WITHIN)) + 1, gap
            unjudged = []
    return np.inf, gap


def _settings(place):
    return {name: values[at] for (name, values), at in zip(_GRID.items(), place, strict=True)}


def search(problem, penalty, link):
    """Walks the grid until no step along one axis gets within 1% sooner, or failing that, nearer."""

    @cache
    def score(place):
        settings, (rounds, gap) = _settings(place), _outcome(problem, penalty, place)
        print(f"{penalty}, {link}: {settings}: {rounds} rounds, gap {gap:.2%}", file=sys.stderr)
        return rounds * (settings["epochs"] * (1 + _STEP_COST / settings["batch"]) + _ROUND_COSTS[link]), gap

    place, before = _START, None
    while place != before:
        before = place
        for axis, values in enumerate(_GRID.values()):
            for step in (1, -1):
                while 0 <= place[axis] + step < len(values):
                    near = (*place[:axis], place[axis] + step, *place[axis + 1 :])
                    if score(near) >= score(place):
                        break
                    place = near
    return _settings(place)


if __name__ == "__main__":
    mnist = Problem(sys.argv[1])
    print({(penalty, link): search(mnist, penalty, link) for penalty in PENALTIES for link in _ROUND_COSTS})
