"""Rows that follow each other closely, as the readings of a slow sensor or the frames of a video do.

A sorted table has such rows too. So the columns by which it is sorted are left out, and so is any steady trend.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pbb_cli.data.schema import Period
from pbb_cli.data.signs.points import (
    MOST_POINTS,
    QUERIES,
    Measurement,
    measurements_of,
    points_of,
    squared_distances,
)
from pbb_cli.data.signs.rows import Array, Rows
from pbb_cli.data.table.dates import as_iso

_PAIRS = 2000
_FEWEST_ROWS, _FEWEST_PAIRS = 60, 8
_IN_ORDER = 0.9  # the share of a sorted column's steps that go one way
_SLOW = 0.3  # a step to the next row, as a share of one to a distant row
_IN_RUNS = 0.5  # the same, for whether a prediction is wrong
_DISTANT = 200  # rows
_FEWEST_SLOW = 3  # or a third of the measurements. Two may be a place on a map, by which a table is sorted.
_IS_NEARBY = {
    1: 0.15,
    8: 0.3,
    _DISTANT: 0.5,
}  # the share of nearest neighbours that may lie within so many rows
_FOLLOWS = 0.9  # the rank correlation with a sorted column, above which another is as good as sorted
_JUMPS = 0.015
_FEW_BLOCKS = 24
_MOST_DATES = 3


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
    measurements = measurements_of(rows)
    for name, order in _orders(rows):
        borders = np.flatnonzero(np.diff(rows.units[order]))
        if len(borders) < _FEWEST_PAIRS:
            continue
        free, pairs = _unsorted(rows, order, measurements), _spread(borders, _PAIRS)
        found = (
            _slow_columns(order, pairs, free)
            or _runs_of_errors(rows, order, pairs)
            or _nearest_is_nearby(rows, order, free)
        )
        if found and (block := _shortest_block(order, found[1])) > len(order) / len(borders):
            return Series(found[0], name, block, _has_jumps(order, pairs, found[1]))
    return None


def find_period(rows: Rows) -> Period | None:
    """Return the span of the first column of dates that the file is sorted by."""
    order = np.argsort(rows.positions)
    for variable in rows.variables:
        if variable.kind == "date" and _is_sorted(days := variable.values[order]):
            first, last = (as_iso(np.floor(end)) for end in (np.nanmin(days), np.nanmax(days)))
            return Period(variable.name, first, last)
    return None


def _orders(rows: Rows) -> Iterator[tuple[str | None, Array]]:
    yield None, (in_file := np.argsort(rows.positions))
    for variable in [each for each in rows.variables if each.kind == "date"][:_MOST_DATES]:
        order = in_file[np.argsort(variable.values[in_file], kind="stable")]
        order = order[~np.isnan(variable.values[order])]
        if len(order) >= _FEWEST_ROWS and not np.array_equal(order, in_file):
            yield variable.name, order


def _is_sorted(values: Array) -> bool:
    """It may start again now and then, as it does if the file is sorted by another column first."""
    steps = np.diff(values[~np.isnan(values)].astype(np.float64))
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(rises, falls) > _IN_ORDER * (rises + falls))


def _unsorted(rows: Rows, order: Array, measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements that neither sort the rows, nor follow a measurement or a numeric target that does."""
    sample = np.arange(min(len(rows), _PAIRS))
    keys = [
        each.ranks(sample) for each in measurements if _is_sorted(each.variable.values[order[:MOST_POINTS]])
    ]
    if not rows.has_classes and _is_sorted(rows.labels[order[:MOST_POINTS]]):
        keys.append(rows.labels[sample].argsort().argsort())
    return [
        each
        for each in measurements
        if not any(abs(np.corrcoef(each.ranks(sample), key)[0, 1]) > _FOLLOWS for key in keys)
    ]


def _spread(places: Array, most: int) -> Array:
    return (
        places
        if len(places) <= most
        else np.sort(np.random.default_rng(0).choice(places, most, replace=False))
    )


Found = tuple[str, Callable[[Array], Array]]  # the evidence, and the values of some rows in which it shows


def _steps(values_of: Callable[[Array], Array], order: Array, places: Array, lag: int) -> Array:
    return values_of(order[places + lag]).astype(np.float64) - values_of(order[places])


def _distant(order: Array) -> tuple[Array, int]:
    lag = min(_DISTANT, len(order) // 10)
    return _spread(np.arange(len(order) - lag), _PAIRS), lag


def _slow_columns(order: Array, pairs: Array, measurements: list[Measurement]) -> Found | None:
    """A column that keeps its value for many rows describes a category, such as a region, and is not slow."""
    slow, ratios, distant = [], [], _distant(order)
    for each in measurements:
        near, far = _steps(each.ranks, order, pairs, 1), _steps(each.ranks, order, *distant)
        ratio = np.abs(near).mean() / max(np.abs(far - np.median(far)).mean(), 1e-9)
        values = each.variable.values
        if ratio < _SLOW and (np.abs(values[order[pairs + 1]] - values[order[pairs]]) > 0).mean() > 1 / 3:
            slow.append(each)
            ratios.append(ratio)
    if not slow or len(slow) < min(_FEWEST_SLOW, len(measurements) / 3):
        return None
    names = ", ".join(each.variable.name for each in slow[:3]) + (" and others" if slow[3:] else "")
    evidence = (
        f"in {'columns' if slow[1:] else 'column'} {names}, the step to the next row is {np.mean(ratios):.0%} of "
        f"the step to a row {distant[1]} further on"
    )
    return evidence, lambda chosen: np.stack([each.ranks(chosen) for each in slow], axis=1)


def _runs_of_errors(rows: Rows, order: Array, pairs: Array) -> Found | None:
    """A file that is sorted by its labels and its predictions has a run or two for each class."""
    if (errors := rows.errors) is None:
        return None
    if np.count_nonzero(np.diff(errors[order])) < 10 + 2 * (rows.classes.max() + 1):
        return None
    near = _steps(errors.take, order, pairs, 1) != 0
    far = _steps(errors.take, order, *_distant(order)) != 0
    if far.mean() * len(pairs) < 30 or near.mean() >= _IN_RUNS * far.mean():
        return None
    evidence = (
        f"the errors come in runs: of two neighbouring rows, just one is wrong {near.mean():.1%} of the time, and "
        f"of two distant rows {far.mean():.1%} of the time"
    )
    return evidence, errors.take


def _nearest_is_nearby(rows: Rows, order: Array, measurements: list[Measurement]) -> Found | None:
    """A row's nearest neighbour is often the very next row, or nearly always lies in its own stretch of the file."""
    order = order[:MOST_POINTS]
    units, classes = rows.units[order], rows.classes[order]
    places = _spread(np.flatnonzero(np.diff(units)), QUERIES)
    if len(places) < _FEWEST_PAIRS or (rows.images is None and len(measurements) < _FEWEST_SLOW):
        return None

    def points_at(chosen: Array) -> Array:
        return points_of(rows, chosen, measurements).reshape(len(chosen), -1)

    points, nearest = points_at(order), []
    for distances in squared_distances(points[places], units[places], points, units):
        distances[distances == 0] = np.inf  # equal rows have their own test
        nearest.append(distances.argmin(1))
    gaps = np.abs(np.concatenate(nearest) - places)
    # In a file that is sorted by class, the rows around one are among the few of its class.
    others_of_class = np.maximum(1, np.bincount(classes) - 1)[classes[places]]
    for widest, least in _IS_NEARBY.items():
        reach = min(widest, len(order) // 30)
        by_chance, is_within = np.minimum(1, 2 * reach / others_of_class).mean(), gaps <= reach
        if is_within.sum() >= _FEWEST_PAIRS and is_within.mean() >= least + 2 * by_chance:
            where = "next to it" if reach == 1 else f"within {reach} rows"
            return (
                f"for {is_within.mean():.0%} of the rows, the most similar of all the others is {where}",
                points_at,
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
        return float(_steps(values_of, order, _spread(np.arange(len(order) - lag), _PAIRS), lag).var(0).sum())

    sample = order[_spread(np.arange(len(order)), _PAIRS)]
    halfway, half_life = (spread_at(1) + 2 * values_of(sample).var(0).sum()) / 2, 2
    while half_life < len(order) / 4 and spread_at(half_life) < halfway:
        half_life = math.ceil(1.25 * half_life)
    wanted = 0.65 * (half_life**2 * len(order)) ** (1 / 3)
    return max(half_life, math.ceil(min(wanted, len(order) / _FEW_BLOCKS)))
