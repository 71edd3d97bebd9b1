"""A file's cells before anything is known of them, and the table of examples that they become."""

import functools
import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.table.cells import Cells, is_blank
from pbb_cli.data.table.meaning import meanings
from pbb_cli.errors import InputError, Notice, Sentence, Setting, say
from pbb_cli.settings.datasets import TableSettings

log = logging.getLogger(__name__)

Lines = NDArray[np.intp]  # positions in a `Grid`, in rising order

LIMITS = {"columns": 20_000, "rows": 20_000_000, "cells": 10**9, "omitted cells": 10**8, "GiB": 16}


def check_size(rows: int = 0, columns: int = 1, *, omitted: int = 0, size: int = 0) -> None:
    """Refuse a table that is past a limit. A tiny sparse file can stand for more cells than fit in memory."""
    for noun, count in zip(LIMITS, (columns, rows, rows * columns, omitted, size / 2**30), strict=True):
        if count > LIMITS[noun]:
            raise InputError(f"it has more than the limit of {LIMITS[noun]:,} {noun}. Use fewer.")


@dataclass(frozen=True)
class Grid:
    """Every line of a file, with any titles, header and notes among them."""

    columns: Sequence[Cells]
    understood: str  # how the file was read, in words
    names: Sequence[str] | None = None  # if the format declares them apart from the lines
    # The cells of each line that has another width than the table. In `columns`, such a line is empty.
    ragged: Mapping[int, list[str]] = field(default_factory=dict)
    separator: str = ""  # of separated text, with the space that follows it, if one does
    spans_lines: bool = False  # whether any quoted cell does
    nominal: Collection[str] = ()  # the columns that the file declares to hold categories
    target_is_first: bool = False  # unless a setting says otherwise
    warnings: Sequence[Notice] = ()
    unread_keys: Collection[str] = ()  # the layout settings that this kind of file has no use for

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def cells(self, line: int) -> list[str]:
        cells = self.ragged.get(line) or (column[line].as_py() for column in self.columns)
        return ["" if cell is None else str(cell).strip() for cell in cells]

    def column(self, position: int, lines: Lines) -> Cells:
        cells, is_unbroken = self.columns[position], lines[-1] - lines[0] < len(lines)
        return cells[lines[0] : lines[-1] + 1] if is_unbroken else cells.take(lines)

    def has_values(self, position: int, lines: Lines) -> bool:
        return not all(is_blank(self.column(position, some)).all() for some in (lines[:100], lines))

    def whole(self, lines: Lines) -> Lines:
        return without(lines, list(self.ragged))

    def where(self, lines: Lines, test: Callable[[Cells, int], Cells]) -> Lines:
        """Return the lines whose cells all pass. Each column is tested only where those before it passed."""
        for position in range(len(self.columns)):
            if len(lines):
                lines = lines[np.asarray(test(self.column(position, lines), position))]
        return lines

    def copies_of(self, line: int, among: Lines) -> Lines:
        return self.where(among, lambda cells, position: pc.equal(cells, self.columns[position][line]))

    @functools.cached_property
    def filled(self) -> Lines:
        """The lines that are not empty."""
        lines = np.arange(len(self))
        return without(lines, self.where(self.whole(lines), lambda cells, _: is_blank(cells)))

    def show(self, line: int) -> str:
        """Return a line's number, as an editor counts it, and its cells."""
        breaks = (pc.sum(pc.count_substring(cells[:line], "\n"), min_count=0) for cells in self.columns)
        number = line + 1 + (sum(each.as_py() for each in breaks) if self.spans_lines else 0)
        return f"line {number:,} ({', '.join(self.cells(line)):.60})".replace("\n", " ")

    def table(self, lines: Lines, header: int | None, names: Sequence[str] | None) -> "Table":
        """Return the table of these lines. An empty column that has no name is no column."""
        used = [at for at in range(len(self.columns)) if (names and names[at]) or self.has_values(at, lines)]
        # Without a header, an empty column between others keeps its place, so that positions hold.
        positions = used if names else range(used[0], used[-1] + 1)
        own = [names[at] if names else str(number) for number, at in enumerate(positions, 1)]
        recurring = [name for name, count in Counter(own).items() if count > 1]
        twins = {name: [at for at, other in enumerate(own, 1) if other == name] for name in recurring}
        distinct: dict[str, None] = {}
        for number, name in enumerate(own, 1):
            name = name or f"Unnamed: {number}"
            while name in distinct:
                name = f"{name} ({number})"
            distinct[name] = None
        return Table(self, names, tuple(distinct), positions, lines, twins, int(header or 0))


@dataclass(frozen=True)
class Table:
    grid: Grid
    header: Sequence[str] | None  # a name for each column of the grid
    names: tuple[str, ...]  # positions, counted from 1, if there is no header
    positions: Sequence[int]  # of the columns, in the grid
    lines: Lines  # of the rows, in the grid
    twins: Mapping[str, list[int]]  # the positions of each name that recurs
    lines_above: int  # how many stand above the header
    start: int = 0  # the line below the header, from which `pbb predict` numbers the rows
    left_out: Mapping[str, int] = field(default_factory=dict)  # all the other lines, by reason
    assumptions: Sequence[Notice] = ()

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def has_header(self) -> bool:
        return self.header is not None

    @functools.cached_property
    def columns(self) -> list[Cells]:
        return [self.grid.column(position, self.lines) for position in self.positions]

    def by_name(self) -> dict[str, Cells]:
        return dict(zip(self.names, self.columns, strict=True))

    def announce(self, name: str) -> None:
        header = "a header" if self.has_header else "no header"
        size = f"{header}; {len(self):,} rows and {len(self.names):,} columns"
        others = "".join(f"; {count:,} left out ({reason})" for reason, count in self.left_out.items())
        log.info("Read %s: %s, %s%s", name, self.grid.understood, size, others)
        for warning in self.grid.warnings:
            log.warning(warning)

    def find(self, name: str) -> int | None:
        """Return the column with this name, or failing that the only one that is spelt in another way."""
        if name in self.names:
            return self.names.index(name)
        (wanted,) = loosely([name])
        return self._loose_names.index(wanted) if self._loose_names.count(wanted) == 1 else None

    @functools.cached_property
    def _loose_names(self) -> list[str]:
        return loosely(self.names)

    def refuse_twins(self, name: str, *remedies: Sentence) -> None:
        if positions := " and ".join(map(str, self.twins.get(name, ()))):
            raise InputError(f"its columns {positions} are both called {name}. Rename one.", *remedies)

    def locate(self, wanted: str | float, key: str) -> int:
        """Return the column that the setting `key` gives by its name or its position."""
        if (index := self.find(str(wanted))) is not None:
            # Without the name, nothing would tell this header from any line of names above it.
            skip = say(" {}", Setting("dataset.skip_rows", self.lines_above)) if self.lines_above else ""
            remedy = say("Or choose one, as in {}{}.", Setting(key, index + 1), skip)
            self.refuse_twins(self.names[index], remedy)
            return index
        if re.fullmatch(r"[0-9]{1,9}", str(wanted)) and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        raise InputError(
            say("{} is not a column. Its columns are {}.", Setting(key, wanted), list_some(self.names)),
            say("{} also takes a position from 1 to {}.", Setting(key), len(self.names)),
        )

    def target(self, config: TableSettings) -> int:
        if len(self.names) < 2 and config.grading != "column":
            cause = f"it was read as one column ({self.grid.understood})."
            raise InputError(cause, say("Set {dataset.separator}."))
        usual = 0 if self.grid.target_is_first else len(self.names) - 1
        return usual if config.target is None else self.locate(config.target, "dataset.target")

    def unread(self, config: TableSettings, *, besides: Collection[str] = ()) -> tuple[Sentence, ...]:
        """Return a refusal for each setting that this file is read without. To say that it has a header is true."""
        keys = {*self.grid.unread_keys} - {*besides} - ({"header"} if config.header is True else set())
        return config.unread(keys, f"a file of this kind ({self.grid.understood})")


def without(lines: Lines, others: Collection[int]) -> Lines:
    return lines[~np.isin(lines, list(others))] if len(others) else lines


def loosely(names: Collection[str]) -> list[str]:
    """Return the spellings by which the names of columns are matched."""
    return meanings([name.replace("_", " ") for name in names])


def list_some(names: Collection[str], most: int = 12) -> str:
    shown = ", ".join(" ".join(name.split())[:40] for name in itertools.islice(names, most))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
