"""The report's figures. Each has a panel, or a row of panels, for each group of runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pbb_cli.report.drawing import MAX_GROUPS, MAX_ROWS, Picture, files_of, house_style, label, legend_beside
from pbb_cli.report.grid import printable
from pbb_cli.report.layout import Group, Layout, Row
from pbb_cli.report.measures import CERTIFICATE, HOLDOUT, PARTS, TEST_ERROR, TEST_PRIOR, Measure
from pbb_cli.report.notes import MEAN_IS_A_SUMMARY
from pbb_cli.runtime.history import Epoch
from pbb_cli.statement import MODEL
from pbb_cli.store.collection import Run

MAX_CURVES = 10
_MOST_NAMED_CROSSES = 6

Point = tuple[float, float]
Histories = Callable[[Run], list[Epoch]]

_CERTIFICATES = (
    "A dot is one run's stochastic predictor. A cross is its prior's mean network, with the hold-out bound that it "
    "gets without PAC-Bayes. A thin line joins each dot to its cross, which is black if runs of several rows share "
    "it. Nearer the dotted line is tighter."
)
_COMPOSITION = (
    "The measured risk on the bound set, the price of measuring it by sampling, and the price of the KL and the "
    f"confidence. The bar of a row with several seeds shows their mean. {MEAN_IS_A_SUMMARY}"
)
_CURVES = f"Means over each epoch of the posterior's training, one line for each of up to {MAX_CURVES} seeds."


def _label(row: Row, layout: Layout) -> str:
    keys = [
        key for key in ("objective", *layout.columns) if len({each.setting(key) for each in layout.rows}) > 1
    ]
    return label(row.assignments(keys or ["objective"]))


def _legend_height(groups: Sequence[Group], layout: Layout) -> float:
    """In inches, of the longest one, with room for a title and an axis."""
    return 0.9 + 0.18 * max(
        sum(len(_label(row, layout).split("\n")) for row in group.rows) for group in groups
    )


def _panels(groups: Sequence[Group], height: float) -> tuple[Figure, list[Axes]]:
    across = min(2, len(groups))
    down = -(-len(groups) // across)
    figure = Figure(figsize=(10 if across > 1 else 7, height * down + 0.4), layout="constrained")
    panels = [figure.add_subplot(down, across, index + 1) for index in range(len(groups))]
    for panel, group in zip(panels, groups, strict=True):
        panel.set_title(printable(group.title), loc="left")
    return figure, panels


def _learning_curves(groups: Sequence[Group], layout: Layout, histories: Histories) -> Figure:
    figure = Figure(
        figsize=(10, max(2.6, _legend_height(groups, layout)) * len(groups)), layout="constrained"
    )
    quantities = {"objective": "Objective", "error": "Training error", "kl": "KL"}
    for group, panels in zip(groups, figure.subplots(len(groups), 3, squeeze=False), strict=True):
        entries = {}
        for colour, row in enumerate(group.rows):
            for run in row.runs[:MAX_CURVES]:
                if not (epochs := [epoch for epoch in histories(run) if epoch.stage.startswith("posterior")]):
                    continue
                for panel, quantity in zip(panels, quantities, strict=True):
                    points = range(1, len(epochs) + 1), [getattr(epoch, quantity) for epoch in epochs]
                    (entries[_label(row, layout)],) = panel.plot(
                        *points, f"C{colour}.-", markersize=4, linewidth=1.2
                    )
        for panel, (quantity, title) in zip(panels, quantities.items(), strict=True):
            panel.set(xlabel="Epoch", ylabel=title)
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            low, high = panel.dataLim.intervaly
            if quantity != "error" and entries and 0 < 100 * low < high:
                panel.set_yscale("log")
                panel.yaxis.set_major_formatter("{x:g}")
                panel.yaxis.set_minor_formatter("")
        panels[0].set_title(printable(group.title), loc="left")
        legend_beside(panels[2], entries)
    return figure


def _certificates(groups: Sequence[Group], layout: Layout) -> Figure:
    figure, panels = _panels(groups, max(3.4, 0.4 + _legend_height(groups, layout)))
    for panel, group in zip(panels, groups, strict=True):
        entries: dict[str, Any] = {}
        dots, crosses = [], defaultdict(list)
        for number, row in enumerate(group.rows):
            for run in row.runs:
                if (dot := _point(run, TEST_ERROR, CERTIFICATE)) is None:
                    continue
                dots.append(dot)
                (entries[_label(row, layout)],) = panel.plot(*dot, f"C{number}o", zorder=3)
                if cross := _point(run, TEST_PRIOR, HOLDOUT):
                    panel.plot(*zip(dot, cross, strict=True), f"C{number}-", linewidth=0.6, alpha=0.6)
                    crosses[cross].append((f"C{number}", run))
        for cross, owners in crosses.items():
            colours = {colour for colour, _ in owners}
            panel.plot(
                *cross, "x", color=colours.pop() if len(colours) == 1 else "black", markeredgewidth=1.5
            )
            if layout.names.are_jobs and len(crosses) <= _MOST_NAMED_CROSSES:
                name = label([layout.names.in_words([run for _, run in owners])])
                panel.annotate(
                    name, cross, (0, -6), textcoords="offset points", ha="center", va="top", size=7
                )
        if crosses:
            entries["hold-out"] = Line2D([], [], color="black", marker="x", linestyle="")
        if dots:
            entries["= test error"] = panel.axline((min(dots)[0],) * 2, slope=1, color="grey", linestyle=":")
        panel.margins(0.15)
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.set(xlabel="Test error", ylabel="Certificate (0-1)")
        legend_beside(panel, entries)
    return figure


def _point(run: Run, across: Measure, up: Measure) -> Point | None:
    x, y = across.read(run.result), up.read(run.result)
    return None if x is None or y is None else (x, y)


def _composition(groups: Sequence[Group], layout: Layout) -> Figure:
    most_rows = max(len(group.rows) for group in groups)
    figure, panels = _panels(groups, 0.12 * most_rows + 0.2 + _legend_height(groups, layout))
    entries: dict[str, Any] = {}
    for panel, group in zip(panels, groups, strict=True):
        rows = [row for row in group.rows if CERTIFICATE.values(row.runs)]
        starts = [0.0] * len(rows)
        for (title, measure), colour in zip(PARTS.items(), ("#3b6ea5", "#e69f00", "#a9b4bf"), strict=True):
            widths = [measure.mean(row.runs) or 0.0 for row in rows]
            bars = panel.barh(range(len(rows)), widths, left=starts, color=colour, height=0.65)
            entries |= {title: bars} if rows else {}
            starts = [start + width for start, width in zip(starts, widths, strict=True)]
        totals = [f"{'mean ' if len(row.runs) > 1 else ''}{CERTIFICATE.cells(row.runs)[0]}" for row in rows]
        panel.bar_label(bars, totals, padding=3)
        panel.set_yticks(range(len(rows)), [_label(row, layout) for row in rows])
        panel.set_ylim(most_rows - 0.4, -0.6)
        panel.set(xlabel="0-1 risk", xlim=(0, 1.3 * max([*starts, 1e-3])))
    figure.legend(list(entries.values()), list(entries), loc="outside lower right", ncols=3)
    return figure


def draw(layout: Layout, histories: Histories) -> list[Picture]:
    groups = [Group(group.names, group.rows[:MAX_ROWS]) for group in layout.groups[:MAX_GROUPS]]
    results, cut = [run.result for group in groups for run in group.runs], ""
    if all(result.certificate and result.main_certificate.predictor == MODEL for result in results):
        return []  # the figures are about posteriors
    if groups != list(layout.groups):
        cut = f" Only the first {MAX_GROUPS} groups and {MAX_ROWS} rows are drawn."

    def picture(name: str, figure: Figure, title: str, caption: str) -> Picture:
        return Picture(name, title, caption + cut, files_of(figure))

    with house_style():
        curves = picture(
            "learning-curves", _learning_curves(groups, layout, histories), "Learning curves", _CURVES
        )
        if not any(result.has_bound and not result.lists_metrics for result in results):
            return [curves]
        certificates, composition = _certificates(groups, layout), _composition(groups, layout)
        return [
            picture("certificates", certificates, "Certificate against test error", _CERTIFICATES),
            picture("composition", composition, "What each certificate is made of", _COMPOSITION),
            curves,
        ]
