"""The usual figures of `pbb report`, with a panel for each group of runs, and the plot of `pbb bound`."""

import io
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import mean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pbb_cli.bounds.catalogue import Facts, compare
from pbb_cli.report.grid import printable
from pbb_cli.report.tables import columns
from pbb_cli.report.tables.columns import CERTIFICATE, HOLDOUT_BOUND, TEST_ERROR, TEST_PRIOR, Measure
from pbb_cli.report.tables.layout import Group, Layout, varies
from pbb_cli.report.tables.notes import MEAN_IS_A_SUMMARY
from pbb_cli.runtime.monitor import Epoch
from pbb_cli.statement import MODEL
from pbb_cli.store.collection import Run

MOST_GROUPS = 12
MOST_ROWS = 10  # as many as there are colours
_MOST_CURVES = 10
_MOST_NAMED_CROSSES = 6
_LABEL_WIDTH, _LABEL_LINES = 32, 4

Labelled = Sequence[tuple[Group, Sequence[str]]]  # each group, with a label for each of its rows

PARTS = {
    "Empirical risk": columns.EMPIRICAL,
    "Monte Carlo slack": columns.MONTE_CARLO_SLACK,
    "What the KL adds": columns.KL_ADDS,
}
PARTS_ADD_UP = (
    "A certificate is the sum of the empirical risk on the bound set, the Monte Carlo slack of measuring that risk, "
    "and what the KL and the confidence add."
)
_CERTIFICATES = (
    "A dot is one run's stochastic predictor. A thin line joins it to a cross, which is its prior's mean network with "
    "the hold-out bound. A cross is black if runs of several rows share it. Nearer the dotted line is tighter."
)
_COMPOSITION = f"{PARTS_ADD_UP} The bar of a row with several seeds shows their mean. {MEAN_IS_A_SUMMARY}"
_CURVES = (
    f"Means over each epoch of the posterior's training, one line for each of up to {_MOST_CURVES} seeds."
)
_STYLE: Any = {
    "text.parse_math": False,  # a name with $ in it stays text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    files: dict[str, bytes]  # by suffix


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names in full
        yield


def files_of(figure: Figure, suffixes: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Lay the figure out once, and return its files. With a layout engine of its own, each would be drawn twice."""
    ConstrainedLayoutEngine().execute(figure)
    files = {}
    for suffix in suffixes:
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150)
        files[suffix] = buffer.getvalue()
    return files


def label(parts: Sequence[str]) -> str:
    """Return text such as `objective=quad, prior.sigma=0.01`, on as many lines as it needs."""
    text = printable(", ".join(parts))
    return textwrap.fill(text, _LABEL_WIDTH, max_lines=_LABEL_LINES + len(parts), break_on_hyphens=False)


def legend_height(labels: Iterable[str]) -> float:
    """Return the inches that a legend needs, with room for a title and an axis."""
    return 0.9 + 0.18 * sum(len(text.split("\n")) for text in labels)


def _legend_beside(panel: Axes, entries: dict[str, Any]) -> None:
    """Add a legend. Its labels are passed in, because matplotlib would drop any that starts with an underscore."""
    if entries:
        panel.legend(list(entries.values()), list(entries), loc="upper left", bbox_to_anchor=(1, 1))


@house_style()
def draw(layout: Layout, history_of: Callable[[Run], list[Epoch]]) -> list[Picture]:
    groups = [Group(group.names, group.rows[:MOST_ROWS]) for group in layout.groups[:MOST_GROUPS]]
    runs = [run for group in groups for run in group.runs]
    if all(run.result.certificate and run.result.main_certificate.predictor == MODEL for run in runs):
        return []  # the figures are about posteriors
    varied = [key for key in ("objective", *layout.row_keys) if varies(key, layout.members)] or ["objective"]
    labelled = [(group, [label(row.assignments(varied)) for row in group.rows]) for group in groups]
    height = max(legend_height(labels) for _, labels in labelled)

    def groups_with(has: Callable[[Run], object]) -> Labelled:
        """Return the groups whose panels would not be empty, or else the first."""
        return [(group, labels) for group, labels in labelled if any(map(has, group.runs))] or labelled[:1]

    def picture(name: str, figure: Figure, title: str, caption: str) -> Picture:
        if groups != layout.groups:
            caption += f" Only the first {MOST_GROUPS} groups and {MOST_ROWS} rows are drawn."
        return Picture(name, title, caption, files_of(figure))

    pictures = []
    if any(run.result.has_bound and not run.result.lists_metrics for run in runs):
        figure = _certificates(groups_with(lambda run: _point(run, TEST_ERROR, CERTIFICATE)), height, layout)
        pictures.append(picture("certificates", figure, "Certificate against test error", _CERTIFICATES))
        figure = _composition(groups_with(lambda run: CERTIFICATE.values([run])), height)
        pictures.append(picture("composition", figure, "What each certificate is made of", _COMPOSITION))
    epochs = {
        id(run): [each for each in history_of(run) if each.stage.startswith("posterior")] for run in runs
    }
    figure = _learning_curves(groups_with(lambda run: epochs[id(run)]), height, lambda run: epochs[id(run)])
    return [*pictures, picture("learning-curves", figure, "Learning curves", _CURVES)]


def _learning_curves(groups: Labelled, height: float, epochs_of: Callable[[Run], list[Epoch]]) -> Figure:
    figure = Figure(figsize=(10, max(2.6, height) * len(groups)))
    quantities = {"objective": "Objective", "error": "Training error", "kl": "KL"}
    for (group, labels), panels in zip(groups, figure.subplots(len(groups), 3, squeeze=False), strict=True):
        entries = {}
        for number, row in enumerate(group.rows):
            for epochs in filter(None, map(epochs_of, row.runs[:_MOST_CURVES])):
                for panel, quantity in zip(panels, quantities, strict=True):
                    points = range(1, len(epochs) + 1), [getattr(epoch, quantity) for epoch in epochs]
                    (entries[labels[number]],) = panel.plot(*points, f"C{number}.-", markersize=4, lw=1.2)
        for panel, (quantity, title) in zip(panels, quantities.items(), strict=True):
            panel.set(xlabel="Epoch", ylabel=title)
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            low, high = panel.dataLim.intervaly
            if quantity != "error" and entries and 0 < 100 * low < high:
                panel.set_yscale("log")
                panel.yaxis.set_major_formatter("{x:g}")
                panel.yaxis.set_minor_formatter("")
        panels[0].set_title(printable(group.title))
        _legend_beside(panels[2], entries)
    return figure


def _panels(groups: Labelled, height: float) -> tuple[Figure, list[Axes]]:
    across = min(2, len(groups))
    down = -(-len(groups) // across)
    figure = Figure(figsize=(10 if across > 1 else 7, height * down + 0.4))
    titles = enumerate((printable(group.title) for group, _ in groups), start=1)
    return figure, [figure.add_subplot(down, across, place, title=title) for place, title in titles]


def _certificates(groups: Labelled, height: float, layout: Layout) -> Figure:
    figure, panels = _panels(groups, max(3.4, height + 0.4))
    for panel, (group, labels) in zip(panels, groups, strict=True):
        entries: dict[str, Any] = {}
        dots, crosses = [], defaultdict(list)
        for number, row in enumerate(group.rows):
            for run in row.runs:
                if (dot := _point(run, TEST_ERROR, CERTIFICATE)) is None:
                    continue
                dots.append(dot)
                (entries[labels[number]],) = panel.plot(*dot, f"C{number}o", zorder=3)
                if cross := _point(run, TEST_PRIOR, HOLDOUT_BOUND):
                    panel.plot(*zip(dot, cross, strict=True), f"C{number}-", linewidth=0.6, alpha=0.6)
                    crosses[cross].append((f"C{number}", run))
        for cross, owners in crosses.items():
            colour, *others = {colour for colour, _ in owners}
            panel.plot(*cross, "x", color="black" if others else colour, markeredgewidth=1.5)
            if layout.has_only_jobs and len(crosses) <= _MOST_NAMED_CROSSES:
                name = label([layout.name_in_words([run for _, run in owners])])
                panel.annotate(
                    name, cross, (0, -6), textcoords="offset points", ha="center", va="top", size=7
                )
        if crosses:
            entries["hold-out"] = Line2D([], [], color="black", marker="x", linestyle="")
        if dots:
            entries["= test error"] = panel.axline((min(dots)[0],) * 2, slope=1, color="grey", linestyle=":")
        panel.margins(0.15)
        panel.locator_params("x", nbins=4)
        panel.set(xlabel="Test error", ylabel="Certificate (0-1)")
        _legend_beside(panel, entries)
    return figure


def _point(run: Run, across: Measure, up: Measure) -> tuple[float, float] | None:
    x, y = across.read(run.result), up.read(run.result)
    return None if x is None or y is None else (x, y)


def _composition(groups: Labelled, height: float) -> Figure:
    most_rows = max(len(labels) for _, labels in groups)
    figure, panels = _panels(groups, 0.12 * most_rows + 0.2 + height)
    entries: dict[str, Any] = {}
    for panel, (group, labels) in zip(panels, groups, strict=True):
        rows = [
            (text, row.runs)
            for text, row in zip(labels, group.rows, strict=True)
            if CERTIFICATE.values(row.runs)
        ]
        starts = np.zeros(len(rows))
        for (title, measure), colour in zip(PARTS.items(), ("#3b6ea5", "#e69f00", "#a9b4bf"), strict=True):
            widths = [mean(measure.values(runs)) for _, runs in rows]
            bars = panel.barh(range(len(rows)), widths, left=starts, color=colour, height=0.65)
            entries |= {title: bars} if rows else {}
            starts = starts + widths
        totals = [f"{'mean ' if runs[1:] else ''}{CERTIFICATE.cells(runs).value}" for _, runs in rows]
        panel.bar_label(bars, totals, padding=3)
        panel.locator_params("x", nbins=5)
        panel.set_yticks(range(len(rows)), [text for text, _ in rows])
        panel.set(xlabel="0-1 risk", xlim=(0, 1.3 * max([*starts, 1e-3])), ylim=(most_rows - 0.4, -0.6))
    figure.legend(list(entries.values()), list(entries), loc="outside lower right", ncols=3)
    return figure


@house_style()
def plot_bounds(facts: Facts, names: Sequence[str], *, against: str, suffix: str) -> bytes:
    """Return the file of a plot of bounds against n or the KL, for two decades on each side of its given value."""
    if against == "n":
        centre, axis, held = float(facts.n), "n", f"KL = {facts.constants.get('kl', 0):g}"
        points = np.geomspace(max(centre / 100, 8), min(centre * 100, 1e15), 40)
        varied = [replace(facts, n=round(n)) for n in points]
    else:
        centre, axis, held = max(facts["kl"], 1.0), "KL", f"n = {facts.n:,}"
        points = np.geomspace(centre / 100, min(centre * 100, 1e15), 40)
        varied = [replace(facts, constants=facts.constants | {"kl": kl}) for kl in points]
    curves = [compare(each, names).values for each in varied]
    figure, entries = Figure(figsize=(8, 4.5)), {}
    panel = figure.add_subplot(title=f"{held}, δ = {facts.delta:g}", xlabel=axis, xscale="log")
    for index, name in enumerate(names):
        style = ("-", "--", ":", "-.")[index % 4]
        (entries[name],) = panel.plot(points, [values.get(name, np.nan) for values in curves], style)
    entries["empirical risk"] = panel.axhline(facts.q, color="grey", linewidth=0.8)
    panel.axvline(centre, color="grey", linewidth=0.5)
    panel.set(ylabel="Upper limit on the risk", ylim=(0, None))
    panel.xaxis.set_major_formatter("{x:,.10g}")
    panel.xaxis.set_minor_formatter("")
    _legend_beside(panel, entries)
    return files_of(figure, [suffix])[suffix]
