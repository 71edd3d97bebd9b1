"""Signs that a file was sorted, so that a run of hard cases in it is no sign of a change over time."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable
from pbb_cli.data.table.columns import is_named_like_an_id
from pbb_cli.runtime.seeds import shuffled_rows

_OF_TIME = re.compile(
    r"(?i)time|date|stamp|epoch|(^|_)(ts|at)$|day|week|month|quarter|year|period|batch|version|release|build|row|seq|step"
)
_FEWEST_ROWS, _MOST_ROWS = 50, 100_000
_MANY_ERRORS = 10  # fewer may all come first or last by chance


def has_errors_apart(losses: Array) -> bool:
    """Return whether the errors all come first, or all last."""
    steps = np.diff(losses)
    return bool(losses.sum() >= _MANY_ERRORS and steps.any() and (steps.min() >= 0 or steps.max() <= 0))


@functools.lru_cache(maxsize=1)  # every column of a file asks for the same
def _some_pairs(count: int) -> Array:
    return shuffled_rows(count, 0, "neighbours")[:_MOST_ROWS].copy()


def is_sorted(values: Array) -> bool:
    """Return whether neighbours are far more alike than chance makes them, as in a file of sorted batches."""
    if len(values) < _FEWEST_ROWS:
        return False
    pairs = _some_pairs(len(values) - 1)
    first, second = values[pairs].astype(np.float64), values[pairs + 1].astype(np.float64)
    return bool(np.nansum(np.abs(first - second)) < np.nansum(np.abs(first - np.roll(second, 1))) / 4)


def sorting_column(variables: Sequence[Variable]) -> str | None:
    """Return a column that the rows are sorted by, unless it may follow the time, as a date or a counter does.

    A column that nearly all rows share may mark the very change that is sought, so it does not count.
    """
    for each in variables:
        name, values = each.name, each.values
        if each.kind == "date" or is_named_like_an_id(name) or _OF_TIME.search(name):
            continue
        if is_sorted(values):
            is_counter = (np.diff(values) >= 1).mean() > 0.9
            if not is_counter and (values == np.nanmedian(values)).mean() < 0.8:
                return name
    return None
