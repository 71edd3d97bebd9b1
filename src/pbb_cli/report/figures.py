"""The report's figures. Each has a panel, or a row of panels, for each group of runs."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pbb_cli.report.grid import printable
from pbb_cli.report.layout import Group, Row
from pbb_cli.report.measures import CERTIFICATE, EMPIRICAL, EMPIRICAL_UPPER, TEST_ERROR
from pbb_cli.runtime.history import Epoch
from pbb_cli.store.collection import Run
from pbb_cli.store.result import MODEL

MAX_GROUPS, MAX_ROWS, MAX_CURVES = 12, 10, 10

Histories = Callable[[Run], list[Epoch]]

_CERTIFICATES = (
    "A dot is one run's stochastic predictor. A cross is its prior's mean network, with the hold-out bound that it "
    "gets without PAC-Bayes. Nearer the dotted line is tighter."
)
_COMPOSITION = (
    "The measured risk on the bound set, the price of measuring it by sampling, and the price of the KL and the "
    "confidence. Bars are means over seeds."
)
_CURVES = f"Means over each epoch of the posterior's training, one line for each of up to {MAX_CURVES} seeds."

_STYLE: Any = {
    "text.parse_math": False,  # a name with $ in it stays text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    files: dict[str, bytes]  # by suffix


def _label(row: Row) -> str:
    return printable(", ".join([row.objective, *row.settings]))[:40]


def _panels(groups: Sequence[Group], height: float) -> tuple[Figure, list[Axes]]:
    across = min(2, len(groups))
    down = -(-len(groups) // across)
    figure = Figure(figsize=(10 if across > 1 else 7, height * down + 0.4), layout="constrained")
    panels = [figure.add_subplot(down, across, index + 1) for index in range(len(groups))]
    for panel, group in zip(panels, groups, strict=True):
        panel.set_title(printable(group.title), loc="left")
    return figure, panels


def _legend(panel: Axes, entries: dict[str, Any]) -> None:
    """Labels are passed outright, because matplotlib would drop one that starts with an underscore."""
    if entries:
        panel.legend(
            list(entries.values()), list(entries), fontsize=8, loc="upper left", bbox_to_anchor=(1, 1)
        )


def _learning_curves(groups: Sequence[Group], histories: Histories) -> Figure:
    figure = Figure(figsize=(10, 2.6 * len(groups)), layout="constrained")
    quantities = {"objective": "Objective", "error": "Training error", "kl": "KL"}
    for group, panels in zip(groups, figure.subplots(len(groups), 3, squeeze=False), strict=True):
        entries = {}
        for colour, row in enumerate(group.rows):
            for run in row.runs[:MAX_CURVES]:
                if not (epochs := [epoch for epoch in histories(run) if epoch.stage.startswith("posterior")]):
                    continue
                for panel, quantity in zip(panels, quantities, strict=True):
                    points = range(1, len(epochs) + 1), [getattr(epoch, quantity) for epoch in epochs]
                    (entries[_label(row)],) = panel.plot(*points, f"C{colour}.-", markersize=4, linewidth=1.2)
        for panel, (quantity, title) in zip(panels, quantities.items(), strict=True):
            panel.set(xlabel="Epoch", ylabel=title)
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            low, high = panel.dataLim.intervaly
            if quantity != "error" and entries and 0 < 100 * low < high:
                panel.set_yscale("log")
                panel.yaxis.set_major_formatter("{x:g}")
                panel.yaxis.set_minor_formatter("")
        panels[0].set_title(printable(group.title), loc="left")
        _legend(panels[2], entries)
    return figure


def _certificates(groups: Sequence[Group]) -> Figure:
    figure, panels = _panels(groups, 3.4)
    for panel, group in zip(panels, groups, strict=True):
        entries, errors = {}, []
        holdouts: dict[str, Any] = {}
        for colour, row in enumerate(group.rows):
            for result in (run.result for run in row.runs):
                if (error := TEST_ERROR.read(result)) is None or CERTIFICATE.read(result) is None:
                    continue
                errors.append(error)
                entries[_label(row)] = panel.scatter([error], [CERTIFICATE.read(result) or 0], c=f"C{colour}")
                if result.holdout and (of_prior := result.test_error("prior")) is not None:
                    point = [of_prior], [result.holdout.value]
                    holdouts["hold-out"] = panel.scatter(*point, c="black", marker="x")
        if errors:
            holdouts["= test error"] = panel.axline((min(errors),) * 2, slope=1, color="grey", linestyle=":")
        panel.margins(0.15)
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.set(xlabel="Test error", ylabel="Certificate (0-1)")
        _legend(panel, entries | holdouts)
    return figure


def _composition(groups: Sequence[Group]) -> Figure:
    most_rows = max(len(group.rows) for group in groups)
    figure, panels = _panels(groups, 1.1 + 0.3 * most_rows)
    parts = {"Empirical risk": EMPIRICAL, "Monte Carlo slack": EMPIRICAL_UPPER, "Complexity": CERTIFICATE}
    entries: dict[str, Any] = {}
    for panel, group in zip(panels, groups, strict=True):
        rows = [row for row in group.rows if CERTIFICATE.values(row.runs)]
        starts = [0.0] * len(rows)
        for (title, measure), colour in zip(parts.items(), ("#3b6ea5", "#e69f00", "#a9b4bf"), strict=True):
            ends = [measure.mean(row.runs) or 0.0 for row in rows]
            widths = [end - start for start, end in zip(starts, ends, strict=True)]
            bars = panel.barh(range(len(rows)), widths, left=starts, color=colour, height=0.65)
            entries |= {title: bars} if rows else {}
            starts = ends
        panel.bar_label(bars, [CERTIFICATE.cells(row.runs)[0] for row in rows], padding=3)
        panel.set_yticks(range(len(rows)), [_label(row) for row in rows])
        panel.set_ylim(most_rows - 0.4, -0.6)
        panel.set(xlabel="0-1 risk", xlim=(0, 1.15 * max([*starts, 1e-3])))
    figure.legend(list(entries.values()), list(entries), loc="outside lower right", ncols=3)
    return figure


def _files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for suffix in ("png", "pdf"):
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150)
        files[suffix] = buffer.getvalue()
    return files


def draw(all_groups: Sequence[Group], histories: Histories) -> list[Picture]:
    groups = [Group(group.names, group.rows[:MAX_ROWS]) for group in all_groups[:MAX_GROUPS]]
    results, cut = [run.result for group in groups for row in group.rows for run in row.runs], ""
    if all(result.certificate and result.main_certificate.predictor == MODEL for result in results):
        return []  # the figures are about posteriors
    if groups != list(all_groups):
        cut = f" Only the first {MAX_GROUPS} groups and {MAX_ROWS} rows are drawn."

    def picture(name: str, figure: Figure, title: str, caption: str) -> Picture:
        return Picture(name, title, caption + cut, _files(figure))

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names in full
        curves = picture("learning-curves", _learning_curves(groups, histories), "Learning curves", _CURVES)
        if not any(result.has_bound and not result.scoring for result in results):
            return [curves]
        return [
            picture("certificates", _certificates(groups), "Certificate against test error", _CERTIFICATES),
            picture("composition", _composition(groups), "What each certificate is made of", _COMPOSITION),
            curves,
        ]
