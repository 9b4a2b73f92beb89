"""The job options, shared by every command that takes a job."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click
import msgspec

from fleetfit.common.options import JobOptions, parse_options


class _Items(click.types.StringParamType):
    name = "A,B"

    def __init__(self, item: Callable[[str], object]) -> None:
        self._item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [self._item(part.strip()) for part in value.split(",") if part.strip()]


# Choices and defaults come from JobOptions.
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "target": ("The column to predict.", {"required": True, "metavar": "COL"}),
    "features": ("Use only these columns.", {"type": _Items(click.STRING)}),
    "ignore": ("Leave these columns out.", {"type": _Items(click.STRING)}),
    "missing": (
        'A further spelling of "no reading". May be repeated.',
        {"multiple": True, "metavar": "VALUE"},
    ),
    "model": ("auto is logistic for classes and linear for quantities.", {}),
    "hidden": ("The widths of an MLP's layers.", {"type": _Items(click.INT)}),
    "task": ("Needed where the target could be either.", {}),
    "l2": ("The weight of ‖w‖² in the objective. By default 1/(2N), as scikit-learn's C=1.", {"type": float}),
    "scale": ("Whether to standardise the columns.", {}),
    "tolerance": ("Stop at this norm of the gradient.", {"type": float}),
    "holdout": ("The share of rows kept for metrics.", {"type": float}),
    "solver": ("By default accelerated, and local-sgd for an MLP.", {}),
    "minimize": ("What the plan saves.", {}),
    "theta": ("For cost: the price of sending one value.", {"type": float}),
    "mu": ("For cost: the price of a FLOP, relative to theta.", {"type": float}),
    "alpha": ("For cost: how that price grows as rows are collected.", {"type": float}),
    "collection_points": ("Overrides the planner's count.", {"type": int}),
    "allocation": ("equal gives every device the same batch.", {}),
    "local_steps": ("Fixes local-sgd's updates per round.", {"type": int}),
    "compression": ("none sends float32.", {}),
    "deadline": ("The best model that can be had in this time.", {"type": float, "metavar": "SECONDS"}),
    "only": ("Train on the devices whose names match.", {"metavar": "PATTERN"}),
    "min_devices": ("Wait for this many, and pause below it.", {"type": int}),
    "seed": ("Seeds the hold-out and the solver.", {"type": int}),
}


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def job_options(command: Callable[..., None], required: bool = True) -> Callable[..., None]:
    """Passes `options`. Unless the target is `required`, it passes the values given, as `fields`."""

    @wraps(command)
    def wrapper(**values: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := values.pop(name)) not in (None, ())}
        if required:
            command(options=parse_options(given), **values)
        else:
            command(fields=given, **values)

    hints = get_type_hints(JobOptions)
    defaults = {field.name: field.default for field in msgspec.structs.fields(JobOptions)}
    decorated: Callable[..., None] = wrapper
    for name, (summary, settings) in reversed(_OPTIONS.items()):
        if choices := _choices(hints[name]):
            settings = {"type": click.Choice(choices)}
        if isinstance(defaults[name], str | int | float):
            summary += f"  [default: {defaults[name]}]"
        if not required:
            settings = settings | {"required": False}
        decorated = click.option(f"--{name.replace('_', '-')}", help=summary, **settings)(decorated)
    return decorated
