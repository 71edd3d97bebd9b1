"""Guesses how a table is laid out, from its first rows."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pbb_cli.data.table.cells import MISSING, looks_numeric
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import TableSettings

CellRows = Sequence[Sequence[str]]

HEAD_ROWS = 300  # the layout is guessed from this many
WHITESPACE = " "  # as a separator, any run of spaces and tabs
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_SEPARATORS = (",", ";", "\t", "|")
_TAB = re.compile(r'(?<!\S)("[^"]*")|\t')  # unless it is quoted
_MOST_HEADERS = 10  # rows, one above another


@dataclass(frozen=True)
class Expectation:
    names: Collection[str]  # that a header would hold
    cautious: bool  # the file may have very few rows, so only a clear sign takes one of them out of the data
    # A line of which this is true is never taken for a title, units, a note or totals (V11).
    is_example: Callable[[Sequence[str]], bool] = lambda cells: False


@dataclass(frozen=True)
class Line:
    """One that was set aside. It is `skipped` if dataset.skip_rows said so, and the other kinds are guesses."""

    kind: Literal["skipped", "title", "units", "note", "totals"]
    cells: Sequence[str]


@dataclass(frozen=True)
class Top:
    """What stands above a table's first row of data."""

    names: list[str] | None
    start: int = 0
    aside: Sequence[Line] = ()


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """A `csv.reader`. A blank line is an empty row."""
    if separator == WHITESPACE:
        lines = (_TAB.sub(lambda found: found[1] or " ", line).rstrip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def usual_width(rows: CellRows) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def guess_separator(lines: Sequence[str]) -> str:
    """The one that gives rows of one width, and leaves the fewest other separators inside the cells."""

    def score(separator: str) -> float:
        rows = [row for row in split_lines(lines, separator) if row]
        width = usual_width(rows)
        if width == 1:
            return 0.0
        cells = [cell for row in rows[-20:] for cell in row[:200]]
        clean = sum(looks_numeric(cell) or not any(mark in cell for mark in _SEPARATORS) for cell in cells)
        even = sum(1.0 if len(row) == width else 0.3 * (len(row) > 1) for row in rows) / len(rows)
        return even * (1 + clean / len(cells)) * (0.6 if separator == WHITESPACE else 1)

    return max((*_SEPARATORS, WHITESPACE), key=score)


def is_blank(row: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in row)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def locate_table(rows: CellRows, config: TableSettings, expected: Expectation) -> Top:
    skip = config.skip_rows
    if skip is None:
        skip = _count_title_rows(rows, expected)
        skip += _find_named_row(rows[skip:], expected) if config.header else 0
    while skip < len(rows) and is_blank(rows[skip]):
        skip += 1
    if skip >= len(rows):
        raise InputError("it has no rows of data. Check the file.", say("Check {dataset.skip_rows} too."))
    header = _has_header(rows[skip:], expected) if config.header == "auto" else config.header
    if config.skip_rows is None and not header:
        examples = (index for index, row in enumerate(rows[:skip]) if row and expected.is_example(row))
        skip = next(examples, skip)
    kind: Literal["skipped", "title"] = "title" if config.skip_rows is None else "skipped"
    aside = [Line(kind, row) for row in rows[:skip] if not is_blank(row)]
    if not header:
        return Top(None, skip, aside)
    names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in rows[skip]]
    if _starts_with_units(rows[skip + 1 :]) and not expected.is_example(rows[skip + 1]):
        return Top(names, skip + 2, [*aside, Line("units", rows[skip + 1])])
    return Top(names, skip + 1, aside)


def _find_named_row(rows: CellRows, expected: Expectation) -> int:
    """Of several headers, the one that has the most of the expected names."""
    names = {name.casefold() for name in expected.names if not looks_numeric(name)}
    counts = [len(names & {cell.strip().casefold() for cell in row}) for row in rows[:_MOST_HEADERS]]
    index = counts.index(max(counts)) if counts else 0
    return index if index and _has_header(rows[index:], Expectation((), cautious=False)) else 0


def _count_title_rows(rows: CellRows, expected: Expectation) -> int:
    """Rows above the table are comments, or much emptier than its own."""
    counts = sorted(count for row in rows if (count := _filled(row)))
    usual, width = counts[len(counts) // 2] if counts else 0, usual_width(rows)
    if usual == 1 and counts[-1] > 1:
        usual = 2  # sparse rows were sorted to the top, and a title above them is still a title
    for index, row in enumerate(rows):
        is_comment = len(row) != width and bool(row) and row[0].startswith("#")
        is_lone = len(row) == 1 < width
        is_data = expected.cautious and len(row) == width and any(map(looks_numeric, row))
        if (_filled(row) > (usual / 2 if usual > 1 else 0) or is_data) and not (is_comment or is_lone):
            return index
    return 0


def _has_header(rows: CellRows, expected: Expectation) -> bool:
    first = [cell.strip() for cell in rows[0]]
    body = [row for row in rows[1:] if _filled(row) and row != rows[0]]
    is_distinct = len(set(first)) == len(first)
    if is_distinct and sum(cell in expected.names for cell in first) >= max(2, 0.8 * len(first)):
        return True  # even if the names are numbers
    names = {name.casefold() for name in expected.names if not looks_numeric(name)}
    if names & {cell.casefold() for cell in first}:
        return True
    numberings = ([str(start + index) for index in range(len(first) - 1)] for start in (0, 1))
    if len(first) > 3 and not expected.cautious and first[:-1] in numberings:
        return True  # the numbers that pandas gives to unnamed columns
    is_word, recurs = _compare_with_columns(first, body)
    if is_word and sum(is_word) >= len(is_word) / 2:
        return True
    if expected.cautious:
        return False
    # Names may be numbers, such as years or wavelengths. The target's then tells.
    return not any(recurs) if recurs else bool(is_word) and is_word[-1]


def _starts_with_units(rows: CellRows) -> bool:
    """Whether the first row has words in every numeric column that it fills, and in several."""
    is_word, recurs = _compare_with_columns(rows[0], rows[1:]) if len(rows) > 10 else ([], [])
    return len(is_word) > 1 and all(is_word) and not any(recurs)


def _compare_with_columns(first: Sequence[str], body: CellRows) -> tuple[list[bool], list[bool]]:
    """For each column of numbers, whether its first cell is a word. For each of categories, whether it is one."""
    is_word, recurs = [], []
    for index, cell in enumerate(cell.strip() for cell in first):
        below = [value for row in body if index < len(row) and (value := row[index].strip()) not in MISSING]
        if cell in MISSING or not below:
            continue
        if sum(map(looks_numeric, below)) >= 0.9 * len(below):
            is_word.append(not looks_numeric(cell) and cell not in below)
        elif len(set(below)) <= len(below) / 2:
            recurs.append(cell in below)
    return is_word, recurs
