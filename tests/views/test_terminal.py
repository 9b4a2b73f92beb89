import click
import pytest

from fleetfit.views.terminal import listing, screen
from tests.views.documents import ONLINE, device, picture_of, running

NASTY = "bad\x1b[2J\nfile " + "x" * 400


def crowd(prefix="pi"):
    devices = [device(f"{prefix}-{number}", "busy") for number in range(1, 398)]
    devices += [
        device(f"{prefix}-398", error=NASTY),
        device(f"{prefix}-399", "lost"),
        device(f"{prefix}-400"),
    ]
    return picture_of(ONLINE, *devices, running([f"{prefix}-400"], 14)).status({})


@pytest.mark.parametrize("prefix", ["pi", "a-very-long-name-" * 3])
@pytest.mark.parametrize(("width", "height"), [(80, 24), (40, 20), (200, 60)])
def test_400_devices_fit_the_screen_with_trouble_first(prefix, width, height):
    lines = [click.unstyle(line) for line in screen(crowd(prefix), width, height)]
    assert len(lines) <= height
    assert all(len(line) <= width and line.isprintable() for line in lines)
    assert [line.split()[0][-3:] for line in lines[1:4]] == ["400", "399", "398"]
    assert "14 s" in " ".join(lines)


@pytest.mark.parametrize("prefix", ["pi", "a-very-long-name-" * 3])
def test_80_columns_hold_what_matters(prefix):
    heading = click.unstyle(screen(crowd(prefix), 80)[0]).split()
    assert {"STATE", "SEEN", "VERSION", "BATCH", "GFLOPS", "UP", "DOWN", "MS"} <= set(heading)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (5, 3), (20, 8)])
def test_a_tiny_terminal_is_not_overrun(width, height):
    assert 0 < len(screen(crowd(), width, height)) <= height


def test_a_pipe_gets_one_plain_line_per_device():
    heading, *lines = listing(crowd())
    assert all(line.isprintable() for line in lines)
    assert [line.split()[0] for line in lines[:400]] == [f"pi-{number}" for number in range(1, 401)]
    assert dict(zip(heading.split(), lines[398].split(), strict=False))["STATE"] == "lost"
    assert "bad\\x1b[2J\\nfile" in lines[397]


def test_an_empty_broker_says_what_to_start():
    text = " ".join(listing(picture_of().status({})))
    assert "fleetfit agent" in text
    assert "fleetfit coordinator" in text
