"""The race's table: each figure for the three racers, the ratio, and whether the target is met."""

from dataclasses import dataclass

from tests.benchmarks.race.racers import Deployment, Fleetfit, Legacy


@dataclass(frozen=True)
class Figure:
    value: float
    remark: str = ""
    at_least: bool = False  # it was stopped before it got there

    def show(self, unit):
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{'> ' * self.at_least}{number} {unit}" + f" ({self.remark})" * bool(self.remark)


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    figures: dict[type, Figure]
    most: float | None = None  # the target, in the row's unit
    share: float | None = None  # or as a share of the better Flower's figure

    def cells(self):
        ours = self.figures[Fleetfit]
        flowers = [figure for kind, figure in self.figures.items() if kind is not Fleetfit]
        shown = [self.figures[k].show(self.unit) if k in self.figures else "" for k in (Deployment, Legacy)]
        best = min(flowers, key=lambda figure: figure.value, default=None)
        ratio = ""
        if best and best.value and not ours.at_least:
            ratio = f"{'< ' * best.at_least}{ours.value / best.value:.2f}"
        if self.most:
            target, limit = f"{self.most:g} {self.unit}", self.most
        elif self.share and best:
            target, limit = f"ratio {self.share:g}", self.share * best.value
        else:
            return [self.title, *shown, ours.show(self.unit), ratio, "", ""]
        verdict = "met" if ours.value <= limit and not ours.at_least else "missed"
        if verdict == "missed" and self.share and best.at_least and not ours.at_least:
            verdict = "not shown"
        return [self.title, *shown, ours.show(self.unit), ratio, target, verdict]


def print_table(rows):
    lines = [["", Deployment.name, Legacy.name, Fleetfit.name, "Ratio", "Target", ""]]
    lines += [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), "|")
    print("\nThe ratio is fleetfit's figure over the better of Flower's two. Less is better throughout.")
