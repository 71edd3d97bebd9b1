"""From a table's cells to the raw inputs that `scaling.TableInput` takes, under the columns of a schema."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable
from pbb_cli.data.encoder import tokenizer_of
from pbb_cli.data.independence.texts import text_variable
from pbb_cli.data.schema import Column, TableSchema
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table import dates
from pbb_cli.data.table.cells import Cells
from pbb_cli.data.table.meaning import positions_in
from pbb_cli.data.table.table import Table, list_some
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import TableSettings
from pbb_cli.standalone import LONGEST_TEXT, NGRAM_INPUTS, TEXTS_AT_ONCE, read_texts, tidy

log = logging.getLogger(__name__)

_ROWS_FOR_DECIMALS = 5000


def match_columns(table: Table, names: list[str], *, by_name: bool, target: str | None) -> dict[str, Cells]:
    """Return the columns of `table` under the training file's `names`. Without two headers, they go by position."""
    if by_name and table.has_header:
        found = {name: index for name in names if (index := table.find(name)) is not None}
        matched = {index + 1 for index in found.values()}
        for index in found.values():
            if not matched.issuperset(table.twins.get(table.names[index], ())):
                table.refuse_twins(table.names[index])
        return {name: table.columns[index] for name, index in found.items()}
    if table.positions[0] and len(table.grid.columns) == len(names) > len(table.columns):
        raise InputError(
            "its first column is empty, and may be a feature or a margin. Add a header, or fill it."
        )
    for wanted in (names, [name for name in names if name != target]):
        if len(wanted) == len(table.columns):
            return dict(zip(wanted, table.columns, strict=True))
    raise InputError(
        f"it has {len(table.columns)} columns and the training file has {len(names)}, and without a header in "
        "both they cannot be matched. Give it the same columns, in the same order."
    )


def columns_for(table: Table, schema: TableSchema) -> dict[str, Cells]:
    """Return the table's columns under the schema's names. Only those that are no features may be absent."""
    names = [column.name for column in schema.columns]
    found = match_columns(table, names, by_name=schema.has_header, target=schema.named("target")[0])
    if absent := [column.name for column in schema.features if column.name not in found]:
        noun = "column" if len(absent) == 1 else "columns"
        raise InputError(f"it lacks the {noun} {list_some(absent)}. Add what is missing.")
    return found


def inputs_for(
    found: Mapping[str, Cells], schema: TableSchema, config: TableSettings, *, is_new: bool
) -> NDArray[np.float32]:
    """Return the inputs. `is_new` says that this is not the training file, whose bound set may settle nothing (V2)."""
    marks: dict[str, Literal[".", ","]] = {}
    # Another program may have saved the file, so its cells may overrule a stored mark. Only columns that shared
    # a mark in training speak for each other.
    for stored in ".," if is_new or config.decimal != "auto" else "":
        alike = (each.name for each in schema.features if each.kind == "number" and each.decimal == stored)
        heads = {name: found[name][:_ROWS_FOR_DECIMALS] for name in alike}
        marks |= convert.decimal_marks(heads, schema.missing, config.decimal, stored)
    orders = {column.name: column.order for column in schema.features if column.kind == "date"}
    if is_new or config.dates != "auto":
        orders = dates.orders({name: found[name] for name in orders}, schema.missing, config.dates, orders)
    features = tuple(
        replace(column, decimal=marks.get(column.name, column.decimal), order=orders.get(column.name))
        for column in schema.features
    )
    rows = np.arange(len(found[features[0].name]))
    return to_inputs(found, replace(schema, columns=features), rows, vars(config).get("encoder"))


def to_inputs(
    columns: Mapping[str, Cells], schema: TableSchema, rows: Array, encoder: str | None
) -> NDArray[np.float32]:
    """Return the raw rows. `encoder` is where the tokenizer is, if the schema needs one."""
    start = len(schema.features)
    width = schema.encoder.tokens if schema.encoder else NGRAM_INPUTS
    inputs = np.empty((len(rows), start + width * len(schema.texts)), dtype=np.float32)
    tokenizer = tokenizer_of(encoder, schema.encoder) if encoder and schema.encoder else None
    for index, column in enumerate(schema.features):
        cells = columns[column.name]
        if column.kind == "text":
            texts = convert.texts(cells.take(rows), schema.missing)
            inputs[:, index] = [len(tidy(text)) for text in texts]
            _fill_with_texts(inputs[:, start : start + width], texts, column, tokenizer)
            start += width
        elif column.kind == "category":
            inputs[:, index] = _codes(cells, column, schema.missing)[rows]
        else:
            inputs[:, index] = _values(cells, column, schema)[rows]
            _report_unread(cells.take(rows[np.isnan(inputs[:, index])]), column, schema.missing, len(rows))
    return inputs


def as_variables(
    inputs: Array, columns: Mapping[str, Cells], schema: TableSchema, rows: Array
) -> Iterator[Variable]:
    """Yield the features of these rows for the tests of V13. What their `inputs` do not tell apart is read again."""
    for column, values in zip(schema.features, inputs.T, strict=False):
        name, cells = column.name, columns[column.name]
        if column.kind == "text":
            yield text_variable(name, convert.texts(cells.take(rows), schema.missing))
        elif column.kind == "category":
            has_rare_ones = (values < 0).any()
            yield Variable(
                name, convert.codes(cells, schema.missing)[rows] if has_rare_ones else values, "text"
            )
        elif column.origin:
            yield Variable(name, values.astype("f8") + dates.from_iso(column.origin), "date")
        else:
            yield Variable(name, values.astype("f8") + column.offset if column.offset else values)


def _fill_with_texts(
    inputs: NDArray[np.float32], texts: Sequence[str], column: Column, tokenizer: Any
) -> None:
    cut = 0
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        batch = slice(start, start + TEXTS_AT_ONCE)
        inputs[batch], count = read_texts(texts[batch], tokenizer)
        cut += count
    if cut:
        limit = f"{inputs.shape[1]:,} tokens" if tokenizer else f"{LONGEST_TEXT:,} characters"
        log.warning(
            "Column %s: %s texts are cut short at %s", column.name, f"{cut:,} of {len(texts):,}", limit
        )


def _codes(cells: Cells, column: Column, missing: Sequence[str]) -> Array:
    """Return positions among the categories, or −1."""
    texts, places = convert.distinct(convert.categories(cells, missing))
    return np.array(positions_in(column.categories, texts.to_pylist()))[places]


def _values(cells: Cells, column: Column, schema: TableSchema) -> NDArray[np.float64]:
    if column.origin:
        return dates.days(cells, schema.missing, column.order) - dates.from_iso(column.origin)
    values = convert.numbers(cells, schema.missing, column.decimal)
    return (convert.as_shares(values, cells) if schema.by_meaning else values) - column.offset


def _report_unread(gaps: Cells, column: Column, missing: Sequence[str], rows: int) -> None:
    if not len(unread := convert.present_text(gaps, (*missing, *column.stand_ins)).drop_null()):
        return
    example = f"such as {unread[0].as_py()!r:.40}"
    remedies = [say("Check that the columns are in the right order.")]
    if column.kind == "date":
        remedies.append(say("Check {dataset.dates}, or write dates as in 2024-12-31."))
    if len(unread) > max(1, rows / 2):
        raise InputError(f"column {column.name} should hold {column.kind}s, not text {example}.", *remedies)
    cells = f"{len(unread):,} cell(s) that are no {column.kind}"
    log.warning("Column %s: %s, %s, count as missing", column.name, cells, example)
