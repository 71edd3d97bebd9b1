"""Arranges runs along one swept key. The other swept keys make panels and lines, and seeds share a point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pbb_cli.errors import InputError
from pbb_cli.report.differences import GROUPED_BY, NAMED_BY, Described, short_key, swept_keys, varies
from pbb_cli.report.layout import Layout, Row, partition
from pbb_cli.settings.validate import suggestion
from pbb_cli.store.collection import Run

_LEAST_SPAN_FOR_LOG = 10


@dataclass(frozen=True)
class Line:
    assignments: tuple[str, ...]  # such as objective=quad
    points: dict[str, list[Run]]  # by the key's value, in the order of the axis


@dataclass(frozen=True)
class Panel:
    assignments: tuple[str, ...]
    lines: tuple[Line, ...]

    @property
    def runs(self) -> list[Run]:
        return [run for line in self.lines for runs in line.points.values() for run in runs]


@dataclass(frozen=True)
class Ablation:
    key: str
    values: tuple[str, ...]
    panels: tuple[Panel, ...]
    changing_with_it: tuple[str, ...]  # other settings, to which a difference may be due

    @property
    def numbers(self) -> list[float] | None:
        """None if any value is a name."""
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
        return _widest_gap([math.log(number) for number in positive]) < _widest_gap(positive)


def _widest_gap(places: Sequence[float]) -> float:
    """As a share of the axis."""
    return max(right - left for left, right in pairwise(places)) / (places[-1] - places[0])


def plottable_keys(layout: Layout) -> list[str]:
    """For runs that were not launched as a sweep, these are the settings in which they differ."""
    members = layout.members
    keys = dict.fromkeys([*swept_keys(members), *NAMED_BY, *layout.columns, *layout.of_groups, "seed"])
    return [key for key in keys if varies(key, members)]


def ablation_of(layout: Layout, typed_key: str) -> Ablation:
    key, choices = short_key(typed_key), plottable_keys(layout)
    if key not in choices:
        remedy = f"The swept keys are {', '.join(choices)}."
        if not choices:
            remedy = "No key is: these runs have the same settings. Sweep one, with `pbb train -m KEY=A,B`."
        raise InputError(f"--against {typed_key} is not a swept key.{suggestion(key, choices)} {remedy}")
    members = [each for each in layout.members if key in each.settings]
    axis = [key, "dataset"] if key == "dataset.path" else [key]  # a table's data set is named after its file
    panel_keys = [name for name in GROUPED_BY if name not in axis]
    others = [name for name in ("objective", *layout.columns) if name not in axis and varies(name, members)]
    # A setting that has one value at each place on the axis would cut every line into single points.
    line_keys = [name for name in others if varies(name, members, given=[*panel_keys, key])]
    changing = [
        name
        for name in ("objective", *layout.differing)
        if name != key and varies(name, members, given=[*panel_keys, *line_keys])
    ]
    panels = tuple(
        Panel(_assignments(of_panel, panel_keys), _lines(of_panel, line_keys, key))
        for of_panel in partition(members, panel_keys).values()
    )
    return Ablation(key, tuple(value for (value,) in partition(members, [key])), panels, tuple(changing))


def _lines(members: Sequence[Described], line_keys: Sequence[str], key: str) -> tuple[Line, ...]:
    lines = []
    for of_line in partition(members, line_keys).values():
        points = {
            value: [each.run for each in seeds] for (value,), seeds in partition(of_line, [key]).items()
        }
        lines.append(Line(_assignments(of_line, line_keys), points))
    return tuple(lines)


def _assignments(members: Sequence[Described], keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(Row(tuple(members)).assignments(keys))
