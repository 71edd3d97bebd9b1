"""Finds out what kind of file a table is, by its content, and hands it to that kind's reader."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from pbb_cli.data.decoding import encoding_of
from pbb_cli.data.table import records
from pbb_cli.data.table.layout import Expectation
from pbb_cli.data.table.records import read_workbook
from pbb_cli.data.table.table import Table, check_size, list_some, tidied, unread_settings
from pbb_cli.data.table.text import HEAD_CHARACTERS, read_text
from pbb_cli.errors import InputError, Sentence, Setting, say
from pbb_cli.settings.datasets import TableSettings

BinaryFile = Any  # a binary file that can seek and peek

_ZIP, _OLD_WORKBOOK, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh[1-9]1AY&SY": bz2, b"\xfd7zXZ": lzma}
_NAME_OF_A_TABLE = r"(?i)\.(csv|tsv|data?|xlsx?|jsonl?|arff|parquet|libsvm)$"
_MOST_LINES_ABOVE = 10_001
_OF_TEXT = ("encoding", "separator")
_NUMBER, _FEATURE = r"[-+]?[\d.]+(e[-+]?\d+)?(,\d+)*", r"([ \t]+(qid|\d+):[-+\d.einfa]+)"
_LIBSVM_ROW = rf" *({_NUMBER}{_FEATURE}+|\w+{_FEATURE}{{2,}})[ \t]*(#.*)?$"
# By how a text begins.
_READERS = {
    r"""(?m)((//|#|```).*\n)*+\s*(\{\s*["'}]|\[\s*([\[{]|[-\d"][^\]\n]*\]\s*$))""": records.read_json,
    r"(\s*%.*\n)*+\s*(?i:@relation)\s": records.read_arff,
    rf"(?mi)(#.*\n| *({_NUMBER})?[ \t]*\n)*+{_LIBSVM_ROW}": records.read_libsvm,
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
    """Errors omit the path."""
    try:
        if not path.is_file():
            raise InputError("it is a folder. Name a file." if path.is_dir() else _NO_FILE)
        check_size(size=path.stat().st_size)
        with path.open("rb") as packed:
            file, name = unpacked(packed, path.name)
            if (magic := file.peek(4)[:4]) == _PARQUET:
                table = _without(records.read_parquet(file), "sheet", *_OF_TEXT)
            elif magic in (_ZIP, _OLD_WORKBOOK):
                table = _without(
                    read_workbook(file, config, expected, is_old=magic == _OLD_WORKBOOK), *_OF_TEXT
                )
            else:
                table = _without(_read_as_text(file, name, config, expected), "sheet")
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError, BadZipFile, EOFError, NotImplementedError):
        raise InputError("it is truncated or damaged. Restore it from a copy.") from None
    except OSError as error:
        raise InputError(f"{error.strerror or 'it is damaged'}. Check the file.") from None
    understood = table.understood if name == path.name else f"{name}, {table.understood}"
    return tidied(replace(table, understood=understood), config, expected)


def _without(table: Table, *keys: str) -> Table:
    return replace(table, unread_keys=(*table.unread_keys, *keys))


def unread_by(table: Table, config: TableSettings, *, besides: Collection[str] = ()) -> tuple[Sentence, ...]:
    """A file that names its own columns has a header, so to say that it has asks for nothing."""
    keys = {*table.unread_keys} - {*besides} - ({"header"} if config.header is True else set())
    return unread_settings(config, keys, f"a file of this kind ({table.understood})")


def unpacked(file: BinaryFile, name: str) -> tuple[BinaryFile, str]:
    """The table in a file that may be compressed or zipped, and its name."""
    for magic, packer in _PACKERS.items():
        if re.match(magic, file.peek(10)):
            return packer.open(file), name
    if not file.peek(4).startswith(_ZIP):
        return file, name
    archive = ZipFile(file)
    names = [each for each in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", each)]
    if any(each.endswith("workbook.xml") for each in names):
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


def _read_as_text(file: BinaryFile, name: str, config: TableSettings, expected: Expectation) -> Table:
    lines, last = 0, b"\n"
    while block := file.read(1 << 22):  # one quick pass, which stops at the limits
        lines, last = lines + max(block.count(b"\n"), block.count(b"\r")), block
        check_size(lines - _MOST_LINES_ABOVE, size=file.tell())
    lines += not last.rstrip(b"\0").endswith((b"\n", b"\r"))
    file.seek(0)
    try:
        encoding = codecs.lookup(config.encoding or encoding_of(file.read(), name)).name.removesuffix("-sig")
        text = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding)
    except LookupError:
        raise InputError(
            say("{} does not exist. Try utf-8 or cp1252.", Setting("dataset.encoding", config.encoding))
        ) from None
    try:
        text.seek(0)
        # A run that is told its separator takes any text for separated text.
        start = "" if config.separator else text.read(HEAD_CHARACTERS)
        head = start.split("\n", config.skip_rows or 0)[-1]
        text.seek(0)
        if kind := next((kind for shape, kind in _NO_TABLES.items() if re.match(shape, head)), None):
            raise InputError(f"it is {kind}. {_REMEDY}")
        reader = next((read for shape, read in _READERS.items() if re.match(shape, head)), None)
        table = reader(text.read(), config, expected) if reader else read_text(text, lines, config, expected)
    except UnicodeError:
        raise InputError(
            f"it is not {encoding} text. Save it as UTF-8.", say("Or set {dataset.encoding}.")
        ) from None
    doubt = (
        "" if config.encoding or encoding.startswith(("ascii", "utf")) else say(" (see {dataset.encoding})")
    )
    return replace(table, understood=f"{encoding}{doubt}, {table.understood}")
