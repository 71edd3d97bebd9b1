"""Examples as tensors or, where no network runs, as NumPy arrays. The types say which code may see which examples."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import AnyArray, Device, as_type, device_of, library_of, on_device, repeated, sums_by
from pbb_cli.data.dataset import hash_arrays
from pbb_cli.data.labels import distinct_labels
from pbb_cli.data.schema import UNLISTED

if TYPE_CHECKING:
    from torch import Tensor

    from pbb_cli.runtime.randomness import Stream

MAX_SUBGROUPS = 50


@dataclass(frozen=True)
class Examples:
    """A *unit* is one independent draw from the source: a group of consecutive rows, or else a row.

    A risk is the mean over units of the mean loss within each.
    """

    inputs: AnyArray  # raw values; the network's first layer scales them. They stay off a GPU if too large.
    labels: AnyArray  # a class's number or, in regression, the target in float64
    groups: AnyArray | None = None  # the number of rows in each group
    weights: AnyArray | None = None  # of each row's loss, in training

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def n(self) -> int:
        """The number of units."""
        return len(self if self.groups is None else self.groups)

    @property
    def noun(self) -> str:
        return "examples" if self.groups is None else "groups"

    def take(self, rows: Tensor | slice) -> Examples:
        """Return these rows as a batch on the device, without their groups."""
        weights = None if self.weights is None else self.weights[rows]
        if isinstance(rows, slice):
            inputs, labels = self.inputs[rows], self.labels[rows]
        else:
            inputs = self.inputs.index_select(0, rows.to(self.inputs.device))
            labels = self.labels.index_select(0, rows)
        return Examples(on_device(inputs, device_of(labels)), labels, weights=weights)

    def units(self, start: int, stop: int | None = None) -> Self:
        """Return the units from `start` to `stop`, with no group cut in two."""
        if self.groups is None:
            return type(self)(self.inputs[start:stop], self.labels[start:stop])
        rows = slice(int(self.groups[:start].sum()), int(self.groups[:stop].sum()))
        return type(self)(self.inputs[rows], self.labels[rows], self.groups[start:stop])

    def rows_of(self, unit: int) -> Examples:
        """Return one group, with its rows as the units."""
        return self.units(unit, unit + 1).take(slice(None))

    def unit_sizes(self) -> AnyArray:
        library = library_of(self.labels)
        return library.ones_like(self.labels, dtype=library.int64) if self.groups is None else self.groups

    def unit_of_each_row(self) -> AnyArray:
        numbers = library_of(self.labels).ones_like(self.unit_sizes()).cumsum(0) - 1
        return numbers if self.groups is None else repeated(numbers, self.groups, len(self))

    def of_class(self, label: int) -> Self:
        return self.where(self.labels == label)

    def where(self, chosen: AnyArray) -> Self:
        """Return the chosen rows. Their units are those that hold any of them."""
        rows, groups = library_of(chosen).where(chosen)[0], None  # numbers pick rows faster than a mask
        if self.groups is not None:
            sizes = library_of(chosen).bincount(self.unit_of_each_row()[rows])
            groups = sizes[sizes > 0]
        return type(self)(self.inputs[on_device(rows, device_of(self.inputs))], self.labels[rows], groups)

    def one_from_each(self, units: Tensor, stream: Stream) -> Examples:
        """Return a row for each entry of `units`, picked uniformly and independently within that unit."""
        if self.groups is None:
            return self.take(units)
        sizes, ends = self.groups[units], self.groups.cumsum(0)[units]
        return self.take(ends - 1 - stream.integers(2**62, len(units)) % sizes)

    def row_weights(self) -> AnyArray:
        """Return each row's share of its unit."""
        if self.groups is None:
            library = library_of(self.labels)
            return library.ones_like(self.labels, dtype=library.float64)
        return repeated(1 / as_type(self.groups, "float64"), self.groups, len(self))

    def total(self, losses: AnyArray) -> AnyArray:
        """Return the sum over units of the mean loss in each. The last dimension of `losses` runs over the rows."""
        return (losses * self.row_weights()).sum(-1).clip(max=self.n)

    def unit_means(self, values: AnyArray) -> AnyArray:
        """Return the mean of the rows' values in each unit."""
        if self.groups is None:
            return values
        return sums_by(self.unit_of_each_row(), values, self.n) / self.groups

    def weighted(self, class_weights: Tensor | None) -> Self:
        """Return the examples with training weights of mean 1, which follow the units and the classes."""
        if self.groups is None and class_weights is None:
            return self
        weights = self.row_weights()
        if class_weights is not None:
            weights = weights * class_weights[self.labels].masked_fill(self.labels == UNLISTED, 1.0)
        return replace(self, weights=(weights / weights.mean()).float())

    def class_totals(self, classes: int) -> AnyArray:
        """Return how many units each class fills."""
        listed = self.labels != UNLISTED
        return sums_by(self.labels[listed], self.row_weights()[listed], classes)


@dataclass(frozen=True)
class PriorSet(Examples):
    """The only examples that a prior may depend on (V2)."""


@dataclass(frozen=True)
class BoundSet(Examples):
    """The examples on which the empirical risk is measured. The number of its units is the bound's n (V4)."""

    origins: NDArray[Any] | None = None  # of each task, as in `RawExamples`
    subgroups: Mapping[str, AnyArray] = field(default_factory=dict)  # the rows of each one that gets limits


SomeExamples = TypeVar("SomeExamples", bound=Examples)


def rows_of_each(subgroups: NDArray[Any], device: Device) -> dict[str, AnyArray]:
    """Return `BoundSet.subgroups`, from the name of each row's subgroup."""
    names, positions = distinct_labels(subgroups)
    return {str(names[index]): on_device(positions == index, device) for index in np.argsort(names)}


def hash_tensors(*tensors: Tensor) -> str:
    return hash_arrays(*(tensor.cpu().numpy() for tensor in tensors))
