"""Reads a column that no model uses, for the checks of V13. Whatever it holds, reading it never fails."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.table import cells as convert
from pbb_cli.data.table import dates
from pbb_cli.data.table.cells import MOSTLY, Cells
from pbb_cli.data.table.names import holds_addresses
from pbb_cli.data.table.targets import missing_tokens
from pbb_cli.data.variables import Variable
from pbb_cli.errors import InputError
from pbb_cli.settings.datasets import TableSettings

_CELLS_FOR_THE_KIND = 2000
_LARGEST_EXACT = 2.0**53  # a longer id would lose digits as a float


def read_variable(name: str, cells: Cells, config: TableSettings) -> Variable:
    missing = missing_tokens(config)
    some = cells.take(np.arange(0, len(cells), 1 + len(cells) // _CELLS_FOR_THE_KIND))
    most = max(1, MOSTLY * convert.is_present(some, missing).sum())
    if (np.abs(convert.numbers(some, missing, ".")) < _LARGEST_EXACT).sum() >= most:
        return Variable(name, convert.numbers(cells, missing, "."), is_input=False)
    if dates.are_dates(some, missing).sum() >= most:
        with suppress(InputError):  # if their order is unclear, they count as text
            return Variable(name, _days(name, cells, some, config), "date", is_input=False)
    return Variable(
        name, text_codes(cells, missing), "text", is_input=False, holds_addresses=holds_addresses(some)
    )


def text_codes(cells: Cells, missing: Sequence[str]) -> NDArray[np.float64]:
    """Return a number for each cell, which equal cells share, or NaN for a missing one."""
    text = pc.utf8_lower(convert.present_text(cells, missing)).combine_chunks()
    return np.array(text.dictionary_encode().indices.cast(pa.float64()), dtype=np.float64)


def _days(name: str, cells: Cells, some: Cells, config: TableSettings) -> NDArray[Any]:
    missing = missing_tokens(config)
    with suppress(pa.ArrowInvalid):  # the usual case, ten times as fast
        moments = convert.present_text(cells, missing).cast(pa.timestamp("ms")).cast(pa.int64())
        days = np.array(moments.cast(pa.float64()), dtype=np.float64) / 86_400_000
        return np.where(
            (days > dates.from_iso("0002-01-01")) & (days < dates.from_iso("9999-01-01")), days, np.nan
        )
    return dates.days(cells, missing, dates.orders({name: some}, missing, config.dates, {})[name])
