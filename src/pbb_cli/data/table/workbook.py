"""Has calamine read a workbook, and chooses its sheet."""

import re
from dataclasses import replace
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from pbb_cli.data.table.cells import UNCOMPUTED
from pbb_cli.data.table.formats import from_rows
from pbb_cli.data.table.likeness import Expectation
from pbb_cli.data.table.table import Grid, list_some, loosely
from pbb_cli.errors import InputError, Notice, say
from pbb_cli.settings.datasets import TableSettings

_MOST_GIB = 4
_FEWEST_ROWS = 20  # of a sheet to train on; one with fewer is rather a summary
# calamine shows no formulas. This finds the column, the row and the stored value of each one that is not for text.
_FORMULA = rb'[<:]c r="([A-Z]+)(\d+)"(?![^>]*tr")[^>]*><(?:\w+:)?f\b[^<]*(?:</[\w:]+>)?(?:<[\w:]+>([^<]*))?'
_TOO_LARGE = (
    "a sheet spans more than the limit of 100 million cells. Delete any stray cell far from its table."
)
_TO_COMPUTE = say("To use it, open the workbook in a spreadsheet and save it.")


def read_workbook(file: IO[bytes], config: TableSettings, expected: Expectation, *, is_zip: bool) -> Grid:
    if is_zip and sum(member.file_size for member in ZipFile(file).infolist()) > _MOST_GIB << 30:
        raise InputError(f"it unpacks to more than the limit of {_MOST_GIB} GiB. Save it as CSV.")
    try:
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        if not (names := [name for name in book.sheet_names if config.sheet in (None, name)]):
            remedy = say("Set {dataset.sheet} to one of {}.", list_some(book.sheet_names))
            raise InputError(f"it has no sheet {config.sheet}.", remedy)
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        damaged = "it is no whole workbook, or has a password. Save it again as .xlsx."
        raise InputError(_TOO_LARGE if "limit" in str(error) else damaged) from None
    shown = {each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible}
    sheet = max(sheets, key=lambda each: _rank(each, expected, is_visible=each.name in shown))
    rows, warnings = sheet.to_python(skip_empty_area=False), []
    if others := list_some([each.name for each in sheets if each is not sheet and each.height]):
        remedy = say("To read another, set {dataset.sheet}.")
        warnings.append(Notice("other_sheets", f"The sheet {sheet.name} was read, and not {others}.", remedy))
    if is_zip and (marked := list_some(_mark_formulas(ZipFile(file), sheet.name, rows), 3)):
        warnings.append(Notice("formulas", f"No value is stored for the formula in {marked}.", _TO_COMPUTE))
    return replace(from_rows(rows, f"sheet {sheet.name}"), warnings=warnings)


def _rank(sheet: CalamineSheet, expected: Expectation, *, is_visible: bool) -> tuple[int, int]:
    """Return how many of the expected names the sheet's header has and, if it has none, the sheet's size."""
    # Only its first full row counts, since a sheet that explains the columns has their names further down.
    rows = [[str(cell) for cell in row if cell != ""] for row in sheet.to_python(nrows=_FEWEST_ROWS)]
    header = next((row for row in rows if len(row) > max(map(len, rows)) / 2), [])
    is_eligible = is_visible and sheet.height >= (2 if expected.is_new else _FEWEST_ROWS)
    names = len({*loosely(header)} & {*loosely(expected.names)}) if is_eligible else 0
    return names, 0 if names else sheet.height * sheet.width


def _mark_formulas(archive: ZipFile, sheet: str, rows: list[list[Any]]) -> list[str]:
    """Mark and name the formulas that were never computed. The programs that write such store nothing, or 0."""
    book, links = (archive.read(f"xl/{part}") for part in ("workbook.xml", "_rels/workbook.xml.rels"))
    ids = {each.get("name"): each.attrib.values() for each in ElementTree.XML(book).iterfind(".//{*}sheet")}
    path = next(each.attrib["Target"] for each in ElementTree.XML(links) if each.get("Id") in ids[sheet])
    formulas = re.findall(_FORMULA, archive.read("xl/" + path.removeprefix("/").removeprefix("xl/")))
    if b"fullCalcOnLoad" not in book or any(value != b"0" for *_, value in formulas):
        formulas = [each for each in formulas if not each[2]]
    for letters, number, _ in formulas:
        column = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
        if int(number) <= len(rows) and column <= len(rows[0]):
            rows[int(number) - 1][column - 1] = UNCOMPUTED
    return [(letters + number).decode() for letters, number, _ in formulas]
