"""From cells to numbers, categories and labels. Each cell is converted without regard to any other."""

import functools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.schema import WHOLE_NUMBER_WITH_ZEROS
from pbb_cli.errors import InputError, say

log = logging.getLogger(__name__)

Cells = Any  # a pyarrow array of text, or of numbers if the file stores them as such

MISSING = ("", "NA", "N/A", "n/a", "na", "?", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "\\N")
MOSTLY = 0.9  # the share of a column's cells that must be numbers, or dates, for it to be of that kind
UNCOMPUTED = "#FORMULA"  # stands in a workbook's cell whose formula has no stored value

_DRESSING = "^[\\s\u00a0\u202f]+|[\\s\u00a0\u202f]*[$€£¥₹%][\\s\u00a0\u202f]*"  # currency and per cent
_THOUSANDS = "[ \u00a0\u202f\u2009'’]([0-9]{3})"  # marks that are never a decimal one
# D is the decimal mark, and T the other one, which may separate thousands.
_PATTERN = (
    r"^[-+]?(([0-9]+|[1-9][0-9]{0,2}([T][0-9]{2,3})*[T][0-9]{3})([D][0-9]*)?|[D][0-9]+)([eE][-+]?[0-9]+)?$"
)
_NUMBER = {mark: _PATTERN.replace("D", mark).replace("T", other) for mark, other in ((".", ","), (",", "."))}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_SPELLINGS_OF_ONE_VALUE = (
    (r"^(\d{4}-\d\d-\d\d)t", r"\1 "),
    (r"^(-?\d+|.*:\d\d)(?:\.0*|(\.\d*[1-9])0*)$", r"\1\2"),  # closing zeros
    (r" 00:00:00$", ""),
)


@functools.lru_cache(maxsize=1 << 12)
def looks_numeric(cell: str) -> bool:
    if _ANY_NUMBER.match(cell):  # the usual case
        return True
    bare = re.sub(_THOUSANDS, r"\1", re.sub(_DRESSING, "", unicodedata.normalize("NFKC", cell).strip()))
    return bool(_ANY_NUMBER.match(bare.replace("−", "-").strip("()")))


def from_values(values: Iterable[Any]) -> Cells:
    """Text from a library's Python values. The number 2.845 gets another zero, lest it pass for thousands."""
    texts = []
    for value in values:
        text = "" if value is None or value != value else str(value)
        texts.append(f"{text}0" if isinstance(value, float) and _LIKE_THOUSANDS.fullmatch(text) else text)
    return pa.chunked_array([texts], pa.string())


def as_text(cells: Cells) -> Cells:
    return cells.cast(pa.string())


def present_text(cells: Cells, missing: Sequence[str]) -> Cells:
    """Trimmed text, which is null where the cell is missing."""
    text = pc.utf8_trim_whitespace(as_text(cells))
    return pc.if_else(pc.is_in(text, pa.array(missing, pa.string())), None, text)


def is_present(cells: Cells, missing: Sequence[str]) -> NDArray[np.bool_]:
    return np.asarray(present_text(cells, missing).is_valid())


def tally(text: Cells) -> Counter[str]:
    return Counter(dict(zip(*(part.to_pylist() for part in pc.value_counts(text).flatten()), strict=True)))


def each_distinct(text: Cells, convert: Callable[[list[str]], Any]) -> NDArray[Any]:
    """Converts the distinct cells, which are often few, and gives each cell its own result."""
    distinct = pc.unique(text)
    return np.asarray(convert(distinct.to_pylist()))[np.asarray(pc.index_in(text, distinct))]


def _normalised(text: Cells, form: Literal["NFC", "NFD", "NFKC", "NFKD"]) -> Cells:
    """By Python's tables. pyarrow's own function does not compose accents before version 25."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    distinct = pc.unique(text).drop_null()
    spelt = pa.array([unicodedata.normalize(form, cell) for cell in distinct.to_pylist()], pa.string())
    return pc.take(spelt, pc.index_in(text, distinct))


def words(cells: Cells, missing: Sequence[str]) -> Cells:
    """Text in one spelling, whichever program saved it: 1.0 is 1. Missing is the empty text."""
    text = _normalised(present_text(cells, missing), "NFC")
    return pc.replace_substring_regex(text, WHOLE_NUMBER_WITH_ZEROS, r"\1").fill_null("")


def categories(cells: Cells, missing: Sequence[str]) -> Cells:
    """Capitals, a closing full stop and the width of letters make no new category."""
    text = pc.utf8_rtrim(pc.utf8_lower(words(cells, missing)), ".")
    return _normalised(text, "NFKC")


def as_values(cells: Cells) -> bytes:
    """For a hash that is the same from a workbook, from Parquet and from the text that either is saved as."""
    if (values := _plain_numbers(cells, MISSING)) is not None:
        return np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes()
    text = categories(cells, MISSING)
    for pattern, plain in _SPELLINGS_OF_ONE_VALUE:
        text = pc.replace_substring_regex(text, pattern, plain)
    return "\0".join(text.to_pylist()).encode()


def codes(cells: Cells, missing: Sequence[str]) -> NDArray[np.float64]:
    """Return a number for each cell, which cells that differ only in capitals share, or NaN for a missing one."""
    text = pc.utf8_lower(present_text(cells, missing))
    return np.array(pc.index_in(text, pc.unique(text).drop_null()).cast(pa.float64()), dtype=np.float64)


def _undressed(cells: Cells, missing: Sequence[str]) -> Cells:
    text = pc.replace_substring_regex(present_text(cells, missing), _DRESSING, "")
    text = pc.replace_substring(text, "−", "-")
    text = pc.replace_substring_regex(text, _THOUSANDS, r"\1")
    if pc.any(wide := pc.match_substring_regex(text, "[０-９]")).as_py():
        text = pc.if_else(wide, _normalised(text, "NFKC"), text)
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")  # accountants' minus signs


def decimal_evidence(cells: Cells, missing: Sequence[str]) -> tuple[int, int, str | None]:
    """How many cells need a decimal point, how many a comma, and one with a mark that could be either."""
    if not pa.types.is_string(cells.type):  # the file stores numbers, which have no mark to doubt
        return int(np.sum(np.nan_to_num(numbers(cells, (), ".")) % 1 > 0)), 0, None
    text = _undressed(cells, missing)
    point, comma = (pc.match_substring_regex(text, _NUMBER[mark]).fill_null(False) for mark in ".,")
    either = text.filter(pc.and_(pc.and_(point, comma), pc.match_substring_regex(text, "[.,]")))
    points, commas = pc.and_not(point, comma), pc.and_not(comma, point)
    return int(np.sum(points)), int(np.sum(commas)), either[0].as_py() if len(either) else None


def decimal_marks(
    columns: Mapping[str, Cells],
    missing: Sequence[str],
    setting: str,
    fallback: str | None,
) -> dict[str, Literal[".", ","]]:
    """Each column's: by `dataset.decimal`, else by its own cells, else by the table's, else `fallback`.

    With no `fallback`, 1.234 is as unclear as 1,234 is.
    """
    if setting != "auto":
        return dict.fromkeys(columns, "," if setting == "comma" else ".")
    evidence = {name: decimal_evidence(cells, missing) for name, cells in columns.items()}
    points = sum(point for point, _, _ in evidence.values())
    commas = sum(comma for _, comma, _ in evidence.values())
    marks: dict[str, Literal[".", ","]] = {}
    for name, (point, comma, either) in evidence.items():
        point, comma = (point, comma) if point or comma else (points, commas)
        either = either if either and ("," in either or not fallback) else None
        if either and not (point or comma or fallback):
            mark = "comma" if "," in either else "point"
            raise InputError(
                f"{either} in column {name} could have a decimal {mark} or a thousands separator.",
                say("Set {dataset.decimal=comma} or {dataset.decimal=point}."),
            )
        if either and not (point or comma) and fallback == ".":
            remedy = say("If that is wrong, set {dataset.decimal}.")
            log.warning("Column %s: %s is read as thousands. %s", name, either, remedy)
        marks[name] = "," if comma > point or (comma == point and fallback == ",") else "."
    return marks


def numbers(cells: Cells, missing: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """NaN where a cell is missing or no number. `decimal` settles only what could be read both ways."""
    values: Any
    if not pa.types.is_string(cells.type):
        values = np.array(cells.cast(pa.float64(), safe=False), dtype=np.float64)
    elif (values := _plain_numbers(cells, missing) if decimal == "." else None) is None:
        text, plain = _undressed(cells, missing), pa.scalar(None, pa.string())
        for mark in sorted(".,", key=lambda mark: mark == decimal):
            digits = pc.replace_substring(pc.replace_substring(text, ".,".replace(mark, ""), ""), mark, ".")
            plain = pc.if_else(pc.match_substring_regex(text, _NUMBER[mark]), digits, plain)
        values = np.array(plain.cast(pa.float64()), dtype=np.float64)
    stand_ins = [float(token) for token in missing if re.fullmatch(r"-?\d+(\.\d+)?", token)]  # such as -999
    return np.where((np.abs(values) < np.finfo(np.float32).max) & ~np.isin(values, stand_ins), values, np.nan)


def as_shares(values: NDArray[np.float64], cells: Cells) -> NDArray[np.float64]:
    """With 5% as 0.05, which is how a workbook stores the cell that it shows as 5%."""
    if not pa.types.is_string(cells.type):
        return values
    return np.where(np.asarray(pc.match_substring(cells, "%").fill_null(False)), values / 100, values)


def _plain_numbers(cells: Cells, missing: Sequence[str]) -> Any:
    """The usual case, ten times as fast. None if any cell needs more."""
    try:
        return np.array(present_text(cells, missing).cast(pa.float64()), dtype=np.float64)
    except pa.ArrowInvalid:
        return None
