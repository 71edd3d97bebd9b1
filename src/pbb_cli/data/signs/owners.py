"""Columns that say whose each row is, such as a patient's id, and whose values repeat."""

import re
from dataclasses import dataclass, replace

import numpy as np

from pbb_cli.data.signs.rows import Array, Rows, differences, numbered, units_per_key
from pbb_cli.data.table.names import is_named_like_a_person, is_named_like_an_id
from pbb_cli.data.variables import Variable

_FEWEST_PEOPLE = 5
_MANY_VALUES = 20  # an id of something else with no more, such as a region's, is a category
_FEWEST_REPEATS, _LEAST_SHARE = 10, 0.01
_MOST_ROWS, _MOST_VALUES = 200_000, 5_000_000  # rows, and rows × columns, whose labels are compared
_PAIRS_PER_VALUE = 10
_FEWEST_DIFFERENCES = 15  # that chance would have given
_FAR_LESS, _FAR_LESS_IN_RANK = 0.4, 0.15  # a category often explains much of a numeric target
# An index starts again in each of the files that were put together.
_INDEX = re.compile(r"(?i)index|unnamed: \d+")


@dataclass(frozen=True)
class Owner:
    name: str
    keys: Array  # a number for each row's value, or −1

    @property
    def values(self) -> int:
        return int(self.keys.max()) + 1

    @property
    def rows(self) -> int:
        return int((self.keys >= 0).sum())

    def contains(self, keys: Array) -> bool:
        """Return whether the rows that share one of `keys` always share one of this column's values too."""
        return bool(units_per_key(keys, self.keys + 1).max() == 1)


def named_owners(rows: Rows) -> list[Owner]:
    """Return the columns that are named like an id or a person, and have many values that repeat."""
    found = []
    for variable in rows.variables:
        is_person = is_named_like_a_person(variable.name) or variable.holds_addresses
        is_id = is_named_like_an_id(variable.name) and not _INDEX.fullmatch(variable.name)
        if not (is_person or is_id) or variable.kind == "date" or (variable.values % 1 > 0).any():
            continue
        owner = Owner(variable.name, numbered(variable.values))
        counts = units_per_key(owner.keys, rows.units)
        repeats = (counts - 1).sum() - counts.max(initial=1) + 1  # the commonest value may mean "unknown"
        has_many = len(counts) >= _FEWEST_PEOPLE if is_person else len(counts) > _MANY_VALUES
        if has_many and repeats >= max(_FEWEST_REPEATS, _LEAST_SHARE * (rows.units.max() + 1)):
            found.append(owner)
    return found


def owners_by_label(rows: Rows) -> list[Owner]:
    """Return the columns, whatever their names, whose rows with one value mostly share their label, or an error."""
    views = [rows] if rows.errors is None else [rows, replace(rows, labels=rows.errors.astype(np.int64))]
    return [
        Owner(variable.name, numbered(variable.values))
        for variable in rows.variables
        if any(share_their_labels(view, variable) for view in views)
    ]


def share_their_labels(rows: Rows, variable: Variable) -> bool:
    """Return whether rows with one value share their label far more often than rows with neighbouring values do.

    A measurement that decides the label does so for its neighbouring values too. Text has no neighbours, so it is
    put in a random order.
    """
    values = variable.values[: np.clip(_MOST_VALUES // len(rows.variables), 2000, _MOST_ROWS)]
    keys = numbered(values)
    counts = np.bincount(keys[keys >= 0])
    if (counts > 1).sum() <= _MANY_VALUES or counts.max() > counts.sum() / 4:  # an id has no usual value
        return False
    order = np.flatnonzero(keys >= 0)
    order = order[np.argsort((keys if variable.kind == "text" else values)[order], kind="stable")]
    sorted_keys = keys[order]
    starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    sizes = np.diff(starts, append=len(order))
    value = np.repeat(np.arange(len(starts)), sizes)
    place = np.arange(len(order)) - starts[value]
    later = np.flatnonzero((place > 0) & (rows.units[order] != rows.units[np.roll(order, 1)]))
    later = later[np.arange(len(later)) - np.searchsorted(value[later], value[later]) < _PAIRS_PER_VALUE]
    if len(np.unique(value[later])) <= max(_MANY_VALUES, 2 * (rows.classes.max() + 1)):
        return False
    if len(later) < _LEAST_SHARE * len(values):
        return False
    beside = np.where(value[later] + 1 < len(starts), value[later] + 1, value[later] - 1)
    neighbours = starts[beside] + place[later] % sizes[beside]
    within = differences(rows.labels, order[later], order[later - 1])
    between = differences(rows.labels, order[later], order[neighbours])
    differing_values = len(np.unique(value[later][between > 0]))
    is_far_less = within.sum() < (_FAR_LESS if rows.has_classes else _FAR_LESS_IN_RANK) * between.sum()
    return bool(differing_values >= _FEWEST_DIFFERENCES and is_far_less)
