import contextlib

import numpy as np
import pytest

from fleetfit.common.errors import BadMessageError
from fleetfit.common.packing import pack, unpack
from fleetfit.common.schema import RawRows, Schema, to_planes

KINDS = {
    "flags": (lambda random, rows: random.integers(2, size=rows), 0.14),
    "pixels": (lambda random, rows: random.integers(256, size=rows), 1.02),
    "integers": (lambda random, rows: random.integers(-30_000, 30_000, rows), 2.02),
    "decimals": (lambda random, rows: random.normal(20, 5, rows).round(2), 1.7),
    "near 1e9": (lambda random, rows: random.normal(1e9, 1, rows).round(3), 2.02),
    "constant": (lambda random, rows: np.full(rows, 0.1), 0.01),
    "floats": (lambda random, rows: random.normal(size=rows), 8.02),
    "extremes": (lambda random, rows: random.choice([1e100, -1e100, 5e-324, 2.0**53 + 2, 0], rows), 8.02),
    "wide integers": (lambda random, rows: random.integers(-(2**52), 2**52, rows), 8.02),
    "gaps": (lambda random, rows: np.full(rows, np.nan), 0.01),
}


def schema_for(columns, **fields):
    scaling = to_planes(np.ones(columns))
    return Schema("y", tuple(map(str, range(columns))), {}, fields.get("classes", ()), scaling, scaling)


def test_any_mix_of_columns_comes_back_exactly():
    for seed in range(200):
        random = np.random.default_rng(seed)
        rows = random.choice([0, 1, 7, 300])
        kinds = random.choice(list(KINDS), random.integers(1, 9))
        values = np.array([KINDS[kind][0](random, rows) for kind in [*kinds, "decimals"]], float)
        values[:-1][random.random(values[:-1].shape) < random.choice([0, 0.1])] = np.nan
        np.testing.assert_array_equal(unpack(pack(RawRows(values)), schema_for(len(kinds))).values, values)


@pytest.mark.parametrize("kind", KINDS)
def test_bytes_a_value(kind):
    make, most = KINDS[kind]
    random = np.random.default_rng(0)
    values = np.array([make(random, 5000) for _ in range(10)], float)
    assert len(pack(RawRows(values))) / values.size < most


def test_damaged_or_foreign_rows_are_refused():
    random = np.random.default_rng(0)
    schema = schema_for(1, classes=("a", "b"))
    good = pack(RawRows(np.array([random.normal(size=50), random.integers(2, size=50)])))
    wrong = [[[1.0], [2.0]], [[1.0], [0.5]], [[1.0], [np.nan]], [[1e200], [0.0]], [[1.0], [1.0], [1.0]]]
    huge = good[:5] + (2**31).to_bytes(4, "little") + good[9:]
    for data in (b"", good[:-1], good[:20], huge, *(pack(RawRows(np.array(values))) for values in wrong)):
        with pytest.raises(BadMessageError):
            unpack(data, schema)
    for at in range(len(good)):
        with contextlib.suppress(BadMessageError):
            changed = unpack(good[:at] + bytes([good[at] ^ 16]) + good[at + 1 :], schema)
            np.testing.assert_array_equal(changed.values, unpack(good, schema).values)
