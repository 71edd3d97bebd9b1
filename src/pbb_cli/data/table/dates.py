"""Dates, in their usual spellings, as days since 1970. Each cell is converted without regard to any other."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.schema import DateOrder
from pbb_cli.data.table.cells import Cells, distinct, present_text
from pbb_cli.errors import InputError, Setting, say

log = logging.getLogger(__name__)

OR_DROP = say("Or list the column in {dataset.drop}.")
EPOCH = datetime(1970, 1, 1)
_LAST_SHORT_YEAR = 2039  # so 40 is 1940, as a year of birth is more likely to be
_ISO_LENGTHS = {10, 16, 19}  # of 2024-12-31, alone or with minutes or seconds

_WORD = r"[A-Za-z]{3,9}"
_MOMENT = (
    rf"^(?P<day>(?:\d{{1,4}}|{_WORD})[-/. ]+(?:\d\d?|{_WORD})[-/., ]+\d{{1,4}}|{_WORD}[-/. ]+\d{{4}}"
    r"|(?:19|20)\d\d(?:[-/]\d\d|[01]\d[0-3]\d(?:\.0)?))"
    r"(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_MONTHS = "january february march april may june july august september october november december"
_BY_NAME = {"sept": 9} | {name[:end]: at for at, name in enumerate(_MONTHS.split(), 1) for end in (3, 9)}
# The shapes of a day, each with the order of its parts. A month alone gets the day 1 as its middle part.
_PLAIN = {
    r"\d{4}([-/.]\d\d?[-/.]|\W+[a-z]+\W+)\d\d?": "Ymd",
    r"\d{4}\W\d\d": "Ydm",
    r"\d\d?\W+[a-z]+\W+\d{4}": "dmY",
    r"\d\d?\W+[a-z]+\W+\d\d": "dmy",
    r"[a-z]+\W+(\d\d?\W+)?\d{4}": "mdY",
}
_LONG = "|".join(rf"\d\d?[{mark}] ?\d\d?[{mark}] ?\d{{4}}" for mark in "-/.")
_SHORT = r"\d\d?/\d\d?/\d\d|\d\d-\d\d-\d\d|\d\d\.\d\d\.\d\d"  # not 1.2.10, which is more often a version
_SHAPES = {
    "day_first": _PLAIN | {_LONG: "dmY", _SHORT: "dmy"},
    "month_first": _PLAIN | {_LONG: "mdY", _SHORT: "mdy"},
    "year_first": _PLAIN | {_SHORT: "ymd"},
}


def _whole_days(texts: Cells, order: DateOrder | None) -> NDArray[np.float64]:
    """Return the day that each text names, or NaN. With no `order`, the day and the month may come either way."""
    if order is None:
        one, other = _whole_days(texts, "day_first"), _whole_days(texts, "month_first")
        return np.where(one == other, one, np.nan)
    texts, places = distinct(pc.utf8_lower(texts).fill_null(""))
    texts = pc.replace_substring_regex(texts, r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3")
    parts = pc.split_pattern_regex(pc.replace_substring_regex(texts, r"^(\w+)\W+(\w+)$", r"\1 1 \2"), r"\W+")
    found = np.full(len(texts), np.nan)
    for shape, letters in _SHAPES[order].items():
        words = parts.take(rows := np.flatnonzero(pc.match_substring_regex(texts, f"^({shape})$"))).flatten()
        named = pa.array(_BY_NAME.values()).take(pc.index_in(words, pa.array(_BY_NAME.keys())))
        digits = pc.if_else(pc.utf8_is_digit(words), words, "0").cast(pa.int64())
        numbers = np.asarray(pc.coalesce(named, digits))
        year, month, day = (numbers[letters.lower().index(letter) :: 3] for letter in "ymd")
        if "y" in letters:
            year = year + np.where(year + 2000 > _LAST_SHORT_YEAR, 1900, 2000)
        months = (12 * (year - 1970) + month - 1).astype("M8[M]")
        whole = months.astype("M8[D]") + (day - 1).astype("m8[D]")
        # 0001-01-01 and 9999-12-31 stand for "never", and a time of day could carry them out of the calendar.
        is_a_day = (year > 1) & (year < 9999) & (month > 0) & (month < 13) & (whole.astype("M8[M]") == months)
        found[rows[is_a_day]] = whole[is_a_day].astype(int)
    return found[places]


def days(cells: Cells, missing: Sequence[str], order: DateOrder | None) -> NDArray[np.float64]:
    """Return NaN where a cell is missing or no date, or needs an `order` and has none. Time zones become UTC."""
    cells = present_text(cells, missing)
    if set(pc.unique(pc.utf8_length(cells)).drop_null().to_pylist()) <= _ISO_LENGTHS:
        with suppress(pa.ArrowInvalid):  # the usual case, ten times as fast
            stamps = cells.cast(pa.timestamp("s")).cast(pa.int64()).cast(pa.float64())
            whole, seconds = np.divmod(np.array(stamps, dtype=np.float64), 86_400)
            is_a_date = (whole >= from_iso("0002-01-01")) & (whole < from_iso("9999-01-01"))
            return np.where(is_a_date, whole + seconds / 86_400, np.nan)
    cells, places = distinct(cells)
    parts = pc.extract_regex(cells, _MOMENT)

    def text(name: str) -> Cells:
        return pc.utf8_lower(pc.struct_field(parts, name).fill_null(""))

    def number(name: str) -> NDArray[np.float64]:
        return np.asarray(pc.utf8_lpad(text(name), 1, "0").cast(pa.float64()))

    hour = np.where(pc.equal(text("half"), ""), number("hour"), number("hour") % 12)
    hour += np.where(pc.equal(text("half"), "pm"), 12, 0)
    zone = np.where(pc.equal(text("sign"), "-"), -1, 1) * (60 * number("zone_hour") + number("zone_minute"))
    seconds = 60 * (60 * hour + number("minute") - zone) + number("second")
    return (_whole_days(text("day"), order) + seconds / 86_400)[places]


def are_dates(cells: Cells, missing: Sequence[str]) -> NDArray[np.bool_]:
    """Return which cells are dates, in one order or another."""
    texts = pc.struct_field(pc.extract_regex(present_text(cells, missing), _MOMENT), "day")
    if texts.null_count == len(texts):
        return np.zeros(len(texts), bool)
    return ~np.isnan(np.fmin.reduce([_whole_days(texts, order) for order in get_args(DateOrder)]))


def as_iso(day: float) -> str:
    moment = EPOCH + timedelta(seconds=round(day * 86_400))
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def iso_spellings(texts: list[str]) -> dict[str, str]:
    """Return one spelling for each text that is a date, and can be read in only one way."""
    if not (texts := [text for text in texts if re.match(_MOMENT, text.upper(), re.ASCII)]):
        return {}
    one, other = (days(pc.utf8_upper(texts), (), order) for order in ("day_first", "month_first"))
    return {
        text: as_iso(a)
        for text, a, b in zip(texts, np.fmin(one, other), np.fmax(one, other), strict=True)
        if a == b
    }


def from_iso(text: str) -> float:
    return (datetime.fromisoformat(text) - EPOCH) / timedelta(days=1)


def orders(
    columns: Mapping[str, Cells],
    missing: Sequence[str],
    setting: DateOrder | Literal["auto"],
    stored: Mapping[str, DateOrder | None],
) -> dict[str, DateOrder | None]:
    """Return each column's order: by `dataset.dates`, by its own cells, by the others', or else as in training."""
    if setting != "auto":
        return dict.fromkeys(columns, setting)
    columns = {name: pc.unique(cells) for name, cells in columns.items()}
    shown = {name: _orders_shown(name, cells, missing) for name, cells in columns.items()}
    found: dict[str, DateOrder | None] = {}
    for name, cells in columns.items():
        evidence = shown[name] or set().union(*shown.values())
        # Cells with the year first often pass for one of the other orders too.
        is_shown = len(evidence) == 1 and stored.get(name) != "year_first"
        found[name] = order = next(iter(evidence)) if is_shown else stored.get(name)
        doubtful = cells.filter(are_dates(cells, missing) & np.isnan(days(cells, missing, None)))
        if not len(doubtful):
            continue
        if order is None or (not stored.get(name) and _fits_year_first(cells, missing, order)):
            doubt = "year first or last" if order else "day or the month first"
            one, other = ("year_first", order) if order else ("day_first", "month_first")
            raise InputError(
                f"{doubtful[0]} in column {name} could have the {doubt}.",
                say("Set {} or {}.", Setting("dataset.dates", one), Setting("dataset.dates", other)),
                OR_DROP,
            )
        if len(evidence) != 1:
            notice = "Column %s: dates such as %s are read as %s, as in training. %s"
            log.warning(notice, name, doubtful[0], order, say("If that is wrong, set {dataset.dates}."))
    return found


def _orders_shown(name: str, cells: Cells, missing: Sequence[str]) -> set[DateOrder]:
    by_day, by_month = (~np.isnan(days(cells, missing, order)) for order in ("day_first", "month_first"))
    one, other = cells.filter(by_day & ~by_month), cells.filter(by_month & ~by_day)
    if len(one) and len(other):
        raise InputError(
            f"column {name} has both {one[0]} and {other[0]}, so its dates are written in two ways. "
            "Write them alike, as in 2024-12-31.",
            OR_DROP,
        )
    return {"day_first"} if len(one) else {"month_first"} if len(other) else set()


def _fits_year_first(cells: Cells, missing: Sequence[str], order: DateOrder | None) -> bool:
    """Return whether the year is likelier to come first. Otherwise 24-03-05 and 24-03-28 would lie decades apart."""
    cells = cells.filter(are_dates(cells, missing))
    by_year, by_order = days(cells, missing, "year_first"), days(cells, missing, order)
    if np.isnan(by_year).any():
        return False
    return bool(np.isnan(by_order).any() or np.ptp(by_year) < np.ptp(by_order))
