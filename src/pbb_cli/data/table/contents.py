"""What each column of a whole table holds. No order of the rows changes any answer here."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbb_cli.data.table import cells as convert
from pbb_cli.data.table.table import Table


def filled(cells: Sequence[str]) -> dict[int, str]:
    """By their position, those that are not missing."""
    return {index: cell.strip() for index, cell in enumerate(cells) if cell.strip() not in convert.MISSING}


class Contents:
    """Columns are named by their index. Each is measured when it is first asked about."""

    def __init__(self, table: Table) -> None:
        self._columns = table.columns
        self._numbers = functools.cache(self._measure_numbers)
        self._words = functools.cache(self._count_words)

    def count(self, index: int, cell: str) -> int:
        words, counts = self._words(index)
        found = pc.index(words, convert.words(pa.array([cell]), ())[0]).as_py()
        return counts[found].as_py() if found >= 0 else 0

    def occurs(self, index: int, cell: str) -> bool:
        return self.count(index, cell) > 0

    def fits(self, index: int, cell: str) -> bool:
        """Whether the cell is like the others of its column."""
        if self.is_numeric(index):
            return convert.looks_numeric(cell) or self.occurs(index, cell)
        is_free_text = len(self._words(index)[0]) > len(self._columns[index]) / 2
        return is_free_text or self.occurs(index, cell)

    def is_numeric(self, index: int) -> bool:
        return self._numbers(index)[2] >= convert.MOSTLY

    def is_far(self, index: int, value: float) -> bool:
        low, high, _ = self._numbers(index)
        return not 2 * low - high <= value <= 2 * high - low

    def _count_words(self, index: int) -> list[convert.Cells]:
        """The distinct ones, and their counts."""
        return pc.value_counts(convert.words(self._columns[index], ())).flatten()

    def _measure_numbers(self, index: int) -> tuple[float, float, float]:
        """The least and the greatest, and their share of the column's cells."""
        column = self._columns[index]
        values = convert.numbers(column, convert.MISSING, ".")
        values = values[~np.isnan(values)]
        if not len(values):
            return np.nan, np.nan, 0.0
        return values.min(), values.max(), len(values) / convert.is_present(column, convert.MISSING).sum()
