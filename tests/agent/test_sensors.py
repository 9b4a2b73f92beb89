import pytest

from fleetfit.agent.sensors import Sensors

MB = 2**20
VERSION_1 = {
    "own": "4:memory:/box/inner\n3:cpu,cpuacct:/box\n",
    "memory/box/memory.limit_in_bytes": str(200 * MB),
    "memory/box/memory.stat": f"cache {90 * MB}\ntotal_rss {50 * MB}\n",
    "cpu,cpuacct/box/cpu.cfs_quota_us": "50000",
    "cpu,cpuacct/box/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/box/cpuacct.usage": "5",
}
VERSION_2 = {
    "own": "0::/box/inner\n",
    "box/inner/memory.max": "max",
    "box/memory.max": str(200 * MB),
    "box/memory.stat": f"anon {50 * MB}\nfile {90 * MB}\n",
    "box/cpu.max": "50000 100000",
    "box/cpu.stat": "usage_usec 5\n",
}


@pytest.mark.parametrize(
    ("files", "counter", "ten_seconds_later"),
    [
        (VERSION_1, "cpu,cpuacct/box/cpuacct.usage", "2000000005"),
        (VERSION_2, "box/cpu.stat", "usage_usec 2000005"),
    ],
)
def test_a_containers_limits_replace_the_hosts(tmp_path, monkeypatch, files, counter, ten_seconds_later):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    sensors = Sensors(tmp_path, tmp_path / "own")
    monkeypatch.setattr("time.monotonic", lambda: 10.0)
    (tmp_path / counter).write_text(ten_seconds_later)
    sample = sensors.sample()
    assert (sample.memory_mb, sample.cpu_percent) == (150, 40)


def test_without_a_sensor_the_temperature_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.sensors_temperatures", dict, raising=False)
    assert Sensors(tmp_path, tmp_path / "absent").sample().temperature_c is None
