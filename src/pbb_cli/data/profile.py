"""What the training inputs were like, so that `predict` can tell when new ones are not (V12).

An input is *strange* if it is a category that the model does not know, or a number outside the usual range. It is
*tiny* if it is nearer to zero than is usual, as a number in a larger unit is even where the range takes in zero. The
ranges come from one part of the training data and the shares from another, so the shares are those that new data
from the same source would have. No predictor depends on a profile.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import Array, as_numpy
from pbb_cli.data.schema import DataSchema, coarse, outer_range

if TYPE_CHECKING:  # a stored profile is read without pandas
    from pbb_cli.data.examples import Examples
    from pbb_cli.data.split import Split

_TAIL = 0.005  # of the values that lie beyond each end of a usual range
_SMALLEST = 0.1  # the share of the values other than zero that are tiny
_MOST_FEATURES = 2000  # a wider array is summed up as an image is
MOST_UNITS, _MOST_VALUES, _VALUES_AT_ONCE = 20_000, 1 << 26, 1 << 22


@dataclass(frozen=True)
class Profile:
    """Each list has an entry for each of `feature_names`."""

    n: int  # the units on which the shares were measured
    low: tuple[float, ...]
    high: tuple[float, ...]
    has_zeros: tuple[bool, ...]  # zero often means "none", so it is judged apart from the range
    small: tuple[float, ...]  # a number is tiny if its size is below this
    strange: tuple[float, ...] = ()
    tiny: tuple[float, ...] = ()
    missing: tuple[float, ...] = ()

    def fits(self, schema: DataSchema) -> bool:
        shares = (self.strange, self.tiny, self.missing)
        sizes = {len(part) for part in (self.low, self.high, self.has_zeros, self.small, *shares)}
        are_shares = all(0 <= share <= 1 for part in shares for share in part)
        return self.n > 0 and are_shares and sizes == {len(feature_names(schema))}


def _is_summed_up(schema: DataSchema) -> bool:
    return not schema.table and (len(schema.input_shape) != 1 or schema.input_shape[0] > _MOST_FEATURES)


def feature_names(schema: DataSchema) -> list[str]:
    if schema.table:
        return [f"Column {column.name}" for column in schema.table.features]
    if _is_summed_up(schema):
        return ["Each example's mean value", "Each example's spread of values"]
    return [f"Column {index + 1}" for index in range(schema.input_shape[0])]


def features_of(inputs: Array, schema: DataSchema) -> NDArray[np.float32]:
    """Return examples × features, from raw inputs."""
    if not _is_summed_up(schema):
        return inputs[:, : len(feature_names(schema))].astype(np.float32)
    rows = inputs.reshape(len(inputs), -1)
    return np.stack([rows.mean(1, dtype=np.float64), rows.std(1, dtype=np.float64)], axis=1, dtype=np.float32)


def _usual_ranges(features: NDArray[np.float32]) -> Profile:
    """Return a profile whose shares are not measured yet. Its ranges are rounded outwards (V14)."""
    low, high, small = [], [], []
    for column in features.T:
        values = column[np.isfinite(column) & (column != 0)]
        values = values if len(values) else np.zeros(1)
        ends = (np.quantile(values, _TAIL, method="lower"), np.quantile(values, 1 - _TAIL, method="higher"))
        least, most = outer_range(*map(float, ends))
        size = float(np.quantile(np.abs(values), _SMALLEST, method="lower"))
        low.append(float(np.float32(least)))
        high.append(float(np.float32(most)))
        small.append(float(np.float32(coarse(size, size, math.floor))))
    has_zeros = tuple((features == 0).any(0).tolist())
    return Profile(n=0, low=tuple(low), high=tuple(high), has_zeros=has_zeros, small=tuple(small))


def flags_of(
    features: NDArray[np.float32], profile: Profile, schema: DataSchema
) -> dict[str, NDArray[np.bool_]]:
    """Return which values are strange, tiny and missing, each as examples × features."""
    is_outside = (features < np.array(profile.low)) | (features > np.array(profile.high))
    strange, missing = is_outside & ~((features == 0) & np.array(profile.has_zeros)), np.isnan(features)
    for index, column in enumerate(schema.table.features if schema.table else ()):
        if column.kind == "category":
            strange[:, index] = features[:, index] < 0
            if "" in column.categories:
                missing[:, index] = features[:, index] == column.categories.index("")
        if column.kind == "text":  # whose length stands for it
            strange[:, index] &= features[:, index] > 0
            missing[:, index] = features[:, index] == 0
    tiny = (np.abs(features) < np.array(profile.small)) & have_a_unit(schema)
    return {"strange": strange, "tiny": tiny, "missing": missing}


def have_a_unit(schema: DataSchema) -> NDArray[np.bool_]:
    """Return which features are quantities, unlike a category, a date or a number less its offset."""
    if schema.table:
        return np.array([column.kind == "number" and not column.offset for column in schema.table.features])
    return np.ones(len(feature_names(schema)), dtype=bool)


def measure_profile(split: "Split") -> Profile:
    """Return a run's profile. Its shares come from the bound set, since the prior set has no unknown category."""
    train, schema = split.train, split.schema
    values = len(schema.table.features) if schema.table else math.prod(schema.input_shape)
    values_per_unit = values * len(train) // train.n
    most = min(MOST_UNITS, max(200, _MOST_VALUES // values_per_unit))
    n = min(most, split.bound_set.n, train.n // 2)
    first, last = train.units(0, min(most, train.n - n)), train.units(train.n - n)
    ranges, weights = _usual_ranges(_features(first, schema)), as_numpy(last.row_weights())
    shares = {
        kind: tuple(np.average(flags, axis=0, weights=weights).round(6).tolist())
        for kind, flags in flags_of(_features(last, schema), ranges, schema).items()
    }
    return replace(ranges, n=n, strange=shares["strange"], tiny=shares["tiny"], missing=shares["missing"])


def _features(examples: "Examples", schema: DataSchema) -> NDArray[np.float32]:
    step = max(1, _VALUES_AT_ONCE // math.prod(schema.input_shape))
    batches = (examples.inputs[start : start + step] for start in range(0, len(examples), step))
    return np.concatenate([features_of(as_numpy(batch), schema) for batch in batches])
