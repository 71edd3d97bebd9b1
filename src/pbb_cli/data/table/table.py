"""A table of cells that are not yet interpreted, whichever kind of file it came from."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.table import layout
from pbb_cli.data.table.cells import Cells, as_text, from_values
from pbb_cli.data.table.layout import Expectation
from pbb_cli.data.table.meaning import meaning
from pbb_cli.errors import InputError, Notice, Sentence, Setting, say
from pbb_cli.settings.datasets import TableSettings

log = logging.getLogger(__name__)

MAX_ROWS, MAX_COLUMNS, MAX_CELLS, MAX_GIB = 20_000_000, 20_000, 1_000_000_000, 16


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]  # positions, counted from 1, if there is no header
    columns: tuple[Cells, ...]
    has_header: bool
    understood: str  # the guesses, in words
    rows: NDArray[Any]  # where each stood among the file's rows of data, blank ones included
    width: int  # of a line of the file, empty columns included
    positions: Sequence[int]  # of the columns, in such a line
    header: Sequence[str] = ()  # that line's cells
    aside: Sequence[layout.Line] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)  # how many other rows were left out, by reason
    header_copies: Sequence[int] = ()  # where they stood, counted as `rows` is
    is_spaced: bool = False  # its cells are separated by spaces, so that an empty one leaves no trace
    # By its first line's number, a row whose quotes span lines that would each be a whole row without them.
    joined: Mapping[int, layout.CellRows] = field(default_factory=dict)
    twins: Mapping[str, list[int]] = field(default_factory=dict)  # the positions of each name that recurs
    nominal: Collection[str] = ()  # the columns that the file declares to hold categories
    target_is_first: bool = False  # unless a setting says otherwise
    assumptions: Sequence[Notice] = ()
    warnings: Sequence[Notice] = ()
    doubts: Sequence[Sentence] = ()  # about how it is laid out, each with its remedy
    unread_keys: Collection[str] = ()  # the layout settings that this kind of file has no use for

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def left_out(self) -> dict[str, int]:
        return dict(Counter(line.kind for line in self.aside) + Counter(self.dropped))

    def by_name(self) -> dict[str, Cells]:
        return dict(zip(self.names, self.columns, strict=True))

    def announce(self, name: str) -> None:
        size = f"{len(self):,} rows and {len(self.names):,} columns"
        skipped = "".join(f"; {count:,} left out ({reason})" for reason, count in self.left_out.items())
        log.info("Read %s: %s; %s%s", name, self.understood, size, skipped)
        for warning in self.warnings:
            log.warning(warning)

    def without(self, rows: Collection[int], **changes: Any) -> "Table":
        if not len(kept := np.delete(np.arange(len(self)), list(rows))):
            raise InputError(
                "it has no rows of data. Check the file.",
                say("Check {dataset.skip_rows} and {dataset.header} too."),
            )
        columns = tuple(cells.take(kept) if len(rows) else cells for cells in self.columns)
        return replace(self, columns=columns, rows=self.rows[kept], **changes)

    def find(self, name: str) -> int | None:
        """The column with this name, or failing that the only one that is spelt in another way."""
        if name in self.names:
            return self.names.index(name)
        close = [index for index, other in enumerate(self.names) if _loosely(other) == _loosely(name)]
        return close[0] if len(close) == 1 else None

    def refuse_twins(self, name: str, remedy: Sentence) -> None:
        if positions := " and ".join(map(str, self.twins.get(name, ()))):
            raise InputError(f"its columns {positions} are both called {name}.", remedy)

    def locate(self, wanted: str | float, key: str) -> int:
        """By name, or by position."""
        if (index := self.find(str(wanted))) is not None:
            self.refuse_twins(self.names[index], say("Give {} a position, or rename one.", Setting(key)))
            return index
        if re.fullmatch(r"[0-9]{1,9}", str(wanted)) and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        known = f"Its columns are {list_some(self.names)}" if self.has_header else "It has no header"
        raise InputError(
            say("{} is not a column. {}.", Setting(key, wanted), known),
            say("{} also takes a position from 1 to {}.", Setting(key), len(self.names)),
        )

    def target(self, config: TableSettings) -> int:
        if len(self.names) < 2:
            raise InputError(
                f"it was read as one column ({self.understood}).", say("Set {dataset.separator}.")
            )
        usual = 0 if self.target_is_first else len(self.names) - 1
        return usual if config.target is None else self.locate(config.target, "dataset.target")


def list_some(names: Collection[str], most: int = 12) -> str:
    shown = ", ".join(" ".join(name.split())[:40] for name in itertools.islice(names, most))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def _loosely(name: str) -> str:
    return meaning(name.replace("_", " "))


def check_size(rows: int = 0, columns: int = 1, *, size: int = 0) -> None:
    limits = {"columns": MAX_COLUMNS, "rows": MAX_ROWS, "cells": MAX_CELLS, "GiB": MAX_GIB}
    counts = (columns, rows, rows * columns, size / 2**30)
    for (noun, limit), count in zip(limits.items(), counts, strict=True):
        if count > limit:
            raise InputError(f"it has more than the limit of {limit:,} {noun}. Use fewer.")


def assemble(top: layout.Top, columns: list[Cells], understood: str) -> Table:
    names = [*top.names, *[""] * len(columns)] if top.names is not None else _positions(len(columns))
    return Table(
        names=tuple(names[: len(columns)]),
        columns=tuple(columns),
        has_header=top.names is not None,
        understood=f"{understood}, {'no' if top.names is None else 'a'} header",
        rows=np.arange(len(columns[0]) if columns else 0),
        width=len(columns),
        positions=range(len(columns)),
        header=top.names if top.names and top.start else (),  # declared names are no line of cells
        aside=top.aside,
    )


def from_grid(grid: pd.DataFrame, understood: str, config: TableSettings, expected: Expectation) -> Table:
    """From values that are laid out as on a sheet, with any title and header among them."""
    columns = [from_values(values) for _, values in grid.items()]
    head = (cells[: layout.HEAD_ROWS + (config.skip_rows or 0)].to_pylist() for cells in columns)
    top = layout.locate_table(list(map(list, zip(*head, strict=True))), config, expected)
    check_size(len(grid) - top.start, len(columns))
    return assemble(top, [cells[top.start :] for cells in columns], understood)


def tidied(table: Table, config: TableSettings, expected: Expectation) -> Table:
    """Without empty rows, repeats of the header, a last row of totals, and empty columns that have no name."""
    filled, is_header, used = np.zeros(len(table), bool), np.full(len(table), table.has_header), []
    for index, (name, cells) in enumerate(zip(table.names, table.columns, strict=True)):
        text = pc.utf8_trim_whitespace(cells).fill_null("") if pa.types.is_string(cells.type) else None
        present = np.asarray(cells.is_valid() if text is None else pc.not_equal(text, ""))
        filled |= present
        is_header &= text is not None and np.asarray(pc.equal(text, name))
        if present.any() or (name and table.has_header):
            used.append(index)
    copies = np.flatnonzero(filled & is_header).tolist()
    dropped = {"blank": int((~filled).sum()), "repeated_header": len(copies)}
    table = table.without(np.flatnonzero(~filled | is_header), dropped=dropped, header_copies=copies)
    # The last row may start with a word such as Total, which is no other row's value in that column.
    end = len(table) - 1
    last = [as_text(cells[end:])[0].as_py() or "" for cells in table.columns]
    word, cells = next(pair for pair in zip(last, table.columns, strict=True) if pair[0].strip())
    is_total = layout.TOTAL.fullmatch(word.strip()) and end >= 10 and pc.index(cells, word).as_py() == end
    if is_total and not expected.is_example(last):
        table = table.without([end], aside=[*table.aside, layout.Line("totals", last)])
    # Without a header, an empty column between others keeps its place, so that positions hold.
    kept = used if table.has_header else range(used[0], used[-1] + 1)
    names = [table.names[index] for index in kept] if table.has_header else _positions(len(kept))
    recurring = [name for name, count in Counter(names).items() if count > 1]
    twins = {name: [at for at, other in enumerate(names, 1) if other == name] for name in recurring}
    columns = tuple(table.columns[index] for index in kept)
    return replace(table, names=_distinct(names), columns=columns, positions=kept, twins=twins)


def _positions(count: int) -> list[str]:
    return [str(index + 1) for index in range(count)]


def _distinct(names: list[str]) -> tuple[str, ...]:
    distinct: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = name or f"Unnamed: {position}"
        while name in distinct:
            name = f"{name} ({position})"
        distinct[name] = None
    return tuple(distinct)


def unread_settings(config: TableSettings, keys: Collection[str], what: str) -> tuple[Sentence, ...]:
    """Return a refusal for each of these keys that has been set, since `what` is read without them (V15)."""
    return tuple(
        say("{} does not apply to {}. Remove it.", Setting(f"dataset.{each.name}"), what)
        for each in fields(config)
        if each.name in keys and getattr(config, each.name) != each.default
    )


def refuse_unread(config: TableSettings, keys: Collection[str], what: str) -> None:
    for refusal in unread_settings(config, keys, what):
        raise InputError(refusal)
