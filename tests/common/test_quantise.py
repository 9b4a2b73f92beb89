import numpy as np
import pytest

from fleetfit.common.errors import BadMessageError
from fleetfit.common.quantise import FLOAT32, WIDTHS, Mirror, decode, encode, encoded_bytes


@pytest.mark.parametrize("size", [1, 7, 256, 257, 3000])
def test_every_width_rounds_to_half_a_step(size):
    values = np.random.default_rng(size).normal(size=size)
    for bits in WIDTHS:
        data = encode(values, bits)
        assert len(data) == encoded_bytes(size, bits)
        step = np.abs(values).max() / (2 ** (min(bits, 24) - 1) - 1)
        assert np.abs(decode(data, size) - values).max() <= 0.51 * step


def test_rounding_does_not_add_up():
    random = np.random.default_rng(0)
    sender, receiver, values = Mirror(600), Mirror(600), np.zeros(600)
    for turn in range(40):
        values = values + 0.5**turn * random.normal(size=600)
        np.testing.assert_array_equal(receiver.receive(sender.send(values)), sender.held)
    np.testing.assert_allclose(receiver.held, values, rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [0.0, 1e-300, 1e-38])
def test_vanishing_values_arrive_as_nearly_zero(scale):
    assert np.abs(decode(encode(np.full(5, scale)), 5)).max() < 1e-35


@pytest.mark.parametrize(
    "data",
    [
        b"",
        encode(np.ones(4)),
        b"\x01" + encode(np.ones(5))[1:],
        b"\x08" + np.float32("nan").tobytes() + bytes(5),
        encode(np.full(5, np.inf), FLOAT32),
    ],
)
def test_a_malformed_message_is_refused_and_changes_nothing(data):
    mirror = Mirror(5)
    with pytest.raises(BadMessageError):
        mirror.receive(data)
    assert not mirror.held.any()
