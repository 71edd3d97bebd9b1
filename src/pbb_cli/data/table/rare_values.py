"""Keeps out of a table's schema, which every export holds, the values that few examples share (V14)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pbb_cli.data.rounding import coarse
from pbb_cli.data.schema import Column
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table import dates
from pbb_cli.data.table.cells import Cells

FEWEST_UNITS = 10
TOO_RARE = "no value that enough examples share"
_FEWEST_IN_A_SMALL_SAMPLE = 3
_NO_ONES_WORD = re.compile(r"(?i)\W*|[-+]?inf(inity)?|n\W*a\W*|none|missing|unknown|#\w+\W*\d?\W?")


def without_rare_values(
    column: Column, cells: Cells, missing: Sequence[str], units: NDArray[Any], all_units: int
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
        kept = (word for word in column.stand_ins if word in words or _NO_ONES_WORD.fullmatch(word))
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
