"""A job's options, as the command line, the Python client and `request/submit` give them."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fleetfit.common.errors import InputError

_HUGE = 1e12  # a finite bound also refuses NaN and infinity
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Weight = Annotated[float, Meta(ge=0, le=_HUGE)]
Positive = Annotated[float, Meta(gt=0, le=_HUGE)]


class JobOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    target: Annotated[str, Meta(min_length=1)]
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    model: Literal["auto", "logistic", "linear", "svm", "mlp"] = "auto"
    hidden: tuple[Count, ...] = ()
    task: Literal["classify", "regress"] | None = None
    l2: Weight | None = None
    scale: Literal["standard", "none"] = "standard"
    tolerance: Positive = 1e-5
    holdout: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    solver: Literal["accelerated", "dsvrg", "local-sgd"] | None = None
    minimize: Literal["time", "traffic", "cost"] = "time"
    theta: Positive = 1.0
    mu: Weight = 1e-4
    alpha: Annotated[float, Meta(ge=0, le=10)] = 1.0
    collection_points: Count | None = None
    allocation: Literal["adaptive", "equal"] = "adaptive"
    local_steps: Count | None = None
    compression: Literal["auto", "none"] = "auto"
    deadline: Positive | None = None
    only: str = "*"
    min_devices: Count = 1
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    def __post_init__(self) -> None:
        if self.hidden and self.model != "mlp":
            raise ValueError("--hidden shapes a network: add --model mlp")
        if self.model == "mlp" and self.chosen_solver != "local-sgd":
            raise ValueError(f"--solver {self.solver} trains only linear models: use --solver local-sgd")
        if self.local_steps and self.chosen_solver != "local-sgd":
            raise ValueError("--local-steps belongs to --solver local-sgd: add that, or leave it out")

    @property
    def chosen_solver(self) -> str:
        return self.solver or ("local-sgd" if self.model == "mlp" else "accelerated")


def parse_options(values: Mapping[str, object]) -> JobOptions:
    if isinstance(missing := values.get("missing"), list | tuple):
        values = {**values, "missing": list(map(str, missing))}  # such as the number -200
    try:
        return msgspec.convert(values, JobOptions)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        option = f"--{field.rstrip('`').replace('_', '-')}: " if field else ""
        raise InputError(f"{option}{problem}") from None
