"""What the report and the dashboard show, as plain text and numbers. static/page.js lays it out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from fleetfit.common.public import Prediction, Result, Round
from fleetfit.common.units import byte_size, counted, duration
from fleetfit.views import fleet_table
from fleetfit.views.fleet_table import UNKNOWN
from fleetfit.views.picture import Job, Status, name_order
from fleetfit.views.verdicts import Tone, Verdict, census, health, holdup, payoff

_METRIC_TITLES = {"log_loss": "Log loss", "auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_MOST_PEERS = 3


class Row(msgspec.Struct, frozen=True, array_like=True):
    cells: Sequence[str]
    tone: Tone = ""


class Table(msgspec.Struct, frozen=True):
    titles: Sequence[str]
    rows: list[Row]
    numeric: Sequence[int] = ()  # the columns that align right
    caption: str = ""


class JobView(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    about: str
    verdicts: dict[str, Verdict]
    rounds: Sequence[Round]
    tables: dict[str, Table | None]
    notes: list[str]


class FleetView(msgspec.Struct, frozen=True, kw_only=True):
    alert: str
    lights: list[tuple[str, str, Tone]]  # each device's name and state
    tables: dict[str, Table | None]


class PageView(msgspec.Struct, frozen=True):
    job: JobView | None
    fleet: FleetView | None = None  # a report has none
    remark: str = ""


def job_view(job: Job, rounds: Sequence[Round], status: Status | None = None) -> JobView:
    options, result = job.state.options, job.state.result
    devices = status.devices if status else []
    lost = [each.name for each in devices if each.state == "lost" and fnmatchcase(each.name, options.only)]
    about = f"Predicts {options.target}"
    if result:
        about += (
            f" from {counted(len(result.features), 'feature')} and {counted(result.rows_trained, 'row')}"
            f" on {counted(len(result.devices), 'device')}"
        )
    left_out = [f"Left out {name}: {why}." for name, why in result.left_out.items()] if result else []
    return JobView(
        name=job.state.job,
        about=f"{about}, with the {options.chosen_solver} solver.",
        verdicts={"health": health(job, lost), "holdup": holdup(job, rounds), "payoff": payoff(job)},
        rounds=rounds,
        tables={
            "forecast": _forecast(job),
            "rows": _rows(job, rounds),
            "metrics": _metrics(result) if result else None,
            "classes": _classes(result) if result else None,
        },
        notes=[*(result.notes if result else []), *left_out],
    )


def fleet_view(status: Status, jobs: Sequence[Job], connected: bool) -> FleetView:
    columns = fleet_table.COLUMNS
    devices = Table(
        [*(column.title for column in columns), "Last error"],
        [
            Row([*(column.cell(device) for column in columns), device.error or ""], fleet_table.tone(device))
            for device in sorted(status.devices, key=fleet_table.urgency)
        ],
        [index for index, column in enumerate(columns) if column.numeric],
        f"{census(status)}." if status.devices else "No devices yet: start fleetfit agent on one.",
    )
    return FleetView(
        alert="" if connected else "The coordinator cannot reach its broker, so this may be out of date.",
        lights=[(device.name, device.state, fleet_table.tone(device)) for device in status.devices],
        tables={"devices": devices, "jobs": _jobs(jobs)},
    )


def _jobs(jobs: Sequence[Job]) -> Table | None:
    rows = []
    for job in reversed(jobs):
        verdict = health(job)
        cells = [job.state.job, job.state.options.target, verdict.answer, verdict.detail]
        rows.append(Row(cells, "" if verdict.tone == "good" else verdict.tone))
    return Table(["Job", "Target", "State", ""], rows) if rows else None


def _forecast(job: Job) -> Table | None:
    plan, result, progress = job.plan, job.state.result, job.progress
    if plan is None:
        return None

    def predicted(each: Prediction) -> dict[str, Any]:
        whole = {"seconds": plan.after_seconds + each.seconds, "rounds": plan.after_round + each.rounds}
        # A later plan does not say what had been spent before it.
        return whole if plan.after_round else whole | {"bytes": each.bytes, "cost": each.cost}

    columns = {"Predicted": predicted(plan.predicted)}
    if result:
        columns["Actual"] = msgspec.structs.asdict(result)
    elif progress:
        columns["So far"] = {"seconds": progress.elapsed, "rounds": progress.round, "bytes": progress.bytes}
    if plan.in_place and plan.moves and not plan.after_round:
        columns["Predicted, no row moved"] = predicted(plan.in_place)
    measures: list[tuple[str, str, Callable[[Any], str]]] = [
        ("Time", "seconds", duration),
        ("Rounds", "rounds", "{:,}".format),
        ("Bytes for rounds", "bytes", lambda traffic: byte_size(traffic.rounds)),
        ("Bytes for rows", "bytes", lambda traffic: byte_size(traffic.rows)),
        ("Bytes for set-up", "bytes", lambda traffic: byte_size(traffic.setup)),
    ]
    if plan.minimize == "cost":
        measures.append(("Cost", "cost", "{:.3g}".format))
    rows = [
        Row([title, *(show(column[key]) if key in column else UNKNOWN for column in columns.values())])
        for title, key, show in measures
    ]
    caption = f"Planned for the least {plan.minimize}. Expected bottleneck: {plan.bottleneck}."
    return Table(["", *columns], rows, (1, 2, 3), caption)


def _rows(job: Job, rounds: Sequence[Round]) -> Table | None:
    plan, result = job.plan, job.state.result
    if plan is None:
        return None
    moves = result.moves if result else plan.moves
    sent, received = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for move in moves:
        sent[move.sender][move.receiver] = received[move.receiver][move.sender] = move.rows
    # Local SGD sets its batches round by round.
    batches = (
        plan.batches | {name: time.rows for name, time in rounds[-1].devices.items()}
        if rounds
        else plan.batches
    )
    scores = result.device_metrics if result else {}
    metric = next((key for key in ("accuracy", "rmse") if result and result.metrics.get(key) is not None), "")
    missing = result.missing_devices if result else []

    columns: dict[str, Callable[[str], str]] = {
        "Device": lambda name: (
            name + (" (missing)" if name in missing else " (centre)" * (name == plan.centre))
        ),
        "Own rows": lambda name: _figure(plan.rows.get(name)),
        "Batch": lambda name: _figure(batches.get(name, 0)),
    }
    if metric:
        columns[f"Held-out {_METRIC_TITLES.get(metric, metric)}"] = lambda name: _figure(
            scores.get(name, {}).get(metric)
        )
    numeric = list(range(1, len(columns)))
    if moves:
        columns["Sent"] = lambda name: _peers(sent[name], "to")
        columns["Received"] = lambda name: _peers(received[name], "from")
    names = sorted(
        {*plan.rows, *missing, *sent, *received},
        key=lambda name: (name not in missing, -batches.get(name, 0), name_order(name)),
    )
    rows = [
        Row([cell(name) for cell in columns.values()], "bad" if name in missing else "") for name in names
    ]
    moved = counted(sum(move.rows for move in moves), "row") if moves else "no row"
    caption = f"{counted(len(plan.batches), 'collection point')}; {moved} {'moved' if result else 'to move'}."
    return Table(list(columns), rows, numeric, caption)


def _peers(rows: Counter[str], word: str) -> str:
    named = rows.most_common(_MOST_PEERS if len(rows) > _MOST_PEERS + 1 else None)
    parts = [f"{count:,} {word} {name}" for name, count in named]
    if others := len(rows) - len(named):
        parts.append(f"{rows.total() - sum(count for _, count in named):,} {word} {others:,} others")
    return ", ".join(parts)


def _metrics(result: Result) -> Table:
    if not result.metrics.get("rows"):
        return Table([], [], caption="No rows were held out.")
    keys = [key for key, value in result.metrics.items() if isinstance(value, float)]
    titles = [_METRIC_TITLES.get(key, key.capitalize()) for key in keys]
    caption = f"On {counted(result.metrics['rows'], 'row')} that the model was not trained on."
    return Table(titles, [Row(_figures(result.metrics, keys))], caption=caption)


def _classes(result: Result) -> Table | None:
    classes = result.metrics.get("classes", {}) if result.metrics.get("rows") else {}
    rows = [Row([name, *_figures(each, ("rows", "precision", "recall"))]) for name, each in classes.items()]
    return Table(["Class", "Rows", "Precision", "Recall"], rows, (1, 2, 3)) if rows else None


def _figures(values: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [_figure(values.get(key)) for key in keys]


def _figure(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value == 0 or 0.001 <= value <= 1:
        return f"{value:.3f}" if isinstance(value, float) else str(value)
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")
