"""The fleet as lines of text."""

import textwrap
from collections.abc import Iterator, Sequence

import click

from fleetfit.common.logs import printable
from fleetfit.common.units import counted, some_of
from fleetfit.views import fleet_table
from fleetfit.views.picture import Device, Status
from fleetfit.views.verdicts import NOTABLE_WAIT_SECONDS, Tone, awaited, census, health

_COLOURS = {"": None, "good": "green", "warn": "yellow", "bad": "red"}
_ESSENTIAL_COLUMNS = 10  # for these, long names are shortened
_SHORTEST_NAME = 16
_ERROR_LINES = 2


def listing(status: Status) -> list[str]:
    """For a pipe: one whole line per device, with its error at the end."""
    heading, *rows = _aligned(_cells(status.devices), gap=2)
    lines = [
        f"{row}  {printable(device.error or '')}".rstrip()
        for device, row in zip(status.devices, rows, strict=True)
    ]
    return [*([f"{heading}  ERROR", *lines, ""] if lines else []), *(text for text, _ in summary(status))]


def screen(status: Status, width: int, height: int | None = None) -> list[str]:
    """The summary comes last, where a long table leaves it in sight. A `height` puts trouble first."""
    width = max(width, _SHORTEST_NAME)
    closing = [
        _paint(line, tone)
        for text, tone in summary(status)
        for line in textwrap.wrap(text, width, max_lines=3)
    ]
    if not status.devices:
        return closing
    devices = status.devices
    if (
        height
        and len(devices) + _ERROR_LINES * sum(bool(d.error) for d in devices) + len(closing) + 2 > height
    ):
        waited = status.job and status.job.progress and status.job.progress.waiting_seconds
        overdue = (waited or 0) >= NOTABLE_WAIT_SECONDS
        devices = sorted(devices, key=lambda d: (not (overdue and d.awaited), fleet_table.urgency(d)))
    heading, *rows = _fitted(_cells(devices), width)
    lines = [click.style(heading.rstrip(), bold=True)]
    for shown, (device, row) in enumerate(zip(devices, rows, strict=True)):
        error = textwrap.wrap(printable(device.error or ""), width - 2, max_lines=_ERROR_LINES)
        entry = [row.rstrip(), *(f"  {line}" for line in error)]
        if height and len(lines) + len(entry) + len(closing) + 2 > height:
            lines.append(f"and {len(devices) - shown:,} more: `fleetfit status` lists them all"[:width])
            break
        lines += [_paint(line, fleet_table.tone(device)) for line in entry]
    return [*lines, "", *closing][-(height or 0) :]


def summary(status: Status) -> list[tuple[str, Tone]]:
    return [(printable(text), tone) for text, tone in (*_of_devices(status), *_of_jobs(status))]


def _of_devices(status: Status) -> Iterator[tuple[str, Tone]]:
    yield f"{census(status)}." if status.devices else "No devices yet: start `fleetfit agent` on one.", ""
    if lost := [device.name for device in status.devices if device.state == "lost"]:
        yield f"Lost: {some_of(lost)}.", "bad"
    if troubled := [device.name for device in status.devices if device.error]:
        yield f"With an error: {some_of(troubled)}.", "warn"


def _of_jobs(status: Status) -> Iterator[tuple[str, Tone]]:
    job = status.job
    if status.coordinator is None:
        yield "No coordinator has been on this broker: start `fleetfit coordinator`.", "bad"
    elif not status.online:
        paused = f" Job {job.state.job} goes on when it is back." if job else ""
        yield f"The coordinator is offline: start `fleetfit coordinator`.{paused}", "bad"
    elif job is None:
        yield f"Coordinator {status.coordinator.version} is online. No job is running.", ""
    else:
        verdict = health(job)
        yield f"Job {job.state.job}: {verdict.answer}. {verdict.detail}".rstrip(), verdict.tone
        if (progress := job.progress) and progress.waiting_for:
            overdue = progress.waiting_seconds >= NOTABLE_WAIT_SECONDS
            since = f", for {progress.waiting_seconds:.0f} s now" if overdue else ""
            yield f"Waiting for {awaited(progress)}{since}.", "warn" if overdue else ""
    if status.queued:
        yield f"{counted(len(status.queued), 'job')} queued: {some_of(status.queued)}.", ""


def _cells(devices: Sequence[Device]) -> list[list[str]]:
    columns = fleet_table.COLUMNS
    rows = [[printable(column.cell(device)) for column in columns] for device in devices]
    return [[column.short_title for column in columns], *rows]


def _aligned(cells: list[list[str]], gap: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        (" " * gap).join(
            cell.rjust(width) if column.numeric else cell.ljust(width)
            for cell, width, column in zip(row, widths, fleet_table.COLUMNS, strict=False)
        )
        for row in cells
    ]


def _fitted(cells: list[list[str]], width: int) -> list[str]:
    names, *widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    spare = width - sum(widths[: _ESSENTIAL_COLUMNS - 1])
    gap = 2 if spare - names >= 2 * (_ESSENTIAL_COLUMNS - 1) else 1
    names = min(names, max(spare - gap * (_ESSENTIAL_COLUMNS - 1), _SHORTEST_NAME))
    while widths and names + sum(widths) + gap * len(widths) > width:
        widths.pop()
    return _aligned([[_shortened(row[0], names), *row[1 : len(widths) + 1]] for row in cells], gap)


def _shortened(name: str, width: int) -> str:
    """Names in a fleet tend to differ at their ends."""
    return name if len(name) <= width else f"{name[: (width - 1) // 2]}…{name[-(width // 2) :]}"


def _paint(line: str, tone: Tone) -> str:
    return click.style(line, fg=_COLOURS[tone]) if tone else line
