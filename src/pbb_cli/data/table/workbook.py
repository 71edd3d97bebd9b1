"""Reads one sheet of an .xlsx or .xls workbook."""

import io
import re
import warnings
from dataclasses import replace
from typing import IO, Any
from zipfile import ZipFile

import pandas as pd

from pbb_cli.data.table.cells import UNCOMPUTED
from pbb_cli.data.table.layout import HEAD_ROWS, Expectation
from pbb_cli.data.table.table import Table, from_grid, list_some
from pbb_cli.errors import InputError, Notice, Sentence, Setting
from pbb_cli.settings.datasets import TableSettings

_MAX_BYTES = 4 << 30
_FEWEST_ROWS = 20  # of a sheet to train on; one with fewer is rather a summary
_TO_COMPUTE = "To use it, open the workbook in a spreadsheet and save it."


def read_workbook(file: IO[bytes], config: TableSettings, expected: Expectation, *, is_old: bool) -> Table:
    if not is_old and sum(member.file_size for member in ZipFile(file).infolist()) > _MAX_BYTES:
        raise InputError(f"it unpacks to over {_MAX_BYTES >> 30} GiB. Save it as CSV.")
    engine, options = ("xlrd", {"logfile": io.StringIO()}) if is_old else ("openpyxl", {})
    with warnings.catch_warnings(action="ignore"):
        try:
            book = pd.ExcelFile(file, engine=engine, engine_kwargs=options)
            sheets = book.parse(None, header=None, dtype=object, na_filter=False)
        except MemoryError:
            raise
        except Exception:  # a damaged workbook can make either library raise nearly anything
            raise InputError("it is no whole workbook, or has a password. Save it again as .xlsx.") from None
        if (name := config.sheet or _choose(book, sheets, config, expected)) not in sheets:
            raise InputError(f"it has no sheet {name}. Set dataset.sheet to one of {list_some(sheets)}.")
        marked = [] if is_old else _mark_formulas(file, book, name, sheets[name])
    others, doubts = list_some([title for title in sheets if title != name and sheets[title].size]), []
    if others and not config.sheet:
        remedy = Sentence("To read another, set ", Setting("dataset.sheet"), ".")
        doubts.append(Notice("other_sheets", f"The sheet {name} was read, and not {others}.", remedy))
    if marked:
        doubts.append(
            Notice("formulas", f"No value is stored for the formula in {list_some(marked, 3)}. {_TO_COMPUTE}")
        )
    where = f"sheet {name} of {len(sheets)}" if len(sheets) > 1 else f"sheet {name}"
    return replace(from_grid(sheets[name], where, config, expected), warnings=doubts)


def _choose(book: pd.ExcelFile, sheets: dict[str, Any], config: TableSettings, expected: Expectation) -> str:
    """The first whose header has the most of the expected names or, if none has any, the largest."""

    def count_names(title: str) -> int:
        is_hidden = book.engine == "openpyxl" and book.book[title].sheet_state != "visible"
        if is_hidden or len(sheets[title]) < (2 if expected.cautious else _FEWEST_ROWS):
            return 0
        # Only its first row counts, since a sheet that explains the columns has their names further down.
        rows, unnamed = sheets[title].head(HEAD_ROWS + (config.skip_rows or 0)), replace(expected, names=())
        try:
            head = from_grid(rows, title, replace(config, header=True), unnamed)
        except InputError:
            return 0
        return sum(head.find(name) is not None for name in expected.names)

    if count_names(best := max(sheets, key=count_names)):
        return best
    return max(sheets, key=lambda title: sheets[title].size)


def _mark_formulas(file: IO[bytes], book: pd.ExcelFile, name: str, sheet: pd.DataFrame) -> list[str]:
    """Marks and names the formulas that were never computed. The programs that write such store nothing, or 0."""
    archive = ZipFile(file)
    parts = b"".join(archive.read(part) for part in archive.namelist() if re.search("sheet|workbook", part))
    if not re.search(rb"<(\w+:)?f[ >]", parts):
        return []
    import openpyxl

    written = openpyxl.load_workbook(file, read_only=True)[name]
    written.reset_dimensions()
    rows = zip(written.iter_rows(), book.book[name].iter_rows(), strict=True)
    stored = [value for pair in rows for cell, value in zip(*pair, strict=True) if cell.data_type == "f"]
    if b"fullCalcOnLoad" not in parts or any(cell.value != 0 for cell in stored):
        stored = [cell for cell in stored if cell.value is None and cell.data_type != "str"]
    for cell in stored:
        if cell.row <= sheet.shape[0] and cell.column <= sheet.shape[1]:
            sheet.iloc[cell.row - 1, cell.column - 1] = UNCOMPUTED
    return [cell.coordinate for cell in stored]
