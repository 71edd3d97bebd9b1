"""Copies of a row, as a join or oversampling leaves them, and near-copies, as augmentation leaves them.

Independent rows are often equal too, where the columns have few values. The tests ask whether chance explains that.

The distance from a row to a neighbour is taken as a share of that to its 40th, which is an ordinary neighbour. In d
dimensions, the chance that this share is below t for any of the 40 is about 40·tᵈ. So the fewer dimensions the rows
fill, the nearer a near-copy must be.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable, fingerprints_of_inputs
from pbb_cli.data.independence import passages, texts
from pbb_cli.data.independence.owners import share_their_labels
from pbb_cli.data.independence.rows import (
    MOST_POINTS,
    QUERIES,
    Rows,
    differences,
    equal_in,
    first_rows,
    linked,
    measurements_of,
    numbered,
    points_of,
    squared_distances,
    units_per_key,
)

_FEWEST_REPEATED, _LEAST_SHARE = 10, 0.01  # of a class's distinct rows
# Fewer rows are enough, if their copies fill this much of a class.
_FEWEST_OVERSAMPLED, _OVERSAMPLED_SHARE = 3, 0.2
_FEWEST_FOR_A_FACTOR = 20
_DEVIATIONS = 3.0
_MOST_WITH_OTHER_LABELS = 0.1
_COMMON_CASE = 20  # rows, and `_LEAST_SHARE` of all
_SAMPLE, _SAME_ORDER = 1000, 0.999
_ORDINARY_RANK, _LOWEST_RANK = 40, 5
_FEWEST_MEASUREMENTS = 3
_CHANCE = 0.005  # that an independent row seems to have a near-copy
_NEAR_IMAGE, _NEAR_ROW, _FURTHEST = 0.3, 0.45, 0.85  # shares of the distance to an ordinary neighbour
_WIDENING, _USUAL_STEPS = 1.12, 2
_FEWEST_CASES = 10
_SOME_ROWS, _MOST_ROWS = 0.05, 0.5
# People who ask the same thing use nearly the same words, so a seventh of honest texts may seem to have a near-copy.
_NEAR_TEXT, _MANY_TEXTS, _MOST_OF_A_CLASS, _FEWEST_IN_A_CLASS = 0.55, 0.25, 0.7, 20


def equal_inputs(rows: Rows) -> Array:
    """Return a number for each row, in order of first appearance, which only rows with equal inputs share."""
    if rows.images is not None:
        return numbered(fingerprints_of_inputs(rows.images) if rows.prints is None else rows.prints)
    equal = equal_in(rows.inputs, len(rows))
    if rows.texts and len(rows.texts) == len(rows.inputs):
        return numbered(np.where(texts.are_short(rows), -1 - np.arange(len(rows)), equal))
    return equal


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
    """Return the columns without any that only repeats an earlier one, as inches do after centimetres."""
    import pandas as pd

    ranks = pd.DataFrame(dict(enumerate(each.values[:_SAMPLE] for each in variables))).rank(na_option="top")
    scaled = ((ranks - ranks.mean()) / ranks.std(ddof=0)).fillna(0).to_numpy()
    is_redundant = np.tril(np.abs(scaled.T @ scaled) > _SAME_ORDER * len(scaled), -1).any(1)
    return list(itertools.compress(variables, ~is_redundant))


def _repeat_too_evenly(counts: Array) -> bool:
    """Return whether the counts are too alike for independent draws, where each is Poisson with a mean of its own.

    If f(k) rows occur k times, then f(k)² is at most about f(k − 1)·f(k + 1)·(k + 1)/k. Nor have the counts a
    common factor. The square root of a Poisson count has a deviation of a half.
    """
    if len(counts) >= _FEWEST_FOR_A_FACTOR and np.gcd.reduce(counts) > 1:
        return True
    roots = np.sqrt(np.append(np.bincount(counts), 0) + 0.375)
    low, high = (roots - _DEVIATIONS / 2).clip(0) ** 2, (roots + _DEVIATIONS / 2) ** 2
    times = np.arange(2, len(roots) - 1)
    return bool((low[times] ** 2 > high[times - 1] * high[times + 1] * (times + 1) / times).any())


def _repeat_in_isolation(rows: Rows, inputs: Sequence[Variable], equal: Array, counts: Array) -> bool:
    """Return whether many repeated rows agree with no other row in half of their columns.

    If rows are equal by chance, many more are equal in half of their columns. Each class is judged apart,
    since a rare one may have been oversampled.
    """
    firsts, is_suspect = first_rows(equal), counts > 1
    if rows.images is None and not rows.texts:
        distinct = [variable.take(firsts) for variable in inputs]
        distinct.sort(key=lambda variable: len(np.unique(variable.values[:1000])))
        for half in (equal_in(distinct[start::2], len(firsts)) for start in (0, 1)):
            is_suspect &= np.bincount(half)[half] == 1
    classes = rows.classes[firsts]
    suspects, their_copies = np.bincount(classes, is_suspect), np.bincount(classes, is_suspect * (counts - 1))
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


@dataclass(frozen=True)
class _Neighbours:
    rows: Array  # the rows whose neighbours were sought
    nearest: Array  # for each of those, the other rows up to its ordinary neighbour, nearest first
    shares: Array  # each neighbour's distance, as a share of the ordinary neighbour's
    near: float  # the share below which a neighbour is a near-copy
    candidates: int

    def within(self, share: float) -> tuple[Array, Array]:
        """Return the pairs of a row and a neighbour that lies below this share."""
        index, place = np.nonzero(self.shares < share)
        return self.rows[index], self.nearest[index, place]

    def share_labels(self, labels: Array, chosen: Array, further: int) -> bool:
        """Return whether the chosen rows differ far less from their nearest neighbours than from those at `further`."""
        count, usual = (
            differences(labels, self.rows[chosen], self.nearest[chosen, place]).sum()
            for place in (0, further)
        )
        return bool(count < min(usual / 2, usual - _DEVIATIONS * math.sqrt(usual)))


def share_with_near_copies(rows: Rows, equal: Array) -> float:
    """Return the share of a sample's rows that have a near-copy in another unit, or 0 if they are few.

    A tight class looks just like one case with many copies, so there must be many more such cases than classes.
    Real measurements cluster in many ways, so near-copies in a table must be the rule, or else share their labels.
    """
    if not (found := _neighbours(rows, equal, QUERIES)):
        return 0.0
    copies = (found.shares < found.near).sum(1)
    share, cases = float((copies > 0).mean()), ((copies > 0) / (1 + copies)).mean() * found.candidates
    if share < _SOME_ROWS or cases < max(_FEWEST_CASES, 2 * (rows.classes.max() + 1)):
        return 0.0
    if rows.texts:
        classes = rows.classes[found.rows]
        sizes, with_copies = np.bincount(classes), np.bincount(classes, copies > 0)
        fill_a_class = (sizes >= _FEWEST_IN_A_CLASS) & (with_copies >= _MOST_OF_A_CLASS * sizes)
        return share if share >= _MANY_TEXTS or fill_a_class.any() else 0.0
    is_plain = share >= _MOST_ROWS or rows.images is not None
    return share if is_plain or found.share_labels(rows.labels, copies > 0, further=-1) else 0.0


def share_near_the_rest(rows: Rows, count: int) -> float:
    """Return the share of the first rows that have a near-copy among the rest, or 0 if the rest do so as often.

    Those first rows must be one unit, so that they are not each other's neighbours.
    """
    found = _neighbours(rows, np.arange(len(rows)), slice(count + QUERIES))
    if not found:
        return 0.0
    has_copy = np.asarray(((found.shares < found.near) & (found.nearest >= count)).any(1))
    is_first = found.rows < count
    if is_first.all() or not is_first.any():
        return 0.0
    share, usual = has_copy[is_first].mean(), has_copy[~is_first].mean()
    margin = _DEVIATIONS * math.sqrt(has_copy.mean() * (1 / is_first.sum() + 1 / (~is_first).sum()))
    return float(share) if share > usual + margin + _LEAST_SHARE else 0.0


def merged_units(rows: Rows) -> Array:
    """Return the units in which each row is joined by its copies and near-copies.

    In a table, near-copies must show as a sign first. Only the nearest ones show, so the reach widens in steps up to a
    lull in the joining, which comes after the copies have been joined and before the cases run together.
    """
    equal = equal_inputs(rows)
    rows = rows.joining(equal)
    units = passages.merged_units(rows)
    for view in rows.views if equal.max() < MOST_POINTS else ():
        units = _merged_in_view(replace(view, units=units), equal)
    return units


def _merged_in_view(rows: Rows, equal: Array) -> Array:
    shows = share_with_near_copies(rows, equal) > 0
    found = _neighbours(rows, equal, len(rows)) if shows or rows.images is not None else None
    if found is None:
        return rows.units
    steps = math.floor(math.log(_FURTHEST / found.near, _WIDENING)) if shows else 0
    tries = [linked(rows.units, *found.within(found.near * _WIDENING**step)) for step in range(steps + 1)]
    largest = 2 * max(_ORDINARY_RANK, np.bincount(tries[0]).max())  # beyond it, cases are running together
    tries[1:] = [units for units in tries[1:] if np.bincount(units).max() <= largest]
    joins = -np.diff([units.max() for units in tries])
    lulls = np.flatnonzero(joins < np.maximum.accumulate(joins) / 2)
    return tries[lulls[joins[lulls].argmin()] + 1] if len(lulls) else tries[min(len(tries) - 1, _USUAL_STEPS)]


def share_left_unmerged(rows: Rows, equal: Array) -> float:
    """Return the share of the rows that were merged with none, if they plainly have near-copies too, or else 0.

    Merging fails where near-copies lie hardly nearer than other cases do. Their labels then give them away.
    """
    share = share_with_near_copies(replace(rows, units=equal), equal)
    if not share or equal.max() >= MOST_POINTS:  # too many to merge
        return share and share_with_near_copies(rows, equal)
    if not (found := _neighbours(rows, equal, 4 * QUERIES)):
        return 0.0
    is_alone = units_per_key(rows.units, equal)[rows.units[found.rows]] == 1
    have_copies = found.share_labels(rows.labels, is_alone, further=found.nearest.shape[1] // 4)
    return float(is_alone.mean()) if have_copies else 0.0


def _neighbours(rows: Rows, equal: Array, queries: int | slice) -> _Neighbours | None:
    """Return the neighbours in other units of at most so many rows, or of these rows. Equal rows count once."""
    measurements = measurements_of(rows)
    if rows.images is None and not rows.texts and len(measurements) < _FEWEST_MEASUREMENTS:
        return None
    chosen = first_rows(equal)[:MOST_POINTS]
    if rows.texts and not len(chosen := texts.with_sentences(rows, chosen)):
        return None
    units = rows.units[chosen]
    rank = min(_ORDINARY_RANK, (len(chosen) - np.bincount(units).max()) // 4)
    if rank < _LOWEST_RANK:
        return None
    points, parts = texts.points_of(rows, chosen) if rows.texts else points_of(rows, chosen, measurements), []
    asked = queries if isinstance(queries, slice) else slice(None, None, math.ceil(len(chosen) / queries))
    turns = rows.images is not None
    for distances in squared_distances(points[asked], units[asked], points, units, turns=turns):
        nearest = np.argpartition(distances, 2 * rank)[:, : 2 * rank]
        squares = np.take_along_axis(distances, nearest, 1)
        order = np.lexsort((nearest, squares))
        parts.append([np.take_along_axis(each, order, 1) for each in (nearest, squares)])
    nearest, squares = (np.concatenate(part) for part in zip(*parts, strict=True))
    # Rounding the coordinates may have taken this much off.
    squares = squares.astype(np.float64) + points[0].size / 6
    ordinary = squares[:, rank - 1 : rank]
    dimension = 2 * math.log(2) / max(1e-9, float(np.median(np.log(squares[:, -1:] / ordinary))))
    usual = _NEAR_TEXT if rows.texts else _NEAR_ROW if rows.images is None else _NEAR_IMAGE
    near = min(usual, (_CHANCE / rank) ** (1 / dimension))
    shares = np.sqrt(squares[:, :rank] / ordinary)
    return _Neighbours(chosen[asked], chosen[nearest[:, :rank]], shares, near, len(chosen))
