"""From cells to numbers, categories and labels. Each cell is converted without regard to any other."""

import functools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.arrays import Array
from pbb_cli.data.schema import WHOLE_NUMBER_WITH_ZEROS
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import TableSettings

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
_CELLS_FOR_THE_MARK = 20_000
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


def missing_tokens(config: TableSettings) -> tuple[str, ...]:
    if config.missing is None:
        return MISSING
    # A program that knows the column holds fractions writes -999 as -999.0.
    ends = {token: ("", ".0", ",0") if isinstance(token, int) else ("",) for token in config.missing}
    return "", *(f"{token}{end}" for token in config.missing for end in ends[token])


def declared_labels(config: TableSettings) -> list[str]:
    groups = config.binary if isinstance(config.binary, tuple) else ()
    return [str(label) for group in (*groups, config.classes or ()) for label in group]


def no_label(config: TableSettings) -> list[str]:
    """Return the words that stand for a missing label. A declared class, such as NA, is never one."""
    declared = declared_labels(config)
    # dataset.missing may list a stand-in such as 0 or -1 for the features, which is an ordinary label.
    tokens = missing_tokens(config)
    return [token for token in tokens if token not in declared and not looks_numeric(token)]


def as_text(cells: Cells) -> Cells:
    return cells.cast(pa.string())


def present_text(cells: Cells, missing: Sequence[str]) -> Cells:
    """Return trimmed text, which is null where the cell is missing."""
    text = pc.utf8_trim_whitespace(as_text(cells))
    return pc.if_else(pc.is_in(text, pa.array(missing, pa.string())), None, text)


def texts(cells: Cells, missing: Sequence[str]) -> list[str]:
    """Return the cells of a column of text, in which a missing one is empty."""
    return present_text(cells, missing).fill_null("").to_pylist()


def is_present(cells: Cells, missing: Sequence[str]) -> NDArray[np.bool_]:
    return np.asarray(present_text(cells, missing).is_valid())


def is_blank(cells: Cells) -> NDArray[np.bool_]:
    if not pa.types.is_string(cells.type):
        return np.asarray(cells.is_null())
    return np.asarray(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).fill_null(True))


def tally(text: Cells) -> Counter[str]:
    return Counter(dict(zip(*(part.to_pylist() for part in pc.value_counts(text).flatten()), strict=True)))


def _chunked(cells: Cells) -> Cells:
    return pa.chunked_array([cells]) if isinstance(cells, pa.Array) else cells


def distinct(cells: Cells) -> tuple[Cells, Array]:
    """Return the distinct cells, which are often few and so are quick to convert, and each cell's place among them."""
    chunks = pc.dictionary_encode(_chunked(cells), null_encoding="encode").chunks
    values = chunks[-1].dictionary if chunks else pa.array([], cells.type)
    return values, np.concatenate([np.zeros(0, np.int32), *(np.asarray(chunk.indices) for chunk in chunks)])


def normalised(text: Cells, form: Literal["NFC", "NFKC", "NFKD"]) -> Cells:
    """Return the text in a normal form of Unicode. pyarrow's function does not compose accents before version 25."""
    is_other = pc.invert(pc.string_is_ascii(text)).fill_null(False)
    spelt = map(functools.partial(unicodedata.normalize, form), text.filter(is_other).to_pylist())
    return pc.replace_with_mask(text, is_other, pa.array(spelt, pa.string()))


def distinct_words(cells: Cells, missing: Sequence[str]) -> tuple[Cells, Array]:
    """Return what `distinct` does, in one spelling whichever program saved it: 1.0 is 1, and a gap is empty."""
    values, places = distinct(cells)
    text = normalised(present_text(values, missing), "NFC")
    values, merged = distinct(pc.replace_substring_regex(text, WHOLE_NUMBER_WITH_ZEROS, r"\1").fill_null(""))
    return values, merged[places]


def words(cells: Cells, missing: Sequence[str]) -> Cells:
    return pc.take(*distinct_words(cells, missing))


def categories(cells: Cells, missing: Sequence[str]) -> Cells:
    """Return words in which capitals, a closing full stop and the width of letters make no difference."""
    values, places = distinct_words(cells, missing)
    return normalised(pc.utf8_rtrim(pc.utf8_lower(values), "."), "NFKC").take(places)


def joined(text: Cells) -> pa.Buffer:
    """Return the cells with a zero byte between each two."""
    cells = _chunked(text).cast(pa.large_string()).combine_chunks()
    whole = pa.LargeListArray.from_arrays([0, len(cells)], cells)
    return pc.binary_join(whole, pa.scalar("\0", cells.type))[0].as_buffer()


def as_values(cells: Cells) -> Any:
    """Return bytes that are the same from a workbook, from Parquet and from the text that either is saved as."""
    if (values := _plain_numbers(cells, MISSING)) is not None:
        return np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").data
    text, places = distinct(categories(cells, MISSING))
    for pattern, plain in _SPELLINGS_OF_ONE_VALUE:
        text = pc.replace_substring_regex(text, pattern, plain)
    return joined(text.take(places))


def codes(cells: Cells, missing: Sequence[str]) -> NDArray[np.float64]:
    """Return a number for each cell, which cells that differ only in capitals share, or NaN for a missing one."""
    text, places = distinct(pc.utf8_lower(present_text(cells, missing)))
    is_valid = np.asarray(text.is_valid())
    return np.where(is_valid, is_valid.cumsum() - 1, np.nan)[places]


def _undressed(text: Cells) -> Cells:
    """Return distinct cells without their currency signs, and with plain digits and minus signs."""
    text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), _DRESSING, "")
    text = pc.replace_substring_regex(text, _THOUSANDS, r"\1")
    text = pc.if_else(pc.match_substring_regex(text, "[０-９]"), normalised(text, "NFKC"), text)
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")  # accountants' minus signs


def decimal_evidence(cells: Cells, missing: Sequence[str]) -> tuple[int, int, str | None]:
    """Return how many cells need a decimal point, how many a comma, and one with a mark that could be either."""
    if not pa.types.is_string(cells.type):  # the file stores numbers, which have no mark to doubt
        return int(np.sum(np.nan_to_num(numbers(cells, (), ".")) % 1 > 0)), 0, None
    marked = cells.filter(pc.match_substring_regex(cells, "[.,．，]"))[:_CELLS_FOR_THE_MARK]
    values, places = distinct(present_text(marked, missing))
    text = _undressed(values).fill_null("")
    point, comma = (np.asarray(pc.match_substring_regex(text, _NUMBER[mark]))[places] for mark in ".,")
    either = text.take(places[point & comma][:1]).to_pylist()
    return int(np.sum(point & ~comma)), int(np.sum(comma & ~point)), either[0] if either else None


def decimal_marks(
    columns: Mapping[str, Cells], missing: Sequence[str], setting: str, fallback: str | None
) -> dict[str, Literal[".", ","]]:
    """Return each column's mark: by `dataset.decimal`, else by its own cells, else by the table's, else `fallback`.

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
    """Return NaN where a cell is missing or no number. `decimal` settles only what could be read both ways."""
    if not pa.types.is_string(cells.type):
        values = np.array(cells.cast(pa.float64(), safe=False), dtype=np.float64)
    elif (values := _plain_numbers(cells, missing, decimal)) is None:
        text, places = distinct(present_text(cells, missing))
        text, plain = _undressed(text), pa.scalar(None, pa.string())
        for mark in sorted(".,", key=lambda mark: mark == decimal):
            digits = pc.replace_substring(pc.replace_substring(text, ".,".replace(mark, ""), ""), mark, ".")
            plain = pc.if_else(pc.match_substring_regex(text, _NUMBER[mark]), digits, plain)
        values = np.array(plain.cast(pa.float64()), dtype=np.float64)[places]
    stand_ins = [float(token) for token in missing if re.fullmatch(r"-?\d+(\.\d+)?", token)]  # such as -999
    return np.where((np.abs(values) < np.finfo(np.float32).max) & ~np.isin(values, stand_ins), values, np.nan)


def as_shares(values: NDArray[np.float64], cells: Cells) -> NDArray[np.float64]:
    """Return the values with 5% as 0.05, which is how a workbook stores the cell that it shows as 5%."""
    if not pa.types.is_string(cells.type):
        return values
    return np.where(np.asarray(pc.match_substring(cells, "%").fill_null(False)), values / 100, values)


def _plain_numbers(cells: Cells, missing: Sequence[str], decimal: str = ".") -> Any:
    """Return the numbers in the usual case, ten times as fast, or None if any cell needs more."""
    if decimal == ",":  # a cell with a point is not the usual case
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?!"), ",", ".")
    for has_gaps in (False, True):
        with suppress(pa.ArrowInvalid):
            text = present_text(cells, missing) if has_gaps else as_text(cells)
            return np.array(text.cast(pa.float64()), dtype=np.float64)
    return None
