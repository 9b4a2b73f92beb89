"""The solvers, by the name that --solver takes."""

from fleetfit.coordinator.training import accelerated, dsvrg, local_sgd
from fleetfit.coordinator.training.context import Solver

SOLVERS: dict[str, Solver] = {
    "accelerated": accelerated.solve,
    "dsvrg": dsvrg.solve,
    "local-sgd": local_sgd.solve,
}
