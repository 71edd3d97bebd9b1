"""Has each format's own library read it, for Parquet, JSON, ARFF and libsvm. Each is imported when needed."""

import datetime
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pbb_cli.data.table.cells import Cells, as_text
from pbb_cli.data.table.likeness import Expectation
from pbb_cli.data.table.table import Grid, check_size
from pbb_cli.errors import InputError, say
from pbb_cli.settings.datasets import TableSettings

_REMEDY = say("Mend it or, if it is separated text, set {dataset.separator}.")
_LAST_FEATURE = 10**8
_ARFF_FAULTS = {
    "BadDataFormat": "has not one value for each attribute",
    "BadNominalValue": "has a value that its attribute does not list",
    "BadNumericalValue": "has text in a numeric attribute",
}


def from_arrow(data: pa.Table, understood: str) -> Grid:
    names, columns = [], []
    for name, cells in zip(data.column_names, data.columns, strict=True):
        if not name.startswith("__index_level_"):
            is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
            try:
                columns.append(cells if is_number else as_text(cells))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise InputError(
                    f"its column {name} holds {cells.type}. Keep only numbers and text."
                ) from None
            names.append(" ".join(name.split()))
    return Grid(columns, understood, names)


def _as_cells(values: pd.Series) -> Cells:
    """Return Python values as text. The number 2.845 gets another zero, lest it pass for thousands."""
    text = pa.array(values.astype("string[python]"), pa.string())
    numbers = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    numbers = pc.replace_substring_regex(numbers, r"^-?[1-9]\d?\d?\.\d{3}$", r"\00")
    text = pc.if_else(_are(float, values), numbers, text)
    text = pc.if_else(_are(datetime.date, values), pc.binary_join_element_wise(text, "00:00:00", " "), text)
    return pa.chunked_array([text.fill_null("")])


def _are(kind: Any, values: Any) -> Any:
    return np.frompyfunc(type, 1, 1)(np.asarray(values)) == kind


def from_rows(rows: list[list[Any]], understood: str, names: list[str] | None = None) -> Grid:
    check_size(len(rows), len(rows[0]) if rows else 0)
    frame = pd.DataFrame(rows, columns=names, dtype=object)
    return Grid([_as_cells(values) for _, values in frame.items()], understood, names)


def read_parquet(file: IO[bytes]) -> Grid:
    from pyarrow.parquet import ParquetFile

    try:
        about = (parquet := ParquetFile(file)).metadata
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        check_size(about.num_rows, about.num_columns, size=size)
        return from_arrow(parquet.read(), "Parquet")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError):
        raise InputError("it is a damaged Parquet file. Write it again.") from None


def read_json(text: str, config: TableSettings, expected: Expectation) -> Grid:
    """Return the records or rows, one to a line or in a list, or any of the shapes that pandas writes."""
    try:
        # Inside one document, no line ends with a closing bracket while the next starts with an opening one.
        documents = json.loads("[" + re.sub(r"([\]}])([ \t]*\n\s*[\[{])", r"\1,\2", text) + "]")
        data = documents[0] if len(documents) == 1 else documents
        if isinstance(data, dict) and data.keys() - {"index"} == {"columns", "data"}:
            return from_rows(data["data"], "JSON", list(map(str, data["columns"])))
        rows = _json_rows(data, expected)
        if set(map(type, rows)) == {list} and len(set(map(len, rows))) == 1:
            return from_rows(rows, "JSON")
        columns = dict(_flattened(rows))
    except json.JSONDecodeError as error:
        raise InputError(f"its JSON is broken in line {error.lineno:,}: {error.msg}.", _REMEDY) from None
    except (ValueError, TypeError, AttributeError, RecursionError, AssertionError):
        raise InputError("its JSON is not one table. Save a list of records, or one on each line.") from None
    # Otherwise the order of the records would decide which column is the last (V11).
    if not (expected.is_new or str(config.target) in columns or set(map(tuple, rows)) == {tuple(columns)}):
        raise InputError(
            "its records are nested, or differ in their keys.", say("Set {dataset.target} to a key.")
        )
    return from_arrow(pa.table(columns), "JSON")


def _json_rows(data: Any, expected: Expectation) -> list[Any]:
    """Return a list of rows or records. An object may hold them, or be columns, or be one record."""
    if isinstance(data, list):
        return data if not data or isinstance(data[0], list | dict) else [data]
    lists = [each for each in data.values() if isinstance(each, list) and each]
    if held := [each for each in lists if isinstance(each[0], list | dict)]:
        (rows,) = (each for each in lists if each in held or len(each) == len(held[0]))  # not X beside y
        return rows
    if not set(map(type, data.values())) <= {list, dict}:
        return [data]
    # The rows' keys may be the inner or the outer ones. A column's name tells, or else the rows' numbers do.
    inner = set() if lists else set().union(*data.values())
    names = {name for name in expected.names if not name.isdigit()}
    if names & data.keys() or (not names & inner and all(map(str.isdigit, inner))):
        check_size(len(inner), len(data), omitted=len(inner) * len(data) - sum(map(len, data.values())))
        return pd.DataFrame(data, dtype=object).to_dict("records")
    if not (names & inner or all(map(str.isdigit, data))):
        raise InputError(
            "its JSON could be by rows or by columns.", say("Set {dataset.target} to a column's name.")
        )
    return list(data.values())


def _flattened(records: list[dict[str, Any]], prefix: str = "") -> Iterator[tuple[str, Cells]]:
    """Yield the records' columns, with those of nested keys last."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(map(dict.keys, records))))
    check_size(len(records), len(keys), omitted=len(records) * len(keys) - sum(map(len, records)))
    frame = pd.DataFrame(records, columns=keys, dtype=object)
    is_nested = _are(dict, frame).T
    for key, nested in zip(keys, is_nested, strict=True):
        if not nested.any() or frame[key][~nested].notna().any():
            yield prefix + key, _as_cells(frame[key].mask(nested))
    for key, nested in zip(keys, is_nested, strict=True):
        if nested.any():
            yield from _flattened(np.where(nested, frame[key], np.array({})).tolist(), f"{prefix}{key}.")


def read_arff(text: str, config: TableSettings, expected: Expectation) -> Grid:
    import arff

    width = len(re.findall("(?i)@attribute", text))
    check_size(rows := text.count("\n") - width, width, omitted=rows * width - len(text))
    # The library has no dates, would cut the fraction off a declared integer, and refuses a comma too many.
    attribute = r"""(?im)^([ \t]*@attribute\s+('.*?'|".*?"|[^\s'"]+)\s+)(date|integer)\b.*"""
    text = re.sub(rf"(?m)^((?:[^,\n]*,){{{width - 1}}}[^,\n]+),[ \t]*$", r"\1", text)
    try:
        content = arff.loads(re.sub(attribute, r"\1string", text))
    except arff.ArffException as error:  # its own message fails on a % in the line
        fault = _ARFF_FAULTS.get(type(error).__name__, "is no valid ARFF")
        raise InputError(f"its line {error.line:,} {fault}. Mend that line.") from None
    except (ValueError, IndexError):
        raise InputError("one of its attributes is no valid ARFF. Mend it.") from None
    types = {" ".join(name.split()): kind for name, kind in content["attributes"]}
    nominal = [name for name, kind in types.items() if isinstance(kind, list)]
    return replace(from_rows(content["data"], "ARFF", list(types)), nominal=nominal)


def read_libsvm(text: str, config: TableSettings, expected: Expectation) -> Grid:
    """Return the label and the features. One that a row omits is zero, even if every row of a new file omits it."""
    from sklearn.datasets import load_svmlight_file

    try:
        values, labels, queries = load_svmlight_file(
            io.BytesIO(text.encode()), zero_based=True, query_id=True
        )
    except (ValueError, OverflowError) as error:
        raise InputError(f"it is not libsvm with one label to a row ({error!s:.200}).", _REMEDY) from None
    if values.shape[1] > _LAST_FEATURE + 1:
        raise InputError(f"its features' numbers go past the limit of {_LAST_FEATURE:,}. Number them from 1.")
    known = {int(name.split()[1]) for name in expected.names if re.fullmatch(r"feature \d{1,8}", name)}
    indices = sorted({*np.unique(values.indices).tolist(), *(known if expected.is_new else ())})
    check_size(len(labels), len(indices) + 1, omitted=len(labels) * len(indices) - values.nnz)
    values.resize(len(labels), indices[-1] + 1 if indices else 1)
    dense = values[:, indices].toarray(order="F")
    columns = {"label": labels} | ({"query id": queries} if len(queries) == len(labels) else {})
    columns |= {f"feature {index}": column for index, column in zip(indices, dense.T, strict=True)}
    return replace(from_arrow(pa.table(columns), "libsvm"), target_is_first=True)
