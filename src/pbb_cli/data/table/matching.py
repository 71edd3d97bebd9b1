"""Reads another file with the columns that a model was trained on: a test file, or rows to predict."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.form import TableForm
from pbb_cli.data.table.cells import Cells
from pbb_cli.data.table.columns import DECIMALS, guess_decimals, to_inputs
from pbb_cli.data.table.table import Table, list_some
from pbb_cli.errors import InputError

_ROWS_FOR_DECIMALS = 5000


def match_columns(table: Table, names: list[str], *, by_name: bool, target: str | None) -> dict[str, Cells]:
    """The columns of `table` under the training file's `names`. Without two headers, they go by position."""
    if by_name and table.has_header:
        return {name: table.columns[index] for name in names if (index := table.find(name)) is not None}
    for wanted in (names, [name for name in names if name != target]):
        if len(wanted) == len(table.columns):
            return dict(zip(wanted, table.columns, strict=True))
    raise InputError(
        f"it has {len(table.columns)} columns and the training file has {len(names)}, and without a header in "
        "both they cannot be matched. Give it the same columns, in the same order."
    )


def inputs_for(
    table: Table, form: TableForm, decimal: str = "auto", *, guess: bool = True
) -> NDArray[np.float32]:
    names = [column.name for column in form.columns]
    target = next(column.name for column in form.columns if column.kind == "target")
    found = match_columns(table, names, by_name=form.has_header, target=target)
    if absent := [column.name for column in form.features if column.name not in found]:
        raise InputError(
            f"it lacks the column{'s' * (len(absent) > 1)} {list_some(absent)}. Add what is missing."
        )
    # Another program may have saved it, so its cells may overrule a stored decimal mark. Only columns that shared
    # a mark in training speak for each other.
    marks: dict[str, Literal[".", ","]] = {}
    for stored in ".," * guess:  # a bound set must not guess (V2)
        names = [
            column.name for column in form.features if column.kind == "number" and column.decimal == stored
        ]
        marks |= guess_decimals(
            {name: found[name][:_ROWS_FOR_DECIMALS] for name in names}, form.missing, stored
        )
    if decimal != "auto":
        marks = {column.name: DECIMALS[decimal] for column in form.features}
    features = [replace(column, decimal=marks.get(column.name, column.decimal)) for column in form.features]
    return to_inputs(
        [found[column.name] for column in features], features, np.arange(len(table)), form.missing
    )
