"""Near-copies of an example, as augmentation or a repeated measurement leaves them.

The distance from a row to a neighbour is taken as a share of that to its 40th, which is an ordinary neighbour. In d
dimensions, the chance that this share is below t for any of the 40 is about 40·tᵈ. So the fewer dimensions the rows
fill, the nearer a near-copy must be.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pbb_cli.data.signs.points import MOST_POINTS, QUERIES, measurements_of, points_of, squared_distances
from pbb_cli.data.signs.rows import Array, Rows, differences, linked, units_per_key

_ORDINARY_RANK, _LOWEST_RANK = 40, 5
_FEWEST_MEASUREMENTS = 3
_CHANCE = 0.005  # that an independent row seems to have a near-copy
_NEAR_IMAGE, _NEAR_ROW, _FURTHEST = 0.3, 0.45, 0.85  # shares of the distance to an ordinary neighbour
_WIDENING, _USUAL_STEPS = 1.12, 2
_FEWEST_CASES = 10
_SOME_ROWS, _MOST_ROWS = 0.05, 0.5
_DEVIATIONS = 3.0


@dataclass(frozen=True)
class _Neighbours:
    rows: Array  # whose neighbours they are
    nearest: Array  # for each of those, the other rows up to its ordinary neighbour, nearest first
    shares: Array  # of the distance to that one
    near: float  # the share below which a neighbour is a near-copy
    candidates: int

    def within(self, share: float) -> tuple[Array, Array]:
        """Return the pairs of a row and a neighbour that lies below this share."""
        index, place = np.nonzero(self.shares < share)
        return self.rows[index], self.nearest[index, place]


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
    to_near, to_ordinary = (
        differences(rows.labels, found.rows[copies > 0], found.nearest[copies > 0, place]).sum()
        for place in (0, -1)
    )
    return (
        share if _is_far_less(to_near, to_ordinary) or share >= _MOST_ROWS or rows.images is not None else 0.0
    )


def with_near_copies(rows: Rows, equal: Array) -> Array:
    """Return the units in which each row is joined by its near-copies. In a table they must show as a sign first.

    Those that show are the nearest of their kind. So the reach widens in steps, up to a lull in the joining,
    which comes after the copies have been joined and before the cases run together.
    """
    if equal.max() >= MOST_POINTS:
        return rows.units
    shows = share_with_near_copies(rows, equal) > 0
    found = _neighbours(rows, equal, len(rows)) if shows or rows.images is not None else None
    if found is None:
        return rows.units
    steps = math.floor(math.log(_FURTHEST / found.near, _WIDENING)) if shows else 0
    tries = [linked(rows.units, *found.within(found.near * _WIDENING**step)) for step in range(steps + 1)]
    tries[1:] = [units for units in tries[1:] if np.bincount(units).max() <= _largest_case(tries[0])]
    joins = -np.diff([units.max() for units in tries])
    lulls = np.flatnonzero(joins < np.maximum.accumulate(joins) / 2)
    return tries[lulls[joins[lulls].argmin()] + 1] if len(lulls) else tries[min(len(tries) - 1, _USUAL_STEPS)]


def _largest_case(units: Array) -> float:
    """A larger unit shows that cases have begun to run together."""
    return max(2 * _ORDINARY_RANK, 2 * np.bincount(units).max())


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
    to_nearest, to_others = (
        differences(rows.labels, found.rows[is_alone], found.nearest[is_alone, place]).sum()
        for place in (0, found.nearest.shape[1] // 4)
    )
    return float(is_alone.mean()) if _is_far_less(to_nearest, to_others) else 0.0


def _is_far_less(count: float, usual: float) -> bool:
    return count < min(usual / 2, usual - _DEVIATIONS * math.sqrt(usual))


def _neighbours(rows: Rows, equal: Array, queries: int) -> _Neighbours | None:
    """Of at most so many rows, among those of other units. Equal rows have their own test, and count once."""
    measurements = measurements_of(rows)
    chosen = np.sort(np.unique(equal, return_index=True)[1])[:MOST_POINTS]
    units = rows.units[chosen]
    rank = min(_ORDINARY_RANK, (len(chosen) - np.bincount(units).max()) // 4)
    if rank < _LOWEST_RANK or (rows.images is None and len(measurements) < _FEWEST_MEASUREMENTS):
        return None
    points, parts = points_of(rows, chosen, measurements), []
    asked = slice(None, None, math.ceil(len(chosen) / queries))
    for distances in squared_distances(
        points[asked], units[asked], points, units, turns=rows.images is not None
    ):
        nearest = np.argpartition(distances, 2 * rank)[:, : 2 * rank]
        squares = np.take_along_axis(distances, nearest, 1)
        order = np.lexsort((nearest, squares))
        parts.append([np.take_along_axis(each, order, 1) for each in (nearest, squares)])
    nearest, squares = (np.concatenate(part) for part in zip(*parts, strict=True))
    # Rounding the coordinates may have taken this much off.
    squares = squares.astype(np.float64) + points[0].size / 6
    ordinary = squares[:, rank - 1 : rank]
    dimension = 2 * math.log(2) / max(1e-9, float(np.median(np.log(squares[:, -1:] / ordinary))))
    near = min(_NEAR_ROW if rows.images is None else _NEAR_IMAGE, (_CHANCE / rank) ** (1 / dimension))
    shares = np.sqrt(squares[:, :rank] / ordinary)
    return _Neighbours(chosen[asked], chosen[nearest[:, :rank]], shares, near, len(chosen))
