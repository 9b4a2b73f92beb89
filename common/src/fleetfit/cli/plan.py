"""`fleetfit plan`: what `train` would do and cost, without moving a row."""

from collections import defaultdict
from pathlib import Path

import click

from fleetfit.cli.connection_options import operator_options
from fleetfit.cli.job_options import job_options
from fleetfit.cli.outputs import echo_json, first_notes, json_option
from fleetfit.cli.pictures import plot_option
from fleetfit.cli.plan_picture import draw_plan
from fleetfit.client import Client
from fleetfit.common.connection import Connection
from fleetfit.common.options import JobOptions
from fleetfit.common.public import JobPlan, Move, Prediction
from fleetfit.common.units import byte_size, counted, duration

_MOST_POINTS, _MOST_SENDERS = 12, 3


@click.command()
@job_options
@plot_option
@json_option
@operator_options
def plan(connection: Connection, options: JobOptions, plot: Path | None, as_json: bool) -> None:
    """Show what train would do and cost, without moving a row."""
    with Client(connection) as client:
        planned = client.plan(options)
    if plot:
        draw_plan(planned, plot)
    if as_json:
        echo_json(planned)
    else:
        click.echo(describe_plan(planned))


def describe_plan(plan: JobPlan) -> str:
    moved, predicted = sum(move.rows for move in plan.moves), plan.predicted
    steps = f"about {counted(predicted.rounds, 'round')} of {duration(predicted.round_seconds)}"
    if moved:
        steps = f"{duration(predicted.move_seconds)} to move rows, then {steps}"
    lines = [
        f"Plan for the least {plan.minimize}: {counted(sum(plan.rows.values()), 'row')} on "
        f"{counted(len(plan.batches), 'collection point')}, {f'{moved:,}' if moved else 'none'} to move.",
        *_batches(plan),
        f"Predicted: {_totals(plan, predicted)} ({steps}).",
        f"Bottleneck: {plan.bottleneck}.",
    ]
    if plan.calibrating:
        lines.append("Moving rows is a close call: the first rounds will show whether it pays.")
    if moved and plan.in_place:
        lines.append(f"With every row left in place: {_totals(plan, plan.in_place)}.")
    if plan.if_shared:
        saving = 1 - plan.if_shared.measure(plan.minimize) / predicted.measure(plan.minimize)
        lines.append(
            f"With --share-rows on every device: {_totals(plan, plan.if_shared)}, "
            f"{saving:.0%} less {plan.minimize}."
            if saving >= 0.01
            else f"Sharing rows would save no {plan.minimize}."
        )
    return "\n".join([*lines, *(f"Note: {note}" for note in first_notes(plan.notes))])


def _totals(plan: JobPlan, prediction: Prediction) -> str:
    cost = f"a cost of {prediction.cost:.3g}, " if plan.minimize == "cost" else ""
    return f"{cost}{duration(prediction.seconds)} and {byte_size(prediction.measure('traffic'))}"


def _batches(plan: JobPlan) -> list[str]:
    """The centre, then the largest batches. --json has them all."""
    arriving = defaultdict[str, list[Move]](list)
    for move in sorted(plan.moves, key=lambda move: -move.rows):
        arriving[move.receiver].append(move)
    names = sorted(plan.batches, key=lambda name: (name != plan.centre, -plan.batches[name]))
    shown, rest = names[:_MOST_POINTS], names[_MOST_POINTS:]
    width, digits = max(map(len, shown)), len(f"{max(plan.batches.values()):,}")

    lines = []
    for name in shown:
        notes = ["the centre"] if name == plan.centre else []
        notes += [f"gets {_senders(arriving[name])}"] if arriving[name] else []
        lines.append(f"  {name:{width}}  {plan.batches[name]:{digits},} rows  {'; '.join(notes)}".rstrip())
    if rest:
        lines.append(
            f"  and {len(rest):,} more with {counted(sum(plan.batches[name] for name in rest), 'row')}"
        )
    return lines


def _senders(moves: list[Move]) -> str:
    named = len(moves) if len(moves) <= _MOST_SENDERS + 1 else _MOST_SENDERS
    parts = [f"{move.rows:,} from {move.sender}" for move in moves[:named]]
    if others := moves[named:]:
        parts.append(f"{sum(move.rows for move in others):,} from {len(others):,} others")
    return ", ".join(parts)
