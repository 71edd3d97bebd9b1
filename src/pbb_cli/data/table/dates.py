"""Dates, in their usual spellings, as days since 1970. Each cell is converted without regard to any other."""

import functools
import logging
import math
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
from pbb_cli.data.table.cells import Cells, each_distinct, present_text
from pbb_cli.errors import InputError, Setting, say

log = logging.getLogger(__name__)

OR_DROP = say("Or list the column in {dataset.drop}.")
EPOCH = datetime(1970, 1, 1)
_LAST_SHORT_YEAR = 2039  # so 40 is 1940, as a year of birth is more likely to be
_ISO_LENGTHS = {10, 16, 19}  # of 2024-12-31, alone or with minutes or seconds

_WORD = r"[A-Za-z]{3,9}"
_MOMENT = (
    rf"^(?P<day>(?:\d{{1,4}}|{_WORD})[-/. ]+(?:(?:\d\d?|{_WORD})[-/., ]+)?\d{{1,4}})"
    r"(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
# The shapes of a day. Formats are written with a space for whatever separates the parts.
_WITH_A_WORD = ("%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d", "%b %Y")
_PLAIN = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": ["%Y %m %d"],
    r"(19|20)\d\d[-/]\d\d": ["%Y %m"],
    r".*[A-Za-z].*": [*_WITH_A_WORD, *(pattern.replace("%b", "%B") for pattern in _WITH_A_WORD)],
}
_WITH_A_SHORT_YEAR = {"day_first": "%d %m %y", "month_first": "%m %d %y", "year_first": "%y %m %d"}
_BY_ORDER = {
    r"\d\d?([-/.]) ?\d\d?\1 ?\d{4}": {"day_first": "%d %m %Y", "month_first": "%m %d %Y"},
    # Not 1.2.10, which is more often a version or a section.
    r"\d\d?/\d\d?/\d\d|\d\d([-.])\d\d\1\d\d": _WITH_A_SHORT_YEAR,
}


def _parsed(text: str, formats: Sequence[str]) -> float:
    parts = re.sub(r"(?i)\bsept\b", "Sep", re.sub(r"[-/., ]+", " ", text))
    for pattern in formats:
        try:
            moment = datetime.strptime(parts, pattern)
        except ValueError:
            continue
        if "%y" in pattern and moment.year > _LAST_SHORT_YEAR:
            moment = moment.replace(year=moment.year - 100)
        # 0001-01-01 and 9999-12-31 stand for "never", and a time of day could carry them out of the calendar.
        return float((moment - EPOCH).days) if 1 < moment.year < 9999 else np.nan
    return np.nan


@functools.lru_cache(maxsize=1 << 16)
def _day(text: str, order: DateOrder | None) -> float:
    for shape, formats in _PLAIN.items():
        if re.fullmatch(shape, text):
            return _parsed(text, formats)
    for shape, by_order in _BY_ORDER.items():
        if re.fullmatch(shape, text):
            if order:
                return _parsed(text, [by_order[order]] if order in by_order else [])
            one, other = _day(text, "day_first"), _day(text, "month_first")
            return one if one == other else np.nan
    return np.nan


def days(cells: Cells, missing: Sequence[str], order: DateOrder | None) -> NDArray[np.float64]:
    """NaN where a cell is missing or no date, or needs an `order` and has none. A time zone is turned to UTC."""
    cells = present_text(cells, missing)
    if set(pc.unique(pc.utf8_length(cells)).drop_null().to_pylist()) <= _ISO_LENGTHS:
        with suppress(pa.ArrowInvalid):  # the usual case, ten times as fast
            stamps = cells.cast(pa.timestamp("s")).cast(pa.int64()).cast(pa.float64())
            whole, seconds = np.divmod(np.array(stamps, dtype=np.float64), 86_400)
            is_a_date = (whole >= from_iso("0002-01-01")) & (whole < from_iso("9999-01-01"))
            return np.where(is_a_date, whole + seconds / 86_400, np.nan)
    parts = pc.extract_regex(cells, _MOMENT)

    def text(name: str) -> Cells:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> NDArray[np.float64]:
        return np.asarray(pc.utf8_lpad(text(name), 1, "0").cast(pa.float64()))

    def spelt(name: str, value: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(pc.utf8_lower(text(name)), value))

    hour = np.where(spelt("half", ""), number("hour"), number("hour") % 12 + 12 * spelt("half", "pm"))
    zone = np.where(spelt("sign", "-"), -1, 1) * (60 * number("zone_hour") + number("zone_minute"))
    seconds = 60 * (60 * hour + number("minute") - zone) + number("second")
    whole = each_distinct(text("day"), lambda distinct: [_day(day, order) for day in distinct])
    return whole + seconds / 86_400


def are_dates(cells: Cells, missing: Sequence[str]) -> NDArray[np.bool_]:
    """In one order or another."""
    texts = pc.struct_field(pc.extract_regex(present_text(cells, missing), _MOMENT), "day").fill_null("")
    return each_distinct(texts, lambda distinct: np.array(list(map(_is_a_date, distinct)), dtype=bool))


def _is_a_date(text: str) -> bool:
    return any(not math.isnan(_day(text, order)) for order in get_args(DateOrder))


def as_iso(day: float) -> str:
    moment = EPOCH + timedelta(seconds=round(day * 86_400))
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def iso_spelling(text: str) -> str | None:
    """None unless the text is a date that can be read in only one way."""
    if not re.match(_MOMENT, text, re.ASCII):
        return None
    cells = pa.array([text])
    readings = {days(cells, (), order)[0] for order in ("day_first", "month_first")}
    readings = {day for day in readings if not np.isnan(day)}
    return as_iso(readings.pop()) if len(readings) == 1 else None


def from_iso(text: str) -> float:
    return (datetime.fromisoformat(text) - EPOCH) / timedelta(days=1)


def orders(
    columns: Mapping[str, Cells],
    missing: Sequence[str],
    setting: DateOrder | Literal["auto"],
    stored: Mapping[str, DateOrder | None],
) -> dict[str, DateOrder | None]:
    """Each column's: by `dataset.dates`, else by its own cells, else by the other columns', else as in training."""
    if setting != "auto":
        return dict.fromkeys(columns, setting)
    distinct = {name: pc.unique(cells) for name, cells in columns.items()}
    shown = {name: _orders_shown(name, cells, missing) for name, cells in distinct.items()}
    found: dict[str, DateOrder | None] = {}
    for name, cells in distinct.items():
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
    """Read with the day first, 24-03-05 and 24-03-28 lie decades apart, which is the less likely."""
    cells = cells.filter(are_dates(cells, missing))
    by_year, by_order = days(cells, missing, "year_first"), days(cells, missing, order)
    if np.isnan(by_year).any():
        return False
    return bool(np.isnan(by_order).any() or np.ptp(by_year) < np.ptp(by_order))
