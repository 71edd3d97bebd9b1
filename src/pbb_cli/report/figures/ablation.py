"""The figure of `pbb report --against KEY`: the certificate, its parts and the test error along one swept key.

The other swept keys make panels and lines, and seeds share a point.
"""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pbb_cli.errors import InputError
from pbb_cli.report import figures
from pbb_cli.report.figures import MOST_GROUPS, MOST_ROWS, Picture, label
from pbb_cli.report.grid import printable, wrapped
from pbb_cli.report.tables import notes
from pbb_cli.report.tables.columns import (
    CERTIFICATE,
    TEST_ERROR,
    TEST_MEAN,
    VALIDATION,
    Measure,
    metric_columns,
)
from pbb_cli.report.tables.layout import (
    GROUPED_BY,
    NAMED_BY,
    Layout,
    Row,
    partition,
    short_key,
    swept_keys,
    varies,
)
from pbb_cli.settings.validate import suggestion
from pbb_cli.store.collection import Run

_ACROSS = 3
_MOST_TICKS = 7
_LEAST_SPAN_FOR_LOG = 10
_FOOTER_WIDTH = 200
_MARKERS = "osD^vP<>Xh"
_SPREAD = "A faint dot is one run. A mark is the mean over seeds, and its bar is ± one sample deviation."


@dataclass(frozen=True)
class Curve:
    assignments: Sequence[str]  # such as objective=quad
    points: dict[str, list[Run]]  # by the key's value, in the order of the axis


@dataclass(frozen=True)
class Panel:
    assignments: Sequence[str]
    lines: Sequence[Curve]

    @property
    def runs(self) -> list[Run]:
        return [run for line in self.lines for runs in line.points.values() for run in runs]

    @property
    def has_means(self) -> bool:
        return any(len(runs) > 1 for line in self.lines for runs in line.points.values())

    @property
    def quantities(self) -> dict[str, Measure]:
        """The measures to plot, by their titles. Each is one that some run has."""
        runs, wanted = self.runs, {"Certificate": CERTIFICATE}
        wanted |= {each.title: each for each in metric_columns(runs) if each.safe_side}
        wanted["Test error"] = TEST_ERROR if TEST_ERROR.values(runs) else TEST_MEAN
        wanted |= figures.PARTS if CERTIFICATE.values(runs) else {each.title: each for each in VALIDATION}
        return {title: measure for title, measure in wanted.items() if measure.values(runs)}

    @property
    def rows_of_plots(self) -> int:
        return math.ceil(len(self.quantities) / _ACROSS)


@dataclass(frozen=True)
class Ablation:
    key: str
    values: Sequence[str]
    panels: Sequence[Panel]
    changing_with_it: Sequence[str]  # other settings, to which a difference may be due

    @property
    def numbers(self) -> list[float] | None:
        """The key's values as numbers, or None if any is a name."""
        try:
            numbers = [float(value) for value in self.values]
        except ValueError:
            return None
        return numbers if all(map(math.isfinite, numbers)) else None

    @property
    def suits_a_log_axis(self) -> bool:
        """Whether the values above zero span a factor of ten, and are more evenly spaced on such an axis."""
        numbers = self.numbers or []
        positive = [number for number in numbers if number > 0]
        if len(positive) < 3 or min(numbers) < 0 or max(positive) < _LEAST_SPAN_FOR_LOG * min(positive):
            return False
        return max(_gaps([math.log(number) for number in positive])) < max(_gaps(positive))


def _gaps(places: Sequence[float]) -> list[float]:
    """Return the distances between neighbours, as shares of the axis."""
    return [(right - left) / (places[-1] - places[0]) for left, right in pairwise(places)]


def ablation_of(layout: Layout, typed_key: str) -> Ablation:
    """Arrange the runs along a swept key. For runs that are not of a sweep, it is any key in which they differ."""
    key, members = short_key(typed_key), layout.members
    candidates = dict.fromkeys(
        [*swept_keys(members), *NAMED_BY, *layout.row_keys, *layout.group_keys, "seed"]
    )
    if key not in (choices := [name for name in candidates if varies(name, members)]):
        remedy = f"The swept keys are {', '.join(choices)}."
        if not choices:
            remedy = "These runs have the same settings. Sweep a key, with `pbb train -m KEY=A,B`."
        raise InputError(f"--against {typed_key} is not a swept key.{suggestion(key, choices)} {remedy}")
    members = [each for each in members if key in each.settings]
    axis = [key, "dataset"] if key == "dataset.path" else [key]  # a table's data set is named after its file
    panel_keys = [name for name in GROUPED_BY if name not in axis]
    # A setting that has one value at each place on the axis would cut every line into single points.
    line_keys = [
        name for name in ("objective", *layout.row_keys) if varies(name, members, given=[*panel_keys, key])
    ]
    others = [name for name in ("objective", *layout.differing_keys) if name != key]
    changing = [name for name in others if varies(name, members, given=[*panel_keys, *line_keys])]
    panels = []
    for of_panel in partition(members, panel_keys).values():
        lines = []
        for of_line in partition(of_panel, line_keys).values():
            points = {value: Row(seeds).runs for (value,), seeds in partition(of_line, [key]).items()}
            lines.append(Curve(Row(of_line).assignments(line_keys), points))
        for start in range(0, len(lines), MOST_ROWS):  # more lines than colours make several panels
            panels.append(Panel(Row(of_panel).assignments(panel_keys), lines[start : start + MOST_ROWS]))
    if not (panels := [panel for panel in panels if panel.quantities]):
        raise InputError(
            "--against has nothing to plot: these runs have no certificate, test error or validation error. "
            "Run `pbb certify` on them first."
        )
    return Ablation(key, [value for (value,) in partition(members, [key])], panels, changing)


@figures.house_style()
def draw_ablation(ablation: Ablation) -> Picture:
    panels = ablation.panels[:MOST_GROUPS]
    legends = [figures.legend_height(label(line.assignments) for line in panel.lines) for panel in panels]
    heights = [
        0.4 + max(2.3 * panel.rows_of_plots, each) for panel, each in zip(panels, legends, strict=True)
    ]
    figure = Figure(figsize=(11.5, sum(heights)))
    spaces = figure.subfigures(len(panels), 1, squeeze=False, height_ratios=heights)
    for (space,), panel in zip(spaces, panels, strict=True):
        _draw_panel(space, panel, ablation)
    # The figure's file may be used apart from the report, and must not lose its conditions then (V12).
    runs = [run for panel in panels for run in panel.runs]
    footer = [
        notes.legend(runs),
        *notes.scoring_rules(runs),
        "See the report for the assumptions and any warnings.",
    ]
    figure.supxlabel(wrapped(" ".join(footer), _FOOTER_WIDTH), x=0.01, ha="left", fontsize=7)

    caption = [figures.PARTS_ADD_UP] if CERTIFICATE.values(runs) else []
    has_means = any(panel.has_means for panel in panels)
    caption += [_SPREAD, notes.MEAN_IS_A_SUMMARY] if has_means else ["Each mark is one run."]
    if ablation.changing_with_it:
        caption.append(f"These settings change with {ablation.key}: {', '.join(ablation.changing_with_it)}.")
    if len(ablation.panels) > len(panels):
        caption.append(f"Only the first {len(panels)} of {len(ablation.panels)} sets of plots are drawn.")
    name = re.sub(r"[^\w.]", "-", ablation.key)
    return Picture(f"against-{name}", f"Against {ablation.key}", " ".join(caption), figures.files_of(figure))


def _draw_panel(space: SubFigure, panel: Panel, ablation: Ablation) -> None:
    space.suptitle(printable(", ".join(panel.assignments)), x=0.01, ha="left", fontweight="bold")
    grid, entries = space.add_gridspec(panel.rows_of_plots, _ACROSS), dict[str, Any]()
    for place, (title, measure) in enumerate(panel.quantities.items()):
        plot = space.add_subplot(grid[place])
        plot.set_title(f"{title} (runs and mean)" if panel.has_means and measure.safe_side else title)
        _set_axis(plot, ablation)
        for number, line in enumerate(panel.lines):
            # Beside a name there is room to shift each line's marks off the others'.
            shift = (number - (len(panel.lines) - 1) / 2) * 0.4 / len(panel.lines)
            places = ablation.numbers or [index + shift for index in range(len(ablation.values))]
            runs_at = {
                x: line.points.get(value, []) for x, value in zip(places, ablation.values, strict=True)
            }
            points = {x: seeds for x, runs in runs_at.items() if (seeds := measure.values(runs))}
            mark = _draw_line(plot, points, number, is_joined=ablation.numbers is not None)
            if points and line.assignments:
                entries[label(line.assignments)] = mark
    if panel.has_means:
        entries["one run"] = Line2D([], [], color="grey", marker=".", alpha=0.5, linestyle="")
        entries["mean ± deviation over seeds"] = plot.errorbar([], [], [], fmt="o", color="grey", ms=4.5)
    if entries:
        space.legend(list(entries.values()), list(entries), loc="outside right upper")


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
    places = plot.xaxis.get_transform().transform(numbers).tolist()
    has_room_for_each = len(set(places)) > 1 and min(_gaps(places)) >= 1 / (_MOST_TICKS + 1)
    if len(numbers) <= _MOST_TICKS and has_room_for_each:
        plot.set_xticks(numbers)
        plot.set_xticks([], minor=True)
    plot.xaxis.set_major_formatter("{x:g}")
    plot.xaxis.set_minor_formatter("")


def _draw_line(plot: Axes, points: dict[float, list[float]], number: int, *, is_joined: bool) -> Line2D:
    """Draw each seed's value at each place, with their mean and deviation, and return the line of the means."""
    colour, means = f"C{number}", [statistics.mean(seeds) for seeds in points.values()]
    for (place, seeds), mean in zip(points.items(), means, strict=True):
        if len(seeds) > 1:
            plot.plot([place] * len(seeds), seeds, ".", color=colour, alpha=0.35, markersize=5)
            plot.errorbar(place, mean, statistics.stdev(seeds), color=colour, lw=1, capsize=2.5)
    style = _MARKERS[number] + ("-" if is_joined else "")
    return plot.plot(list(points), means, style, color=colour, markersize=4.5, linewidth=1.3)[0]
