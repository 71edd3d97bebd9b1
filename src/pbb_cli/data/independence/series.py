"""Rows that follow each other closely, as the readings of a slow sensor or the frames of a video do.

The tests try the file's order and those of its dates. A sorted table has such rows too, so the columns by which it is
sorted are left out, and so is any steady trend.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable
from pbb_cli.data.independence.rows import (
    MOST_POINTS,
    QUERIES,
    RankedColumn,
    Rows,
    equal_in,
    measurements_of,
    points_of,
    squared_distances,
)
from pbb_cli.data.schema import Period
from pbb_cli.data.table.columns import is_named_like_an_id
from pbb_cli.data.table.dates import as_iso
from pbb_cli.sorting import stable_order

_PAIRS = 2000
_FEWEST_ROWS, _FEWEST_PAIRS = 60, 8
_SLOW = 0.3  # a step to the next row, as a share of one to a distant row
_IN_RUNS = 0.5  # the same, for a class, or for whether a prediction is wrong
_DISTANT = 200  # rows
_FEWEST_SLOW = 3  # or a third of the measurements. Two may be a place on a map, by which a table is sorted.
# The share of nearest neighbours that may lie within so many rows.
_IS_NEARBY = {1: 0.15, 8: 0.3, _DISTANT: 0.5}
# In a stacked series, this share of the nearest neighbours is distant, and so many more lie at one gap than around it.
_DISTANT_SHARE, _FEWEST_AT_ONE_GAP, _AROUND = 0.7, 12, 4
_JUMPS = 0.015
_FEW_BLOCKS = 24
_FEWEST_LEVELS, _FEWEST_CHANGES, _ADJACENT = 8, 30, 0.9  # of a coarse sensor
_SAMPLE = 2000
_IN_ORDER = 0.9  # the share of a sorted column's steps that go one way
_FOLLOWS = 0.9  # the rank correlation with a sorted column, above which another is as good as sorted
_NAME_OF_A_TIME = re.compile(r"(?i)time|date|stamp|epoch|(^|[\s_.-])(ts|at)$")
_NAME_OF_A_BIRTH = re.compile(r"(?i)birth|(^|[\s_.-])(dob|born)($|[\s_.-])")
_MOST_DATES = 3
_UNIX_DAYS = (7000, 30_000)  # from 1989 to 2052
_TICKS_PER_DAY = (86_400, 86_400e3, 86_400e6, 86_400e9)
_WINDOW_WIDTH = 4
_OWN_DATE = re.compile(
    r"(?i)((event|prediction|scored|logged|created|transaction|order|visit)[\s_.-]*)?(date|day|time|timestamp|datetime|when|at)"
)


@dataclass(frozen=True)
class Series:
    evidence: str
    sorted_by: str | None  # the column of dates in whose order it shows, unless that is the file's
    shortest_block: int
    has_jumps: bool  # now and then to an unrelated row, as from one case's copies to the next's


def find_series(rows: Rows) -> Series | None:
    """Return the first order in which the rows of different units are far more alike than distant rows are."""
    if len(rows) < _FEWEST_ROWS:
        return None
    with_coarse = measurements_of(rows, _FEWEST_LEVELS)
    for name, order in _orders_of(rows):
        borders = np.flatnonzero(np.diff(rows.units[order]))
        if len(order) < _FEWEST_ROWS or len(borders) < _FEWEST_PAIRS:
            continue
        free, pairs = _unsorted(rows, order, with_coarse), _sample(borders, _PAIRS)
        measured = [each for each in free if each.is_fine]
        found = (
            _slow_columns(rows, order, pairs, free)
            or _runs_of_errors(rows, order, pairs)
            or _nearest_is_nearby(rows, order, measured)
        )
        if found and (block := _shortest_block(order, found[1])) > len(order) / len(borders):
            return Series(found[0], name, block, _has_jumps(order, pairs, found[1]))
    return None


def _sample(places: Array, most: int) -> Array:
    """Return a sample of at most so many places, in order."""
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(0).choice(places, most, replace=False))


# The evidence, and the values of some rows in which it shows.
_Likeness = tuple[str, Callable[[Array], Array]]


def _steps(values_of: Callable[[Array], Array], order: Array, places: Array, lag: int) -> Array:
    return values_of(order[places + lag]).astype(np.float64) - values_of(order[places])


def _distant(order: Array) -> tuple[Array, int]:
    lag = min(_DISTANT, len(order) // 10)
    return _sample(np.arange(len(order) - lag), _PAIRS), lag


def _slow_columns(
    rows: Rows, order: Array, pairs: Array, measurements: list[RankedColumn]
) -> _Likeness | None:
    """Return the evidence of columns that change slowly. One such column is enough if the classes come in runs too."""
    slow, ratios, distant = [], [], _distant(order)
    for each in measurements:
        near, far = _steps(each.ranks, order, pairs, 1), _steps(each.ranks, order, *distant)
        ratio = np.abs(near).mean() / max(np.abs(far - np.median(far)).mean(), 1e-9)
        if ratio < _SLOW and _moves(each, order, pairs):
            slow.append(each)
            ratios.append(ratio)
    are_enough = len(slow) >= min(_FEWEST_SLOW, sum(each.is_fine for each in measurements) / 3)
    if not slow or not (are_enough or _changes_in_runs(rows, rows.classes, order, pairs)):
        return None
    names = ", ".join(each.variable.name for each in slow[:3]) + (" and others" if slow[3:] else "")
    evidence = (
        f"in {'columns' if slow[1:] else 'column'} {names}, the step to the next row is {np.mean(ratios):.0%} of "
        f"the step to a row {distant[1]} further on"
    )
    return evidence, lambda chosen: np.stack([each.ranks(chosen) for each in slow], axis=1)


def _moves(measurement: RankedColumn, order: Array, pairs: Array) -> bool:
    """Return whether a column moves as a sensor does. One that keeps its value for many rows describes a category.

    A coarse sensor keeps its value too, but then goes up or down to the very next one.
    """
    values = measurement.variable.values
    if measurement.is_fine and (np.abs(values[order[pairs + 1]] - values[order[pairs]]) > 0).mean() > 1 / 3:
        return True
    steps = np.diff(np.unique(values[order[:MOST_POINTS]], return_inverse=True)[1])
    rises, falls, changes = (steps == 1).sum(), (steps == -1).sum(), np.count_nonzero(steps)
    goes_both_ways = min(rises, falls) > changes / 3
    return bool(changes >= _FEWEST_CHANGES and rises + falls >= _ADJACENT * changes and goes_both_ways)


def _changes_in_runs(rows: Rows, values: Array, order: Array, pairs: Array) -> tuple[float, float] | None:
    """Return how often the value differs in the next row and in a distant one, if the first is far rarer.

    A file that is sorted by its labels and its predictions has a run or two for each class.
    """
    if np.count_nonzero(np.diff(values[order])) < 10 + 2 * (rows.classes.max() + 1):
        return None
    near = float((_steps(values.take, order, pairs, 1) != 0).mean())
    far = float((_steps(values.take, order, *_distant(order)) != 0).mean())
    return (near, far) if far * len(pairs) >= _FEWEST_CHANGES and near < _IN_RUNS * far else None


def _runs_of_errors(rows: Rows, order: Array, pairs: Array) -> _Likeness | None:
    if (errors := rows.errors) is None or not (changes := _changes_in_runs(rows, errors, order, pairs)):
        return None
    near, far = changes
    evidence = (
        f"the errors come in runs: of two neighbouring rows, just one is wrong {near:.1%} of the time, and "
        f"of two distant rows {far:.1%} of the time"
    )
    return evidence, errors.take


def _points_at(rows: Rows, measurements: list[RankedColumn], chosen: Array) -> Array:
    return points_of(rows, chosen, measurements).reshape(len(chosen), -1)


def _nearest(rows: Rows, order: Array, places: Array, measurements: list[RankedColumn]) -> Array | None:
    """Return where in the order the most similar row of another unit lies, for each of the places."""
    if len(places) < _FEWEST_PAIRS or (rows.images is None and len(measurements) < _FEWEST_SLOW):
        return None
    units, points, nearest = rows.units[order], _points_at(rows, measurements, order), []
    for distances in squared_distances(points[places], units[places], points, units):
        distances[distances == 0] = np.inf  # equal rows have their own test
        nearest.append(distances.argmin(1))
    return np.concatenate(nearest)


def find_stacking(rows: Rows, block: int) -> int | None:
    """Return a distance in the file at which the most similar row lies far more often than at those around it.

    The same days, for one station after another, look like that. No block keeps one day's rows together. A
    season gives one distance too, but then many of the most similar rows lie within a `block`.
    """
    order = rows.file_order[:MOST_POINTS]
    places = _sample(np.arange(len(order)), QUERIES)
    apart = replace(rows, units=np.arange(len(rows)))
    if (nearest := _nearest(apart, order, places, measurements_of(rows))) is None:
        return None
    these, those = order[places], order[nearest]
    gaps = np.abs(rows.positions[these] - rows.positions[those])
    gaps = gaps[(gaps > max(block, _AROUND)) & (rows.units[these] != rows.units[those])]
    if len(gaps) <= _DISTANT_SHARE * len(places):
        return None
    counts = np.bincount(gaps)
    gap = int(counts.argmax())
    around = counts[gap - _AROUND : gap + _AROUND + 1].sum() - counts[gap]
    return gap if counts[gap] >= _FEWEST_AT_ONE_GAP + around else None


def _nearest_is_nearby(rows: Rows, order: Array, measurements: list[RankedColumn]) -> _Likeness | None:
    """Return the evidence if a row's nearest neighbour is often the next row, or mostly a nearby one."""
    order = order[:MOST_POINTS]
    places, classes = _sample(np.flatnonzero(np.diff(rows.units[order])), QUERIES), rows.classes[order]
    if (nearest := _nearest(rows, order, places, measurements)) is None:
        return None
    gaps = np.abs(nearest - places)
    # In a file that is sorted by class, the rows around one are among the few of its class.
    others_of_class = np.maximum(1, np.bincount(classes) - 1)[classes[places]]
    for widest, least in _IS_NEARBY.items():
        reach = min(widest, len(order) // 30)
        by_chance, is_within = np.minimum(1, 2 * reach / others_of_class).mean(), gaps <= reach
        if is_within.sum() >= _FEWEST_PAIRS and is_within.mean() >= least + 2 * by_chance:
            where = "next to it" if reach == 1 else f"within {reach} rows"
            return (
                f"for {is_within.mean():.0%} of the rows, the most similar of all the others is {where}",
                partial(_points_at, rows, measurements),
            )
    return None


def _has_jumps(order: Array, pairs: Array, values_of: Callable[[Array], Array]) -> bool:
    squares = (_steps(values_of, order, pairs, 1) ** 2).reshape(len(pairs), -1).sum(1)
    return bool((squares > values_of(order[pairs]).var(0).sum()).mean() > _JUMPS)


def _shortest_block(order: Array, values_of: Callable[[Array], Array]) -> int:
    """Return the fewest rows in a block for which what leaks between blocks is small beside a bound's slack.

    If the likeness of two rows halves in h rows, then a share of about h/N of a block of N rows resembles the next
    block. The slack of n/N blocks is about √(N/n), so N must grow as the cube root of h²·n. The factor comes
    from simulated series with a forest, which remembers its rows. With few blocks, the slack is far larger.
    """

    def spread_at(lag: int) -> float:
        return float(_steps(values_of, order, _sample(np.arange(len(order) - lag), _PAIRS), lag).var(0).sum())

    sample = order[_sample(np.arange(len(order)), _PAIRS)]
    halfway, half_life = (spread_at(1) + 2 * values_of(sample).var(0).sum()) / 2, 2
    while half_life < len(order) / 4 and spread_at(half_life) < halfway:
        half_life = math.ceil(1.25 * half_life)
    wanted = 0.65 * (half_life**2 * len(order)) ** (1 / 3)
    return max(half_life, math.ceil(min(wanted, len(order) / _FEW_BLOCKS)))


def _orders_of(rows: Rows) -> Iterator[tuple[str | None, Array]]:
    """Yield the file's order, and then each other one with the name of its column."""
    yield None, (in_file := rows.file_order)
    for variable in _dates(rows)[:_MOST_DATES]:
        dated = in_file[~np.isnan(variable.values[in_file])]
        order = dated[stable_order(variable.values[dated])]
        if not np.array_equal(order, in_file):
            yield variable.name, order


def find_period(rows: Rows, *, or_by_name: bool = False) -> Period | None:
    """Return the span of the first column of dates that the file is sorted by or, if asked, that is named `date`."""
    for variable in _dates(rows):
        is_named = or_by_name and _OWN_DATE.fullmatch(variable.name)
        if is_named or _is_sorted(variable.values[rows.file_order]):
            first, last = (as_iso(np.floor(end(variable.values))) for end in (np.nanmin, np.nanmax))
            return Period(variable.name, first, last)
    return None


def _dates(rows: Rows) -> list[Variable]:
    """Return the columns that may say when each row arose, as days."""
    found = (each if each.kind == "date" else _as_unix_time(each) for each in rows.variables)
    return [each for each in found if each and not _NAME_OF_A_BIRTH.search(each.name)]


def _as_unix_time(variable: Variable) -> Variable | None:
    if variable.kind != "number" or not _NAME_OF_A_TIME.search(variable.name):
        return None
    for ticks in _TICKS_PER_DAY:
        days = variable.values.astype(np.float64) / ticks
        if (days > _UNIX_DAYS[0]).any() and not ((days < _UNIX_DAYS[0]) | (days > _UNIX_DAYS[1])).any():
            return replace(variable, values=days, kind="date")
    return None


def _is_sorted(values: Array) -> bool:
    """Return whether the values mostly rise, or mostly fall. They may start again now and then."""
    steps = np.diff(values[~np.isnan(values)].astype(np.float64))
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(rises, falls) > _IN_ORDER * (rises + falls))


def _counts_rows_or_time(variable: Variable, order: Array) -> bool:
    """Return whether the column counts rows or time. What follows such a column has a trend, and is not sorted."""
    steps = np.diff(variable.values[order[:_SAMPLE]])
    is_even = steps[0] != 0 and (steps == steps[0]).mean() > _IN_ORDER
    return bool(is_even or is_named_like_an_id(variable.name) or _as_unix_time(variable))


def _unsorted(rows: Rows, order: Array, measurements: list[RankedColumn]) -> list[RankedColumn]:
    """Return the measurements that neither sort the rows, nor follow a column or a numeric target that does."""
    order, sample = order[:MOST_POINTS], slice(_SAMPLE)
    sorters = [each for each in rows.variables if each.kind == "number" and _is_sorted(each.values[order])]
    keys = [each.values for each in sorters if not _counts_rows_or_time(each, order)]
    if not rows.has_classes and _is_sorted(rows.labels[order]):
        keys.append(rows.labels)
    ranks = [np.searchsorted(np.sort(key[sample]), key[sample]) for key in keys]
    return [
        each
        for each in measurements
        if not any(each.variable is sorter for sorter in sorters)
        and not any(abs(np.corrcoef(each.ranks(sample), key)[0, 1]) > _FOLLOWS for key in ranks if key.any())
    ]


def share_in_windows(rows: Rows) -> float:
    """Return the share of the rows that hold another unit's values, moved by one column, as sliding windows do.

    The share that match with their columns reversed is taken off, since those match by chance.
    """
    columns = [each.variable.values[:MOST_POINTS] for each in measurements_of(rows)]
    if len(columns) < _WINDOW_WIDTH:
        return 0.0
    units, middle = rows.units[:MOST_POINTS], (len(columns) - _WINDOW_WIDTH) // 2

    def share_found(sought: list[Array], among: list[Array]) -> float:
        both = [Variable("", np.concatenate(pair)) for pair in zip(among, sought, strict=True)]
        held, wanted = np.split(equal_in(both, 2 * len(units)), 2)
        holder = np.full(2 * len(units), -1)
        holder[held] = units
        return float(((holder[wanted] >= 0) & (holder[wanted] != units)).mean())

    parts = (columns[start : start + _WINDOW_WIDTH] for start in {0, middle, len(columns) - _WINDOW_WIDTH})
    return max(share_found(part[1:], part[:-1]) - share_found(part[:0:-1], part[:-1]) for part in parts)
