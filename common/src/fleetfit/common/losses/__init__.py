"""The losses, by the name that `ModelShape.loss` holds. A new one takes a file and a line here."""

from fleetfit.common.losses.base import Loss
from fleetfit.common.losses.hinge import SquaredHinge
from fleetfit.common.losses.logistic import Logistic
from fleetfit.common.losses.softmax import Softmax
from fleetfit.common.losses.squared import Squared

__all__ = ["LOSSES", "Loss"]

LOSSES: dict[str, Loss] = {
    "logistic": Logistic(),
    "softmax": Softmax(),
    "squared": Squared(),
    "hinge": SquaredHinge(),
}
