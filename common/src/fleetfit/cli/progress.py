"""A running job, on standard error: one line that is rewritten on a terminal, and few lines in a log."""

import shutil
import sys
from contextlib import suppress

import click

from fleetfit.client import Update
from fleetfit.common.logs import printable
from fleetfit.common.public import CoordinatorState, JobPlan, JobState, Progress, Round
from fleetfit.common.units import counted, duration
from fleetfit.views.verdicts import NOTABLE_WAIT_SECONDS, awaited


class ProgressLine:
    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._open = False
        self._last = ""
        self._next_round = 1

    def __call__(self, update: Update) -> None:
        match update:
            case JobState(phase="queued" | "waiting", message=str(text)):
                self._say(f"{text[0].upper()}{text[1:]}…")
            case CoordinatorState(state="offline"):
                self._say("The coordinator is offline. The job goes on when it is back.")
            case JobPlan():
                moved = sum(move.rows for move in update.moves)
                self._say(
                    f"Plan: {counted(len(update.collection_points), 'collection point')} of "
                    f"{counted(len(update.rows), 'device')}, {counted(moved, 'row')} to move, "
                    f"about {duration(update.predicted.seconds)}."
                )
            case Round() if self._live or update.round >= self._next_round:
                self._next_round = update.round + 1 + update.round // 10
                norm = "" if update.gradient_norm is None else f"  gradient {update.gradient_norm:.1e}"
                line = f"Round {update.round:<4} objective {update.objective:<10.6g}{norm}"
                self._say(f"{line}  {duration(update.elapsed)}", passing=True)
            case Progress() if update.waiting_for and update.waiting_seconds >= NOTABLE_WAIT_SECONDS:
                waited = f" for {update.waiting_seconds:.0f} s" if self._live else ""
                self._say(f"{update.phase.capitalize()}: waiting for {awaited(update)}{waited}", passing=True)

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *_: object) -> None:
        self._wipe()

    def _wipe(self) -> None:
        if self._open:
            click.echo("\r\x1b[K", err=True, nl=False)
        self._open = False

    def _say(self, line: str, passing: bool = False) -> None:
        if line != self._last:
            self._wipe()
            self._last, self._open = line, passing and self._live
            width = shutil.get_terminal_size().columns - 1 if self._open else None
            with suppress(BrokenPipeError):  # a reader that has had enough must not cost the model
                click.echo(printable(line)[:width], err=True, nl=not self._open)
