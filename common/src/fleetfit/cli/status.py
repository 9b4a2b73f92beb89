"""`fleetfit status`."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator

import click

from fleetfit.cli.connection_options import operator_options
from fleetfit.cli.outputs import echo_json, json_option
from fleetfit.client import Client
from fleetfit.common.connection import Connection
from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.logs import printable
from fleetfit.views import terminal
from fleetfit.views.picture import Picture, Status

_QUIET_SECONDS = 0.3  # MQTT does not mark the last retained message
_FRAME_SECONDS = 1.0
_REFUSED_SECONDS = 20.0  # a monitor's account may not ask when devices were last heard
_BROKER_GONE = "The broker is out of reach. Trying again."


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@json_option
@operator_options
def status(connection: Connection, watch: bool, as_json: bool) -> None:
    """Show the devices, and what the round is waiting for."""
    if watch and as_json:
        raise InputError(
            "--json prints one document: leave out --watch, or follow the topics with mosquitto_sub"
        )
    with Client(connection) as client:
        frames = _frames(client)
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                (_redraw if sys.stdout.isatty() else _log_changes)(frames, client)
        elif as_json:
            echo_json(next(frames))
        elif sys.stdout.isatty():
            click.echo("\n".join(terminal.screen(next(frames), shutil.get_terminal_size().columns)))
        else:
            click.echo("\n".join(terminal.listing(next(frames))))


def _frames(client: Client) -> Iterator[Status]:
    picture = Picture(client.topics)
    ask_at = 0.0
    draw_at = time.monotonic() + _QUIET_SECONDS
    contacts: dict[str, float] | None = None
    for message in client.watch(*picture.patterns, pause=_QUIET_SECONDS / 3):
        if message:
            picture.take(message.topic, message.payload)
            if message.retained:
                draw_at = max(draw_at, time.monotonic() + _QUIET_SECONDS)
        if time.monotonic() < draw_at:
            continue
        if contacts is None:
            # The answer comes behind every retained message, so on a slow link it completes the picture.
            contacts, coordinator = {}, picture.coordinator()
            if client.connected and coordinator and coordinator.state == "online" and draw_at >= ask_at:
                try:
                    contacts = client.contacts()
                except FleetfitError:
                    ask_at = time.monotonic() + _REFUSED_SECONDS
        if not client.unread:
            yield picture.status(contacts)
            contacts, draw_at = None, time.monotonic() + _FRAME_SECONDS


def _redraw(frames: Iterator[Status], client: Client) -> None:
    click.echo("\x1b[?1049h\x1b[?25l", nl=False)  # the alternate screen, with no cursor
    try:
        for frame in frames:
            lines = (
                terminal.screen(frame, *shutil.get_terminal_size()) if client.connected else [_BROKER_GONE]
            )
            click.echo("\x1b[H" + "\n".join(f"\x1b[2K{line}" for line in lines) + "\x1b[J", nl=False)
    finally:
        click.echo("\x1b[?25h\x1b[?1049l", nl=False)


def _log_changes(frames: Iterator[Status], client: Client) -> None:
    """For a pipe: the table once, and then a line for each change."""
    before = next(frames)
    click.echo("\n".join(terminal.listing(before)))
    said = _facts(before)
    for frame in frames:
        facts = _facts(frame) if client.connected else said | {_BROKER_GONE: None}
        present = {device.name for device in frame.devices}
        left = [f"{device.name} has left" for device in before.devices if device.name not in present]
        for fact in (*left, *(fact for fact in facts if fact not in said)):
            click.echo(f"{time.strftime('%H:%M:%S')} {fact}")
        before, said = frame, facts


def _facts(frame: Status) -> dict[str, None]:
    devices = [
        f"{d.name} is {d.state}" + (f": {printable(d.error)}" if d.error else "") for d in frame.devices
    ]
    return dict.fromkeys([*devices, *(text for text, _ in terminal.summary(frame))])
