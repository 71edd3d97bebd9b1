"""New examples without labels, read with the preprocessing that a run stored."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pbb_cli.arrays import Array, is_tensor, library_of
from pbb_cli.data.decoding import as_utf8
from pbb_cli.data.images import decode, images_under
from pbb_cli.data.schema import DataSchema, TableSchema
from pbb_cli.data.sources import arrays
from pbb_cli.data.sources.images import listed_files
from pbb_cli.data.table.cells import Cells, as_text, categories, codes
from pbb_cli.data.table.features import columns_for, inputs_for, to_inputs
from pbb_cli.data.table.files import read_table
from pbb_cli.data.table.formats import from_arrow
from pbb_cli.data.table.likeness import Expectation
from pbb_cli.data.table.table import Table, check_size
from pbb_cli.errors import InputError, Interface, blaming
from pbb_cli.settings.datasets import LAYOUT_KEYS, InputSettings
from pbb_cli.settings.schema import DatasetConfig
from pbb_cli.standalone import SUFFIXES

_VALUES_PER_BATCH = 1 << 24
_AS_THE_RUN_READ_IT = (
    "The run has fixed the columns and their meaning, so make the file like the run's own data."
)


@dataclass(frozen=True)
class NewExamples:
    keys: dict[str, list[str]]  # columns that say which example is which
    batches: Iterator[Array]
    groups: Array | None = None  # a number for each row's group, if all have one
    cells: Mapping[str, Cells] = field(default_factory=dict)  # of a table, by the training file's columns

    def __len__(self) -> int:
        return len(next(iter(self.keys.values())))


def taking_only(keys: Collection[str]) -> Interface:
    """Return the interface of a command that reads new data as a run did, and takes only these settings."""
    return Interface(takes=keys.__contains__, otherwise=_AS_THE_RUN_READ_IT)


def read_examples(path: Path, schema: DataSchema, config: InputSettings) -> NewExamples:
    """Return the examples in a file or a folder. How a file was saved is guessed afresh, unless `config` says."""
    with blaming(path):
        if not path.exists():
            raise InputError("there is no such file. Check the path.")
        if schema.table and (lines := _lines_of_text(path, schema.table, config)):
            return _from_texts(lines, schema.table, config)
        if schema.table:
            names = [column.name for column in schema.table.columns] if schema.table.has_header else []
            known = (text for each in schema.table.features for text in (*each.categories, *each.stand_ins))
            table = read_table(
                path, config, Expectation(names, is_new=True, values=[*schema.classes, *known])
            )
            for refusal in table.unread(config):
                raise InputError(refusal)
            table.announce(path.name)
            return _from_table(table, schema.table, config)
        is_array = path.suffix.lower() in (".npz", ".npy")
        are_images = path.is_dir() or path.suffix.lower() in SUFFIXES
        if is_array or are_images:
            config.refuse_unread(LAYOUT_KEYS, "arrays or images")
        if is_array:
            return from_array(arrays.read_inputs(path), schema, config.channels)
        if len(schema.input_shape) != 3 or schema.unit == 1:
            raise InputError(
                "this model was trained on arrays. Give it an .npy file, or an .npz file with x."
            )
        if are_images:
            files = images_under(path)[0] if path.is_dir() else [path]
        else:
            table = read_table(path, config, Expectation((), is_new=True))
            files = listed_files(table, path)
            files = files[1:] if files[0].suffix.lower() not in SUFFIXES else files  # a header of one word
        if not files:
            raise InputError("it holds no images. Check the path.")
    return NewExamples({"file": [str(file) for file in files]}, _decoded(files, schema, config))


def _takes_one_text(table: TableSchema | None) -> bool:
    return table is not None and [column.kind for column in table.features] == ["text"]


def _lines_of_text(path: Path, table: TableSchema, config: InputSettings) -> dict[int, str]:
    """Return the lines of a .txt file by their numbers, if each is a text for the model, and the file is no table."""
    if not (_takes_one_text(table) and path.suffix.lower() == ".txt" and path.is_file()):
        return {}
    if config.unread({*LAYOUT_KEYS} - {"encoding"}, "lines"):
        return {}
    check_size(size=path.stat().st_size)
    lines = as_utf8(path.read_bytes(), config.encoding)[0].decode().split("\n")
    has_header = table.has_header and table.texts[0] in re.split(r'["\s]*[,;|]["\s]*', lines[0].strip('" '))
    if has_header or "\t" in lines[0]:
        return {}
    return {number: line for number, line in enumerate(lines, 1) if line.strip()}


def _from_texts(texts: Mapping[int, str], table: TableSchema, config: InputSettings) -> NewExamples:
    cells = {table.texts[0]: pa.array(texts.values(), pa.string())}
    inputs = to_inputs(cells, table, np.arange(len(texts)), config.encoder)
    return NewExamples({"row": list(map(str, texts))}, _in_batches(inputs), cells=cells)


def _from_table(table: Table, schema: TableSchema, config: InputSettings) -> NewExamples:
    cells, groups = columns_for(table, schema), None
    keys = {"row": as_text(pa.array(table.lines - table.start + 1)).to_pylist()}
    for column in schema.columns if schema.has_header and table.has_header else ():
        if column.kind in ("id", "group") and column.name in cells:
            keys.setdefault(column.name, as_text(cells[column.name]).fill_null("").to_pylist())
            if column.kind == "group":
                numbers = codes(categories(cells[column.name], schema.missing), [""])
                groups = None if np.isnan(numbers).any() else numbers.astype(np.int64)
    return NewExamples(keys, _in_batches(inputs_for(cells, schema, config, is_new=True)), groups, cells)


def from_array(array: Array, schema: DataSchema, channels: str) -> NewExamples:
    shape = schema.input_shape
    if schema.table:
        raise InputError("this model was trained on a table. Give it rows with the same columns.")
    is_last = array.ndim == 4 and (array.shape[1:] != shape or (channels == "last" and len(set(shape)) == 1))
    inputs = arrays.as_inputs(array, "x", "last" if is_last else "first")
    if inputs.shape[1:] != shape:
        raise InputError(
            f"x has shape {array.shape}, and the model takes N×{'×'.join(map(str, shape))}. Reshape it."
        )
    if schema.unit > 1 and inputs.dtype != np.uint8 and 0 < np.abs(inputs).max() <= 1:
        raise InputError(
            f"x lies within ±1, and the model takes raw pixels from 0 to {schema.unit:g}. Scale it back."
        )
    return NewExamples({"row": [str(row + 1) for row in range(len(inputs))]}, _in_batches(inputs))


def _in_batches(inputs: Array) -> Iterator[Array]:
    size = max(1, _VALUES_PER_BATCH // inputs[0].size)
    return (np.array(inputs[start : start + size], order="C") for start in range(0, len(inputs), size))


def _decoded(files: list[Path], schema: DataSchema, config: InputSettings) -> Iterator[Array]:
    size = max(1, _VALUES_PER_BATCH // int(np.prod(schema.input_shape)))
    for start in range(0, len(files), size):
        pixels = np.stack(
            [decode(file, schema.input_shape, config.pixel_range) for file in files[start : start + size]]
        )
        yield pixels if schema.unit == 255 else (pixels * (schema.unit / 255)).astype(np.float32)


def input_settings(dataset: DatasetConfig) -> InputSettings:
    """Return the training data's settings, without those that say how its own file was saved."""
    kept = {each.name for each in fields(InputSettings)} - {*LAYOUT_KEYS}
    return InputSettings(**{key: value for key, value in vars(dataset).items() if key in kept})


def read_any(data: Any, schema: DataSchema, config: InputSettings) -> NewExamples:
    """Return the examples at a path, or in a DataFrame, a list of texts, a tensor or an array."""
    if isinstance(data, str | os.PathLike):
        return read_examples(Path(data), schema, config)
    if schema.table and _takes_one_text(schema.table) and isinstance(data, list | tuple | pd.Series):
        if not (len(data) and all(isinstance(text, str) for text in data)):
            raise InputError("This model takes texts. Give it a list of one string or more.")
        return _from_texts(dict(enumerate(data, 1)), schema.table, config)
    if isinstance(data, pd.DataFrame) and schema.table:
        cells = {
            str(name): pa.array(column if column.dtype.kind in "iuf" else column.astype("string"))
            for name, column in data.items()
        }
        if data.empty:
            raise InputError("There are no rows to predict.")
        grid = from_arrow(pa.table(cells), "a DataFrame")
        return _from_table(grid.table(np.arange(len(grid)), None, grid.names), schema.table, config)
    return from_array(as_array(data), schema, config.channels)


def as_array(values: Any) -> Array:
    """Return the values as a plain array. A masked cell is an empty one."""
    if is_tensor(values):
        # NumPy has no bfloat16.
        exact = values.float() if values.dtype == library_of(values).bfloat16 else values
        return exact.detach().cpu().numpy()
    if np.ma.is_masked(values):
        kind = values.dtype if values.dtype.kind == "f" else float if values.dtype.kind in "iu" else object
        return values.astype(kind).filled(np.nan)
    first = values[0] if isinstance(values, list | tuple) and values else None
    if is_tensor(first) or isinstance(first, np.ma.MaskedArray):
        values = [as_array(each) for each in values]
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("These rows differ in length or shape. Give every example the same shape.") from None
