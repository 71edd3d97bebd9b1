"""Reads CSV, TSV, xlsx and Parquet files into columns of cells. No cell is interpreted here."""

import codecs
import csv
import gzip
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pbb_cli.config.schema import DatasetConfig
from pbb_cli.data.table import layout
from pbb_cli.data.table.cells import Cells, as_text
from pbb_cli.errors import InputError

MAX_ROWS, MAX_COLUMNS, MAX_CELLS, MAX_BYTES = 20_000_000, 20_000, 1_000_000_000, 16 << 30
_MAX_WORKBOOK_BYTES = 4 << 30
_HEAD_ROWS, _HEAD_CHARACTERS, _BLOCK_BYTES, _CELLS_PER_CHUNK = 300, 1 << 21, 1 << 22, 1 << 20
_SEPARATOR_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "space": layout.WHITESPACE,
    " ": layout.WHITESPACE,
}


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]  # positions, counted from 1, if there is no header
    columns: tuple[Cells, ...]
    has_header: bool
    understood: str  # the guesses, in words

    def __len__(self) -> int:
        return len(self.columns[0])

    def find(self, name: str) -> int | None:
        """The column with this name, or failing that the only one that differs in case and spacing."""
        if name in self.names:
            return self.names.index(name)
        close = [index for index, other in enumerate(self.names) if _loosely(other) == _loosely(name)]
        return close[0] if len(close) == 1 else None

    def locate(self, wanted: str | int, key: str) -> int:
        """By name, or by position."""
        if (index := self.find(str(wanted))) is not None:
            return index
        if re.fullmatch(r"[0-9]{1,9}", str(wanted)) and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        known = f"Its columns are {list_some(self.names)}" if self.has_header else "It has no header"
        raise InputError(
            f"{key}={wanted} is not a column. {known}; or give a position from 1 to {len(self.names)}."
        )


def list_some(names: Collection[str], most: int = 12) -> str:
    shown = ", ".join(" ".join(name.split())[:40] for name in itertools.islice(names, most))
    return shown + f" and {len(names) - most:,} more" * (len(names) > most)


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def read_table(path: Path, config: DatasetConfig, expected: Collection[str] = ()) -> Table:
    """The format is told by the content. `expected` names help to spot a header. Errors omit the path."""
    try:
        if not path.is_file():
            raise InputError(
                "it is a folder. Name a file." if path.is_dir() else "there is no such file. Check the path."
            )
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"it is over the limit of {MAX_BYTES >> 30} GiB. Use a random sample of its rows."
            )
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"\xd0\xcf\x11\xe0":
            raise InputError("it is an old or password-protected workbook. Save it as .xlsx or CSV.")
        read = {b"PAR1": _read_parquet, b"PK\x03\x04": _read_workbook}.get(magic, _read_text)
        return _without_blanks(read(path, config, expected))
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError("it is truncated or damaged. Restore it from a copy.") from None
    except OSError as error:
        raise InputError(f"{error.strerror or 'it is damaged'}. Check the file.") from None


def _check_size(rows: int, columns: int) -> None:
    for count, limit, noun in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"it has more than the limit of {limit:,} {noun}. Use fewer.")


def _without_blanks(table: Table) -> Table:
    """Drops empty rows, repeats of the header, and empty columns that have no name."""
    if not table.columns or not len(table):
        raise InputError("it has no rows of data. Check the file, dataset.skip_rows and dataset.header.")
    filled, kept = pa.scalar(False), []
    is_header = pa.scalar(table.has_header)
    for name, cells in zip(table.names, table.columns, strict=True):
        text = pc.utf8_trim_whitespace(cells) if pa.types.is_string(cells.type) else None
        present = cells.is_valid() if text is None else pc.not_equal(text, "").fill_null(False)
        filled = pc.or_(filled, present)
        is_header = pc.and_(is_header, text is not None and pc.equal(text, name).fill_null(False))
        if pc.any(present).as_py() or (name and table.has_header):
            kept.append((name, cells))
    wanted = pc.and_not(filled, is_header)
    if not kept or not pc.any(wanted).as_py():
        raise InputError("it has no rows of data. Check the file.")
    columns = [cells if pc.all(wanted).as_py() else cells.filter(wanted) for _, cells in kept]
    # Without a header an empty column keeps its place, unless it is at an edge, so that positions hold.
    if not table.has_header:
        first, last = (int(kept[end][0]) for end in (0, -1))
        columns = [
            cells if pc.all(wanted).as_py() else cells.filter(wanted)
            for cells in table.columns[first - 1 : last]
        ]
        return replace(table, names=tuple(str(i + 1) for i in range(len(columns))), columns=tuple(columns))
    seen, names = Counter[str](), []
    for position, (name, _) in enumerate(kept, 1):
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name or f"Unnamed: {position}")
    return replace(table, names=tuple(names), columns=tuple(columns))


def _locate_table(
    rows: layout.Rows, config: DatasetConfig, expected: Collection[str]
) -> tuple[int, list[str] | None, str]:
    """The first row of data, the header, and both in words."""
    skip = layout.count_title_rows(rows) if config.skip_rows is None else config.skip_rows
    while skip < len(rows) and not any(cell.strip() for cell in rows[skip]):
        skip += 1
    if skip >= len(rows):
        raise InputError("it has no rows of data. Check the file, and dataset.skip_rows.")
    header = layout.has_header(rows[skip:], expected) if config.header == "auto" else config.header
    names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in rows[skip]]
    words = f"{skip} row{'s' * (skip > 1)} above the table, " * bool(skip) + (
        "a header" if header else "no header"
    )
    return skip + header, names if header else None, words


def _table(names: list[str] | None, columns: list[Cells], understood: str) -> Table:
    padded = (
        [*names, *[""] * len(columns)] if names is not None else [str(i + 1) for i in range(len(columns))]
    )
    return Table(tuple(padded[: len(columns)]), tuple(columns), names is not None, understood)


def _read_parquet(path: Path, config: DatasetConfig, expected: Collection[str]) -> Table:
    try:
        file = pq.ParquetFile(path)
        _check_size(file.metadata.num_rows, len(file.schema_arrow.names))
        data = file.read()
    except pa.ArrowException:
        raise InputError("it is a damaged Parquet file. Write it again.") from None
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
    return _table(names, columns, "Parquet")


def _read_workbook(path: Path, config: DatasetConfig, expected: Collection[str]) -> Table:
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
                raise InputError(f"it unpacks to over {_MAX_WORKBOOK_BYTES >> 30} GiB. Save it as CSV.")
            with path.open("rb") as file:
                sheets = pd.read_excel(
                    file, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
                )
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, SyntaxError, OSError):
        raise InputError(
            "it is a zip file, but not a whole .xlsx workbook. Unpack it, or save it again."
        ) from None
    name = config.sheet or max(sheets, key=lambda title: sheets[title].size)
    if name not in sheets:
        raise InputError(f"it has no sheet called {name}. Set dataset.sheet to one of {list_some(sheets)}.")
    sheet = sheets[name].map(lambda cell: "" if pd.isna(cell) else str(cell))
    _check_size(*sheet.shape)
    start, names, words = _locate_table(
        sheet.head(_HEAD_ROWS + (config.skip_rows or 0)).to_numpy().tolist(), config, expected
    )
    columns = [pa.chunked_array([cells.tolist()[start:]], pa.string()) for _, cells in sheet.items()]
    return _table(names, columns, f"sheet {name}" + f" of {len(sheets)}" * (len(sheets) > 1) + f", {words}")


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_packed else path.open("rb")


def _survey(path: Path) -> tuple[str, int]:
    """The encoding and about how many lines, from one quick pass."""
    decoder, lines, size, odd = codecs.getincrementaldecoder("utf-8")(), 0, 0, b""
    with _open(path) as file:
        encoding = layout.wide_encoding(file.read(4096))
        file.seek(0)
        while block := file.read(_BLOCK_BYTES):
            lines, size = lines + max(block.count(b"\n"), block.count(b"\r")), size + len(block)
            _check_size(lines - _HEAD_ROWS, 1)
            if size > MAX_BYTES:
                raise InputError(
                    f"it unpacks to over {MAX_BYTES >> 30} GiB. Use a random sample of its rows."
                )
            if not encoding and b"\0" in block:
                raise InputError("it is not text, a workbook or Parquet. Save it as one of those.")
            try:
                decoder.decode(block)
            except UnicodeDecodeError:
                odd, decoder = odd or block, codecs.getincrementaldecoder("utf-8")("ignore")
    return encoding or (layout.legacy_encoding(odd) if odd else "utf-8-sig"), lines


def _read_text(path: Path, config: DatasetConfig, expected: Collection[str]) -> Table:
    encoding, lines = _survey(path)
    encoding = config.encoding or encoding
    try:
        name = codecs.lookup(encoding).name
        with io.TextIOWrapper(_open(path), "utf-8-sig" if name == "utf-8" else encoding) as text:
            return _parse(text, lines, name.removesuffix("-sig"), config, expected)
    except LookupError:
        raise InputError(f"dataset.encoding={encoding} does not exist. Try utf-8 or cp1252.") from None
    except UnicodeError:
        raise InputError(
            f"it is not all {encoding} text. Set dataset.encoding, or save it as UTF-8."
        ) from None


def _parse(
    text: IO[str], lines: int, encoding: str, config: DatasetConfig, expected: Collection[str]
) -> Table:
    csv.field_size_limit(1 << 30)
    head = text.read(_HEAD_CHARACTERS)
    whole = head.split("\n")[: -1 if len(head) == _HEAD_CHARACTERS and "\n" in head else None]
    head = "\n".join(whole[: _HEAD_ROWS + (config.skip_rows or 0)])
    declared = re.match(r'"?sep=(.)"?\n', head)  # Excel's hint
    separator = config.separator or (declared[1] if declared else layout.guess_separator(head))
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if separator != layout.WHITESPACE and (len(separator) != 1 or separator in '"\n\r'):
        raise InputError("dataset.separator must be one character, tab or space.")
    rows = layout.split_lines(head, separator)
    start, names, words = _locate_table(rows, config, expected)
    width = max(len(names or ()), layout.usual_width(rows[start:]))
    _check_size(lines - _HEAD_ROWS, width)
    if (
        names is not None
        and len(names) == width - 1
        and any(len(row) == width and row[-1] for row in rows[start:])
    ):
        names = ["", *names]  # R leaves the column of row names out of the header
    elif names is not None and any(
        cell.strip() for row in rows[start:] if len(row) == width for cell in row[len(names) :]
    ):
        raise InputError(
            f"its header has {len(names)} cells and its rows have {width}. Check dataset.separator and "
            "dataset.skip_rows, and quote numbers that have commas."
        )
    notes = _check_widths(_records(text, separator, start), width)
    text.seek(0)
    parts: list[list[Cells]] = [[] for _ in range(width)]
    try:
        for chunk in pd.read_csv(
            text,
            sep=r"\s+" if separator == layout.WHITESPACE else separator,
            header=None,
            names=range(width),
            usecols=range(width),
            index_col=False,
            skiprows=(set(range(start)) | notes),
            skipinitialspace=True,
            skip_blank_lines=False,
            dtype=object,
            na_filter=False,
            chunksize=max(1, _CELLS_PER_CHUNK // width),
        ):
            for column, (_, cells) in zip(parts, chunk.items(), strict=True):
                column.append(pa.array(cells.to_numpy(), pa.string()))
    except pd.errors.EmptyDataError:
        pass
    except (pd.errors.ParserError, ValueError) as error:
        cause = "a quote is never closed" if "EOF inside" in str(error) else " ".join(str(error).split())
        raise InputError(f"{cause}. Mend the file, or save it again from a spreadsheet.") from None
    shown = {"\t": "tabs", layout.WHITESPACE: "spaces"}.get(separator, f"'{separator}'")
    skipped = f", {len(notes)} line{'s' * (len(notes) > 1)} of notes skipped" * bool(notes)
    columns = [pa.chunked_array(column, pa.string()) for column in parts]
    return _table(names, columns, f"{encoding}, separated by {shown}, {words}{skipped}")


def _records(text: IO[str], separator: str, start: int) -> Iterator[tuple[int, int, list[str]]]:
    """Each record from number `start` on, with its number and its last line's."""
    text.seek(0)
    spaced = separator == layout.WHITESPACE
    lines = (line.replace("\t", " ").strip() + "\n" for line in text) if spaced else text
    reader = csv.reader(lines, delimiter=" " if spaced else separator, skipinitialspace=True)
    for number, cells in enumerate(reader):
        if number >= start:
            yield number, reader.line_num, cells


def _check_widths(records: Iterator[tuple[int, int, list[str]]], width: int) -> set[int]:
    """The records that are notes. pandas would pad a short row in silence, with its cells in the wrong columns."""
    notes = set()
    for number, line, cells in records:
        if len(cells) == width or not any(cell.strip() for cell in cells):
            continue
        if cells[0].startswith("#") or (len(cells) == 1 and not re.search(r"([,;\t|].*){2}", cells[0])):
            notes.add(number)
        elif len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"line {line:,} has {len(cells)} cells where the table has {width}. Mend that line, "
                "or set dataset.separator or dataset.skip_rows."
            )
    return notes
