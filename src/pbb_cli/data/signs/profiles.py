"""Columns that together say whose each row is, as a customer's details do in a table of orders with no id.

Rows that agree in all but one of those columns agree in that one too. Among independent rows, they seldom do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbb_cli.data.signs.owners import share_their_labels
from pbb_cli.data.signs.rows import Array, Rows, equal_in, numbered
from pbb_cli.data.variables import Variable

_MOST_ROWS, _MOST_COLUMNS = 20_000, 64
_FEWEST_PAIRS = 50
_ROUNDS = 3


@dataclass(frozen=True)
class Profile:
    names: list[str]
    keys: Array  # a number for each row's values in those columns


def find_profile(rows: Rows) -> Profile | None:
    """Return such columns, if rows that agree in them mostly share their label too."""
    inputs = rows.inputs[:: math.ceil(len(rows.inputs) / _MOST_COLUMNS) or 1]
    codes = [numbered(each.values[:_MOST_ROWS]) + 1 for each in inputs]
    by_variety = sorted(range(len(inputs)), key=lambda index: codes[index].max())
    chosen = _closed_set([codes[index] for index in by_variety], rows.units[:_MOST_ROWS])
    if len(chosen) < 2:
        return None
    variables = [inputs[by_variety[place]] for place in chosen]
    sample = rows.take(slice(_MOST_ROWS))
    if not share_their_labels(sample, _in_order([each.take(slice(_MOST_ROWS)) for each in variables])):
        return None
    return Profile([each.name for each in variables], equal_in(variables, len(rows)))


def _closed_set(columns: Sequence[Array], units: Array) -> list[int]:
    """The columns come with the most varied last. It starts from as many of the first as leave some rows equal."""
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
    """Pairs each row with the next one that has its key, if that is of another unit."""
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
