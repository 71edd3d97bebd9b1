"""The rows that the tests look at, and the units into which they are joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbb_cli.data.variables import Variable

Array = NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class Rows:
    """They are in a random order of their units, so the first few are a sample."""

    variables: Sequence[Variable]
    images: Array | None  # rows × channels × height × width, if there are no input variables
    labels: Array  # the numbers of the classes or, in regression, floats
    positions: Array  # in the file
    units: Array  # a number for each row's unit. Rows of one unit may depend on each other.
    errors: Array | None = None  # which rows a model from elsewhere got wrong, if it predicts classes

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def inputs(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.is_input]

    @property
    def has_classes(self) -> bool:
        return self.labels.dtype.kind != "f"

    @property
    def classes(self) -> Array:
        """Each row's class, numbered from 0. In regression all the rows are of one class."""
        return numbered(self.labels) if self.has_classes else np.zeros(len(self), np.int64)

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


def numbered(values: Array) -> Array:
    """Return a number for each value, in order of first appearance, or −1 for NaN."""
    return pd.factorize(values)[0]


def equal_in(variables: Sequence[Variable], count: int) -> Array:
    """Return a number for each of `count` rows, which only rows that agree in all the variables share."""
    total = np.zeros(count, np.uint64)
    for variable in variables:
        total += (
            np.where(np.isnan(variable.values), np.inf, variable.values + 0.0)
            .astype(np.float64)
            .view(np.uint64)
        )
        total ^= total >> np.uint64(31)
        total *= np.uint64(0x9E3779B97F4A7C15)
        total ^= total >> np.uint64(29)
    return numbered(total)


def joined(units: Array, keys: Array) -> Array:
    """Return the smallest units that keep together the rows of one unit, and those of one key other than −1."""
    rows = np.flatnonzero(keys >= 0)
    _, firsts, key_of_row = np.unique(keys[rows], return_index=True, return_inverse=True)
    return linked(units, rows, rows[firsts][key_of_row])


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
        keys = pd.unique(keys * size + units) // size
    return np.bincount(keys)


def differences(labels: Array, rows: Array, others: Array) -> Array:
    """Return how far apart the labels of each pair of rows are, from 0 to 1. Numbers are compared by rank."""
    if labels.dtype.kind != "f":
        return labels[rows] != labels[others]
    sample = np.sort(labels[:1000])
    return np.abs(np.searchsorted(sample, labels[rows]) - np.searchsorted(sample, labels[others])) / len(
        sample
    )
