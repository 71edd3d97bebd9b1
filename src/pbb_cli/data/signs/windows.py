"""Windows that slide along one series, so that a row's values come again in another row, one column further left."""

import numpy as np

from pbb_cli.data.signs.points import MOST_POINTS, measurements_of
from pbb_cli.data.signs.rows import Array, Rows, equal_in
from pbb_cli.data.variables import Variable

_WIDTH = 4


def share_in_windows(rows: Rows) -> float:
    """Return the share of the rows that overlap one of another unit, beyond those that do so in reverse, by chance."""
    columns = [each.variable.values[:MOST_POINTS] for each in measurements_of(rows)]
    if len(columns) < _WIDTH:
        return 0.0
    units, middle = rows.units[:MOST_POINTS], (len(columns) - _WIDTH) // 2

    def share_found(sought: list[Array], among: list[Array]) -> float:
        both = [Variable("", np.concatenate(pair)) for pair in zip(among, sought, strict=True)]
        held, wanted = np.split(equal_in(both, 2 * len(units)), 2)
        holder = np.full(2 * len(units), -1)
        holder[held] = units
        return float(((holder[wanted] >= 0) & (holder[wanted] != units)).mean())

    parts = (columns[start : start + _WIDTH] for start in {0, middle, len(columns) - _WIDTH})
    return max(share_found(part[1:], part[:-1]) - share_found(part[:0:-1], part[:-1]) for part in parts)
