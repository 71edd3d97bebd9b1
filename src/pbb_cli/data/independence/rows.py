"""The rows that the tests look at, the units into which they are joined, and the distances between them.

As points in space, rows have small whole numbers for coordinates. So their distances are exact in float32, and every
machine finds the same nearest neighbours.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable
from pbb_cli.sorting import sorted_distinct

MOST_POINTS = 100_000  # among which neighbours are sought
QUERIES = 500  # the rows whose neighbours a test looks at
_LARGEST, _MOST_COORDINATES = 127, 256  # so that no squared distance is above 2²⁴
_THUMBNAIL_SIDE, _SIDE_TO_READ = 16, 64
_ROWS_FOR_RANKS = 2000
_FEWEST_VALUES = 20
_DISTANCES_AT_ONCE = 1 << 22
_MOST_THREADS = 4  # since each holds copies of its column


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The rows of a data set. They are in a random order of their units, so the first few are a sample."""

    variables: Sequence[Variable]
    images: Array | None  # rows × channels × height × width, if there are no input variables
    labels: Array  # the numbers of the classes or, in regression, floats
    positions: Array  # in the file
    units: Array  # a number for each row's unit. Rows of one unit may depend on each other.
    errors: Array | None = None  # which rows a model from elsewhere got wrong, if it predicts classes
    prints: Array | None = None  # the fingerprints of the images, if they have been taken already

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def inputs(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.is_input]

    @property
    def texts(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.texts is not None]

    @property
    def by_errors(self) -> list["Rows"]:
        """The rows with a model's errors in place of their labels, if there is such a model."""
        return [] if self.errors is None else [replace(self, labels=self.errors.astype(np.int64))]

    def without_texts(self) -> "Rows":
        return replace(self, variables=[variable for variable in self.variables if variable.texts is None])

    @property
    def views(self) -> list["Rows"]:
        """The rows for each way of measuring their distances: by their texts, and by all else."""
        return [self, self.without_texts()] if self.texts else [self]

    @property
    def has_classes(self) -> bool:
        return self.labels.dtype.kind != "f"

    @cached_property
    def classes(self) -> Array:
        """Each row's class, numbered from 0. In regression all the rows are of one class."""
        return numbered(self.labels) if self.has_classes else np.zeros(len(self), np.int64)

    @cached_property
    def file_order(self) -> Array:
        """The order that puts the rows as they stand in the file."""
        return np.argsort(self.positions)

    def take(self, rows: Array | slice) -> "Rows":
        return Rows(
            variables=[variable.take(rows) for variable in self.variables],
            images=None if self.images is None else self.images[rows],
            labels=self.labels[rows],
            positions=self.positions[rows],
            units=self.units[rows],
            errors=None if self.errors is None else self.errors[rows],
        )

    def of_unit(self, unit: int) -> "Rows":
        """Return the rows of one unit, each as a unit of its own."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.units == unit))
        return replace(self.take(rows), units=np.arange(len(rows)))

    def joining(self, keys: Array) -> "Rows":
        """Return the same rows, with those that share a key in one unit."""
        return replace(self, units=joined(self.units, keys))


def for_each_column(work: Callable[[Any], Any], columns: Sequence[Any]) -> list[Any]:
    """Return the outcome for each column, in order. NumPy sorts and searches several columns at once."""
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as threads:
        return list(threads.map(work, columns))


def numbered(values: Array) -> Array:
    """Return a number for each value, in order of first appearance, or −1 for NaN."""
    import pandas as pd  # large, and only a user's own data needs it

    return pd.factorize(values)[0]


def array_columns(inputs: Array, listed: Collection[str] = ()) -> list[Variable]:
    """Return the columns of an array, which are named by their positions. Images have none."""
    columns = enumerate(inputs.astype("f4", copy=False).T, 1) if inputs.ndim == 2 else ()
    return [Variable(str(index), column, is_listed=str(index) in listed) for index, column in columns]


def first_rows(numbers: Array) -> Array:
    """Return the first row that has each of the numbers, which must be in order of first appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def equal_in(variables: Sequence[Variable], count: int) -> Array:
    """Return a number for each of `count` rows, which only rows that agree in all the variables share."""
    total = np.zeros(count, np.uint64)
    for variable in variables:
        values = np.fmin(variable.values, np.inf, dtype=np.float64)  # one spelling for every NaN
        values += 0.0  # and for both zeros
        total += values.view(np.uint64)
        total ^= total >> np.uint64(31)
        total *= np.uint64(0x9E3779B97F4A7C15)
        total ^= total >> np.uint64(29)
    return numbered(total)


def joined(units: Array, keys: Array) -> Array:
    """Return the smallest units that keep together the rows of one unit, and those of one key other than −1."""
    rows = np.flatnonzero(keys >= 0)
    _, firsts, key_of_row = np.unique(keys[rows], return_index=True, return_inverse=True)
    return linked(units, rows, rows[firsts][key_of_row])


def in_blocks(groups: Array | None, count: int, size: int) -> Array:
    """Return the smallest units that keep together any groups, and each `size` consecutive rows of `count`."""
    blocks = np.arange(count) // size
    return blocks if groups is None else joined(groups, blocks)


def linked(units: Array, rows: Array, others: Array) -> Array:
    """Return the smallest units that keep together the rows of one unit, and each of `rows` with its other."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and honest data never needs it

    size = int(units.max()) + 1
    links = coo_array((np.ones(len(rows), bool), (units[rows], units[others])), shape=(size, size))
    return numbered(csgraph.connected_components(links, directed=False)[1][units])


def units_per_key(keys: Array, units: Array) -> Array:
    """Return, for each key from 0 up, the number of units that hold it."""
    keys, units, size = keys[keys >= 0], units[keys >= 0], int(units.max()) + 1
    if size < len(units):  # otherwise every row is a unit
        keys = sorted_distinct(keys * size + units) // size
    return np.bincount(keys)


def differences(labels: Array, rows: Array, others: Array) -> Array:
    """Return how far apart the labels of each pair of rows are, from 0 to 1. Numbers are compared by rank."""
    if labels.dtype.kind != "f":
        return labels[rows] != labels[others]
    sample = np.sort(labels[:1000])
    ranks, other_ranks = np.searchsorted(sample, labels[rows]), np.searchsorted(sample, labels[others])
    return np.abs(ranks - other_ranks) / len(sample)


@dataclass(frozen=True)
class RankedColumn:
    """A column of measurements, which are numbers that seldom coincide, with the ranks of its values."""

    variable: Variable
    edges: Array  # of the bins that stand for its ranks
    is_fine: bool  # or else it has few values, and only the test for a series takes it

    def ranks(self, rows: Array | slice) -> Array:
        values = self.variable.values[rows]
        return np.where(np.isnan(values), 0, np.searchsorted(self.edges, values) - _LARGEST)


def measurements_of(rows: Rows, fewest_values: int = _FEWEST_VALUES) -> list[RankedColumn]:
    numbers, found = [each for each in rows.inputs if each.kind == "number"], []
    for variable in numbers[:: math.ceil(len(numbers) / _MOST_COORDINATES) or 1]:
        sample = np.sort(variable.values[:_ROWS_FOR_RANKS])
        counts = np.unique(sample, return_counts=True)[1]
        if len(counts) >= min(fewest_values, len(sample) / 2) and counts.max() < len(sample) / 2:
            is_fine = len(counts) >= min(_FEWEST_VALUES, len(sample) / 2)
            sample = sample[~np.isnan(sample)]
            edges = sample[np.arange(2 * _LARGEST) * len(sample) // (2 * _LARGEST)]
            found.append(RankedColumn(variable, edges, is_fine))
    return found


def points_of(rows: Rows, chosen: Array, measurements: Sequence[RankedColumn]) -> Array:
    """Return the chosen rows' ranks in each measurement or, for images, the pixels of their thumbnails."""
    if rows.images is None:
        ranks = for_each_column(lambda each: each.ranks(chosen), measurements)
        return np.stack(ranks, axis=1, dtype=np.float32)
    batches = np.array_split(chosen, math.ceil(len(chosen) / QUERIES))
    return np.concatenate([_thumbnails(rows.images, batch) for batch in batches])


def _thumbnails(images: Array, chosen: Array) -> Array:
    """Return grey thumbnails, which all have one mean and one contrast."""
    steps = [math.ceil(side / _SIDE_TO_READ) for side in images.shape[2:]]
    pixels = images[chosen, :, :: steps[0], :: steps[1]].sum(1, dtype=np.float64)
    for axis in (1, 2):
        side = pixels.shape[axis]
        starts = np.unique(np.round(np.arange(_THUMBNAIL_SIDE) * side / _THUMBNAIL_SIDE).clip(0, side - 1))
        sizes = np.expand_dims(np.diff(starts, append=side), 2 - axis)
        pixels = np.add.reduceat(pixels, starts.astype(int), axis) / sizes
    pixels -= pixels.mean((1, 2), keepdims=True)
    pixels *= _LARGEST / 4 / pixels.std((1, 2), keepdims=True).clip(1e-9)
    return pixels.round().clip(-_LARGEST, _LARGEST).astype(np.float32)


def _turned(images: Array) -> list[Array]:
    sides = [images, images.swapaxes(1, 2)] if images.shape[1] == images.shape[2] else [images]
    return [each[:, ::down, ::across] for each in sides for down in (1, -1) for across in (1, -1)][1:]


def squared_distances(
    queries: Array, their_units: Array, points: Array, units: Array, *, turns: bool = False
) -> Iterator[Array]:
    """Yield the distances from a few queries at a time to all the points. Within a unit they are infinite.

    With `turns`, an image is as near to a point as the nearest of its mirror images and quarter turns.
    """
    points, step = points.reshape(len(points), -1), max(1, _DISTANCES_AT_ONCE // len(points))
    lengths = (points * points).sum(1)
    for start in range(0, len(queries), step):
        batch = queries[start : start + step]
        flat = batch.reshape(len(batch), -1)
        distances = flat @ points.T
        for other in _turned(batch) if turns else ():
            np.maximum(distances, other.reshape(flat.shape) @ points.T, out=distances)
        distances *= -2
        distances += lengths
        distances += (flat * flat).sum(1, keepdims=True)
        distances[their_units[start : start + step, None] == units] = np.inf
        yield distances
