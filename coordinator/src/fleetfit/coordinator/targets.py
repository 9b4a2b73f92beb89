"""Whether the target is classes or a quantity, and which devices have one to offer."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetfit.common.errors import InputError
from fleetfit.common.options import JobOptions
from fleetfit.common.summaries import FEW_VALUES, Survey, TargetSummary
from fleetfit.common.survey import settled_task
from fleetfit.common.tables.cells import is_error_word
from fleetfit.common.tables.limits import MAX_CLASSES
from fleetfit.common.tables.table import no_such_column
from fleetfit.common.units import some_of
from fleetfit.coordinator.pooling import by_device, pool_labels

_TWO_WAY_WORDS = (("0", "1", "0.0", "1.0", "false", "true"), ("no", "yes"), ("n", "y"), ("off", "on"))


@dataclass(frozen=True)
class Target:
    classes: tuple[str, ...]  # empty for a quantity
    unusable: dict[str, str]
    notes: list[str]


def agree_on_target(surveys: Mapping[str, Survey], options: JobOptions) -> Target:
    name = options.target
    if (options.task, options.model) in (("regress", "logistic"), ("regress", "svm"), ("classify", "linear")):
        raise InputError(f"--model {options.model} cannot {options.task}: leave out --task or --model")
    present = {device: survey.target for device, survey in surveys.items() if survey.target}
    if not present:
        names = list(dict.fromkeys(column for survey in surveys.values() for column in survey.names))
        problems = [
            f" ({device}: {problem})" for device, survey in surveys.items() for problem in survey.problems
        ]
        cause = no_such_column(name, names) if names else "no device has data: start an agent with --data"
        raise InputError(f"--target: {cause}{''.join(problems[:1])}")
    targets = {device: target for device, target in present.items() if surveys[device].training_rows}
    if any(not target.is_text for target in targets.values()):
        # Beside the others' numbers, a device that only ever wrote ERR has no class of its own.
        targets = {device: target for device, target in targets.items() if not _only_errors(target)}
    if not targets:
        if not any(survey.source_rows for survey in surveys.values()):
            raise InputError("the data has a header but no rows yet")
        if any(target.strays for target in present.values()):
            raise InputError(f"'{name}' holds text, and a quantity needs numbers: use --task classify")
        raise InputError(f"no row has a value for '{name}': choose another target, or check --missing")
    unusable = {
        device: f"none of its rows has a usable '{name}'"
        if device in present
        else f"it has no column '{name}'"
        for device in surveys
        if device not in targets
    }
    rows = {device: surveys[device].training_rows for device in targets}
    notes = []
    if gaps := {device: target.gaps for device, target in targets.items() if target.gaps}:
        notes.append(f"rows dropped for having no '{name}': {by_device(gaps)}")
    if strays := {device: target.strays for device, target in targets.items() if target.strays}:
        notes.append(f"rows dropped for a stray value in '{name}': {by_device(strays)}")
    if (settled_task(options) or _task(name, targets, rows)) == "regress":
        text = {
            device: f"its '{name}' is text, not a quantity" for device in targets if targets[device].is_text
        }
        return Target((), unusable | text, notes)
    labels = _labels(name, targets)
    classes = tuple(label for label, count in labels.items() if count)
    if len(classes) < 2:
        remedy = "lower --holdout" if len(labels) > 1 else "add a device or a file that has another"
        raise InputError(f"'{name}' has a single class, '{classes[0]}', in the training rows: {remedy}")
    _refuse_two_spellings(name, targets, classes)
    if sum(labels.values()) >= 100 * len(classes) and (
        rare := [repr(label) for label in classes if labels[label] <= 2]
    ):
        notes.append(f"hardly any row has the class {some_of(rare)}: if it is a slip, name it with --missing")
    if unseen := [repr(label) for label, count in labels.items() if not count]:
        notes.append(f"only held-out rows have the class {some_of(unseen)}: it is left out")
    return Target(classes, unusable, notes)


def _refuse_two_spellings(name: str, targets: Mapping[str, TargetSummary], classes: tuple[str, ...]) -> None:
    """Such as 0 and 1 on one device, and no and yes on another."""
    manners = {
        manner: device
        for device, target in targets.items()
        for manner in _TWO_WAY_WORDS
        if target.labels and {label.lower() for label in target.labels} <= set(manner)
    }
    if len(classes) > 2 and len(manners) > 1:
        written = " but ".join(f"{'/'.join(manner[:2])} on {device}" for manner, device in manners.items())
        raise InputError(f"'{name}' is {written}: log it in one way, or choose devices with --only")


def _only_errors(target: TargetSummary) -> bool:
    words = [label for label in target.labels if label.lower() != "none"]
    return bool(words) and all(map(is_error_word, words))


def _task(name: str, targets: Mapping[str, TargetSummary], rows: Mapping[str, int]) -> str:
    numeric = {device: target for device, target in targets.items() if not target.is_text}
    values = len(pool_labels(target.labels for target in numeric.values()))
    values = max([values, *(target.distinct for target in numeric.values())])
    is_quantity = values > FEW_VALUES or (
        values > 2 and not all(target.is_whole for target in numeric.values())
    )
    if len(numeric) < len(targets):
        words = pool_labels(target.labels for target in targets.values() if target.is_text)
        is_outvoted = 2 * sum(rows[device] for device in numeric) > sum(rows.values()) or len(words) == 1
        return "regress" if is_quantity and is_outvoted else "classify"
    if is_quantity:
        return "regress"
    if values > 2:
        seen = some_of(list(pool_labels(target.labels for target in numeric.values())))
        raise InputError(
            f"'{name}' has {values} whole values{f' ({seen})' if seen else ''}, which could be classes or a "
            "quantity: add --task classify or --task regress, or name a stray one with --missing"
        )
    return "classify"


def _labels(name: str, targets: Mapping[str, TargetSummary]) -> dict[str, int]:
    labels = pool_labels(target.labels for target in targets.values())
    remedy = "choose another target" if any(target.is_text for target in targets.values()) else (
        "use --task regress with --model linear or mlp"
    )  # fmt: skip
    if max(len(labels), *(target.distinct for target in targets.values())) > MAX_CLASSES:
        raise InputError(f"'{name}' has more than the limit of {MAX_CLASSES} classes: {remedy}")
    if withheld := [device for device, target in targets.items() if not target.labels]:
        raise InputError(
            f"on {some_of(withheld)}, '{name}' holds readings, times or identifiers, not classes: {remedy}"
        )
    return labels
