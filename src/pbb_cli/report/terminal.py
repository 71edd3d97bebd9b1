"""Fits a table to the width of a terminal, and never cuts a number in two."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from pbb_cli.report.grid import Grid, as_text, printable

_ROW_NUMBER = 6  # the room that is kept for one
_NARROWEST_COLUMN = 12


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, break_on_hyphens=False)


def continued(words: Sequence[str], width: int | None) -> str:
    """A command on as many lines as it needs, which a shell reads as one. No word is broken."""
    first, *rest = map(printable, words)
    lines = [f"  {first}"]
    for word in rest:
        if width and cell_len(f"{lines[-1]} {word} \\") > width:
            lines.append(f"    {word}")
        else:
            lines[-1] += f" {word}"
    return " \\\n".join(lines)


def fits(grid: Grid, width: int) -> bool:
    """Whether `fitted` can keep it in one piece."""
    return _width(_narrowed(grid, width)) <= width


def fitted(grid: Grid, width: int) -> str:
    """As it is, or narrowed, or else in several pieces below one another."""
    ways = (grid, _with_folded_header(grid), _narrowed(grid, width))
    whole = next((way for way in ways if _width(way) <= width), None)
    pieces = [whole] if whole else [_narrowed(piece, width) for piece in _pieces(grid, width)]
    body = "\n\n".join(as_text(replace(piece, title="")) for piece in pieces)
    return f"{wrapped(grid.title, width)}\n{body}" if grid.title else body


def fitted_by_wrapping_names(grid: Grid, width: int) -> str:
    """A long name in the first column goes on over several lines, which usually keeps the table in one piece."""
    text = as_text(grid)
    if (excess := max(map(cell_len, text.splitlines())) - width) <= 0:
        return text
    room = max(_NARROWEST_COLUMN, max(cell_len(printable(row[0])) for row in grid.rows) - excess)
    rows = []
    for name, *cells in grid.rows:
        lines = textwrap.wrap(printable(name), room, subsequent_indent="  ", break_on_hyphens=False)
        # Some scripts take two columns for a character, which `textwrap` does not know.
        first, *rest = [piece for line in lines for piece in chop_cells(line, room)] or [""]
        rows += [(first, *cells), *((line, *[""] * len(cells)) for line in rest)]
    return fitted(replace(grid, rows=tuple(rows)), width)


def _width(grid: Grid) -> int:
    return max(map(cell_len, as_text(replace(grid, title="")).split("\n")))


def _with_folded_header(grid: Grid) -> Grid:
    """A title that is wider than its cells breaks after a full stop or at a space, as near its middle as it can."""
    folded = []
    for column, title in enumerate(grid.header):
        breaks = [found.end() for found in re.finditer(r"\.? |\.(?=.)", title)]
        is_wide = all(cell_len(row[column]) < cell_len(title) for row in grid.rows)
        place = min(breaks, key=lambda place: abs(2 * place - len(title))) if breaks and is_wide else 0
        folded.append((title[:place].rstrip(), title[place:]))
    above, header = zip(*folded, strict=True)
    return replace(grid, above=above, header=header)


def _narrowed(grid: Grid, width: int) -> Grid:
    """Each deviation goes under its mean, and a name that is longer than a line takes several."""

    def lines(column: int, cell: str) -> list[str]:
        if column >= grid.text_columns and " ± " in cell:
            return cell.replace(" ± ", " ±").split(" ")
        return chop_cells(printable(cell), width - _ROW_NUMBER) or [""]

    rows = tuple(
        line
        for row in grid.rows
        for line in zip_longest(*(lines(column, cell) for column, cell in enumerate(row)), fillvalue="")
    )
    return _with_folded_header(replace(grid, rows=rows))


def _pieces(grid: Grid, width: int) -> list[Grid]:
    """Each repeats the names of the rows, or their numbers if the names would take half of it."""
    repeated = list(range(grid.text_columns))
    if len(grid.rows) == 1:
        repeated = []
    elif _width(_narrowed(_only(grid, repeated), width)) > width / 2:
        rows = tuple((str(number), *row) for number, row in enumerate(grid.rows, 1))
        grid, repeated = Grid(("Row", *grid.header), rows, grid.text_columns + 1), [0]
    pieces: list[list[int]] = []
    for column in range(len(repeated), len(grid.header)):
        if pieces and fits(_only(grid, [*pieces[-1], column]), width):
            pieces[-1].append(column)
        else:
            pieces.append([*repeated, column])
    return [_only(grid, columns) for columns in pieces or [repeated]]


def _only(grid: Grid, columns: Sequence[int]) -> Grid:
    header, *rows = (tuple(row[column] for column in columns) for row in (grid.header, *grid.rows))
    return Grid(header, tuple(rows), sum(column < grid.text_columns for column in columns))
