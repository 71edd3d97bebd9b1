"""Has pyarrow cut separated text into cells."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pbb_cli.data.decoding import in_one_cell
from pbb_cli.data.table.cells import Cells, is_blank, looks_numeric
from pbb_cli.data.table.likeness import Expectation
from pbb_cli.data.table.table import Grid, check_size
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import MOST_SKIPPED, TableSettings

LONGEST_LINE = 1 << 22
TOO_LONG = (
    f"a line is longer than the limit of {LONGEST_LINE >> 20} MiB. Shorten it, or save the table as Parquet."
)
_SEPARATORS = (",", ";", "\t", "|")
_SELDOM = 0.05  # the share of lines that may have a cell in quotes, where quotes are mere text
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_QUOTED = '"(?:[^"]|"")*"'


def read_text(
    content: bytes, head: list[str], lines: int, config: TableSettings, expected: Expectation
) -> Grid:
    """Return the cells of UTF-8 text. `head` is its first lines that are not skipped, of about `lines` in all."""
    csv.field_size_limit(2 * LONGEST_LINE)
    declared = re.match(rb'"?sep=([ -~\t])"?\n', content)  # Excel's hint
    # New rows of a single column may have commas or spaces in their cells.
    is_one_column = expected.is_new and head[0].strip('" ') in expected.names
    choices = (";",) if is_one_column else (*_SEPARATORS, " ")
    guess = declared[1].decode() if declared else max(choices, key=lambda each: _fit(each, head))
    separator = _NAMED.get(config.separator or guess, config.separator or guess)
    if len(separator) != 1 or not separator.isascii() or separator in '"\n\r\0':
        raise InputError(say("{dataset.separator} must be one ASCII character, tab or space."))
    width = _usual_width(_split(head, separator))
    check_size(lines - 2 * MOST_SKIPPED, width)

    text, mark, has_quotes = in_one_cell(content), rf"\x{ord(separator):02x}", b'"' in content
    if separator == " ":  # which stands for any run of spaces and tabs
        text = pc.replace_substring(text, "\t", " ")
        text = pc.replace_substring_regex(text, r'(?m)("[^"\n]*")|^ +| +$|( ) +', r"\1\2")
    paddings = 0 if separator == " " else re.sub(_QUOTED, "", "\n".join(head)).count(f"{separator} ")
    if paddings and has_quotes and re.search(f'{mark} +"'.encode(), content):  # pyarrow sees no such quote
        text = pc.replace_substring_regex(text, rf"(?m)(^|{mark}) *({_QUOTED})", r"\1\2")
    has_quotes = has_quotes and _quotes_enclose_cells(text, mark)
    columns, ragged = _parse(text[0].as_buffer(), separator, width, has_quotes=has_quotes)
    spans_lines = has_quotes and len(columns[0]) < content.count(b"\n") + (not content.endswith(b"\n"))
    shown = {"\t": "tabs", " ": "spaces"}.get(separator, f"'{separator}'")
    columns = [pc.ascii_ltrim(cells, " ") for cells in columns] if paddings else columns
    written = f"{separator} " if paddings >= len(head) / 2 else separator
    return Grid(columns, f"separated by {shown}", ragged=ragged, separator=written, spans_lines=spans_lines)


def _split(lines: Sequence[str], separator: str) -> list[list[str]]:
    lines = [" ".join(line.split()) for line in lines] if separator == " " else lines
    return [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row]


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _fit(separator: str, head: Sequence[str]) -> float:
    """Return a score, which is high if the rows have one width, and few other separators are left in the cells."""
    if (width := _usual_width(rows := _split(head, separator))) == 1:
        return 0.0
    cells = [cell for row in rows[-20:] for cell in row[:200]]
    clean = sum(looks_numeric(cell) or not any(mark in cell for mark in _SEPARATORS) for cell in cells)
    even = sum(1.0 if len(row) == width else 0.3 * (len(row) > 1) for row in rows) / len(rows)
    return even * (1 + clean / len(cells)) * (0.6 if separator == " " else 1)


def _quotes_enclose_cells(text: Cells, mark: str) -> bool:
    """Return whether they do, or refuse a quote that would swallow lines. Between tabs, quotes may be mere text."""
    cell = rf'(?:{_QUOTED}|(?:"(?:[^"\n]|"")*")?[^"{mark}\n][^{mark}\n]*)?'
    cells, lines = rf"^(?:{cell}[{mark}\n])*", functools.partial(pc.count_substring, pattern="\n")
    if pc.match_substring_regex(text, f"{cells}{cell}$")[0].as_py():
        return True
    quoted = pc.count_substring_regex(text, r'\t"[^"\n]*"[\t\n]|\n"[^"\n]*"\t')[0].as_py()
    if mark == r"\x09" and quoted <= _SELDOM * lines(text)[0].as_py():
        return False
    rest = pc.replace_substring_regex(text, cells, "", max_replacements=1)
    line = 1 + lines(text)[0].as_py() - lines(rest)[0].as_py()
    raise InputError(f"a stray quote in line {line:,} would swallow the lines below. Remove or double it.")


def _parse(
    content: pa.Buffer, separator: str, width: int, *, has_quotes: bool
) -> tuple[list[Cells], dict[int, list[str]]]:
    """Return the columns, with a cell for every line, and the lines of another width."""
    names, odd = list(map(str, range(width))), dict[int, str]()
    as_text = arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string()))
    reading = arrow_csv.ReadOptions(block_size=LONGEST_LINE, column_names=names)
    parsing = arrow_csv.ParseOptions(
        delimiter=separator,
        quote_char=has_quotes and '"',
        newlines_in_values=has_quotes,
        ignore_empty_lines=False,
    )
    with suppress(pa.ArrowInvalid):  # at the first odd line, which only a single thread can number
        return arrow_csv.read_csv(pa.BufferReader(content), reading, parsing, as_text).columns, {}
    reading.use_threads = False
    parsing.invalid_row_handler = lambda line: odd.update({line.number - 1: line.text}) or "skip"
    try:
        table = arrow_csv.read_csv(pa.BufferReader(content or b"\n"), reading, parsing, as_text)
    except pa.ArrowInvalid:
        raise InputError(TOO_LONG) from None
    cut = csv.reader(odd.values(), delimiter=separator, quotechar='"' if has_quotes else None)
    lines = dict(zip(odd, cut, strict=True))
    # A line with more separators at its end is whole, unless they could be an empty last cell that was shifted.
    end = 0 if (is_blank(table[-1]) & ~is_blank(table[0])).any() else width
    ragged = {at: cells for at, cells in lines.items() if "".join(cells[end:] or cells).strip()}
    # The others, which are empty in the columns, share the last of these rows.
    whole = {at: cells[:width] for at, cells in lines.items() if at not in ragged and len(cells) > width}
    more = pa.table(list(map(pa.array, zip(*whole.values(), [""] * width, strict=True))), names)
    own = np.isin(at := np.array(list(odd), int), list(whole))
    added = len(table) + np.where(own, own.cumsum() - 1, len(whole))
    order = np.insert(np.arange(len(table)), at - np.arange(len(at)), added)
    return pa.concat_tables([table, more]).take(order).columns, ragged
