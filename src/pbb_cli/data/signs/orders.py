"""The orders that the rows come in: the file's, those of its dates, and those of any columns it is sorted by."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pbb_cli.data.schema import Period
from pbb_cli.data.signs.points import MOST_POINTS, Measurement
from pbb_cli.data.signs.rows import Array, Rows
from pbb_cli.data.table.dates import as_iso
from pbb_cli.data.table.names import is_named_like_a_birth, is_named_like_a_time, is_named_like_an_id
from pbb_cli.data.variables import Variable

_SAMPLE = 2000
_IN_ORDER = 0.9  # the share of a sorted column's steps that go one way
_FOLLOWS = 0.9  # the rank correlation with a sorted column, above which another is as good as sorted
_MOST_DATES = 3
_UNIX_DAYS = (7000, 30_000)  # from 1989 to 2052
_TICKS_PER_DAY = (86_400, 86_400e3, 86_400e6, 86_400e9)


def orders_of(rows: Rows) -> Iterator[tuple[str | None, Array]]:
    """Yield the file's order, and then each other one with the name of its column."""
    yield None, (in_file := np.argsort(rows.positions))
    for variable in _dates(rows)[:_MOST_DATES]:
        order = in_file[np.argsort(variable.values[in_file], kind="stable")]
        order = order[~np.isnan(variable.values[order])]
        if not np.array_equal(order, in_file):
            yield variable.name, order


def find_period(rows: Rows) -> Period | None:
    """Return the span of the first column of dates that the file is sorted by."""
    for variable in _dates(rows):
        if _is_sorted(days := variable.values[np.argsort(rows.positions)]):
            first, last = (as_iso(np.floor(end)) for end in (np.nanmin(days), np.nanmax(days)))
            return Period(variable.name, first, last)
    return None


def _dates(rows: Rows) -> list[Variable]:
    """Return the columns that may say when each row arose, as days."""
    found = (each if each.kind == "date" else _as_unix_time(each) for each in rows.variables)
    return [each for each in found if each and not is_named_like_a_birth(each.name)]


def _as_unix_time(variable: Variable) -> Variable | None:
    if variable.kind != "number" or not is_named_like_a_time(variable.name):
        return None
    for ticks in _TICKS_PER_DAY:
        days = variable.values.astype(np.float64) / ticks
        if (days > _UNIX_DAYS[0]).any() and not ((days < _UNIX_DAYS[0]) | (days > _UNIX_DAYS[1])).any():
            return replace(variable, values=days, kind="date")
    return None


def _is_sorted(values: Array) -> bool:
    """It may start again now and then, as it does if the file is sorted by another column first."""
    steps = np.diff(values[~np.isnan(values)].astype(np.float64))
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(rises, falls) > _IN_ORDER * (rises + falls))


def _counts_rows_or_time(variable: Variable, order: Array) -> bool:
    """What follows such a column has a trend, and is not merely sorted."""
    steps = np.diff(variable.values[order[:_SAMPLE]])
    is_even = steps[0] != 0 and (steps == steps[0]).mean() > _IN_ORDER
    return bool(is_even or is_named_like_an_id(variable.name) or _as_unix_time(variable))


def unsorted(rows: Rows, order: Array, measurements: list[Measurement]) -> list[Measurement]:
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
