"""Made-up inputs in the range of the training data. An export ships them, since it must give no example away."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pbb_cli.data.profile import measure_profile
from pbb_cli.data.schema import Column, DataSchema, coarse
from pbb_cli.data.split import Split
from pbb_cli.data.table import dates
from pbb_cli.data.table.features import to_inputs

_COUNT, _MOST_VALUES = 5, 20_000
_SENTENCES = ("A made-up sentence.", "How  are YOU,\ntoday?", "Ça coûte 12,50 € à Köln", "これは例です", "")


def example_inputs(split: Split) -> list[Any]:
    """Return inputs as JSON holds them. A table's last row has gaps."""
    schema, generator = split.schema, np.random.default_rng(0)
    if not schema.table:
        return _arrays(split, generator).tolist()
    profile = measure_profile(split)
    cells = {
        column.name: _cells(column, low, high, generator)
        for column, low, high in zip(schema.table.features, profile.low, profile.high, strict=True)
    }
    return [{name: column[row] for name, column in cells.items()} for row in range(_COUNT)]


def inputs_of(examples: list[Any], schema: DataSchema, encoder: str | None) -> NDArray[np.float32]:
    """Return the raw inputs that those examples stand for. `encoder` is where any tokenizer is."""
    if not (table := schema.table):
        return np.array(examples, np.float32)
    columns = {
        each.name: pa.array([row[each.name] for row in examples], pa.string()) for each in table.features
    }
    return to_inputs(columns, table, np.arange(len(examples)), encoder)


def _cells(column: Column, low: float, high: float, generator: np.random.Generator) -> list[str]:
    if column.kind == "text":
        return list(_SENTENCES)
    values = generator.uniform(low, high, _COUNT)
    if low % 1 == high % 1 == 0:
        values = values.round()
    if column.categories:
        texts = [
            column.categories[index] for index in generator.integers(len(column.categories), size=_COUNT)
        ]
    elif column.origin:
        texts = [dates.as_iso(dates.from_iso(column.origin) + round(value)) for value in values]
    else:
        numbers = (
            repr(float(value + column.offset)) if column.offset else f"{value:.5g}" for value in values
        )
        texts = [number.replace(".", column.decimal) for number in numbers]
    return [*texts[:-1], "" if column.has_gaps else texts[-1]]


def _arrays(split: Split, generator: np.random.Generator) -> NDArray[np.float32]:
    """Return values within each column's or channel's range.

    As tokens must be, they are whole if the data's are, and only zeros follow a zero if that is so in the data.
    """
    shape, sample = split.schema.input_shape, split.train.take(slice(100)).inputs.cpu().numpy()
    axes = (0, *range(2, sample.ndim))
    low, high = sample.min(axes, keepdims=True), sample.max(axes, keepdims=True)
    low, high = np.vectorize(_inner_range)(low.astype(float), high.astype(float))
    values = generator.uniform(low, high, (min(_COUNT, max(1, _MOST_VALUES // math.prod(shape))), *shape))
    if (sample % 1 == 0).all():
        values = values.round()
    if np.array_equal(sample, _padded(sample)):
        values = _padded(values)
    return values.astype(np.float32)


def _padded(values: NDArray[Any]) -> NDArray[Any]:
    return values * (values != 0).cumprod(-1)


def _inner_range(low: float, high: float) -> tuple[float, float]:
    """Return a rounded range inside this one, so that the made-up values do not reveal the extremes (V14)."""
    return coarse(low, (high - low) / 4, math.ceil), coarse(high, (high - low) / 4, math.floor)
