import pytest

from tests.views.documents import ONLINE, TOPICS, device, picture_of, running


def test_joins_a_devices_topics_with_the_running_job():
    picture = picture_of(ONLINE, device("pi-10"), device("pi-2"), device("pi-1"), running(["pi-2"]))
    devices = picture.status({"pi-1": 3.0}).devices
    assert [(d.name, d.batch, d.awaited, d.last_contact_seconds, d.gflops) for d in devices] == [
        ("pi-1", 12, False, 3.0, 0.71),
        ("pi-2", None, True, None, 0.71),
        ("pi-10", None, False, None, 0.71),
    ]


@pytest.mark.parametrize("payload", [b"", b"{", b"[]", b'{"state": "asleep"}', b" " * 10_000])
def test_an_empty_or_unusable_state_takes_only_that_device_away(payload):
    picture = picture_of(device("a"), device("b"))
    picture.take(TOPICS.device("a", "state"), payload)
    assert [each.name for each in picture.status({}).devices] == ["b"]


def test_unusable_resources_are_unknown():
    picture = picture_of(device("a"))
    picture.take(TOPICS.device("a", "resources"), b'{"gflops": -1}')
    assert picture.status({}).devices[0].gflops is None


def test_a_name_that_no_device_may_have_is_left_out():
    assert picture_of(device("\x1b[2J"), device("a/b")).status({}).devices == []
