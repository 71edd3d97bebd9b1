"""Copies of a row, as a join or oversampling leaves them.

Independent rows are often equal too, where the columns have few values. The tests ask whether chance explains that.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pbb_cli.data.fingerprints import fingerprints_of_inputs
from pbb_cli.data.signs.near_copies import with_near_copies
from pbb_cli.data.signs.owners import share_their_labels
from pbb_cli.data.signs.rows import Array, Rows, equal_in, numbered, units_per_key
from pbb_cli.data.variables import Variable

_FEWEST_REPEATED, _LEAST_SHARE = 10, 0.01  # of a class's distinct rows
# Fewer rows are enough, if their copies fill this much of a class.
_FEWEST_OVERSAMPLED, _OVERSAMPLED_SHARE = 3, 0.2
_FEWEST_FOR_A_FACTOR = 20
_DEVIATIONS = 3.0
_MOST_WITH_OTHER_LABELS = 0.1
_COMMON_CASE = 20  # rows, and `_LEAST_SHARE` of all
_SAMPLE, _SAME_ORDER = 1000, 0.999


def equal_inputs(rows: Rows) -> Array:
    """Return a number for each row, which only rows with equal inputs share."""
    if rows.images is not None:
        return numbered(fingerprints_of_inputs(rows.images))
    return equal_in(rows.inputs, len(rows))


def count_copies(rows: Rows, equal: Array) -> int:
    """Return how many rows repeat one of another unit, or 0 if chance may explain them all."""
    counts = units_per_key(equal, rows.units)
    if (counts > 1).sum() < _FEWEST_OVERSAMPLED:
        return 0
    with_labels = units_per_key(numbered(equal * len(rows) + numbered(rows.labels)), rows.units)
    inputs = _without_redundant(rows.inputs)
    are_copies = (
        _repeat_too_evenly(counts)
        or _repeat_too_evenly(with_labels)
        or _repeat_in_isolation(rows, inputs, equal, counts)
        or (len(inputs) == 1 and share_their_labels(rows, inputs[0]))
    )
    return int((counts - 1).sum()) if are_copies else 0


def _without_redundant(variables: Sequence[Variable]) -> list[Variable]:
    """Leaves out a column that only says what an earlier one does, as inches do after centimetres."""
    ranks = pd.DataFrame(dict(enumerate(each.values[:_SAMPLE] for each in variables))).rank(na_option="top")
    scaled = ((ranks - ranks.mean()) / ranks.std(ddof=0)).fillna(0).to_numpy()
    is_redundant = np.tril(np.abs(scaled.T @ scaled) > _SAME_ORDER * len(scaled), -1).any(1)
    return list(itertools.compress(variables, ~is_redundant))


def _repeat_too_evenly(counts: Array) -> bool:
    """Among independent draws, each row's count is about Poisson, with a mean of its own.

    So if f(k) rows occur k times, then f(k)² is at most about f(k − 1)·f(k + 1)·(k + 1)/k. Nor have the counts a
    common factor. The square root of a Poisson count has a deviation of a half.
    """
    if len(counts) >= _FEWEST_FOR_A_FACTOR and np.gcd.reduce(counts) > 1:
        return True
    roots = np.sqrt(np.append(np.bincount(counts), 0) + 0.375)
    low, high = (roots - _DEVIATIONS / 2).clip(0) ** 2, (roots + _DEVIATIONS / 2) ** 2
    times = np.arange(2, len(roots) - 1)
    return bool((low[times] ** 2 > high[times - 1] * high[times + 1] * (times + 1) / times).any())


def _repeat_in_isolation(rows: Rows, inputs: Sequence[Variable], equal: Array, counts: Array) -> bool:
    """If rows are equal by chance, many more are equal in only half of their columns.

    Each class is judged apart, since a rare one may have been oversampled.
    """
    firsts, is_suspect = np.unique(equal, return_index=True)[1], counts > 1
    if rows.images is None:
        distinct = [variable.take(firsts) for variable in inputs]
        distinct.sort(key=lambda variable: len(np.unique(variable.values[:1000])))
        for half in (equal_in(distinct[start::2], len(firsts)) for start in (0, 1)):
            is_suspect &= np.bincount(half)[half] == 1
    classes = rows.classes[firsts]
    suspects, their_copies = (
        np.bincount(classes, weights) for weights in (is_suspect, is_suspect * (counts - 1))
    )
    are_many = suspects >= np.maximum(_FEWEST_REPEATED, _LEAST_SHARE * np.bincount(classes))
    fill_a_class = their_copies >= np.maximum(
        _FEWEST_REPEATED, _OVERSAMPLED_SHARE * np.bincount(classes, counts)
    )
    in_all = suspects.sum() >= max(_FEWEST_REPEATED, _LEAST_SHARE * len(counts))
    return bool(in_all or (are_many | (fill_a_class & (suspects >= _FEWEST_OVERSAMPLED))).any())


def count_equal_with_other_labels(rows: Rows, equal: Array) -> int:
    """Return how many rows have inputs that also occur with another label, or 0 if they are few.

    Such rows are equal by chance. To merge them would give a common case no more weight than a rare one.
    """
    sizes = np.bincount(equal)[units_per_key(equal, numbered(rows.labels)) > 1]
    has_common_case = sizes.max(initial=0) >= max(_COMMON_CASE, _LEAST_SHARE * len(rows))
    return int(sizes.sum()) if has_common_case or sizes.sum() > _MOST_WITH_OTHER_LABELS * len(rows) else 0


def merged_units(rows: Rows) -> Array:
    """Return the units in which each row is joined by its copies and near-copies."""
    equal = equal_inputs(rows)
    return with_near_copies(rows.joining(equal), equal)
