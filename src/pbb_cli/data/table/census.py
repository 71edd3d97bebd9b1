"""Which lines of a training file are examples (V11).

`layout` guesses from a file's first rows that a line is a title, a header, a note or the like. Those guesses
depend on the order of the rows. So each line that they set aside is judged again here, by its label and by
counts over the whole file, which no order changes. A line with a label that any other line has is an example.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbb_cli.data.labels import MAX_CLASSES
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table.layout import TOTAL, Line
from pbb_cli.data.table.table import Table

_MOST_STRAYS = 10  # beyond this many, lines that each have a label of their own are rare classes
_MOSTLY = 0.9


class Census:
    """What a whole table holds. `no_label` lists the words that stand for a missing label."""

    def __init__(self, table: Table, target: int, no_label: Sequence[str], declared: Sequence[str]) -> None:
        self._table, self._target, self._no_label = table, target, no_label
        self._numbers = functools.cache(self._measure_numbers)
        self._as_label = functools.cache(self._spell_label)
        self._labels = labels = convert.words(table.columns[target], no_label)
        counted = pc.value_counts(labels)
        self._in_table = Counter(dict(zip(*(part.to_pylist() for part in counted.flatten()), strict=True)))
        self._in_table.update(dict.fromkeys(declared, 2))
        del self._in_table[""]
        aside = [line for line in table.aside if not self._is_above_header(line)]
        self._counts = self._in_table + Counter(self._label(line.cells) for line in aside)

        lines = [self._own_cells(line.cells) for line in aside if len(line.cells) >= table.width]
        once = [label for label in self._in_table if self._counts[label] == 1]
        if len(once) <= MAX_CLASSES:  # a target with more is refused
            rows = pc.is_in(labels, pa.array(once, pa.string()))
            taken = (
                convert.as_text(column.filter(rows)).fill_null("").to_pylist() for column in table.columns
            )
            lines += map(list, zip(*taken, strict=True))
        kinds = {self._as_label(cells[target]): self._kind_of_stray(cells) for cells in lines}
        strays = {label: kind for label, kind in kinds.items() if kind and self._counts[label] == 1}
        # By the one cell that each has in the target column.
        self.strays: dict[str, str] = strays if len(strays) <= _MOST_STRAYS else {}

    def stray_rows(self) -> dict[int, str]:
        """What each of the table's own rows is that is no example."""
        rows = {pc.index(self._labels, label).as_py(): kind for label, kind in self.strays.items()}
        return {row: kind for row, kind in rows.items() if row >= 0}

    def is_example(self, cells: Sequence[str]) -> bool:
        """Of a line's cells as the file has them, if the line is not above a header."""
        label = self._label(cells)
        if len(cells) >= self._table.width:
            return bool(label) and label not in self.strays
        return self._recurs(label) and not re.match(r"#+(\s|$)", cells[0])

    def missed_examples(self) -> list[Line]:
        return [
            line
            for line in self._table.aside
            if not self._is_above_header(line) and self.is_example(line.cells)
        ]

    def examples_above_header(self) -> list[Line]:
        """A title may hold anything, so only a line that is just like a row counts."""
        return [
            line
            for line in self._table.aside
            if self._is_above_header(line)
            and self._label(line.cells) in self._in_table
            and len(line.cells) >= self._table.width
            and not self._words_for_numbers(self._own_cells(line.cells))
        ]

    def swallowed_example(self) -> int | None:
        """The line at which a stray quote makes one row of several."""
        for number, parts in self._table.joined.items():
            if (
                sum(len(part) == self._table.width and self._label(part) in self._in_table for part in parts)
                > 1
            ):
                return number
        return None

    def has_a_common_label(self, line: Line) -> bool:
        return self._recurs(self._label(line.cells))

    def header_has_a_label(self) -> bool:
        return self._label(self._table.header) in self._in_table

    def header_is_an_example(self) -> bool:
        cells, label = self._own_cells(self._table.header), self._label(self._table.header)
        if not label:
            return False
        recurs = self.header_has_a_label()
        filled = {index: cell for index, cell in self._filled(cells).items() if index != self._target}
        are_distinct = len(set(filled.values())) == len(filled)
        # Files that were joined repeat their header, but far apart.
        if (repeats := self._table.dropped.get("repeated_header", 0)) and (
            recurs or not are_distinct or repeats > max(3, len(self._table) / 20)
        ):
            return True
        numbers = {index: cell for index, cell in filled.items() if convert.looks_numeric(cell)}
        if self._is_series(numbers | ({self._target: label} if recurs else {}), is_new=not recurs):
            return False
        fitting = sum(index in numbers or self._occurs(index, cell) for index, cell in filled.items())
        names = sum(
            index not in numbers and not self._occurs(index, cell) and not self._is_free_text(index)
            for index, cell in filled.items()
        )
        if recurs:  # a column may be called after one of its classes, as y is after y and n
            has_gaps = len(filled) < len(cells) - 2  # beyond the index, which pandas leaves unnamed
            return bool(fitting) or not names or not are_distinct or has_gaps
        return not filled or (fitting > 0 and names <= fitting)

    def _is_series(self, cells: dict[int, str], *, is_new: bool) -> bool:
        """Whether numbers are names, as years, wavelengths and the positions that pandas writes are."""
        values = convert.numbers(pa.array(cells.values(), pa.string()), (), ".")
        if not len(values) or np.isnan(values).any():
            return False
        if all(self._is_far(index, value) for index, value in zip(cells, values, strict=True)):
            return True
        steps = np.diff(values)
        if len(steps) == 0 or steps[0] <= 0 or not np.allclose(steps, steps[0] if len(steps) > 1 else 1):
            return False
        return (is_new and values[0] == 0) or not all(self._occurs(*item) for item in cells.items())

    def _kind_of_stray(self, cells: Sequence[str]) -> str | None:
        """What a line is, if not an example, given that no other line has its label."""
        filled, label = self._filled(cells), self._as_label(cells[self._target])
        if not label or not filled:
            return None
        first, word = next(iter(filled.items()))
        is_wordless = not any(map(str.isalpha, label))
        if TOTAL.fullmatch(word) and (first == self._target or is_wordless) and self._count(first, word) <= 1:
            return "totals"
        if list(filled) == [0] and self._is_unlike_a_class(label):
            return "note"
        if not any(map(convert.looks_numeric, filled.values())) and self._words_for_numbers(cells) > 1:
            return "units"
        return None

    def _is_unlike_a_class(self, text: str) -> bool:
        classes = [label for label, count in self._counts.items() if label and count > 1]
        if all(map(convert.looks_numeric, classes)):
            return not convert.looks_numeric(text)
        return text.startswith("#") or len(text.split()) > max(len(label.split()) for label in classes)

    def _is_above_header(self, line: Line) -> bool:
        return line.kind == "skipped" or (line.kind == "title" and self._table.has_header)

    def _own_cells(self, cells: Sequence[str]) -> list[str]:
        """Those in the table's columns."""
        return [
            cells[position].strip() if position < len(cells) else "" for position in self._table.positions
        ]

    def _label(self, cells: Sequence[str]) -> str:
        """A short line may have lost its empty cells, or have another separator."""
        if len(cells) == 1 and len(parts := re.split(r"[,;|\s]+", cells[0].strip())) == self._table.width:
            cells = parts
        position = self._table.positions[self._target]
        is_last = self._target == len(self._table.positions) - 1
        if position >= len(cells) and not (cells and (is_last or len(cells) == 1)):
            return ""
        return self._as_label(cells[min(position, len(cells) - 1)])

    def _spell_label(self, cell: str) -> str:
        return convert.words(pa.array([cell], pa.string()), self._no_label)[0].as_py()

    def _recurs(self, label: str) -> bool:
        return label in self._in_table or (self._counts[label] > 2 and any(map(str.isalnum, label)))

    @staticmethod
    def _filled(cells: Sequence[str]) -> dict[int, str]:
        return {
            index: cell.strip() for index, cell in enumerate(cells) if cell.strip() not in convert.MISSING
        }

    def _words_for_numbers(self, cells: Sequence[str]) -> int:
        return sum(
            not convert.looks_numeric(cell) and self._is_numeric(index)
            for index, cell in self._filled(cells).items()
        )

    def _count(self, index: int, cell: str) -> int:
        text = convert.words(self._table.columns[index], ())
        return pc.sum(pc.equal(text, convert.words(pa.array([cell]), ())[0]), min_count=0).as_py()

    def _occurs(self, index: int, cell: str) -> bool:
        return self._count(index, cell) > 0

    def _is_far(self, index: int, value: float) -> bool:
        low, high, _ = self._numbers(index)
        return not 2 * low - high <= value <= 2 * high - low

    def _is_numeric(self, index: int) -> bool:
        return self._numbers(index)[2] >= _MOSTLY

    def _is_free_text(self, index: int) -> bool:
        column = self._table.columns[index]
        return not self._is_numeric(index) and len(pc.unique(column)) > len(column) / 2

    def _measure_numbers(self, index: int) -> tuple[float, float, float]:
        """The least and the greatest, and their share of the column's cells."""
        column = self._table.columns[index]
        values = convert.numbers(column, convert.MISSING, ".")
        values = values[~np.isnan(values)]
        if not len(values):
            return np.nan, np.nan, 0.0
        return values.min(), values.max(), len(values) / convert.is_present(column, convert.MISSING).sum()
