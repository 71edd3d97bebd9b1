"""Warns of a column that may give the target away. The certificate then holds only where that column is known."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.schema import TableSchema
from pbb_cli.errors import override

_MOST_UNITS = 5000
_FEWEST_REPEATS = 10  # outside the commonest class; fewer could agree by chance
_VALUES_PER_CLASS = 5  # a column with more is rather a measurement that the class follows from
_MOST_NAMED = 5


def warn_of_copies(
    inputs: NDArray[Any], labels: NDArray[Any], units: NDArray[Any], table: TableSchema, *, are_numbers: bool
) -> list[str]:
    """Only the first row of each unit is used, since the rows of a group may share everything."""
    rows = np.unique(units, return_index=True)[1][:_MOST_UNITS]
    gives_away = _has_the_same_order if are_numbers else _decides
    names = [
        column.name
        for index, column in enumerate(table.features)
        if gives_away(np.nan_to_num(inputs[rows, index], nan=-np.inf), labels[rows])
    ][:_MOST_NAMED]
    if not names:
        return []
    dropped = table.named("excluded")
    subject = f"Column {names[0]}" if len(names) == 1 else f"Each of the columns {', '.join(names)}"
    return [
        f"{subject} alone gives the target, as a copy of it would. If that is not known when the model is used, the "
        f"certificate says nothing of that use: set {override('dataset.drop', [*dropped, *names])}."
    ]


def warn_of_row_numbers(inputs: NDArray[Any], positions: NDArray[Any], table: TableSchema) -> list[str]:
    """Row numbers with gaps look just like the measurement that a file is sorted by, so they stay a feature."""
    rows, warnings = np.argsort(positions[:_MOST_UNITS]), []
    for index, column in enumerate(table.features):
        if column.kind != "number" or len(rows) <= _FEWEST_REPEATS:
            continue
        values = inputs[rows, index]
        steps = np.diff(values)
        is_sorted = (steps >= 0).all() or (steps <= 0).all()
        are_whole = not ((steps if column.offset else values) % 1).any()  # an offset may end in a half
        if is_sorted and are_whole and (steps != 0).mean() > 0.9:
            warnings.append(
                f"Column {column.name} holds whole numbers that follow the order of the file's rows. A measurement "
                "may do so, but a row number or an id can make the certificate too low. If it is one, set "
                f"{override('dataset.drop', [*table.named('excluded'), column.name])}."
            )
    return warnings[:_MOST_NAMED]


def _decides(values: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Whether each of a few values goes with one class."""
    distinct, firsts, positions = np.unique(values, return_index=True, return_inverse=True)
    classes, counts = np.unique(labels, return_counts=True)
    if len(distinct) > _VALUES_PER_CLASS * len(classes) or (labels[firsts][positions] != labels).any():
        return False
    others = values[labels != classes[counts.argmax()]]
    return len(others) - len(np.unique(others)) >= _FEWEST_REPEATS


def _has_the_same_order(values: NDArray[Any], targets: NDArray[Any]) -> bool:
    """Or the opposite one, as the target has in another unit, rounded, or as its logarithm."""
    from scipy.stats import rankdata  # slow to import, and only regression needs it

    if min(len(np.unique(values)), len(np.unique(targets))) < 2 or len(values) < _FEWEST_REPEATS:
        return False
    return bool(abs(np.corrcoef(rankdata(values), rankdata(targets))[0, 1]) > 0.999)
