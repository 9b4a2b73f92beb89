"""The model as one JSON file. docs/data.md describes it."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.errors import InputError
from fleetfit.common.schema import Schema, to_planes
from fleetfit.common.shape import ModelShape

_FORMAT = "fleetfit-model"
_VERSION = 1
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(-60, 61)])


class _Head(msgspec.Struct):
    format: str
    version: int


class _Target(msgspec.Struct, omit_defaults=True):
    name: str
    classes: tuple[str, ...] = ()
    mean: float = 0.0
    scale: float = 1.0


class _Feature(msgspec.Struct, omit_defaults=True, kw_only=True):
    column: str
    category: str | None = None
    mean: float
    scale: float


class _Layer(msgspec.Struct):
    weights: list[list[float]]  # for each output, one for each input
    intercepts: list[float]


class _File(_Head):
    job: str
    loss: Literal["logistic", "softmax", "squared", "hinge"]
    target: _Target
    missing: tuple[str, ...]
    features: list[_Feature]
    layers: list[_Layer]


def model_json(job: str, schema: Schema, shape: ModelShape, weights: Floats) -> bytes:
    """The weights are narrowed to float32, as they are on their way to a device."""
    inputs = [
        (name, label) for at, name in enumerate(schema.columns) for label in schema.categories.get(at, [None])
    ]
    features = [
        _Feature(column=name, category=label, mean=mean, scale=scale)
        for (name, label), mean, scale in zip(
            inputs, schema.means.tolist(), schema.scales.tolist(), strict=True
        )
    ]
    fields = {
        "format": _FORMAT,
        "version": _VERSION,
        "job": job,
        "loss": shape.loss,
        "target": _Target(schema.target, schema.classes, schema.target_mean, schema.target_scale),
        "missing": schema.missing,
    }
    lists: dict[str, Sequence[object]] = {
        "features": features,
        "layers": [
            _Layer(layer[:-1].T.tolist(), layer[-1].tolist()) for layer in shape.layers(_nine_digits(weights))
        ],
    }
    lines = [f'  "{key}": {_line(value)}' for key, value in fields.items()]
    lines += [
        f'  "{key}": [\n    ' + ",\n    ".join(map(_line, items)) + "\n  ]" for key, items in lists.items()
    ]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _nine_digits(weights: Floats) -> Floats:
    """Enough to tell any two float32s apart. It uses no logarithm, whose last bit depends on the machine."""
    narrow = weights.astype(np.float32).astype(np.float64)
    scales = _POWERS_OF_TEN[-np.searchsorted(_POWERS_OF_TEN, np.abs(narrow) * 1e-9, "right") - 1]
    return np.asarray(np.rint(narrow * scales) / scales)


def _line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def parse_model(data: bytes) -> tuple[str, Schema, ModelShape, Floats]:
    """The job, and what `model_json` was given."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        head = msgspec.json.decode(data, type=_Head)
    except (ValueError, RecursionError):
        head = None
    if head is None or head.format != _FORMAT:
        raise InputError("it is not a whole fleetfit model: give the file that `fleetfit train` wrote")
    if head.version != _VERSION:
        raise InputError(
            f"it is a model of version {head.version}, and this reads {_VERSION}: upgrade fleetfit"
        )
    try:
        file = msgspec.json.decode(data, type=_File)
        schema = _schema(file)
        return file.job, schema, *_network(file, schema)
    except ValueError as error:
        raise InputError(f"the model is damaged ({error}): fetch it again with `fleetfit attach`") from None


def _schema(file: _File) -> Schema:
    columns: list[str] = []
    categories: dict[int, tuple[str, ...]] = {}
    for feature in file.features:
        if feature.category is None or columns[-1:] != [feature.column]:
            columns.append(feature.column)
        if feature.category is not None:
            categories[len(columns) - 1] = (*categories.get(len(columns) - 1, ()), feature.category)
    return Schema(
        target=file.target.name,
        columns=tuple(columns),
        categories=categories,
        classes=file.target.classes,
        packed_means=to_planes(np.array([feature.mean for feature in file.features])),
        packed_scales=to_planes(np.array([feature.scale for feature in file.features])),
        target_mean=file.target.mean,
        target_scale=file.target.scale,
        missing=file.missing,
    )


def _network(file: _File, schema: Schema) -> tuple[ModelShape, Floats]:
    classes = len(schema.classes)
    hidden = tuple(len(layer.intercepts) for layer in file.layers[:-1])
    shape = ModelShape(file.loss, schema.features, classes if classes > 2 else 1, hidden)
    layers = [np.vstack([np.transpose(layer.weights), layer.intercepts]) for layer in file.layers]
    fits = {"squared": classes == 0, "logistic": classes == 2, "softmax": classes > 2, "hinge": classes > 1}
    if [layer.shape for layer in layers] != shape.layer_shapes or not fits[file.loss]:
        raise ValueError("its weights do not fit its features and classes")
    return shape, np.concatenate([layer.ravel() for layer in layers])
