"""What a device's workers compute on."""

from dataclasses import dataclass

from fleetfit.common.arrays import Floats, Rows
from fleetfit.common.shape import ModelShape


@dataclass
class Workspace:
    shape: ModelShape
    penalty: Floats  # per parameter: the objective is the mean loss + Σ penalty · w²
    seed: int  # from the job's seed and the device's name
    batch: Rows  # replaced, under a living worker, when a solver places rows anew
    holdout: Rows
