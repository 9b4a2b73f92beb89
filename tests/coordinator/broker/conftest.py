import pytest

from tests.coordinator.broker.gateway import running_gateway


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running_gateway(tmp_path) as running:
        yield running
