"""Reads the formats other than separated text: Parquet, JSON, ARFF, libsvm and workbooks."""

import io
import json
import re
import warnings
from dataclasses import replace
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pbb_cli.data.table.cells import UNCOMPUTED, as_text, from_values
from pbb_cli.data.table.layout import HEAD_ROWS, Expectation, Top
from pbb_cli.data.table.table import Table, assemble, check_size, from_grid, list_some
from pbb_cli.errors import InputError, Notice, say
from pbb_cli.settings.datasets import TableSettings

_NOT_SPACE = re.compile(r"\S")
_REMEDY = say("Mend it or, if it is separated text, set {dataset.separator}.")
_MAX_BYTES = 4 << 30
_FEWEST_ROWS = 20  # of a sheet to train on; one with fewer is rather a summary
_TO_COMPUTE = "To use it, open the workbook in a spreadsheet and save it."


def read_parquet(file: IO[bytes]) -> Table:
    try:
        parquet = pq.ParquetFile(file)
        check_size(parquet.metadata.num_rows, len(parquet.schema_arrow.names))
        return from_arrow(parquet.read(), "Parquet")
    except pa.ArrowException:
        raise InputError("it is a damaged Parquet file. Write it again.") from None


def from_arrow(data: pa.Table, understood: str) -> Table:
    names, columns = [], []
    for name, cells in zip(data.column_names, data.columns, strict=True):
        if name.startswith("__index_level_"):
            continue
        is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        try:
            columns.append(cells if is_number else as_text(cells))
        except pa.ArrowException:
            raise InputError(f"its column {name} holds {cells.type}. Keep only numbers and text.") from None
        names.append(" ".join(name.split()))
    return replace(assemble(Top(names), columns, understood), unread_keys=("skip_rows", "header"))


def _from_frame(frame: pd.DataFrame, understood: str) -> Table:
    check_size(*frame.shape)
    columns = [from_values(values) for _, values in frame.items()]
    return from_arrow(pa.table(columns, list(map(str, frame.columns))), understood)


def read_json(text: str, config: TableSettings, expected: Expectation) -> Table:
    """Records or rows, one to a line or in a list, or any of the shapes that pandas writes."""
    documents, end, decoder = [], 0, json.JSONDecoder()
    try:
        while start := _NOT_SPACE.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
        data = _opened(documents[0] if len(documents) == 1 else documents, expected)
        if isinstance(data, pd.DataFrame):
            return _from_frame(data, "JSON")
        if all(isinstance(row, list) and len(row) == len(data[0]) for row in data):
            return from_grid(pd.DataFrame(data, dtype=object), "JSON", config, expected)
        frame = pd.json_normalize([dict(record.items()) for record in data])
    except json.JSONDecodeError as error:
        raise InputError(f"its JSON is broken in line {error.lineno:,}: {error.msg}.", _REMEDY) from None
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError("its JSON is not one table. Save a list of records, or one on each line.") from None
    # Otherwise the order of the records would decide which column is the last (V11).
    are_alike = {tuple(record) for record in data} == {tuple(frame.columns)}
    if not (are_alike or expected.cautious or str(config.target) in frame.columns):
        raise InputError(
            "its records are nested, or differ in their keys.", say("Set {dataset.target} to a key.")
        )
    return _from_frame(frame, "JSON")


def _opened(data: Any, expected: Expectation) -> Any:
    """A list of rows or records, or a DataFrame. An object may hold them, or be columns, or be one record."""
    if isinstance(data, list):
        return data if any(isinstance(row, list | dict) for row in data) else [data]
    if data.keys() - {"index"} == {"columns", "data"}:
        return pd.DataFrame(data["data"], columns=data["columns"], dtype=object)
    lists = [each for each in data.values() if isinstance(each, list) and each]
    if held := [each for each in lists if isinstance(each[0], list | dict)]:
        (rows,) = (each for each in lists if each in held or len(each) == len(held[0]))  # not X beside y
        return rows
    if not all(isinstance(each, list | dict) for each in data.values()):
        return [data]
    # The rows' keys may be the inner or the outer ones. A column's name tells, or else the rows' numbers do.
    frame, names = pd.DataFrame(data, dtype=object), {name for name in expected.names if not name.isdigit()}
    has_inner_names = bool(names & set(frame.index))
    if names & data.keys() or (not has_inner_names and all(str(key).isdigit() for key in frame.index)):
        return frame
    if not (has_inner_names or all(map(str.isdigit, data))):
        raise InputError(
            "its JSON could be by rows or by columns.", say("Set {dataset.target} to a column's name.")
        )
    return list(data.values())


def read_arff(text: str, config: TableSettings, expected: Expectation) -> Table:
    import arff

    # The library has no dates, and would cut the fraction off a number that is declared an integer.
    text = re.sub(
        r"""(?im)^(\s*@attribute\s+('.*?'|".*?"|[^\s'"]+)\s+)(date|integer)\b.*""", r"\1string", text
    )
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError, IndexError) as error:  # its own message fails on a % in the line
        place = f"line {error.line:,}" if isinstance(error, arff.ArffException) else "an attribute"
        raise InputError(f"its ARFF cannot be read: {type(error).__name__} in {place}. Mend it.") from None
    types = dict(content["attributes"])
    nominal = [" ".join(name.split()) for name, kind in types.items() if isinstance(kind, list)]
    frame = pd.DataFrame(content["data"], columns=list(types), dtype=object)
    return replace(_from_frame(frame, "ARFF"), nominal=nominal)


def read_libsvm(text: str, config: TableSettings, expected: Expectation) -> Table:
    """The label comes first. A feature that a row omits is zero, even if every row of a new file omits it."""
    from sklearn.datasets import load_svmlight_file

    try:
        file = io.BytesIO(text.encode())
        values, labels, queries = load_svmlight_file(file, zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"it is not libsvm with one label to a row ({error!s:.200}).", _REMEDY) from None
    known = {int(name.split()[1]) for name in expected.names if re.fullmatch(r"feature \d{1,9}", name)}
    indices = sorted({*np.unique(values.indices).tolist(), *(known if expected.cautious else ())})
    check_size(len(labels), len(indices) + 1)
    values.resize(len(labels), indices[-1] + 1 if indices else 1)
    dense = values[:, indices].toarray(order="F")
    columns = {"label": labels} | ({"query id": queries} if len(queries) == len(labels) else {})
    columns |= {f"feature {index}": column for index, column in zip(indices, dense.T, strict=True)}
    return replace(from_arrow(pa.table(columns), "libsvm"), target_is_first=True)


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
            raise InputError(
                f"it has no sheet {name}.", say("Set {dataset.sheet} to one of {}.", list_some(sheets))
            )
        marked = [] if is_old else _mark_formulas(file, book, name, sheets[name])
    others, doubts = list_some([title for title in sheets if title != name and sheets[title].size]), []
    if others and not config.sheet:
        remedy = say("To read another, set {dataset.sheet}.")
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
