"""From the devices' surveys to one schema and one model for the whole fleet."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.errors import InputError
from fleetfit.common.options import JobOptions
from fleetfit.common.schema import Schema, shortened, to_planes
from fleetfit.common.shape import ModelShape
from fleetfit.common.summaries import Survey
from fleetfit.common.tables.cells import label_code, name_key
from fleetfit.common.tables.limits import MAX_FEATURES, MAX_PARAMETERS
from fleetfit.common.tables.table import no_such_column
from fleetfit.common.units import some_of
from fleetfit.coordinator.planning.types import Conditioning
from fleetfit.coordinator.pooling import PooledColumn, pool_columns
from fleetfit.coordinator.targets import agree_on_target

_DEFAULT_HIDDEN = (64, 32)
_MOST_NOTES = 20  # of each kind


@dataclass(frozen=True)
class Agreement:
    schema: Schema
    shape: ModelShape
    left_out: dict[str, str]  # column: reason
    notes: list[str]
    class_counts: dict[str, tuple[int, ...]]  # the training rows of each usable device; () for a quantity
    unusable: dict[str, str]  # device: why it cannot take part
    conditioning: Conditioning


def agree(surveys: Mapping[str, Survey], options: JobOptions) -> Agreement:
    surveys = dict(sorted(surveys.items()))
    target = agree_on_target(surveys, options)
    usable = {device: survey for device, survey in surveys.items() if device not in target.unusable}
    pooled = pool_columns(usable)
    goal = pooled.pop(name_key(options.target))
    columns, left_out = _choose(pooled, options)
    means = np.concatenate([column.means for column in columns])
    deviations = np.concatenate([column.deviations for column in columns])
    if len(means) > MAX_FEATURES:
        raise InputError(
            f"there are {len(means):,} features, and the limit is {MAX_FEATURES:,}: choose with --features"
        )
    if not target.classes and not goal.deviations[0]:
        raise InputError(f"'{goal.name}' has the same value in every training row: choose another target")
    unscaled = options.scale == "none"
    schema = Schema(
        target=goal.name,
        columns=tuple(column.name for column in columns),
        categories={at: column.categories for at, column in enumerate(columns) if column.categories},
        classes=target.classes,
        packed_means=to_planes(means),
        packed_scales=to_planes(shortened(np.where(deviations > unscaled, deviations, 1))),
        target_mean=0.0 if target.classes else float(goal.means[0]),
        target_scale=1.0 if target.classes else float(goal.deviations[0]),
        missing=options.missing,
        penalise_unscaled=unscaled,
    )
    notes = [
        *_few([f"{device}: {problem}" for device, survey in surveys.items() for problem in survey.problems]),
        *_few([f"{device}: {note}" for device, survey in surveys.items() for note in survey.notes]),
        *target.notes,
        *_few(_lacking(columns)),
        *_few([note for column in columns for note in column.notes]),
    ]
    counts = {device: _class_counts(survey, target.classes) for device, survey in usable.items()}
    rare_share = sum(column.rare_features for column in columns) / len(means)
    rows = [survey.training_rows for survey in usable.values()]
    collinearity = fmean([survey.collinearity for survey in usable.values()], rows)
    conditioning = Conditioning(rare_share, collinearity, sum(rows))
    return Agreement(schema, _shape(schema, options), left_out, notes, counts, target.unusable, conditioning)


def _choose(
    pooled: dict[str, PooledColumn], options: JobOptions
) -> tuple[list[PooledColumn], dict[str, str]]:
    for option, names in (("--features", options.features), ("--ignore", options.ignore)):
        for name in names:
            if name_key(name) == name_key(options.target):
                raise InputError(f"'{name}' is the target: take it out of {option}")
            if name_key(name) not in pooled:
                raise InputError(
                    f"{option}: {no_such_column(name, [column.name for column in pooled.values()])}"
                )
    named, ignored = set(map(name_key, options.features)), set(map(name_key, options.ignore))
    columns, left_out = [], {}
    for key, column in pooled.items():
        if key in ignored:
            left_out[column.name] = "named in --ignore"
        elif named and key not in named:
            continue
        elif column.objection and named:
            raise InputError(f"--features: '{column.name}' cannot be used ({column.objection}): take it out")
        elif column.objection:
            left_out[column.name] = column.objection
        else:
            columns.append(column)
    if not columns:
        reasons = "; ".join(f"'{name}': {reason}" for name, reason in list(left_out.items())[:5])
        raise InputError(f"no column is left to learn from ({reasons or 'the target is the only one'})")
    return columns, left_out


def _lacking(columns: list[PooledColumn]) -> list[str]:
    groups: dict[tuple[str, ...], list[str]] = {}
    for column in columns:
        if column.lacking:
            groups.setdefault(column.lacking, []).append(repr(column.name))
    return [
        f"no column {some_of(names)} on {some_of(devices)}: the pooled mean stands in"
        for devices, names in groups.items()
    ]


def _few(notes: list[str]) -> list[str]:
    more = len(notes) - _MOST_NOTES
    return [*notes[:_MOST_NOTES], f"and {more:,} more like the last"] if more > 1 else notes


def _class_counts(survey: Survey, classes: tuple[str, ...]) -> tuple[int, ...]:
    labels = survey.target.labels if survey.target else {}
    counts = {label_code(label): count for label, count in labels.items()}
    return tuple(counts.get(label_code(label), 0) for label in classes)


def _shape(schema: Schema, options: JobOptions) -> ModelShape:
    classes = len(schema.classes)
    loss = "softmax" if classes > 2 else "logistic" if classes else "squared"
    hidden = (options.hidden or _DEFAULT_HIDDEN) if options.model == "mlp" else ()
    shape = ModelShape(
        "hinge" if options.model == "svm" else loss, schema.features, classes if classes > 2 else 1, hidden
    )
    if shape.parameters > MAX_PARAMETERS:
        raise InputError(
            f"the model would have {shape.parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}: "
            "use fewer --features or smaller --hidden layers"
        )
    return shape


def carry_over(weights: Floats, old: Schema, old_shape: ModelShape, new: Agreement) -> Floats | None:
    """The weights that give the same predictions under the new scaling, if the columns are the same."""
    schema = new.schema
    if old.layout != schema.layout or old_shape != new.shape:
        return None
    carried = weights.astype(np.float64)
    layers = new.shape.layers(carried)
    first, last = layers[0], layers[-1]
    first[-1] += (schema.means - old.means) / old.scales @ first[:-1]
    first[:-1] *= (schema.scales / old.scales)[:, None]
    last *= old.target_scale / schema.target_scale
    last[-1] += (old.target_mean - schema.target_mean) / schema.target_scale
    return carried
