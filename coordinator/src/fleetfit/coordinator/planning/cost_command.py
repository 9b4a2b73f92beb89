"""`fleetfit cost`: the first paper's model by itself."""

import math
from pathlib import Path
from typing import Any

import click
import numpy as np

from fleetfit.cli.outputs import echo_json, json_option
from fleetfit.cli.pictures import BLUE, GREEN, ORANGE, picture, plot_option
from fleetfit.common.errors import InputError
from fleetfit.coordinator.planning.paper_cost import PaperModel

_COUNT = click.IntRange(1)
_POSITIVE = click.FloatRange(0, min_open=True)
_LARGEST = 1e15
_PARTS = {
    "rounds": ("round traffic", BLUE),
    "rows": ("moving rows", ORANGE),
    "computing": ("computing", GREEN),
}
_METHODS = {"closed form": "Theorem 2's closed form", "quartic": "Theorem 3's quartic", "numerical": "a scan"}


def _parse_base(context: click.Context, option: click.Parameter, text: str) -> float:
    return math.e if text == "e" else click.FloatRange(1, 1e6, min_open=True)(text, option, context)


@click.command(context_settings={"show_default": True})
@click.option("--devices", type=_COUNT, required=True, help="How many devices hold rows.")
@click.option("--rows", type=click.FloatRange(1), required=True, help="Rows on each device.")
@click.option("--features", type=_COUNT, required=True, help="Values in a row.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=1e-5,
    help="The accuracy to reach.",
)
@click.option(
    "--alpha", type=click.FloatRange(0, 10), default=1.0, help="A FLOP's price grows as gamma^alpha."
)
@click.option("--mu", type=click.FloatRange(0), default=1e-4, help="A FLOP's price, relative to theta.")
@click.option("--theta", type=_POSITIVE, default=1.0, help="The price of sending one value.")
@click.option(
    "--kappa", type=_POSITIVE, show_default="sqrt(all rows * features)", help="The condition number."
)
@click.option("--parameters", type=_POSITIVE, show_default="features", help="Values in the model.")
@click.option("--flops", type=_POSITIVE, show_default="parameters", help="FLOPs for one row's gradient.")
@click.option(
    "--log-base",
    default="2",
    metavar="X|e",
    callback=_parse_base,
    help="The base of the logarithm in the round count.",
)
@plot_option
@json_option
def cost(
    kappa: float | None,
    parameters: float | None,
    flops: float | None,
    plot: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Work out the best number of collection points for identical devices.

    This is the cost model of Valerio, Passarella and Conti; gamma is the devices per collection point.
    For a real fleet, use `fleetfit plan`.
    """
    for name, value in (given | {"kappa": kappa, "parameters": parameters, "flops": flops}).items():
        if value and not 1 / _LARGEST <= value <= _LARGEST:  # nor is NaN
            raise InputError(f"--{name.replace('_', '-')} {value}: give a number from 1e-15 to 1e15")
    parameters = parameters or given["features"]
    model = PaperModel(
        kappa=kappa or math.sqrt(given["devices"] * given["rows"] * given["features"]),
        parameters=parameters,
        gradient_flops=flops or parameters,
        **given,
    )
    report = _point(model, model.best_gamma()) | {
        "method": model.method,
        "centralised": _point(model, model.devices),
        "decentralised": _point(model, 1),
    }
    if plot:
        _draw(model, report, plot)
    if as_json:
        echo_json(report)
    else:
        click.echo(_describe(report))


def _point(model: PaperModel, gamma: float) -> dict[str, Any]:
    return {
        "gamma": float(gamma),
        "collection_points": round(model.devices / gamma),
        "rounds": model.rounds(gamma),
        "cost": model.cost(gamma),
        "parts": model.parts(gamma),
    }


def _verdict(report: dict[str, Any]) -> str:
    points = report["collection_points"]
    return f"Best: {points:,} collection point{'s' * (points != 1)}, each for {report['gamma']:.2f} devices"


def _describe(report: dict[str, Any]) -> str:
    headings = ["points", "rounds", *(label for label, _ in _PARTS.values()), "cost", "against best"]
    widths = [max(len(heading), 9) + 2 for heading in headings]

    def line(name: str, cells: list[str]) -> str:
        return name.ljust(13) + "".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))

    lines = [f"{_verdict(report)} (by {_METHODS[report['method']]}).", "", line("", headings)]
    for name in ("best", "decentralised", "centralised"):
        point = report.get(name, report)
        costs = [f"{value:.3g}" for value in (*point["parts"].values(), point["cost"])]
        ratio = point["cost"] / report["cost"] if report["cost"] else 1
        lines.append(
            line(
                name, [f"{point['collection_points']:,}", f"{point['rounds']:,.1f}", *costs, f"{ratio:.3g}x"]
            )
        )
    return "\n".join(lines)


def _draw(model: PaperModel, report: dict[str, Any], path: Path) -> None:
    gammas = np.geomspace(1, model.devices, 400)
    costs = model.cost(gammas)
    with picture(path, 8, 5) as figure:
        axes = figure.subplots()
        axes.plot(gammas, costs, color="black", linewidth=2.5, label="total")
        for name, values in model.parts(gammas).items():
            if values.any():
                axes.plot(gammas, values, color=_PARTS[name][1], label=_PARTS[name][0])
        for name, marker in (("decentralised", "s"), ("centralised", "D"), ("best", "o")):
            point = report.get(name, report)
            fill = "crimson" if name == "best" else "white"
            label = f"{name}: {point['cost']:.3g}"
            axes.plot(point["gamma"], point["cost"], marker, color="black", mfc=fill, ms=8, label=label)
        if report["cost"] > 0:
            axes.set(xscale="log", yscale="log", ylim=(report["cost"] / 100, costs.max() * 2))
        for axis, style in ((axes.xaxis, "{x:g}"), (axes.yaxis, "{x:.3g}")):
            axis.set_major_formatter(style)
            axis.set_minor_formatter("")
        axes.set(xlabel="devices per collection point (γ)", ylabel="cost", title=_verdict(report))
        axes.grid(alpha=0.25)
        figure.legend(loc="outside right center", frameon=False)
