"""The rows that the learners learn from. All of them come from the prior set (V2)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FOLDS = 5
_ENOUGH_HELD_OUT = 1500  # rows; once this many have been held out, the other folds are skipped


@dataclass(frozen=True)
class Goal:
    """What the certificate will limit."""

    metric: str  # error, absolute_error, squared_error or within
    cap: float = 1.0  # or the tolerance of `within`, in the units of a sample's targets
    scale: float = 1.0  # from those units to the standardised target, which the model must give

    @property
    def has_classes(self) -> bool:
        return self.metric == "error"


@dataclass(frozen=True)
class Sample:
    """Rows in the split's random order, so the first few are a random subset."""

    vectors: Array  # scaled inputs, in float32
    targets: Array  # classes that are numbered from 0 without a gap, or values whose mean size is 1
    weights: Array  # each row's part in its unit
    units: Array  # the number of each row's unit, in rising order
    goal: Goal

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    @property
    def outputs(self) -> int:
        return int(self.targets.max(initial=0)) + 1 if self.goal.has_classes else 1

    @property
    def is_constant(self) -> bool:
        return not len(self) or self.targets.min() == self.targets.max()

    @property
    def can_be_cross_validated(self) -> bool:
        return not self.is_constant and self.units[0] != self.units[-1]

    @property
    def relative_weights(self) -> Array:
        return self.weights / self.weights.mean()

    @property
    def target_columns(self) -> Array:
        """A column for each output: one-hot classes, or the values."""
        if self.goal.has_classes:
            return self.one_hot(self.outputs).astype(np.float64)
        return self.targets[:, None]

    def one_hot(self, classes: int) -> Array:
        """Held-out rows may lack some of the classes that were scored."""
        return self.targets[:, None] == np.arange(classes)

    def take(self, rows: Array | slice) -> Self:
        return replace(
            self,
            vectors=self.vectors[rows],
            targets=self.targets[rows],
            weights=self.weights[rows],
            units=self.units[rows],
        )

    def renumbered(self) -> tuple[Self, Array]:
        """Closes the gaps that absent classes leave. Also returns the former number of each output."""
        if not (self.goal.has_classes and len(self)):
            return self, np.zeros(1, np.int64)
        present, targets = np.unique(self.targets, return_inverse=True)
        return replace(self, targets=targets), present

    def at_most(self, count: int) -> Self:
        """About `count` rows, spread evenly over the units, and one at least of every class."""
        if len(self) <= count:
            return self
        rows = np.arange(count) * len(self) // count
        if self.goal.has_classes:
            rows = np.union1d(rows, np.unique(self.targets, return_index=True)[1])
        return self.take(rows)

    def folds(self) -> list[Array]:
        """For each fold, which rows it holds out. No unit is cut in two."""
        fold_of_row = np.unique(self.units, return_inverse=True)[1] % FOLDS
        folds: list[Array] = []
        for fold in np.unique(fold_of_row):
            if (fold_of_row < fold).sum() < _ENOUGH_HELD_OUT:
                folds.append(fold_of_row == fold)
        return folds
