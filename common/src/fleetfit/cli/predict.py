"""`fleetfit predict`"""

import re
import shutil
import sys
from pathlib import Path
from tempfile import SpooledTemporaryFile

import click
import msgspec
import numpy as np

from fleetfit.common.arrays import Floats
from fleetfit.common.tables.cells import is_number
from fleetfit.model import load


@click.command()
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--probabilities", is_flag=True, help="Add a p_<class> column for each class.")
def predict(model_file: Path, file: Path, probabilities: bool) -> None:
    """Apply MODEL to the rows of FILE, and print one CSV row for each."""
    model = load(model_file)
    header = ["prediction"]
    if probabilities:
        model.probabilities(model.no_scores)  # refuses before any row is read
        header += [f"p_{label}" for label in model.classes]
    labels = np.array([_field(label) for label in model.classes], object)
    notes: list[str] = []
    # Nothing is printed unless the whole file can be read.
    with SpooledTemporaryFile(1 << 25) as output:
        output.write(b",".join(map(_field, header)) + b"\n")
        for scores in model.scores(file, notes):
            columns = [
                labels[model.choices(scores)].tolist() if model.classes else _texts(model.quantities(scores))
            ]
            if probabilities:
                columns += map(_texts, model.probabilities(scores).T)
            lines = map(b",".join, zip(*columns, strict=True)) if probabilities else columns[0]
            output.write(b"\n".join(lines) + b"\n")
        output.seek(0)
        shutil.copyfileobj(output, sys.stdout.buffer)
    for note in notes:
        click.echo(f"{file}: {note}", err=True)


def _texts(numbers: Floats) -> list[bytes]:
    return msgspec.json.encode(numbers.tolist())[1:-1].split(b",")


def _field(text: str) -> bytes:
    """One CSV field, which neither a spreadsheet nor a terminal will run."""
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
    if text.startswith(("=", "+", "-", "@", "\t")) and not is_number(text):
        text = "'" + text
    if re.search(r'[",;\t\n]', text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()
