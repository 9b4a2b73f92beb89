"""A plan as a picture: where the rows go, and what that does to the time and the traffic."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fleetfit.cli.pictures import BLUE, GREY, ORANGE, picture
from fleetfit.common.public import JobPlan
from fleetfit.common.units import byte_size, counted, duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 12
_GAP = 0.045  # between devices, as a share of all rows


def draw_plan(plan: JobPlan, path: Path) -> None:
    options = {"this plan": plan.predicted}
    if plan.moves and plan.in_place:
        options["rows in place"] = plan.in_place
    if plan.if_shared:
        options["if all shared"] = plan.if_shared
    seconds = {name: (each.move_seconds, each.seconds) for name, each in options.items()}
    traffic = {name: (each.bytes.rows, each.measure("traffic")) for name, each in options.items()}

    with picture(path, 12, 6) as figure:
        axes = figure.subplot_mosaic("ft;fb", width_ratios=(3, 2))
        _draw_flows(axes["f"], plan)
        _draw_bars(axes["t"], "Predicted time", seconds, [duration(total) for _, total in seconds.values()])
        _draw_bars(
            axes["b"], "Predicted traffic", traffic, [byte_size(total) for _, total in traffic.values()]
        )
        axes["b"].legend(loc="upper center", bbox_to_anchor=(0.4, 0), ncols=2, frameon=False)
        figure.suptitle(f"Plan for the least {plan.minimize}", fontweight="bold")
        figure.supxlabel(f"Bottleneck: {plan.bottleneck}.", fontsize="medium")


def _draw_bars(axes: "Axes", title: str, bars: Mapping[str, tuple[float, float]], labels: list[str]) -> None:
    moving, totals = np.array(list(bars.values())).T
    axes.barh(list(bars), moving, 0.6, color=ORANGE, label="moving rows")
    rest = axes.barh(list(bars), totals - moving, 0.6, left=moving, color=BLUE, label="training")
    axes.bar_label(rest, labels, padding=4)
    axes.set(title=title, xticks=[], xlim=(0, totals.max() * 1.25), ylim=(2.6, -0.6))
    axes.spines["bottom"].set_visible(False)


def _labels(rows: dict[str, int], centre: str | None) -> dict[str, str]:
    """The centre and the largest go by name, and the others as one group."""
    names = sorted((name for name in rows if rows[name]), key=lambda name: (name != centre, -rows[name]))
    named = len(names) if len(names) <= _MOST_NAMES else _MOST_NAMES // 2
    return {name: name if name in names[:named] else f"{len(names) - named:,} others" for name in names}


def _draw_flows(axes: "Axes", plan: JobPlan) -> None:
    owners, holders = _labels(plan.rows, None), _labels(plan.batches, plan.centre)
    flows, staying = Counter[tuple[str, str, bool]](), Counter(plan.batches)
    for move in plan.moves:
        flows[owners[move.sender], holders[move.receiver], True] += move.rows
        staying[move.receiver] -= move.rows
    for name, rows in staying.items():
        if rows and name in owners:
            flows[owners[name], holders[name], False] += rows

    total = sum(plan.rows.values())
    left = _draw_column(axes, 0, owners, plan.rows, None)
    right = _draw_column(axes, 1, holders, plan.batches, plan.centre)
    x = np.linspace(0, 1, 50)
    for owner, holder, moves in sorted(flows, key=lambda flow: (left[flow[0]], right[flow[1]])):
        height = flows[owner, holder, moves] / total
        top = left[owner] + (right[holder] - left[owner]) * x**2 * (3 - 2 * x)
        axes.fill_between(x, top, top + height, color=ORANGE if moves else GREY, alpha=0.5, linewidth=0)
        left[owner] += height
        right[holder] += height

    moved = sum(move.rows for move in plan.moves)
    axes.set(
        xlim=(-0.55, 1.8),
        title=f"{counted(moved, 'row')} of {total:,} move (orange)" if moved else "No row moves",
    )
    axes.use_sticky_edges = False
    axes.autoscale(axis="y")
    axes.invert_yaxis()
    axes.set_xticks([0, 1], ["where the rows lie", "collection points"])
    axes.tick_params(left=False, labelleft=False, bottom=False)
    axes.spines[:].set_visible(False)


def _draw_column(
    axes: "Axes", x: int, labels: dict[str, str], rows: dict[str, int], centre: str | None
) -> dict[str, float]:
    """Gives the top of each bar."""
    sizes = Counter[str]()
    for name, label in labels.items():
        sizes[label] += rows[name]
    tops, top, total = {}, -_GAP * len(sizes) / 2, sizes.total()
    for label, size in sizes.items():
        tops[label], height = top, size / total
        axes.bar(x, height, 0.03, bottom=top, color="0.2", zorder=3)
        text = f"{label}: {size:,}{' (centre)' if label == centre else ''}"
        axes.text(
            x + (0.03 if x else -0.03), top + height / 2, text, ha="left" if x else "right", va="center"
        )
        top += height + _GAP
    return tops
