"""Which lines of a training file are examples (V11).

`layout` guesses from a file's first rows that a line is a title, a header, a note or the like. Those guesses
depend on the order of the rows. So each line that they set aside is judged again here, by its label and by
counts over the whole file, which no order changes. A line with a label that any other line has is an example.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbb_cli.data.labels import MAX_CLASSES
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table.layout import TOTAL, Line
from pbb_cli.data.table.table import Table

_MOST_STRAYS = 10  # beyond this many, lines that each have a label of their own are rare classes
_MOSTLY = 0.9
_NAMES_OF_TARGETS = ("y", "label", "class", "target", "outcome", "result", "category")


@dataclass(frozen=True)
class Header:
    is_example: bool
    is_doubtful: bool = False


class Census:
    """What a whole table holds. `no_label` lists the words that stand for a missing label."""

    def __init__(self, table: Table, target: int, no_label: Sequence[str], declared: Sequence[str]) -> None:
        self._table, self._target, self._no_label = table, target, no_label
        self._numbers = functools.cache(self._measure_numbers)
        self._as_label = functools.cache(self._spell_label)
        self._count = functools.cache(self._count_cell)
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
        return self._recurs(label, cells) and not re.match(r"#+(\s|$)", cells[0])

    def missed_examples(self) -> list[Line]:
        return [
            line
            for line in self._table.aside
            if not self._is_above_header(line) and self.is_example(line.cells) and not self._is_a_count(line)
        ]

    def examples_above_header(self) -> list[Line]:
        """A title may hold anything, so a line counts only if it is just like a row, or has company."""
        lines = self._labelled_above_header()
        counts = Counter(self._label(line.cells) for line in lines)
        # Titles stand in the first column, so it is no surprise that they have a cell there.
        is_first = self._table.positions[self._target] == self._table.positions[0]

        def is_example(cells: Sequence[str]) -> bool:
            label = self._label(cells)
            if label in self._in_table:
                return counts[label] > 1 or not self._misfits(self._own_cells(cells))
            if is_first and self._is_unlike_a_class(label):
                return False
            is_shared = counts[label] > 1 and any(map(str.isalnum, label))
            return is_shared or (len(lines) > _MOST_STRAYS and not is_first)

        return [line for line in lines if is_example(line.cells)]

    def doubtful_titles(self) -> list[Line]:
        """They hold a class, but are otherwise unlike a row."""
        lines = [*self._labelled_above_header(), *filter(self._is_a_count, self._table.aside)]
        return [line for line in lines if line.kind == "title" and self._label(line.cells) in self._in_table]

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
        return self._recurs(self._label(line.cells), line.cells)

    def judge_header(self) -> Header:
        """Whether the row that was taken for a header is one."""
        cells, label = self._own_cells(self._table.header), self._label(self._table.header)
        if not label:
            return Header(is_example=False)
        above = {self._label(line.cells) for line in self.examples_above_header() if line.kind == "title"}
        recurs = label in self._in_table or label in above
        filled = {index: cell for index, cell in self._filled(cells).items() if index != self._target}
        are_distinct = len(set(filled.values())) == len(filled)
        copies = self._table.header_copies
        if copies and (recurs or not are_distinct):
            return Header(is_example=True)
        if not recurs and self._names_a_target(label):
            return Header(is_example=False)
        if len(copies) > max(3, len(self._table) / 20):
            # Files that were joined repeat their header too, but with rows in between.
            return Header(is_example=bool((np.diff([-1, *copies]) == 1).any()), is_doubtful=True)

        numbers = {index: cell for index, cell in filled.items() if convert.looks_numeric(cell)}
        if self._is_series(numbers | ({self._target: label} if recurs else {}), is_new=not recurs):
            return Header(is_example=False, is_doubtful=recurs)
        fitting = sum(index in numbers or self._occurs(index, cell) for index, cell in filled.items())
        names = len(self._misfits(cells) - numbers.keys())
        if not recurs:
            is_example = not filled or (fitting > 0 and not names)
            return Header(is_example, is_doubtful=is_example)
        # A column may be called after one of its classes, as y is after y and n.
        has_gaps = len(filled) < len(cells) - 2  # beyond the index, which pandas leaves unnamed
        if not names or not are_distinct or has_gaps or (fitting and label in above):
            return Header(is_example=True)
        return Header(is_example=fitting >= names, is_doubtful=True)

    def _names_a_target(self, label: str) -> bool:
        return label.casefold() in _NAMES_OF_TARGETS or (
            self._is_numeric(self._target) and not convert.looks_numeric(label)
        )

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
        classes = [label for label in self._in_table if self._counts[label] > 1]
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
        parts = re.split(r"[,;|\s]+", cells[0].strip()) if len(cells) == 1 else []
        if len(parts) == self._table.width and not self._misfits(self._own_cells(parts)):
            cells = parts
        position = self._table.positions[self._target]
        is_last = self._target == len(self._table.positions) - 1
        if position >= len(cells) and not (cells and (is_last or len(cells) == 1)):
            return ""
        return self._as_label(cells[min(position, len(cells) - 1)])

    def _spell_label(self, cell: str) -> str:
        return convert.words(pa.array([cell], pa.string()), self._no_label)[0].as_py()

    def _recurs(self, label: str, cells: Sequence[str]) -> bool:
        """A whole class may have been set aside. Lines that part a file's sections recur too, and are none."""
        if label in self._in_table:
            return True
        if len(cells) < self._table.width:
            may_be_a_label = self._target == 0 or self._table.is_spaced
            if not may_be_a_label or self._is_unlike_a_class(label):
                return False
        return self._counts[label] > 2 and any(map(str.isalnum, label))

    def _labelled_above_header(self) -> list[Line]:
        return [
            line
            for line in self._table.aside
            if self._is_above_header(line)
            and len(line.cells) >= self._table.width
            and self._label(line.cells)
        ]

    def _is_a_count(self, line: Line) -> bool:
        """Some files begin with the number of their rows or classes, which may happen to be a label."""
        return (
            line.kind == "title"
            and len(line.cells) == 1
            and line.cells[0].strip().isdigit()
            and sum(other.kind == "title" for other in self._table.aside) == 1
        )

    def _misfits(self, cells: Sequence[str]) -> set[int]:
        """The features whose cell is unlike the others of its column."""
        return {
            index
            for index, cell in self._filled(cells).items()
            if index != self._target
            and not (self._is_numeric(index) and convert.looks_numeric(cell))
            and not self._occurs(index, cell)
            and not self._is_free_text(index)
        }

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

    def _count_cell(self, index: int, cell: str) -> int:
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
