"""Examples as tensors on a device. The types say which code may see which examples."""

from dataclasses import dataclass

from torch import Tensor

UNLISTED = -1  # the label of an example whose class is not listed; it always scores the worst loss (V2)


@dataclass(frozen=True)
class Examples:
    inputs: Tensor  # raw values; the network's first layer scales them
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor | slice) -> "Examples":
        if isinstance(rows, slice):
            return Examples(self.inputs[rows], self.labels[rows])
        return Examples(self.inputs.index_select(0, rows), self.labels.index_select(0, rows))


@dataclass(frozen=True)
class PriorSet(Examples):
    """The only examples that a prior may depend on (V2)."""


@dataclass(frozen=True)
class BoundSet(Examples):
    """The examples on which the empirical risk is measured. Their number is the bound's n (V4)."""
