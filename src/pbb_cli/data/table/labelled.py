"""A table's labelled rows, with those of its test file. Tables of features and lists of images share this."""

import functools
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pbb_cli.data.dataset import Caveats, RawExamples, Variable
from pbb_cli.data.independence.texts import text_variable
from pbb_cli.data.table import cells, dates, targets
from pbb_cli.data.table.cells import MOSTLY, Cells, missing_tokens
from pbb_cli.data.table.columns import holds_addresses, is_text
from pbb_cli.data.table.features import match_columns
from pbb_cli.data.table.files import read_table
from pbb_cli.data.table.likeness import Expectation
from pbb_cli.data.table.table import Table
from pbb_cli.errors import InputError, Interface, Notice, Sentence, blaming, say
from pbb_cli.settings.datasets import TableSettings

_SHARED_KEYS = {"sheet", "encoding", "separator"}  # which a test file may be the one to need
_FOR_A_TEST_FILE = Interface(
    takes=lambda key: key not in ("dataset.skip_rows", "dataset.skip_footer", "dataset.header"),
    otherwise="In a test file, remove any line that is neither the header nor an example.",
)
_ONLY_LABELLED = "Rows without a label were left out, so the model is used on rows like those that have one."
_CELLS_FOR_THE_KIND = 2000
_LARGEST_EXACT = 2.0**53  # a longer id would lose digits as a float

# Gives each row's label in place of the target's classes, or None. It takes the names of the target and the group.
OwnLabels = Callable[[Table, str, str | None], NDArray[Any] | None]


@dataclass(frozen=True)
class LabelledTable:
    path: Path
    table: Table
    target: str
    group: str | None
    examples: RawExamples  # its inputs are row numbers
    caveats: Caveats

    def cells(self, name: str) -> Cells:
        """Return a column's cells in the labelled rows."""
        column, rows = self.table.by_name()[name], self.examples.inputs
        return column.take(rows) if len(rows) < len(self.table) else column

    def variables(self, config: TableSettings, *, besides: Collection[str] = ()) -> list[Variable]:
        """Return the columns other than the target, the group and those `besides`, for the labelled rows."""
        rows, used = self.examples.inputs, (self.target, self.group, *besides)
        columns = {name: column for name, column in self.table.by_name().items() if name not in used}
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            found = threads.map(functools.partial(read_variable, config=config), columns, columns.values())
        return [variable if len(rows) == len(self.table) else variable.take(rows) for variable in found]


def read_training_table(
    path: Path, config: TableSettings, own_labels: OwnLabels | None = None
) -> LabelledTable:
    with blaming(path):
        table = read_table(
            path, config, Expectation([str(each) for each in (config.target, config.group) if each])
        )
        unread = table.unread(config, besides=_SHARED_KEYS if config.test_path else ())
        target = table.names[table.target(config)]
        group = None if config.group is None else table.names[table.locate(config.group, "dataset.group")]
        if config.sources and group is None:
            raise InputError(
                say("{dataset.sources} names tasks, so it needs their column."), say("Set {dataset.group}.")
            )
        if group == target:
            raise InputError(
                f"column {target} is both the target and the group.", say("Set {dataset.target}.")
            )
        labels = own_labels(table, target, group) if own_labels else None
        return _labelled(path, table, table.by_name(), target, group, config, unread, labels)


def read_test_table(path: Path, train: LabelledTable, config: TableSettings) -> LabelledTable:
    names, by_name = list(train.table.names), train.table.has_header
    with blaming(path):
        # The title and the header are guessed afresh, since they often differ between the two files.
        classes = () if config.regression else np.unique(train.examples.labels).tolist()
        expected = Expectation(names if by_name else (), is_new=True, values=classes)
        with _FOR_A_TEST_FILE.wording_errors():
            table = read_table(
                path, replace(config, skip_rows=None, skip_footer=None, header="auto"), expected
            )
        read_here = {*train.table.grid.unread_keys} - (_SHARED_KEYS & {*table.grid.unread_keys})
        unread = train.table.unread(config, besides=read_here)
        columns = match_columns(table, names, by_name=by_name, target=train.target)
        if train.target not in columns:
            raise InputError(
                f"it lacks the target, {train.target}.", say("Add it, or remove {dataset.test_path}.")
            )
        config = replace(config, sources=())  # test tasks are of the target environment
        group = train.group if train.group in columns else None
        test = _labelled(path, table, columns, train.target, group, config, unread)
        if config.regression:
            return test
        labels = targets.spelt_as(test.examples.labels, train.examples.labels)
        return replace(test, examples=replace(test.examples, labels=labels))


def _labelled(
    path: Path,
    table: Table,
    columns: dict[str, Any],
    target: str,
    group: str | None,
    config: TableSettings,
    unread: tuple[Sentence, ...],
    labels: NDArray[Any] | None = None,
) -> LabelledTable:
    table.announce(path.name)
    if cells.as_text(columns[target]).index(cells.UNCOMPUTED).as_py() >= 0:
        raise InputError(f"its target, column {target}, has formulas with no stored value. Save it again.")
    if config.regression:
        labels = targets.read_numbers(table, columns[target], target, config)
        is_gap = np.isnan(labels)
    else:
        labels = targets.read_labels(columns[target], target, config) if labels is None else labels
        is_gap = labels == ""
    if not len(rows := np.flatnonzero(~is_gap)):
        raise InputError(
            f"its target, column {target}, is empty.", say("Set {dataset.target} to another column.")
        )
    warnings = targets.warn_of_gaps(columns[target], target, is_gap, config)
    assumptions = (*table.assumptions, *([Notice("only_labelled", _ONLY_LABELLED)] if is_gap.any() else []))
    examples = RawExamples(rows, labels[rows] if is_gap.any() else labels)
    if group:
        examples = replace(
            examples,
            groups=targets.read_groups(columns[group], group, rows, missing_tokens(config)),
            owners=targets.read_owners(columns[group], rows),
            origins=targets.read_origins(columns[group], rows, config) if config.sources else None,
        )
    shares = targets.warn_of_shares(columns[target], target) if config.regression else []
    of_file = (*table.grid.warnings, *shares)
    caveats = Caveats(assumptions, (*of_file, *warnings), (*table.assumptions, *of_file), unread=unread)
    caveats = caveats.leaving_out(**table.left_out, unlabelled=len(table) - len(rows))
    return LabelledTable(path, table, target, group, examples, caveats)


def read_variable(name: str, column: Cells, config: TableSettings) -> Variable:
    """Return a column that no model uses, for the tests of V13. Whatever it holds, reading it never fails."""
    missing = missing_tokens(config)
    some = column.take(np.arange(0, len(column), 1 + len(column) // _CELLS_FOR_THE_KIND))
    most = max(1, MOSTLY * cells.is_present(some, missing).sum())
    if dates.are_dates(some, missing).sum() >= most:
        with suppress(InputError):  # if their order is unclear, they count as text
            order = dates.orders({name: some}, missing, config.dates, {})[name]
            return Variable(name, dates.days(column, missing, order), "date", is_input=False)
    if (np.abs(cells.numbers(some, missing, ".")) < _LARGEST_EXACT).sum() >= most:
        return Variable(name, cells.numbers(column, missing, "."), is_input=False)
    if config.HOLDS_PREDICTIONS and is_text(name, some, missing):  # the assessed model may have read it
        return replace(text_variable(name, cells.texts(column, missing)), is_input=False)
    return Variable(
        name, cells.codes(column, missing), "text", is_input=False, holds_addresses=holds_addresses(some)
    )
