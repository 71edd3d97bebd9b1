"""Columns that give the target away, as a copy of it does, or a number that was given out after sorting by it."""

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable
from pbb_cli.data.independence.rows import Rows, differences, numbered

_MOST_UNITS = 5000
_FEWEST_OTHERS = 10  # outside the commonest class; fewer could agree by chance
_VALUES_PER_CLASS = 5  # a column with more is rather a measurement that the class follows from
_SLIPS = 0.02  # as a share of the errors of always guessing the commonest class
_SAME_ORDER = 0.999
_GAP = 20  # usual steps. A longer one lies between two batches of serial numbers.
_EVEN = 0.05  # how far the quantiles of serial numbers may lie from those of a uniform distribution


def find_leaks(rows: Rows) -> dict[str, str]:
    """Return the evidence against each input that gives the target away.

    Only the first row of each unit is used, since the rows of a group may share everything.
    """
    chosen = np.unique(rows.units, return_index=True)[1][:_MOST_UNITS]
    labels, positions = rows.labels[chosen], rows.positions[chosen]
    found = {}
    for variable in (each.take(chosen) for each in rows.inputs):
        if rows.has_classes:
            evidence = _decides(variable, numbered(labels)) or _numbers_the_classes(variable, labels)
        else:
            evidence = _has_the_same_order(variable, labels)
        if evidence := evidence or _numbers_the_rows(variable, labels, positions):
            found[variable.name] = evidence
    return found


def _decides(variable: Variable, classes: Array) -> str | None:
    """Return the evidence if each of a few values goes with one class.

    Of a column with many values, only its gaps and its commonest value count.
    """
    keys, counts = numbered(variable.values) + 1, np.bincount(classes)
    if keys.max() > _VALUES_PER_CLASS * len(counts):
        keys = np.where(keys == 0, 2, keys == np.bincount(keys)[1:].argmax() + 1)
    others = keys[classes != counts.argmax()]
    if len(others) - len(np.unique(others)) < _FEWEST_OTHERS:
        return None
    pairs, sizes = np.unique(keys * len(counts) + classes, return_counts=True)
    right = np.maximum.reduceat(sizes, np.flatnonzero(np.diff(pairs // len(counts), prepend=-1))).sum()
    if len(keys) - right > _SLIPS * len(others):
        return None
    return f"it alone gives the label of {right:,} of {len(keys):,} rows"


def _is_serial(variable: Variable) -> bool:
    """Return whether the column holds whole numbers that never repeat, and are spread evenly but for some gaps."""
    values = np.sort(variable.values).astype(np.float64)
    steps = np.diff(values)
    if variable.kind != "number" or not ((steps > 0) & (steps % 1 == 0)).all():
        return False
    spans = np.append(0, steps.clip(0, _GAP * np.median(steps) if len(steps) else 1).cumsum())
    distances = spans / max(1, spans[-1]) - np.linspace(0, 1, len(values))
    return bool(np.abs(distances).max() < _EVEN + 1 / np.sqrt(len(values)))


def _changes(variable: Variable, labels: Array) -> tuple[float, float]:
    """Return how much the label changes along the column's order, and how much along a random one."""
    order = np.argsort(variable.values, kind="stable")[: np.count_nonzero(~np.isnan(variable.values))]
    shuffled = np.sort(order)
    along, by_chance = (float(differences(labels, each[1:], each[:-1]).sum()) for each in (order, shuffled))
    return along, by_chance


def _numbers_the_classes(variable: Variable, labels: Array) -> str | None:
    """Return the evidence if each class has its own range of ids or dates, as when they were collected one by one."""
    are_ids = variable.kind == "number" and _is_serial(variable.take(labels == labels[0]))
    if not (are_ids or variable.kind == "date"):
        return None
    if are_ids and not all(_is_serial(variable.take(labels == label)) for label in np.unique(labels)):
        return None
    (along, by_chance), borders = _changes(variable, labels), len(np.unique(labels)) - 1
    if by_chance < 2 * (_FEWEST_OTHERS + borders) or along > borders + _SLIPS * by_chance:
        return None
    what = "whole numbers, which never repeat," if are_ids else "dates"
    return f"in the order of its {what} the label changes {along:,.0f} time(s) in {len(labels):,} rows"


def _numbers_the_rows(variable: Variable, labels: Array, positions: Array) -> str | None:
    """Return the evidence if serial numbers follow the file's rows, and the file's order tells much of the label."""
    steps = np.diff(variable.values[np.argsort(positions)])
    follows_the_rows = (steps > 0).all() or (steps < 0).all()
    if len(labels) <= _FEWEST_OTHERS or not (follows_the_rows and _is_serial(variable)):
        return None
    along, by_chance = _changes(variable, labels)
    if along > by_chance - 4 * np.sqrt(by_chance):
        return None
    return (
        f"it holds whole numbers that follow the file's rows, and the label changes {1 - along / by_chance:.0%} less "
        "from one to the next than by chance"
    )


def _has_the_same_order(variable: Variable, targets: Array) -> str | None:
    """Return the evidence if the column ranks the rows as the target does, or in reverse, as its logarithm would."""
    import pandas as pd

    ranks = pd.DataFrame({"values": variable.values, "targets": targets}).dropna().rank()
    are_few = len(ranks) < max(_FEWEST_OTHERS, len(targets) / 2)
    if variable.kind == "text" or are_few or ranks.nunique().min() < 2:
        return None
    correlation = float(np.corrcoef(ranks.T)[0, 1])
    evidence = f"its rank correlation with the target is {correlation:.4f}"
    return evidence if abs(correlation) > _SAME_ORDER else None
