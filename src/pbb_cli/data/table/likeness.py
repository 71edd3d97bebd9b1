"""Says how like a table's rows a line is. All the rows are the evidence, so their order plays no part (V11)."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.labels import as_read
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table.cells import MISSING, MOSTLY, Cells, looks_numeric
from pbb_cli.data.table.meaning import meanings
from pbb_cli.data.table.table import Table, loosely
from pbb_cli.settings.datasets import TableSettings

# A cell `fits` its column, or is a `word` among numbers, dates, paths or sentences, or a `stranger` among categories.
Verdict = Literal["fits", "word", "stranger", "unclear"]

_COLUMNS_TO_COMPARE, _CELLS_TO_COMPARE = 100, 1000
_UNLIKE_A_NAME = r"[\d/.]|\s\S+\s"
_LONG_SERIES = 10  # a row's numbers hardly ever rise so often by chance


@dataclass(frozen=True)
class Expectation:
    names: Collection[str]  # that a header would hold
    # New rows for a trained model need no labels. Its classes and categories then tell a row from a note.
    is_new: bool = False
    values: Collection[str] = ()

    @functools.cached_property
    def words(self) -> set[str]:
        """The names that are no numbers, in the spelling by which they are matched."""
        return {*loosely([name for name in self.names if not looks_numeric(name)])}


class TableRows:
    """What a table's rows hold. Where a method takes `own`, so many of them are the line that is being judged."""

    def __init__(self, table: Table, config: TableSettings, expected: Expectation) -> None:
        self.grid, self.lines, self.config = table.grid, table.lines, config
        self.header = table.header
        self.target = None if expected.is_new else table.positions[table.target(config)]
        self.column = functools.cache(lambda at: convert.as_text(self.grid.column(at, self.lines)))
        self._known = {*meanings(expected.values)} - {""}
        has_classes = self.target is not None and not config.regression
        labels = self.column(self.target) if has_classes else pa.array([], pa.string())
        self._spellings, counts = pc.value_counts(labels).flatten()
        self._classes, self._places = convert.distinct_words(self._spellings, convert.no_label(config))
        self._counts = np.bincount(self._places, counts)

    def label(self, cells: Sequence[str]) -> str:
        """Return a whole line's label or, of a new row, the first cell that the model knows."""
        if self.target is None:
            return next((text for text in meanings(cells) if text in self._known), "")
        return "" if cells[self.target] in convert.no_label(self.config) else as_read(cells[self.target])

    def are_classes(self, labels: Cells, own: int = 0) -> NDArray[np.bool_]:
        """Return which labels are declared, or are some other row's. In regression, every number is one."""
        if self.config.regression:
            return ~np.isnan(convert.numbers(labels, (), "."))
        declared = pa.array(map(as_read, convert.declared_labels(self.config)), pa.string())
        classes = pa.concat_arrays([self._classes.filter(self._counts > own), declared])
        return np.asarray(pc.is_in(convert.words(labels, ()), classes.filter(pc.not_equal(classes, ""))))

    def is_a_class(self, label: str, own: int = 0) -> bool:
        return bool(label) and (self.target is None or bool(self.are_classes(pa.array([label]), own)[0]))

    def with_lone_labels(self, most: int) -> list[int]:
        """Return the lines whose label no other has, unless there are so many that they are rare classes."""
        if (
            self.target is None
            or not 0 < len(lone := self._spellings.filter(self._counts[self._places] == 1)) <= most
        ):
            return []
        return [*self.lines[np.asarray(pc.is_in(self.column(self.target), lone))]]

    def count(self, position: int, cell: str) -> int:
        return pc.sum(pc.equal(self.column(position), cell), min_count=0).as_py()

    def compare(self, cells: Sequence[str], own: int) -> Counter[Verdict]:
        cells = cells[: min(_COLUMNS_TO_COMPARE, len(self.grid.columns))]
        return Counter(self._judge(at, cell, own) for at, cell in enumerate(cells) if cell not in MISSING)

    def _judge(self, position: int, cell: str, own: int) -> Verdict:
        if looks_numeric(cell) or self.count(position, cell) > own or self._known & {*meanings([cell])}:
            return "fits"
        some = self.column(position).take(
            np.arange(0, len(self.lines), 1 + len(self.lines) // _CELLS_TO_COMPARE)
        )
        if not len(some := convert.present_text(some, (*MISSING, cell)).drop_null()):
            return "unclear"
        if np.isfinite(convert.numbers(some, (), ".")).mean() >= MOSTLY:
            return "word"
        if np.mean(pc.match_substring_regex(some, _UNLIKE_A_NAME)) > 0.5:
            return "fits" if cell[0].isdigit() else "unclear" if re.search(_UNLIKE_A_NAME, cell) else "word"
        return "stranger" if self.target is not None and len(pc.unique(some)) <= len(some) / 2 else "unclear"

    def is_series(self, cells: Sequence[str], own: int) -> bool:
        """Return whether a line's numbers rise as years, wavelengths and the positions that pandas writes do."""
        found = {at: cell for at, cell in enumerate(cells[:_COLUMNS_TO_COMPARE]) if looks_numeric(cell)}
        steps = np.diff(convert.numbers(pa.array(found.values(), pa.string()), (), "."))
        is_even = len(steps) > _LONG_SERIES or np.allclose(steps, steps[0] if len(steps) > 1 else 1)
        is_rising = bool(len(steps) and is_even and (steps > 0).all())
        return is_rising and any(self.count(at, cell) <= own for at, cell in found.items())
