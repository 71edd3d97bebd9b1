"""Finds out what kind of file a table is, by its content, and hands it to that kind's reader."""

import bz2
import gzip
import lzma
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from pbb_cli.data.decoding import as_utf8
from pbb_cli.data.table import formats
from pbb_cli.data.table.layout import HEAD_LINES, find_examples
from pbb_cli.data.table.likeness import Expectation
from pbb_cli.data.table.table import Grid, Table, check_size, list_some
from pbb_cli.data.table.text import LONGEST_LINE, TOO_LONG, read_text
from pbb_cli.data.table.workbook import read_workbook
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import MOST_SKIPPED, TableSettings

BinaryFile = Any  # a binary file that can seek and peek

_ZIP, _OLD_WORKBOOK, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh[1-9]1AY&SY": bz2, b"\xfd7zXZ": lzma}
_NAME_OF_A_TABLE = r"(?i)\.(csv|tsv|data?|xlsx?|jsonl?|arff|parquet|libsvm)$"
_NUMBER, _FEATURE = r"[-+]?[\d.]+(e[-+]?\d+)?(,\d+)*", r"([ \t]+(qid|\d+):[-+\d.einfa]+)"
_LIBSVM_ROW = rf" *({_NUMBER}{_FEATURE}+|\w+{_FEATURE}{{2,}})[ \t]*(#.*)?$"
# By how a text begins.
_READERS = {
    r"""(?m)((//|#|```).*\n)*+\s*(\{\s*["'}]|\[\s*([\[{]|[-\d"][^\]\n]*\]\s*$))""": formats.read_json,
    r"(\s*%.*\n)*+\s*(?i:@relation)\s": formats.read_arff,
    rf"(?mi)(#.*\n| *({_NUMBER})?[ \t]*\n)*+{_LIBSVM_ROW}": formats.read_libsvm,
}
_NO_TABLES = {
    r"\s*<(?i:\?xml|!doctype|!--|html|meta|style|div|table)[\s>]": "XML or HTML",
    r"(---\n)?- \w+: .*\n  \w+: ": "YAML",
    r"(--.*\n|/\*.*\n|\n)*+(?i:create table|drop table|insert into|begin transaction|pragma \w+=)": "SQL",
    r"\\(begin|documentclass)\b|\{\\rtf": "LaTeX or RTF",
    r"%%MatrixMarket": "in the Matrix Market format",
    r"version https://git-lfs": "a Git LFS pointer, and not the data itself",
}
_NO_FILE = "there is no such file. Check the path."
_REMEDY = "Save the table as CSV, xlsx, Parquet, JSON, ARFF or libsvm."


def read_table(path: Path, config: TableSettings, expected: Expectation) -> Table:
    """Return the table in a file of any kind. Errors omit the path."""
    try:
        if not path.is_file():
            raise InputError("it is a folder. Name a file." if path.is_dir() else _NO_FILE)
        check_size(size=path.stat().st_size)
        with path.open("rb") as packed:
            file, name = _unpacked(packed, path.name)
            if (magic := file.peek(4)[:4]) == _PARQUET:
                grid, unread = formats.read_parquet(file), {"sheet", "encoding", "separator"}
            elif magic in (_ZIP, _OLD_WORKBOOK):
                grid = read_workbook(file, config, expected, is_zip=magic == _ZIP)
                unread = {"encoding", "separator"}
            else:
                grid, unread = _read_as_text(file, config, expected), {"sheet"}
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError, BadZipFile, EOFError, NotImplementedError):
        raise InputError("it is truncated or damaged. Restore it from a copy.") from None
    except OSError as error:
        raise InputError(f"{error.strerror or 'it is damaged'}. Check the file.") from None
    unread |= set() if grid.names is None else {"skip_rows", "header"}
    understood = grid.understood if name == path.name else f"{name}, {grid.understood}"
    return find_examples(replace(grid, understood=understood, unread_keys=unread), config, expected)


def _unpacked(file: BinaryFile, name: str) -> tuple[BinaryFile, str]:
    """Return the table in a file that may be compressed or zipped, and its name."""
    for magic, packer in _PACKERS.items():
        if re.match(magic, file.peek(10)):
            return packer.open(file), name
    if not file.peek(4).startswith(_ZIP):
        return file, name
    archive = ZipFile(file)
    names = [each for each in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", each)]
    if "xl/workbook.xml" in names:
        file.seek(0)
        return file, name
    if any(each.endswith(".npy") for each in names):
        raise InputError("it holds NumPy arrays, and no table.", say("Train on it with {dataset=arrays}."))
    if {"mimetype", "[Content_Types].xml"} & set(names):
        raise InputError(f"a {Path(name).suffix} file is not read as a table. {_REMEDY}")
    if len(names := [each for each in names if re.search(_NAME_OF_A_TABLE, each)] or names) != 1:
        raise InputError(f"it holds {list_some(names) or 'nothing'}. Unpack it, and name one table.")
    check_size(size=archive.getinfo(names[0]).file_size)
    try:
        return archive.open(names[0]), names[0]
    except RuntimeError:
        raise InputError("it has a password, or is packed in an unusual way. Unpack it.") from None


def _read_as_text(file: BinaryFile, config: TableSettings, expected: Expectation) -> Grid:
    lines, unbroken, is_json = 0, 0, re.match(rb"\W*[\[{]", file.peek(1))  # which may well be one line
    while block := file.read(1 << 18):  # one quick pass, which keeps nothing and stops at the limits
        ends = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(b"\r")
        lines, unbroken = lines + ends, 0 if ends or is_json else unbroken + len(block)
        check_size(lines - 2 * MOST_SKIPPED, size=file.tell())
        if unbroken > LONGEST_LINE:
            raise InputError(TOO_LONG)
    file.seek(0)
    content, encoding = as_utf8(file.read(), config.encoding)
    skip = config.skip_rows or 0
    start = content[: LONGEST_LINE // 2].decode(errors="ignore").split("\n", skip)[-1]
    head = start.split("\n", HEAD_LINES)[:HEAD_LINES]
    start = "" if config.separator else start  # which says that the file is separated text
    if kind := next((kind for shape, kind in _NO_TABLES.items() if re.match(shape, start)), None):
        raise InputError(f"it is {kind}. {_REMEDY}")
    reader = next((read for shape, read in _READERS.items() if re.match(shape, start)), None)
    grid = (
        reader(content.decode(), config, expected)
        if reader
        else read_text(content, head, lines, config, expected)
    )
    return replace(grid, understood=f"{encoding}, {grid.understood}")
