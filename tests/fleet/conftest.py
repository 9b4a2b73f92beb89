import pytest

from tests.fleet.harness import MOSQUITTO, Fleet


@pytest.fixture
def fleet(tmp_path):
    """A broker and a coordinator, with no devices yet."""
    if not MOSQUITTO:
        pytest.skip("Mosquitto is not installed")
    with Fleet(tmp_path) as fleet:
        yield fleet.broker().coordinator()
