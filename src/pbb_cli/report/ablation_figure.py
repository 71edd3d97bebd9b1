"""The figure of `pbb report --against KEY`: the certificate, its parts and the test error along one key."""

import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pbb_cli.errors import InputError
from pbb_cli.report.ablation import Ablation, Line, Panel
from pbb_cli.report.drawing import MAX_GROUPS, MAX_ROWS, Picture, files_of, house_style, label
from pbb_cli.report.grid import printable
from pbb_cli.report.measures import (
    CERTIFICATE,
    PARTS,
    TEST_ERROR,
    TEST_MEAN,
    VALIDATION,
    Measure,
    metric_columns,
)
from pbb_cli.report.notes import MEAN_IS_A_SUMMARY, UNCERTIFIED, confidences, definitions
from pbb_cli.report.terminal import wrapped
from pbb_cli.store.collection import Run

_ACROSS = 3
_MOST_TICKS = 7
_MOST_LEGEND_LINES = 10  # that fit in the place of a plot. A longer legend goes under the plots.
_WIDE_LABEL = 150
_FOOTER_WIDTH = 180
_MARKERS = "osD^vP<>Xh"
_PARTS_ADD_UP = (
    "A certificate is the sum of the empirical risk on the bound set, the Monte Carlo slack of measuring that risk, "
    "and what the KL adds, which includes the price of the confidence."
)
_SPREAD = "A faint dot is one run. A mark is the mean over seeds, and its bar is ± one sample deviation."


def draw_ablation(ablation: Ablation) -> Picture:
    # A panel with more lines than there are colours is drawn in several parts.
    parts = [
        replace(panel, lines=panel.lines[start : start + MAX_ROWS])
        for panel in ablation.panels
        for start in range(0, len(panel.lines), MAX_ROWS)
    ]
    panels = [panel for panel in parts if _quantities(panel.runs)]
    if not panels:
        raise InputError(
            "--against has nothing to plot: these runs have no certificate, test error or validation error. "
            "Run `pbb certify` on them first."
        )
    drawn = panels[:MAX_GROUPS]
    heights = [0.4 + 2.3 * _rows_of_plots(panel) + 0.18 * _legend_lines_below(panel) for panel in drawn]
    with house_style():
        figure = Figure(figsize=(10, sum(heights)), layout="constrained")
        spaces = figure.subfigures(len(drawn), 1, squeeze=False, height_ratios=heights)
        for (space,), panel in zip(spaces, drawn, strict=True):
            _draw_panel(space, panel, ablation)
        figure.supxlabel(
            _footer([run for panel in drawn for run in panel.runs]), x=0.01, ha="left", fontsize=7
        )
        files = files_of(figure)
    caption = _caption(ablation, drawn)
    if len(panels) > len(drawn):
        caption += f" Only the first {len(drawn)} of {len(panels)} sets of plots are drawn."
    name = re.sub(r"[^\w.]", "-", ablation.key)
    return Picture(f"against-{name}", f"Against {ablation.key}", caption, files)


def _footer(runs: Sequence[Run]) -> str:
    """The figure's file may be used apart from the report, and must not lose its conditions then (V12)."""
    if not (confidence := confidences(runs)):
        return UNCERTIFIED
    warned = " and warnings" if any(run.result.warnings for run in runs) else ""
    holds = f"Each run's certificate holds on its own with {confidence} confidence."
    return wrapped(
        " ".join([holds, *definitions(runs), f"See the report's assumptions{warned}."]), _FOOTER_WIDTH
    )


def _has_means(panel: Panel) -> bool:
    return any(len(runs) > 1 for line in panel.lines for runs in line.points.values())


def _caption(ablation: Ablation, panels: Sequence[Panel]) -> str:
    sentences = [_PARTS_ADD_UP] if any(CERTIFICATE.values(panel.runs) for panel in panels) else []
    sentences += [_SPREAD, MEAN_IS_A_SUMMARY] if any(map(_has_means, panels)) else ["Each mark is one run."]
    if ablation.changing_with_it:
        sentences.append(
            f"These settings change with {ablation.key}: {', '.join(ablation.changing_with_it)}."
        )
    return " ".join(sentences)


def _quantities(runs: Sequence[Run]) -> dict[str, Measure]:
    """By their titles, those that any of the runs has."""
    wanted = {"Certificate": CERTIFICATE}
    wanted |= {each.title: each for each in metric_columns(runs) if each.is_limit or each.is_lower_limit}
    wanted["Test error"] = TEST_ERROR if TEST_ERROR.values(runs) else TEST_MEAN
    if CERTIFICATE.values(runs):
        wanted |= PARTS
    else:
        wanted |= {each.title: each for each in VALIDATION}
    return {title: measure for title, measure in wanted.items() if measure.values(runs)}


def _rows_of_plots(panel: Panel) -> int:
    """One place is kept for the legend."""
    return len(_quantities(panel.runs)) // _ACROSS + 1


def _legend_lines_below(panel: Panel) -> int:
    """Zero if the legend fits in its place."""

    def count(texts: Iterable[str]) -> int:
        return sum(len(text.split("\n")) for text in texts)

    if count(label(line.assignments) for line in panel.lines) <= _MOST_LEGEND_LINES:
        return 0
    return 2 + count(label(line.assignments, _WIDE_LABEL) for line in panel.lines)


def _draw_panel(space: SubFigure, panel: Panel, ablation: Ablation) -> None:
    space.suptitle(printable(", ".join(panel.assignments)), x=0.01, ha="left", fontweight="bold")
    plots = list(space.subplots(_rows_of_plots(panel), _ACROSS, squeeze=False).flat)
    for_legend = plots.pop(_ACROSS - 1)
    quantities, is_legend_below = _quantities(panel.runs), bool(_legend_lines_below(panel))
    entries: dict[str, Any] = {}
    for plot, (title, measure) in zip(plots, quantities.items(), strict=False):
        _set_axis(plot, ablation)
        for number, line in enumerate(panel.lines):
            places = _places(ablation, shift=(number - (len(panel.lines) - 1) / 2) * 0.4 / len(panel.lines))
            mark = _draw_line(
                plot, line, measure, places, number=number, is_joined=ablation.numbers is not None
            )
            if mark and line.assignments:
                entries[
                    label(line.assignments, _WIDE_LABEL) if is_legend_below else label(line.assignments)
                ] = mark
        if _has_means(panel) and measure.key.startswith("certificate_"):
            title = f"{title} of each run, and their mean"
        plot.set_title(title, loc="left")
    for unused in (for_legend, *plots[len(quantities) :]):
        unused.set_axis_off()
    if _has_means(panel):
        entries["one run"] = Line2D([], [], color="grey", marker=".", alpha=0.5, linestyle="")
        entries["mean ± deviation over seeds"] = for_legend.errorbar(
            [], [], [], fmt="o", color="grey", ms=4.5
        )
    if is_legend_below:
        space.legend(list(entries.values()), list(entries), loc="outside lower left")
    elif entries:
        for_legend.legend(list(entries.values()), list(entries), loc="upper left")


def _places(ablation: Ablation, *, shift: float) -> dict[str, float]:
    """Where each value lies on the axis. Beside a name there is room to `shift` a line's mark off the others."""
    places = ablation.numbers or [index + shift for index in range(len(ablation.values))]
    return dict(zip(ablation.values, places, strict=True))


def _set_axis(plot: Axes, ablation: Ablation) -> None:
    plot.set_xlabel(printable(ablation.key))
    plot.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    plot.ticklabel_format(axis="y", useOffset=False)
    if (numbers := ablation.numbers) is None:
        names = [label([value]) for value in ablation.values]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len("  ".join(names)) > 36 else {}
        plot.set_xticks(range(len(names)), names, **slant)
        plot.set_xlim(-0.5, len(names) - 0.5)
        return
    if ablation.suits_a_log_axis and numbers[0] == 0:
        plot.set_xscale("symlog", linthresh=numbers[1])
    elif ablation.suits_a_log_axis:
        plot.set_xscale("log")
    if len(numbers) <= _MOST_TICKS and _are_apart(plot, numbers):
        plot.set_xticks(numbers)
        plot.set_xticks([], minor=True)
    plot.xaxis.set_major_formatter("{x:g}")
    plot.xaxis.set_minor_formatter("")


def _are_apart(plot: Axes, numbers: Sequence[float]) -> bool:
    """Whether each has room for a tick of its own."""
    places = plot.xaxis.get_transform().transform(numbers)
    return bool(min(places[1:] - places[:-1]) >= (places[-1] - places[0]) / (_MOST_TICKS + 1))


def _draw_line(
    plot: Axes, line: Line, measure: Measure, places: dict[str, float], *, number: int, is_joined: bool
) -> Any:
    """Returns its mark for a legend, or None if none of its runs has the measure."""
    points = {places[value]: seeds for value, runs in line.points.items() if (seeds := measure.values(runs))}
    if not points:
        return None
    colour = f"C{number}"
    spread = {place: seeds for place, seeds in points.items() if len(seeds) > 1}
    for place, seeds in spread.items():
        plot.plot([place] * len(seeds), seeds, ".", color=colour, alpha=0.35, markersize=5)
        plot.errorbar(place, statistics.mean(seeds), statistics.stdev(seeds), color=colour, lw=1, capsize=2.5)
    means = [statistics.mean(seeds) for seeds in points.values()]
    style = _MARKERS[number] + ("-" if is_joined else "")
    (mark,) = plot.plot(list(points), means, style, color=colour, markersize=4.5, linewidth=1.3)
    return mark
