"""The numbers by which raw inputs are scaled, as NumPy arrays. They are measured on the prior set alone (V2).

`scaling.py` holds them in a network's first layer, and `standalone.py` applies them without torch.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import AnyArray, Array, as_numpy, as_type
from pbb_cli.data.examples import PriorSet
from pbb_cli.data.schema import DataSchema, TableSchema, centre_and_spread, coarse
from pbb_cli.errors import InputError, say
from pbb_cli.settings.schema import Config
from pbb_cli.standalone import BUCKETS, TEXT_LENGTH

Scales = dict[str, Array]

_VALUES_PER_CHUNK = 1 << 18
_ROWS_FOR_MEDIANS, _TEXTS_TO_MEASURE = 100_000, 20_000
_FALSE_DISCOVERIES = 0.5  # a lower rate drops much of a weak signal, such as sentiment
_FEWEST_IN_A_BUCKET = (3, 10)  # units, in a small prior set and in a large one


def blank_scales(schema: DataSchema) -> Scales:
    """Return scales of the right shapes, with centres of 0 and spreads of 1."""
    if schema.table:
        return _layout_of(schema.table)
    shape = (schema.input_shape[0], *[1] * (len(schema.input_shape) - 1))
    return {"mean": np.zeros(shape, np.float32), "std": np.ones(shape, np.float32)}


def _layout_of(table: TableSchema) -> Scales:
    columns = list(enumerate(table.features))
    hot = [(index, code) for index, column in columns for code in column.codes]
    numbers = [index for index, column in columns if column.kind in ("number", "date")]
    texts: Scales = {"idf": np.ones((2 * len(table.texts), BUCKETS), np.float32)} if table.texts else {}
    if table.encoder:
        size = len(table.texts) * table.encoder.width
        texts = {"text_centre": np.zeros(size, np.float32), "text_spread": np.ones(size, np.float32)}
    return texts | {
        "numbers": np.array(numbers, np.int64),
        "gaps": np.array([index for index, column in columns if column.has_gaps], np.int64),
        "owners": np.array([index for index, _ in hot], np.int64),
        "codes": np.array([code for _, code in hot], np.float32),
        "centre": np.zeros(len(numbers), np.float32),
        "spread": np.ones(len(numbers), np.float32),
    }


def scaled_shape(schema: DataSchema) -> tuple[int, ...]:
    """Return the shape of one example after scaling."""
    if not schema.table:
        return schema.input_shape
    layout = _layout_of(schema.table)
    parts = ("numbers", "gaps", "owners", "idf", "text_centre")
    return (sum(layout[name].size for name in parts if name in layout),)


def measure_scales(config: Config, schema: DataSchema, prior_set: PriorSet) -> Scales:
    scales, mean, std = blank_scales(schema), config.dataset.mean, config.dataset.std
    if schema.table:
        if config.architecture.inputs != "scaled" or mean is not None:
            raise InputError(
                "A table's columns are scaled one by one.",
                say("Remove {dataset.mean}, {dataset.std} and {architecture.inputs}."),
            )
        for index, position in enumerate(scales["numbers"].tolist()):
            values = as_numpy(prior_set.inputs[:_ROWS_FOR_MEDIANS, position])
            scales["centre"][index], scales["spread"][index] = _median_and_spread(values)
        if schema.table.texts:
            scales |= _scales_of_texts(schema.table, prior_set)
        return scales
    if config.architecture.inputs != "scaled":
        are_bytes = as_numpy(prior_set.inputs[:0]).dtype == np.uint8
        white = 255.0 if are_bytes and schema.unit == 1 else schema.unit
        mean, std = 0.0, (white if config.architecture.inputs == "unit" else 1.0) / schema.unit
    if mean is not None and std is not None:
        scales["mean"].flat[:], scales["std"].flat[:] = mean * schema.unit, std * schema.unit
    else:
        scales["mean"].flat[:], scales["std"].flat[:] = _mean_and_deviation(prior_set.inputs)
    return scales


def _scales_of_texts(table: TableSchema, prior_set: PriorSet) -> Scales:
    """Return the n-grams' weights or the embeddings' scales, from one row of each unit. They are rounded (V14)."""
    rows = np.unique(as_numpy(prior_set.unit_of_each_row()), return_index=True)[1][:_TEXTS_TO_MEASURE]
    raw, texts = as_numpy(prior_set.inputs[: rows[-1] + 1])[rows, len(table.features) :], len(table.texts)
    if table.encoder:
        # One spread serves a whole embedding, since an encoder may leave some coordinates all but constant.
        spreads = np.sqrt(raw.var(0, dtype=np.float64).reshape(texts, -1).sum(1)) / TEXT_LENGTH
        spread = np.repeat([coarse(each, each / 10) or 1.0 for each in spreads], table.encoder.width)
        centre = (4 * raw.mean(0, dtype=np.float64) / spread).round() * spread / 4
        return {"text_centre": centre.astype(np.float32), "text_spread": spread.astype(np.float32)}
    bits = np.unpackbits(raw.astype("<u2", order="C").view(np.uint8), axis=1, bitorder="little")
    counts = bits.sum(0)
    # A bucket that few units fill gets no weight, so that a model shows nothing of a rare word.
    is_kept = counts >= np.clip(len(rows) // 100, *_FEWEST_IN_A_BUCKET)
    if len(table.features) > texts and is_kept.any():
        is_kept[is_kept] = _informative_buckets(bits[:, is_kept], as_numpy(prior_set.labels)[rows])
    idf = (4 * (1 + np.log(len(rows) / counts.clip(1)))).round() / 4
    return {"idf": (idf * is_kept).astype(np.float32).reshape(2 * texts, BUCKETS)}


def _informative_buckets(bits: Array, labels: Array) -> NDArray[np.bool_]:
    """Return which buckets bear on the labels. The rest let a network learn rows by heart, and ignore other columns."""
    from scipy import sparse
    from sklearn.feature_selection import SelectFdr, f_classif, f_regression  # slow to import

    selector = SelectFdr(f_regression if labels.dtype.kind == "f" else f_classif, alpha=_FALSE_DISCOVERIES)
    with warnings.catch_warnings(action="ignore"):  # of buckets that every text fills
        return selector.fit(sparse.csr_array(bits).astype(np.float64), labels).get_support()


def _median_and_spread(values: Array) -> tuple[float, float]:
    """Return the median, and the mean distance from it, which is above zero even for a sparse column."""
    values = values[~np.isnan(values)].astype(np.float64)
    if not len(values):
        return 0.0, 1.0
    centre = float(np.quantile(values, 0.5, method="lower"))
    with np.errstate(over="ignore"):
        spread = float(np.float32(np.abs(values - centre).mean()))
    return centre_and_spread(centre, spread if 0 < spread < np.inf else 1.0)


def _mean_and_deviation(inputs: AnyArray) -> tuple[Array, Array]:
    """Return those of each channel or column, in float64 and without a float copy of the whole set."""
    inputs = inputs.reshape(*inputs.shape[:2], -1)
    rows, channels, values = inputs.shape
    step = max(1, _VALUES_PER_CHUNK // (channels * values))
    chunks = [inputs[start : start + step] for start in range(0, rows, step)]
    # A list of the chunks' small totals would pin the memory that is freed between them.
    mean: Any = sum(as_type(chunk, "float64").sum((0, 2)) for chunk in chunks) / (rows * values)
    variance = sum(((chunk - mean[:, None]) ** 2).sum((0, 2)) for chunk in chunks) / (rows * values)
    deviation = np.sqrt(as_numpy(variance)).astype(np.float32)
    return as_numpy(mean), np.where(deviation > 0, deviation, 1.0)
