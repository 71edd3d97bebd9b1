"""Reads a table of separated text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO

import pyarrow as pa

from pbb_cli.data.table import layout
from pbb_cli.data.table.columns import is_named_like_an_id
from pbb_cli.data.table.layout import WHITESPACE
from pbb_cli.data.table.table import Table, assemble, check_size
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import TableSettings

HEAD_CHARACTERS, _CELLS_PER_CHUNK = 1 << 21, 1 << 18
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": WHITESPACE}


def read_text(text: IO[str], lines: int, config: TableSettings, expected: layout.Expectation) -> Table:
    csv.field_size_limit(1 << 30)
    start = text.read(HEAD_CHARACTERS)
    head = start.split("\n")[: -1 if len(start) == HEAD_CHARACTERS and "\n" in start else None]
    head = [f"{line}\n" for line in head[: layout.HEAD_ROWS + (config.skip_rows or 0)]]
    declared = re.match(r'"?sep=(.)"?\n', start)  # Excel's hint
    separator = config.separator or (declared[1] if declared else layout.guess_separator(head))
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator) != 1 or separator in '"\n\r':
        raise InputError(say("{dataset.separator} must be one character, tab or space."))
    rows = list(layout.split_lines(head, separator))
    top = layout.locate_table(rows, config, expected)
    if expected.cautious and top.names:
        _refuse_doubtful_shift(top.names, [row for row in rows[top.start :] if row])
    top, width = _fitted(top, rows[top.start :])
    check_size(lines - top.start, width)

    text.seek(0)
    body = _Body(width, separator, expected)
    records, chunks = body.rows(text, top.start), []
    while chunk := list(itertools.islice(records, _CELLS_PER_CHUNK // width)):
        chunks.append([pa.array(cells, pa.string()) for cells in zip(*chunk, strict=True)])
    columns = [pa.chunked_array(parts)[:-1] for parts in zip(*chunks, strict=True)]
    shown = {"\t": "tabs", WHITESPACE: "spaces"}.get(separator, f"'{separator}'")
    table = assemble(replace(top, aside=[*top.aside, *body.notes]), columns, f"separated by {shown}")
    return replace(table, joined=body.joined, is_spaced=separator == WHITESPACE)


def _refuse_doubtful_shift(names: list[str], rows: layout.CellRows) -> None:
    """New rows may have an empty last column. Then R's row names look just like a separator at each row's end."""
    numbers = {row[0] for row in rows if row[0].isdigit() and row[len(names) :] == [""]}
    if rows and len(numbers) == len(rows) and names[0] and not is_named_like_an_id(names[0]):
        raise InputError(
            "its rows have one more cell than its header. Add a cell to the header's start or end."
        )


def _fitted(top: layout.Top, rows: layout.CellRows) -> tuple[layout.Top, int]:
    """With a name for each cell of a row, and the width of a row."""
    names, width = top.names, layout.usual_width(rows)
    if names is None:
        return top, width
    if width > 1 and not any(names[width:]):  # the header ends in separators that the rows lack
        names = names[:width]
    overhang = [cell.strip() for row in rows if len(row) == width for cell in row[len(names) :]]
    if any(overhang):
        if len(names) < width - 1 or max(Counter(row[0] for row in rows if row).values()) > 1:
            raise InputError(
                f"its header has {len(names)} cells and its rows have {width}. Quote numbers that have commas.",
                say("Check {dataset.separator} and {dataset.skip_rows}."),
            )
        names = ["", *names]  # R leaves the column of row names out of the header
    return replace(top, names=names), max(width, len(names))


@dataclass(frozen=True)
class _Body:
    """The lines below the header. A short row is refused, since padding could put its cells in wrong columns."""

    width: int
    separator: str
    expected: layout.Expectation
    notes: list[layout.Line] = field(default_factory=list)
    joined: dict[int, layout.CellRows] = field(default_factory=dict)

    def rows(self, text: IO[str], start: int) -> Iterator[list[str]]:
        """Each has the table's width. A last one is added, which a quote that is never closed would swallow."""
        reader, width = layout.split_lines(itertools.chain(text, ["\n"]), self.separator), self.width
        cells: list[str] = next(itertools.islice(reader, start - 1, None), []) if start else []
        last = reader.line_num
        for cells in reader:
            first, last = last + 1, reader.line_num
            if last > first:
                self._check_quote(cells, first, last)
            if len(cells) == width:
                yield cells
            elif self._is_a_note(cells):
                self.notes.append(layout.Line("note", cells))
            elif layout.is_blank(cells[width:] or cells):
                yield (cells + [""] * width)[:width]
            else:
                raise InputError(
                    f"line {last:,} has {len(cells)} cells where the table has {width}. Mend that line.",
                    say("Or set {dataset.separator} or {dataset.skip_rows}."),
                )
        if cells:
            raise InputError("a quote is never closed. Mend the file, or save it again from a spreadsheet.")

    def _is_a_note(self, cells: list[str]) -> bool:
        if layout.is_blank(cells):
            return False
        is_lone = len(cells) == 1 and not re.search(r"([,;\t|].*){2}", cells[0])
        return (is_lone or cells[0].startswith("#")) and not self.expected.is_example(cells)

    def _check_quote(self, cells: list[str], first: int, last: int) -> None:
        """Of a row that spans several lines."""
        inner = [line.count(self.separator) + 1 for cell in cells for line in cell.split("\n")[1:-1]]
        if self.width in inner and self.width > 2 and self.separator != WHITESPACE:
            raise InputError(
                f"a stray quote in line {first:,} swallows the rows up to line {last:,}. Remove or double it."
            )
        mark = " +" if self.separator == WHITESPACE else re.escape(self.separator)
        parts = (re.split(mark, line) for line in self.separator.join(cells).split("\n"))
        if len(whole := [part for part in parts if len(part) == self.width]) > 1:
            self.joined[first] = whole
