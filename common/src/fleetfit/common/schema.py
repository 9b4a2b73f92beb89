"""The fleet's agreed columns, classes and scaling: the one way from a table's cells to a model's inputs."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from fleetfit.common.arrays import Floats, Integers, Rows
from fleetfit.common.shape import ModelShape
from fleetfit.common.tables import cells
from fleetfit.common.tables.limits import MAX_FEATURES
from fleetfit.common.wire import Message

_FARTHEST = 1e15  # in deviations: a wild reading in a held-out row must not overflow float32


@dataclass(frozen=True)
class RawRows:
    """Unscaled rows, as they move between devices."""

    # (columns + 1, rows), float64: a reading or a category's index, NaN for a gap. The target is last.
    values: Floats

    def __len__(self) -> int:
        return int(self.values.shape[1])


def to_planes(values: Floats) -> bytes:
    """Float64s with all their first bytes first, and so on, which compresses well."""
    return np.ascontiguousarray(values, "<f8").view(np.uint8).reshape(-1, 8).T.tobytes()


def from_planes(data: bytes) -> Floats:
    return np.frombuffer(data, np.uint8).reshape(8, -1).T.copy().view("<f8").reshape(-1)


def shortened(deviations: Floats) -> Floats:
    """Rounded to eleven digits, which saves two bytes each."""
    return ((np.ascontiguousarray(deviations, np.float64).view(np.int64) + 0x8000) & ~0xFFFF).view(np.float64)


class Schema(Message, frozen=True, dict=True):
    target: str
    columns: tuple[str, ...]
    categories: dict[int, tuple[str, ...]]  # by place in `columns`; the other columns are numbers
    classes: tuple[str, ...]  # empty for a quantity
    packed_means: bytes  # one for each feature
    packed_scales: bytes
    target_mean: float = 0.0
    target_scale: float = 1.0
    missing: tuple[str, ...] = ()
    penalise_unscaled: bool = False  # `--scale none`

    def __post_init__(self) -> None:
        if not all(0 <= at < len(self.columns) and labels for at, labels in self.categories.items()):
            raise ValueError("categories for no column")
        if not 0 < self.features <= MAX_FEATURES or not len(self.means) == len(self.scales) == self.features:
            raise ValueError("the scaling does not fit the columns")
        scales = np.append(self.scales, self.target_scale)
        if not (np.isfinite([*self.means, self.target_mean, *scales]).all() and (scales > 0).all()):
            raise ValueError("the scaling is not finite and positive")

    @cached_property
    def means(self) -> Floats:
        return from_planes(self.packed_means)

    @cached_property
    def scales(self) -> Floats:
        return from_planes(self.packed_scales)

    @property
    def features(self) -> int:
        return len(self.columns) + sum(len(labels) - 1 for labels in self.categories.values())

    @property
    def feature_names(self) -> list[str]:
        return [
            f"{name}={label}" if at in self.categories else name
            for at, name in enumerate(self.columns)
            for label in self.categories.get(at, ("",))
        ]

    @cached_property
    def layout(self) -> int:
        """Equal for schemas under which RawRows mean the same."""
        names = [cells.name_key(name) for name in (self.target, *self.columns)]
        labels = [(at, known.tolist()) for at, known in sorted(self._codes.items())]
        return zlib.crc32(msgspec.msgpack.encode((names, labels)))

    @cached_property
    def _codes(self) -> dict[int, Integers]:
        labelled = self.categories | ({len(self.columns): self.classes} if self.classes else {})
        return {
            at: np.array([cells.label_code(label) for label in labels]) for at, labels in labelled.items()
        }

    def raw(self, block: Floats) -> RawRows:
        """From the cells of the columns and the target, in place. An unknown label becomes a gap."""
        cells.blank_out(block, self.missing)
        for at, known in self._codes.items():
            order = np.argsort(known)
            found = cells.codes(block[at])
            nearest = order[np.minimum(np.searchsorted(known[order], found), len(known) - 1)]
            block[at] = np.where(known[nearest] == found, nearest, np.nan)
        block[np.isnan(block)] = np.nan  # nothing of a stray word may leave the device
        return RawRows(block)

    def encode(self, raw: RawRows) -> Rows:
        targets = (raw.values[-1] - self.target_mean) / self.target_scale
        features = np.empty((len(raw), self.features), np.float32)
        features[:] = self.scaled(raw).T
        return Rows(features, np.clip(targets, -_FARTHEST, _FARTHEST).astype(np.float32))

    def scaled(self, raw: RawRows) -> Floats:
        """(features, rows) in float64. A gap takes the mean, which is 0."""
        values = self._one_hot(raw.values[:-1]) - self.means[:, None]
        values /= self.scales[:, None]
        if values.size and not (values.min() > -_FARTHEST and values.max() < _FARTHEST):
            values[np.isnan(values)] = 0
            np.clip(values, -_FARTHEST, _FARTHEST, out=values)
        return values

    def _one_hot(self, values: Floats) -> Floats:
        pieces, start = [], 0
        for at, labels in sorted(self.categories.items()):
            flags = values[at] == np.arange(len(labels))[:, None]
            pieces += [values[start:at], np.where(np.isnan(values[at]), np.nan, flags)]
            start = at + 1
        return np.concatenate([*pieces, values[start:]]) if pieces else values

    def penalty(self, shape: ModelShape, l2: float) -> Floats:
        """For each parameter: the objective is the mean loss + Σ penalty · w²."""
        penalty = np.full(shape.parameters, float(l2))
        layers: Sequence[Floats] = shape.layers(penalty)
        for layer in layers:
            layer[-1] = 0
        if self.penalise_unscaled:
            layers[0][:-1] /= self.scales[:, None] ** 2
        return penalty
