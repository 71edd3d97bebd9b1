"""What each column is. `describe` is handed the prior set's cells and nothing else (V2)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import is_blurred
from pbb_cli.data.schema import Column, DateOrder, Kind, coarse
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table import dates
from pbb_cli.data.table.cells import MOSTLY, Cells, as_text, missing_tokens
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import TableSettings

_OWNERS = "patient|subject|participant|person|member|student|customer|client|user|account|household|device"
_ID = re.compile(
    rf"(?i:(^|[\s_.-])(id|uuid|guid)$|^id[\s_.-]|^(index|mrn|unnamed: \d+)$"
    rf"|^({_OWNERS})[\s_.-]*(id|no|nr|nbr|num|number|#|code|key)?\.?$)|[a-z](Id|ID)$"
)
# Alone, most of these words may name a category too, as "device" does.
_MORE_OWNERS = "case|employee|speaker|writer|author|family|respondent|applicant|borrower|player|driver|animal"
_PERSON = re.compile(
    rf"(?i)(({_OWNERS}|{_MORE_OWNERS})[\s_.-]*(id|no|nr|nbr|number|#|name)"
    r"|patient|participant|subject|person|speaker"
    r"|mrn|ssn|e[_-]?mail([\s_.-]*address)?|phone[\s_.-]*(no|nr|number))\.?"
)
_NO_PROSE = re.compile(
    r"(?i)((^|[\s_.-])(first|last|full|sur|user|file|nick)?name|address|street|author|url|path)s?[\s_.-]*\d*$"
)
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORDS_IN_A_PHRASE, _WORDS_IN_A_TITLE = 3, 6
_CELLS_TO_LOOK_AT = 200
MAX_CATEGORIES = 200
_FEW = 20  # values; a column with no more is never an id or free text
_MOST_STAND_INS = 4
_MOST_ROUNDING = 1e-4  # that float32 may cause, as a share of a column's spread
_SAVED_INDEX = re.compile(r"Unnamed: \d+([.]\d+| \(\d+\))*|level_0|[.]{3}\d+|__index_level_\d__")
_SERIAL_NAME = re.compile(r"(?i)(^|[\s_.-])(#|no|nr|number|code|key|idx|index|row(names?)?|serial|ref)\.?$")
_NAME_FROM_R = re.compile(r"X(\.\d+)?")  # of the row names that write.csv left without one
_CODE = r"^\P{Ll}*\p{Lu}\P{Ll}*$"
FEWEST_UNITS = 10
TOO_RARE = "no value that enough examples share"
_FEWEST_IN_A_SMALL_SAMPLE = 3
USUAL_STAND_IN = re.compile(r"(?i)\W*|[-+]?inf(inity)?|n\W*a\W*|none|missing|unknown|#\w+\W*\d?\W?")


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID.search(name))


def is_named_like_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(name))


def holds_addresses(cells: Cells) -> bool:
    """Return whether most of the first cells that are not empty are e-mail addresses."""
    texts = pc.utf8_trim_whitespace(as_text(cells[:_CELLS_TO_LOOK_AT])).drop_null()
    addresses = pc.sum(pc.match_substring_regex(texts, r"^[^@\s]+@[^@\s]+\.\w+$"), min_count=0).as_py()
    return bool(addresses > pc.sum(pc.not_equal(texts, ""), min_count=0).as_py() / 2)


def is_text(name: str, cells: Cells, missing: Sequence[str]) -> bool:
    """Return whether shuffled cells, one from each unit, are sentences that are too varied to be categories.

    A few of them decide for a small table, so that its prior set and all its rows get the same answer.
    """
    texts = convert.present_text(cells, missing).drop_null()
    some = texts[:_CELLS_TO_LOOK_AT]
    if not len(some) or not are_sentences(name, some) or dates.are_dates(some, missing).mean() > 0.5:
        return False
    in_some, in_all = (len(convert.tally(convert.categories(each, missing))) for each in (some, texts))
    return in_all > MAX_CATEGORIES or in_some > max(_FEW, len(some) / 2) or in_some == len(some) > 1


def are_sentences(name: str, texts: Cells) -> bool:
    """Return whether texts are sentences, and not names or codes. Those have few words, or begin each with a capital.

    In a script with no spaces, two characters count as a word.
    """
    words, capitals, unspaced = (
        np.mean(pc.count_substring_regex(pc.binary_join_element_wise("", texts, " "), pattern))
        for pattern in (r"\s\pP?\pL", r"\s\pP?\p{Lu}", _UNSPACED)
    )
    words += unspaced / 2
    is_long = words >= (_WORDS_IN_A_TITLE if capitals > words / 2 else _WORDS_IN_A_PHRASE)
    return bool(is_long) and not _NO_PROSE.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def describe(
    columns: Mapping[str, Cells], positions: Array, declared: Mapping[str, Kind], config: TableSettings
) -> list[Column]:
    """Return what each column is. `positions` says where in the file each row stood."""
    missing, dated = missing_tokens(config), {}
    for name, cells in columns.items():
        may_be_dates = declared.get(name, "number") == "number"
        if may_be_dates and _is_made_of(dates.are_dates(cells, missing), cells, config):
            dated[name] = cells
    orders = dates.orders(dated, missing, config.dates, {})
    found = [
        _describe_dates(name, cells, missing, orders[name])
        if name in dated
        else _describe(name, cells, positions, declared.get(name), config)
        for name, cells in columns.items()
    ]
    numeric = {column.name: columns[column.name] for column in found if column.kind == "number"}
    marks = convert.decimal_marks(numeric, missing, config.decimal, None)
    for index, column in enumerate(found):
        if mark := marks.get(column.name):
            offset = _offset(numeric[column.name], missing, mark)
            found[index] = replace(column, decimal=mark, offset=offset)
    return found


def _stand_ins(is_value: Array, cells: Cells, missing: Sequence[str]) -> tuple[str, ...]:
    """Return what is written in place of a value, such as a dash or inf, unless there are many such words."""
    words = pc.unique(convert.present_text(cells.filter(~is_value), missing)).drop_null()
    return tuple(sorted(words.to_pylist())) if len(words) <= _MOST_STAND_INS else ()


def _is_made_of(is_value: Array, cells: Cells, config: TableSettings) -> bool:
    """Return whether values of one type make up the column, with any stand-ins or notes for gaps.

    Among values that recur, as on cards, J and Q are no stand-ins. Numbers among codes, as of tickets, are codes too.
    """
    missing = missing_tokens(config)
    if is_value.sum() >= MOSTLY * convert.is_present(cells, missing).sum():
        return bool(is_value.any())
    distinct = len(pc.unique(cells.filter(is_value)))
    has_many_values = distinct > max(2 * _MOST_STAND_INS, min(_FEW, is_value.sum() / 2))
    others = convert.present_text(cells.filter(~is_value), missing).drop_null()
    are_notes = len(others) < is_value.sum() and np.mean(pc.match_substring_regex(others, _CODE)) < 0.5
    return has_many_values and bool(are_notes or _stand_ins(is_value, cells, missing))


def _describe_dates(name: str, cells: Cells, missing: Sequence[str], order: DateOrder | None) -> Column:
    """Return a column of dates, which are numbers. Where dates recur, as months do, each is a category too."""
    days, are_dates = dates.days(cells, missing, order), dates.are_dates(cells, missing)
    distinct, counts = np.unique(days[~np.isnan(days)], return_counts=True)
    if counts.sum() < MOSTLY * are_dates.sum():
        raise InputError(
            f"{cells.filter(np.isnan(days) & are_dates)[0].as_py()!r:.40} in column {name} is no date in the order "
            f"{order}.",
            say("Check {dataset.dates}."),
            dates.OR_DROP,
        )
    if counts.max() == len(days):
        return Column(name, "constant", reason="one value")
    recur = len(distinct) <= min(MAX_CATEGORIES, counts.sum() / 2) and (distinct % 1 == 0).all()
    return Column(
        name,
        "date",
        has_gaps=bool(np.isnan(days).any()),
        categories=tuple(map(dates.as_iso, distinct)) if recur else (),
        origin=dates.as_iso(np.floor(np.nanmedian(days))),
        order=order,
        stand_ins=_stand_ins(are_dates, cells, missing),
    )


def _describe(name: str, cells: Cells, at: Array, kind: Kind | None, config: TableSettings) -> Column:
    missing = missing_tokens(config)
    if kind not in (None, "number", "category"):
        return Column(name, kind, reason="dataset.drop" if kind == "excluded" else None)
    values, present = convert.numbers(cells, missing, "."), convert.is_present(cells, missing).sum()
    counts = convert.tally(convert.categories(cells, missing))
    is_number = ~np.isnan(values)
    if kind is None:
        if counts.keys() - {""} == {convert.UNCOMPUTED.lower()}:
            return Column(name, "constant", reason="formulas with no stored value")
        if len(counts) == 1:
            return Column(name, "constant", reason="one value" if present else "no values")
        is_index = bool(_SAVED_INDEX.fullmatch(name)) and is_number.all()
        is_person = is_named_like_a_person(name) or holds_addresses(cells)
        if (is_index or is_person or is_named_like_an_id(name)) and not (values[is_number] % 1).any():
            if len(counts) > min(_FEW, present / 2):
                return Column(name, "id", reason="a row number" if is_index else "named like an id")
        elif _is_made_of(is_number, cells, config):
            if _numbers_the_rows(name, values, at):
                return Column(name, "id", reason="a row number")
            kind = "number"
        elif len(counts) > present / 2 and (len(counts) > _FEW or len(counts) >= present):
            return Column(name, "free text", reason="text that seldom repeats")
    if kind == "number":
        stand_ins = _stand_ins(is_number, cells, missing)
        return Column(name, kind, has_gaps=not is_number.all(), stand_ins=stand_ins)
    commonest = sorted(counts, key=lambda text: (-counts[text], text))[:MAX_CATEGORIES]
    return Column(name, "category", categories=tuple(sorted(commonest)))


def _numbers_the_rows(name: str, values: Array, positions: Array) -> bool:
    """Return whether whole numbers never repeat, and show two more signs. To rise down a sorted file is only one."""
    if len(values) < 6 or not (values % 1 == 0).all() or len(np.unique(values)) < len(values):
        return False
    is_crowded = len(values) ** 2 > 20 * np.ptp(values)  # a measurement would have repeats
    spans_the_rows = np.ptp(values) < 2 * positions.max()
    rises = (np.diff(values[np.argsort(positions)]) > 0).all()
    is_so_named = _SERIAL_NAME.search(name) or _NAME_FROM_R.fullmatch(name)
    return sum(map(bool, (is_crowded, spans_the_rows, rises, is_so_named))) >= 2


def _offset(cells: Cells, missing: Sequence[str], mark: str) -> float:
    values = convert.as_shares(convert.numbers(cells, missing, mark), cells)
    values = values[~np.isnan(values)]
    return float(np.median(values)) if len(values) and is_blurred(values, share=_MOST_ROUNDING) else 0.0


def without_rare_values(
    column: Column, cells: Cells, missing: Sequence[str], units: Array, all_units: int
) -> Column:
    """Return the column without its rare categories and stand-ins, and with a round offset and origin.

    `cells` are those of the prior set (V2), and `units` says whose each is. A few rows may have been reserved from
    many. A value is then kept if a tenth of them share it, and about thirty units are expected to in all.
    """
    seen = int(units[-1]) + 1
    fewest = np.clip(
        max(seen / 10, 3 * FEWEST_UNITS * seen / all_units), _FEWEST_IN_A_SMALL_SAMPLE, FEWEST_UNITS
    )

    def common(texts: Cells) -> set[Any]:
        counts = convert.tally(
            pa.table({"text": texts, "unit": units}).group_by(["text", "unit"]).aggregate([])["text"]
        )
        return {text for text, count in counts.items() if count >= fewest}

    if column.stand_ins:
        words = common(convert.present_text(cells, missing))
        kept = (word for word in column.stand_ins if word in words or USUAL_STAND_IN.fullmatch(word))
        column = replace(column, stand_ins=tuple(kept))
    if column.offset:
        values = convert.as_shares(convert.numbers(cells, missing, column.decimal), cells)
        return replace(
            column, offset=coarse(column.offset, float(np.nanmean(np.abs(values - column.offset))))
        )
    if column.origin:
        days = dates.days(cells, missing, column.order) if column.categories else np.zeros(len(units))
        shared = common(pa.array(days))
        kept = (day for day in column.categories if dates.from_iso(day) in shared)
        return replace(column, origin=f"{column.origin[:7]}-01", categories=tuple(kept))
    if column.kind != "category":
        return column
    shared = common(convert.categories(cells, missing))
    if not shared.intersection(column.categories) - {""} and "" not in column.categories:
        return Column(column.name, "free text", reason=TOO_RARE)
    return replace(column, categories=tuple(text for text in column.categories if text in shared or not text))
