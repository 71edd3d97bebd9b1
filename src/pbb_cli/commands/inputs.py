"""New examples to predict, read with the preprocessing that a run stored."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from pbb_cli.data.image_files import SUFFIXES, decode, images_under
from pbb_cli.data.schema import DataSchema, TableSchema
from pbb_cli.data.sources import arrays
from pbb_cli.data.sources.images import listed_files
from pbb_cli.data.table.cells import as_text, codes
from pbb_cli.data.table.features import holding_any, inputs_for
from pbb_cli.data.table.files import read_table, unread_by
from pbb_cli.data.table.layout import Expectation
from pbb_cli.data.table.records import from_arrow
from pbb_cli.data.table.table import Table, unread_settings
from pbb_cli.errors import InputError, blaming
from pbb_cli.settings.datasets import LAYOUT_KEYS, InputSettings
from pbb_cli.settings.schema import DatasetConfig

_VALUES_PER_BATCH = 1 << 24


@dataclass(frozen=True)
class NewExamples:
    keys: dict[str, list[str]]  # columns that say which example is which
    batches: Iterator[NDArray[Any]]
    groups: NDArray[Any] | None = None  # a number for each row's group, if all have one

    def __len__(self) -> int:
        return len(next(iter(self.keys.values())))


def read_examples(path: Path, schema: DataSchema, config: InputSettings) -> NewExamples:
    """How a file was saved is guessed afresh, unless `config` says."""
    with blaming(path):
        if not path.exists():
            raise InputError("there is no such file. Check the path.")
        if schema.table:
            names = [column.name for column in schema.table.columns] if schema.table.has_header else []
            known = [
                *schema.classes,
                *(text for column in schema.table.features for text in column.categories),
            ]
            table = read_table(path, config, Expectation(names, cautious=True, is_example=holding_any(known)))
            for refusal in unread_by(table, config):
                raise InputError(refusal)
            table.announce(path.name)
            return from_table(table, schema.table, config)
        if path.is_dir() or path.suffix.lower() in (".npz", ".npy", *SUFFIXES):
            for refusal in unread_settings(config, LAYOUT_KEYS, "arrays or images"):
                raise InputError(refusal)
        if path.suffix.lower() in (".npz", ".npy"):
            return from_array(arrays.read_inputs(path), schema, config.channels)
        if len(schema.input_shape) != 3 or schema.unit == 1:
            raise InputError(
                "this model was trained on arrays. Give it an .npy file, or an .npz file with x."
            )
        if path.is_dir() or path.suffix.lower() in SUFFIXES:
            files = images_under(path)[0] if path.is_dir() else [path]
        else:
            table = read_table(path, config, Expectation((), cautious=True))
            files = listed_files(table, path)
            files = files[1:] if files[0].suffix.lower() not in SUFFIXES else files  # a header of one word
        if not files:
            raise InputError("it holds no images. Check the path.")
    return NewExamples({"file": [str(file) for file in files]}, _decoded(files, schema, config))


def from_table(table: Table, schema: TableSchema, config: InputSettings) -> NewExamples:
    if not len(table):
        raise InputError("There are no rows to predict.")
    keys = {"row": [str(row + 1) for row in table.rows]}
    for column in schema.columns if schema.has_header and table.has_header else ():
        if column.kind in ("id", "group") and (index := table.find(column.name)) is not None:
            keys.setdefault(column.name, as_text(table.columns[index]).fill_null("").to_pylist())
    named = (keys.get(column.name) for column in schema.columns if column.kind == "group")
    groups = codes(pa.array(names), schema.missing) if (names := next(named, None)) else None
    inputs = inputs_for(table, schema, config, is_new=True)
    return NewExamples(
        keys, _in_batches(inputs), groups if groups is not None and groups.min() >= 0 else None
    )


def from_array(array: NDArray[Any], schema: DataSchema, channels: str) -> NewExamples:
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


def _in_batches(inputs: NDArray[Any]) -> Iterator[NDArray[Any]]:
    size = max(1, _VALUES_PER_BATCH // inputs[0].size)
    return (np.array(inputs[start : start + size], order="C") for start in range(0, len(inputs), size))


def _decoded(files: list[Path], schema: DataSchema, config: InputSettings) -> Iterator[NDArray[Any]]:
    size = max(1, _VALUES_PER_BATCH // int(np.prod(schema.input_shape)))
    for start in range(0, len(files), size):
        pixels = np.stack(
            [decode(file, schema.input_shape, config.pixel_range) for file in files[start : start + size]]
        )
        yield pixels if schema.unit == 255 else (pixels * (schema.unit / 255)).astype(np.float32)


def input_settings(dataset: DatasetConfig) -> InputSettings:
    """The training data's settings, without what was said of how its own file was saved."""
    kept = {field.name for field in fields(InputSettings)} - {*LAYOUT_KEYS}
    return InputSettings(**{key: value for key, value in vars(dataset).items() if key in kept})


def read_any(data: Any, schema: DataSchema, config: InputSettings) -> NewExamples:
    """A path, a DataFrame, a tensor or an array."""
    if isinstance(data, str | os.PathLike):
        return read_examples(Path(data), schema, config)
    if isinstance(data, pd.DataFrame) and schema.table:
        cells = {
            str(name): pa.array(column if column.dtype.kind in "iuf" else column.astype("string"))
            for name, column in data.items()
        }
        return from_table(from_arrow(pa.table(cells), "a DataFrame"), schema.table, config)
    return from_array(as_array(data), schema, config.channels)


def as_array(values: Any) -> NDArray[Any]:
    """Return the values as a plain array. A masked cell is an empty one."""
    if isinstance(values, Tensor):
        exact = values.float() if values.dtype == torch.bfloat16 else values  # which NumPy does not have
        return exact.detach().cpu().numpy()
    if np.ma.is_masked(values):
        kind = values.dtype if values.dtype.kind == "f" else float if values.dtype.kind in "iu" else object
        return values.astype(kind).filled(np.nan)
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor | np.ma.MaskedArray):
        values = [as_array(each) for each in values]
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("These rows differ in length or shape. Give every example the same shape.") from None
