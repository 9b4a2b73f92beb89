import pytest

from fleetfit.common.errors import InputError
from fleetfit.simulation.fleet_file import DeviceSpec, mixed_fleet, read_fleet

FLEET = """\
# Halle Süd
[[device]]
name = "pi"
count = 2
gflops = 0.7
uplink_mbit = 2
downlink_mbit = 10
latency_ms = 20
share_rows = true
"""


def read(folder, content):
    (folder / "fleet.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_fleet(folder / "fleet.toml")


@pytest.mark.parametrize(
    "content",
    [
        FLEET,
        *(FLEET.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        FLEET.replace("[[device]]", "[device]"),
        FLEET.replace("uplink_mbit", "Uplink-Mbit"),
        FLEET.replace("0.7", '"0.7"').replace("count = 2", "count = 2.0"),
    ],
    ids=range(7),
)
def test_ordinary_variations(tmp_path, content):
    assert read(tmp_path, content) == [
        DeviceSpec(f"pi-{at}", 0.7, 2, 10, 20, share_rows=True) for at in (1, 2)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FLEET.replace("gflops", "gflop"), "1: unknown key 'gflop': did you mean 'gflops'"),
        (FLEET.replace("[[device]]", "[[devices]]"), "did you mean 'device'"),
        (FLEET.replace("latency_ms = 20", ""), "add the key `latency_ms`"),
        (FLEET.replace("0.7", "0"), "gflops: Expected"),
        (FLEET.replace("0.7", "nan"), "gflops: Expected"),
        (FLEET.replace("0.7", "0,7"), "line 5"),
        (FLEET.replace("count = 2", "count = 1000000000"), "count: Expected"),
        (FLEET.replace('"pi"', '"a/b"'), "not a usable device name"),
        (FLEET + FLEET, "2: the name 'pi-1' is taken"),
        ("", "it has no device"),
    ],
    ids=range(10),
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_mixed_fleet_is_mixed_and_shares_its_rows():
    devices = mixed_fleet(12)
    assert len({(device.gflops, device.uplink_mbit) for device in devices}) == 12
    assert all(device.share_rows for device in devices)
