"""Reads a training file so that no guess about its layout can take an example out of the sample (V11).

`layout` guesses from a file's first rows that a line is a title, a header, a note or the like. Those guesses
depend on the order of the rows. So each line that they set aside is judged again here, by its label and by
counts over the whole file, which no order changes. A line with a label that any other line has is an example.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbb_cli.data.labels import MAX_CLASSES
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table import targets
from pbb_cli.data.table.files import read_table
from pbb_cli.data.table.layout import TOTAL, Expectation, Line
from pbb_cli.data.table.table import Table, list_some
from pbb_cli.errors import InputError, Notice, Sentence, say
from pbb_cli.settings.datasets import TableSettings

_FEW = 10  # lines; an ordinary file has no more notes, units and totals than this
_NAMES_OF_TARGETS = ("y", "label", "class", "target", "outcome", "result", "category")
_MOST_EMPTY_FILES, _MANY_COPIES = 2, 10
_STRAYS = "A line is a note, units or totals, and no example, if its cell in the target column is"


def filled(cells: Sequence[str]) -> dict[int, str]:
    """By their position, those that are not missing."""
    return {index: cell.strip() for index, cell in enumerate(cells) if cell.strip() not in convert.MISSING}


class Contents:
    """What each column of a whole table holds. A column is named by its index, and measured when first asked about."""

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


@dataclass(frozen=True)
class Swallowed:
    line: int
    is_certain: bool


def _is_comment(cells: Sequence[str]) -> bool:
    """Or a rule that is drawn across the file."""
    return bool(re.match(r"#+(\s|$)|[-=_]{3}", cells[0]))


class Census:
    """The labels of a whole file."""

    def __init__(self, table: Table, config: TableSettings) -> None:
        self.table, self.target, self.contents = table, table.target(config), Contents(table)
        self._are_numbers = config.regression  # few labels then recur, so any number counts as one
        no_label = targets.no_label(config)
        self._as_label = functools.cache(lambda cell: convert.words(pa.array([cell]), no_label)[0].as_py())
        self._labels = convert.words(table.columns[self.target], no_label)
        self._in_table = convert.tally(self._labels)
        self._in_table.update(dict.fromkeys(targets.declared_labels(config), 2))
        del self._in_table[""]
        kinds_above = ("skipped", "title") if table.has_header else ("skipped",)
        self._others = [line for line in table.aside if line.kind not in kinds_above]
        self._counts = self._in_table + Counter(self.label(line.cells) for line in self._others)
        self._above = [line for line in table.aside if line.kind in kinds_above and self._is_whole(line)]
        labels_above = (self.label(line.cells) for line in self._above if not _is_comment(line.cells))
        self._counts_above = Counter(filter(None, labels_above))
        self.strays = self._find_strays()

    def label(self, cells: Sequence[str]) -> str:
        """Of a line's cells as the file has them. A short line may have lost its empty cells."""
        cells = self._split_again(cells[0]) if len(cells) == 1 else cells
        position = self.table.positions[self.target]
        is_last = self.target == len(self.table.positions) - 1
        if position >= len(cells) and not (cells and (is_last or len(cells) == 1)):
            return ""
        return self._as_label(cells[min(position, len(cells) - 1)])

    def own_cells(self, cells: Sequence[str]) -> list[str]:
        """Those in the table's columns."""
        return [cells[position].strip() if position < len(cells) else "" for position in self.table.positions]

    def misfits(self, own_cells: Sequence[str]) -> set[int]:
        """The features whose cell is unlike the others of its column."""
        features = {index: cell for index, cell in filled(own_cells).items() if index != self.target}
        return {index for index, cell in features.items() if not self.contents.fits(index, cell)}

    def is_a_class(self, label: str) -> bool:
        return label in self._in_table or (self._are_numbers and convert.looks_numeric(label))

    def classes_above_header(self) -> set[str]:
        """Labels that several titles share, as they do if a class was sorted to the top."""
        if any(line.kind == "skipped" for line in self._above):
            return set()
        return {label for label, count in self._counts_above.items() if count > 1}

    def is_example(self, cells: Sequence[str]) -> bool:
        """Of a line that is not above a header."""
        label = self.label(cells)
        if len(cells) >= self.table.width:
            return bool(label) and label not in self.strays
        if _is_comment(cells) or not label:
            return False
        if self.is_a_class(label):
            return True
        # A whole class may have been set aside. But a lone word that recurs is more often a divider.
        is_one_cell = len(cells) == 1 == len(self._split_again(cells[0]))
        is_lone_word = is_one_cell and not convert.looks_numeric(label)
        may_stand_alone = self.target == 0 or self.table.is_spaced
        return self._counts[label] > _FEW and (may_stand_alone or not is_lone_word)

    def missed_examples(self) -> list[Line]:
        return [line for line in self._others if self.is_example(line.cells) and not self._is_a_count(line)]

    def examples_above_header(self) -> list[Line]:
        """A title may hold anything, so a line counts only if it is just like a row, or many share its label."""
        return [
            line
            for line in self._above
            if self._counts_above[label := self.label(line.cells)] > _FEW
            or (self.is_a_class(label) and not self.misfits(self.own_cells(line.cells)))
        ]

    def doubtful_lines(self) -> list[Line]:
        """Of those that stay aside, the ones that could be examples: all of them, if they are many."""
        labelled = (line for line in self.table.aside if self.label(line.cells))
        guessed = [line for line in labelled if line.kind != "skipped" and not _is_comment(line.cells)]
        counts = Counter(self.label(line.cells) for line in guessed)
        return [
            line
            for line in guessed
            if len(guessed) > _FEW or self.is_a_class(label := self.label(line.cells)) or counts[label] > 1
        ]

    def swallowed_example(self) -> Swallowed | None:
        """The row in which a quote, which may be a stray one, spans the most lines with a label."""
        counts = {
            number: sum(self.is_a_class(self.label(part)) for part in parts)
            for number, parts in self.table.joined.items()
        }
        number = max(counts, key=lambda number: counts[number], default=None)
        if number is None or counts[number] < 2:
            return None
        # Two columns may well be a text of a few lines, and its label.
        return Swallowed(number, is_certain=self.table.width > 2 or counts[number] > _FEW)

    def stray_rows(self) -> dict[int, str]:
        """What each of the table's own rows is that is no example."""
        rows = {pc.index(self._labels, label).as_py(): kind for label, kind in self.strays.items()}
        return {row: kind for row, kind in rows.items() if row >= 0}

    def _find_strays(self) -> dict[str, str]:
        """What each whole line is that is no example, by the cell that it alone has in the target column."""
        lines = [self.own_cells(line.cells) for line in self._others if self._is_whole(line)]
        once = [label for label in self._in_table if self._counts[label] == 1]
        if len(once) <= MAX_CLASSES:  # a target with more is refused
            rows = pc.is_in(self._labels, pa.array(once, pa.string()))
            taken = (convert.as_text(column.filter(rows)).fill_null("") for column in self.table.columns)
            lines += map(list, zip(*(cells.to_pylist() for cells in taken), strict=True))
        kinds = {self._as_label(cells[self.target]): self._kind_of_stray(cells) for cells in lines}
        strays = {label: kind for label, kind in kinds.items() if kind and self._counts[label] == 1}
        return strays if len(strays) <= _FEW else {}  # more of them are rare classes

    def _kind_of_stray(self, own_cells: Sequence[str]) -> str | None:
        """What a line is, if not an example, given that no other line has its label."""
        cells, label = filled(own_cells), self._as_label(own_cells[self.target])
        if not label or not cells:
            return None
        first, word = next(iter(cells.items()))
        may_be_a_sum = first == self.target or not any(map(str.isalpha, label))
        if TOTAL.fullmatch(word) and may_be_a_sum and self.contents.count(first, word) <= 1:
            return "totals"
        if list(cells) == [0] and self._is_unlike_a_class(label):
            return "note"
        has_numbers = any(map(convert.looks_numeric, cells.values()))
        return "units" if not has_numbers and sum(map(self.contents.is_numeric, cells)) > 1 else None

    def _is_unlike_a_class(self, text: str) -> bool:
        classes = [label for label, count in self._counts.items() if label and count > 1]
        if self._are_numbers or all(map(convert.looks_numeric, classes)):
            return not convert.looks_numeric(text)
        return text.startswith("#") or len(text.split()) > max(len(label.split()) for label in classes)

    def _is_whole(self, line: Line) -> bool:
        return len(line.cells) >= self.table.width

    def _is_a_count(self, line: Line) -> bool:
        """Some files begin with the number of their rows or classes, which may happen to be a label."""
        is_a_number = line.kind == "title" and len(line.cells) == 1 and line.cells[0].strip().isdigit()
        return is_a_number and self.table.left_out["title"] == 1

    def _split_again(self, line: str) -> list[str]:
        """A row may have another separator. But a sentence, such as "Page 1 of 1", has spaces too."""
        parts = re.split(r"[,;|\t]", line.strip())
        if len(parts) == self.table.width:
            return parts
        parts = re.split(r"[,;|\s]+", line.strip())
        if len(parts) == self.table.width and 2 * len(self.misfits(self.own_cells(parts))) < len(parts):
            return parts
        return [line]


@dataclass(frozen=True)
class Header:
    is_example: bool
    is_doubtful: bool = False


def judge_header(census: Census) -> Header:
    table, target, contents = census.table, census.target, census.contents
    cells, label = census.own_cells(table.header), census.label(table.header)
    if not label:
        return Header(is_example=False)
    is_a_class_above = label in census.classes_above_header()
    recurs = census.is_a_class(label) or is_a_class_above
    features = {index: cell for index, cell in filled(cells).items() if index != target}
    are_distinct = len(set(features.values())) == len(features)

    if copies := table.header_copies:
        if not are_distinct:
            return Header(is_example=True)
        # Files that were joined repeat their header too, but with rows in between.
        if recurs or (np.diff([-1, *copies]) == 1).sum() > _MOST_EMPTY_FILES:
            return Header(is_example=True, is_doubtful=True)
        if len(copies) > _MANY_COPIES:
            return Header(is_example=False, is_doubtful=True)
    is_word_above_numbers = contents.is_numeric(target) and not convert.looks_numeric(label)
    if not recurs and (label.casefold() in _NAMES_OF_TARGETS or is_word_above_numbers):
        return Header(is_example=False)

    numbers = {index: cell for index, cell in features.items() if convert.looks_numeric(cell)}
    if _is_series(numbers | ({target: label} if recurs else {}), contents, is_new=not recurs):
        return Header(is_example=False, is_doubtful=recurs)
    fitting = sum(index in numbers or contents.occurs(index, cell) for index, cell in features.items())
    names = len(census.misfits(cells) - numbers.keys())
    if not recurs:
        is_example = not features or (fitting > 0 and not names)
        return Header(is_example, is_doubtful=is_example)
    has_gaps = len(features) < len(cells) - 2  # beyond the index, which pandas leaves unnamed
    if not names or not are_distinct or has_gaps or (fitting and is_a_class_above):
        return Header(is_example=True)
    # A column may be called after one of its classes, as y is after y and n.
    return Header(is_example=fitting >= names, is_doubtful=True)


def _is_series(cells: dict[int, str], contents: Contents, *, is_new: bool) -> bool:
    """Whether numbers are names, as years, wavelengths and the positions that pandas writes are."""
    values = convert.numbers(pa.array(cells.values(), pa.string()), (), ".")
    if not len(values) or np.isnan(values).any():
        return False
    if all(contents.is_far(index, value) for index, value in zip(cells, values, strict=True)):
        return True
    steps = np.diff(values)
    if len(steps) == 0 or steps[0] <= 0 or not np.allclose(steps, steps[0] if len(steps) > 1 else 1):
        return False
    return (is_new and values[0] == 0) or not all(contents.occurs(*item) for item in cells.items())


def read_sample(path: Path, config: TableSettings) -> Table:
    expected = Expectation([str(name) for name in (config.target, config.group) if name], cautious=False)
    table = read_table(path, config, expected)
    census = Census(table, config)
    is_named = any(not name.isdigit() and table.find(name) is not None for name in expected.names)
    header = Header(is_example=False)
    if table.has_header and config.header == "auto" and not is_named:
        header = judge_header(census)
    if header.is_example:
        table = read_table(path, replace(config, header=False), expected)
        census = Census(table, config)
    if census.missed_examples():
        expected = replace(expected, is_example=census.is_example)
        table = read_table(path, replace(config, header=table.has_header), expected)
        census = Census(table, config)
    _refuse_misplaced_examples(census, config)

    if census.strays:
        rows, assumption = census.stray_rows(), f"{_STRAYS} {list_some(sorted(census.strays))}."
        dropped = Counter(table.dropped) + Counter(rows.values())
        table = table.without(rows, dropped=dropped, assumptions=[Notice("stray_lines", assumption)])
    if skipped := census.examples_above_header():
        vouched = f"The {len(skipped):,} line(s) with a label that were skipped at the top are no examples."
        table = replace(table, assumptions=[*table.assumptions, Notice("skipped_lines", vouched)])
    return replace(table, doubts=list(_doubts(census, header)))


def _refuse_misplaced_examples(census: Census, config: TableSettings) -> None:
    if (row := census.swallowed_example()) and row.is_certain:
        raise InputError(f"a stray quote in line {row.line:,} makes one row of several. Remove or double it.")
    above = census.examples_above_header() if config.skip_rows is None else []
    for line in census.missed_examples() + above:
        raise InputError(
            f"the line {_shown(line)} has a label, but does not stand among the table's rows. Move it there.",
            say("Or set {dataset.skip_rows} and {dataset.header}."),
        )


def _doubts(census: Census, header: Header) -> Iterator[Sentence]:
    if lines := census.doubtful_lines():
        yield Sentence(
            f"{len(lines):,} line(s) that could hold a label, such as {_shown(lines[0])}, look like titles or notes. "
            "If they are examples, write them as the other rows are written. If not, remove them."
        )
        yield say("For those at the top, you can set {dataset.skip_rows}.")
    if header.is_doubtful:
        yield Sentence("The first row could be a header or an example.")
        yield say("Set {dataset.header=true} or {dataset.header=false}.")
    if row := census.swallowed_example():
        yield Sentence(
            f"A quoted cell in line {row.line:,} spans lines that look like rows. If they are, remove or double its "
            "quote. If not, save the table as a workbook or as Parquet."
        )


def _shown(line: Line) -> str:
    return f"{','.join(line.cells)!r:.60}"
