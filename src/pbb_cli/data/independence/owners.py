"""Columns that say whose each row is, such as a patient's id, and whose values repeat."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable
from pbb_cli.data.independence.rows import (
    Rows,
    differences,
    equal_in,
    for_each_column,
    numbered,
    units_per_key,
)
from pbb_cli.data.table.columns import is_named_like_a_person, is_named_like_an_id
from pbb_cli.data.table.table import list_some
from pbb_cli.sorting import sorted_distinct, stable_order

MOST_NAMED = 5  # columns in one message
_FEWEST_PEOPLE = 5
_MANY_VALUES = 20  # an id of something else with no more, such as a region's, is a category
_FEWEST_REPEATS, _LEAST_SHARE = 10, 0.01
_MOST_ROWS, _MOST_VALUES = 200_000, 5_000_000  # rows, and rows × columns, whose labels are compared
_PAIRS_PER_VALUE = 10
_FEWEST_DIFFERENCES = 15  # that chance would have given
_FAR_LESS, _FAR_LESS_IN_RANK = 0.4, 0.15  # a category often explains much of a numeric target
# An index starts again in each of the files that were put together.
_INDEX = re.compile(r"(?i)index|unnamed: \d+")
_ROWS_FOR_DETAILS, _MOST_COLUMNS = 20_000, 64
_FEWEST_PAIRS = 50
_ROUNDS = 3


@dataclass(frozen=True)
class Owner:
    name: str  # of the column, or a list of several that together say whose a row is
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
    """Return the columns that are named like an id or a person, or hold prompts, and have many values that repeat."""
    found = []
    for variable in (each for each in rows.variables if each.texts is None or each.holds_prompts):
        is_person = (
            is_named_like_a_person(variable.name) or variable.holds_addresses or variable.holds_prompts
        )
        is_id = is_named_like_an_id(variable.name) and not _INDEX.fullmatch(variable.name)
        if not (is_person or is_id) or variable.kind == "date":
            continue
        values = sorted_distinct(variable.values)
        if len(values) == len(rows) or (values % 1 > 0).any():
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
    rows = rows.without_texts()  # which `passages.py` examines
    of_errors = rows.by_errors
    are_owners = for_each_column(lambda each: share_their_labels(rows, each, *of_errors), rows.variables)
    return [
        Owner(each.name, numbered(each.values)) for each in itertools.compress(rows.variables, are_owners)
    ]


def share_their_labels(rows: Rows, variable: Variable, *relabelled: Rows) -> bool:
    """Return whether rows with one value share their label far more often than rows with neighbouring values do.

    A measurement that decides the label does so for its neighbouring values too. Text has no neighbours, so it is
    put in a random order. It is enough if this holds with the labels of any `relabelled` copy of the rows.
    """
    values = variable.values[: np.clip(_MOST_VALUES // len(rows.variables), 2000, _MOST_ROWS)]
    keys = numbered(values)
    counts = np.bincount(keys[keys >= 0])
    if (counts > 1).sum() <= _MANY_VALUES or counts.max() > counts.sum() / 4:  # an id has no usual value
        return False
    order = np.flatnonzero(keys >= 0)
    order = order[stable_order((keys if variable.kind == "text" else values)[order])]
    sorted_keys = keys[order]
    starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    sizes = np.diff(starts, append=len(order))
    value = np.repeat(np.arange(len(starts)), sizes)
    place = np.arange(len(order)) - starts[value]
    later = np.flatnonzero((place > 0) & (rows.units[order] != rows.units[np.roll(order, 1)]))
    later = later[np.arange(len(later)) - np.searchsorted(value[later], value[later]) < _PAIRS_PER_VALUE]
    if len(later) < _LEAST_SHARE * len(values):
        return False
    beside = np.where(value[later] + 1 < len(starts), value[later] + 1, value[later] - 1)
    neighbours = starts[beside] + place[later] % sizes[beside]
    repeated_values = len(sorted_distinct(value[later]))
    for view in (rows, *relabelled):
        within = differences(view.labels, order[later], order[later - 1])
        between = differences(view.labels, order[later], order[neighbours])
        has_many = repeated_values > max(_MANY_VALUES, 2 * (view.classes.max() + 1))
        is_far_less = within.sum() < (_FAR_LESS if view.has_classes else _FAR_LESS_IN_RANK) * between.sum()
        if (
            has_many
            and is_far_less
            and len(sorted_distinct(value[later][between > 0])) >= _FEWEST_DIFFERENCES
        ):
            return True
    return False


def owner_by_details(rows: Rows) -> Owner | None:
    """Return columns that together say whose each row is, as a customer's details do in a table of orders with no id.

    Rows that agree in all but one of those columns agree in that one too, which independent rows seldom do. The rows
    must mostly share their label as well.
    """
    inputs = rows.inputs[:: math.ceil(len(rows.inputs) / _MOST_COLUMNS) or 1]
    codes = [numbered(each.values[:_ROWS_FOR_DETAILS]) + 1 for each in inputs]
    by_variety = sorted(range(len(inputs)), key=lambda index: codes[index].max())
    chosen = _closed_set([codes[index] for index in by_variety], rows.units[:_ROWS_FOR_DETAILS])
    if len(chosen) < 2:
        return None
    variables = [inputs[by_variety[place]] for place in chosen]
    sample = rows.take(slice(_ROWS_FOR_DETAILS))
    if not share_their_labels(sample, _in_order([each.take(slice(_ROWS_FOR_DETAILS)) for each in variables])):
        return None
    return Owner(list_some([each.name for each in variables], MOST_NAMED), equal_in(variables, len(rows)))


def _closed_set(columns: Sequence[Array], units: Array) -> list[int]:
    """Return a set of columns in which each follows from the others. They must come with the most varied last.

    The search starts from as many of the first columns as leave some rows equal.
    """
    generator = np.random.default_rng(0)
    hashes = [generator.integers(1 << 63, size=each.max() + 1, dtype=np.uint64)[each] for each in columns]
    total, chosen = np.zeros(len(units), np.uint64), set[int]()
    varying = [index for index, column in enumerate(columns) if column.max() > 1]
    for index in varying:
        if len(_pairs(total + hashes[index], units)[0]) >= _FEWEST_PAIRS:
            total += hashes[index]
            chosen.add(index)
    for _ in range(_ROUNDS):
        before = set(chosen)
        for index in reversed(varying):
            others = total - hashes[index] if index in chosen else total
            if _follows(columns[index], *_pairs(others, units)):
                total, chosen = others + hashes[index], chosen | {index}
            else:
                total, chosen = others, chosen - {index}
        if chosen == before or not chosen:
            break
    return sorted(chosen)


def _pairs(keys: Array, units: Array) -> tuple[Array, Array]:
    """Return each row with the next one that has its key, if that is of another unit."""
    order = np.argsort(keys, kind="stable")
    are_pairs = (np.diff(keys[order]) == 0) & (np.diff(units[order]) != 0)
    return order[:-1][are_pairs], order[1:][are_pairs]


def _follows(column: Array, rows: Array, others: Array) -> bool:
    """Return whether the pairs' agreement in the column is nearer to certainty than to chance."""
    by_chance = np.square(np.bincount(column) / len(column)).sum()
    return bool((column[rows] == column[others]).sum() > len(rows) * (1 + by_chance) / 2)


def _in_order(variables: Sequence[Variable]) -> Variable:
    """Return each row's place among the combined values, sorted so that neighbours are alike."""
    order = np.lexsort([each.values for each in reversed(variables)])
    places = np.empty(len(order))
    places[order] = numbered(equal_in(variables, len(order))[order])
    return Variable("", places)
