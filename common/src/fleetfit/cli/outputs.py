"""What a finished job leaves: the model file, the report, the summary and the exit status."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec

from fleetfit.client import Trained
from fleetfit.common.errors import InputError
from fleetfit.common.files import write_atomically
from fleetfit.common.logs import printable
from fleetfit.common.public import Result
from fleetfit.common.units import byte_size, counted, some_of
from fleetfit.views.verdicts import ending

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def echo_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document), indent=2))


@dataclass(frozen=True)
class Outputs:
    model: Path
    report: Path | None
    as_json: bool

    def finish(self, trained: Trained, extra: Mapping[str, Any] | None = None, remark: str = "") -> NoReturn:
        """`extra` joins the JSON, and `remark` the summary."""
        write_atomically(self.model, trained.model_json)
        result = msgspec.structs.replace(trained.result, model=str(self.model))
        lines = [*map(printable, _summary(result)), *([remark] if remark else [])]
        if self.report:
            from fleetfit.views.page import report

            write_atomically(self.report, report(trained.history, remark.rpartition("\n")[2]))
            lines.append(f"Open the report: {self.report.resolve().as_uri()}")
        if self.as_json:
            echo_json(msgspec.to_builtins(result) | dict(extra or {}))
        click.echo("\n".join(lines), err=self.as_json)
        sys.exit(result.exit_status)


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `outputs`, once it is clear that they can be written."""
    file = click.Path(dir_okay=False, writable=True, path_type=Path)

    @click.option(
        "--out", type=file, default="model.json", show_default=True, help="The model file to write."
    )
    @click.option("--report", type=file, help="Also write the job's charts as one HTML file.")
    @json_option
    @wraps(command)
    def wrapper(out: Path, report: Path | None, as_json: bool, **rest: Any) -> None:
        for path in filter(None, (out, report)):
            if not path.exists() and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
                raise InputError(
                    f"cannot write {path}: choose a folder that exists and that you may write to"
                )
            if path.exists() and any(
                isinstance(given, Path) and given.exists() and path.samefile(given) for given in rest.values()
            ):
                raise InputError(f"that would overwrite {path}, which is an input: choose another name")
        if report:
            from fleetfit.views.page import chart_library

            if report.resolve() == out.resolve():
                raise InputError("--report would overwrite the model: give it a name of its own")
            chart_library()
        command(outputs=Outputs(out, report, as_json), **rest)

    return wrapper


def _summary(result: Result) -> Iterator[str]:
    traffic = result.bytes
    yield f"{' after '.join(ending(result))}."
    yield (
        f"  Trained on  {counted(result.rows_trained, 'row')} of {counted(len(result.features), 'feature')}, "
        f"on {counted(len(result.devices), 'device')}"
    )
    moved = f"{counted(result.rows_moved, 'row')} moved" if result.rows_moved else "no row moved"
    yield f"  Worked on   {some_of(result.collection_points)}; {moved}"
    yield (
        f"  Traffic     {byte_size(traffic.rounds)} for rounds, {byte_size(traffic.rows)} for rows, "
        f"{byte_size(traffic.setup)} for set-up"
    )
    norm = "" if result.gradient_norm is None else f", gradient norm {result.gradient_norm:.1e}"
    yield f"  Objective   {result.objective:.6g}{norm}"
    figures = [
        f"{name.replace('_', ' ')} {v:.4g}" for name, v in result.metrics.items() if isinstance(v, float)
    ]
    if figures:
        yield f"  Held out    {', '.join(figures)} ({counted(result.metrics['rows'], 'row')})"
    if result.left_out:
        yield f"  Left out    {some_of([f'{column} ({why})' for column, why in result.left_out.items()], 12)}"
    if result.missing_devices:
        yield f"  MISSING     the rows of {some_of(result.missing_devices)}"
    for note in first_notes(result.notes):
        yield f"  Note        {note}"
    if result.stopped_by == "stalled":
        yield "  To converge, raise --l2 or --tolerance."
    yield f"  Model       {result.model}"


def first_notes(notes: list[str]) -> list[str]:
    return notes[:10] + [f"--json has {len(notes) - 10} more."] * (len(notes) > 10)
