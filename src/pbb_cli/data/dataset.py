"""A data set as it was read, before any split."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.schema import DataSchema, NumericTarget, TableSchema
from pbb_cli.data.variables import Variable
from pbb_cli.errors import Notice


@dataclass(frozen=True)
class RawExamples:
    # uint8 or float32; examples × features, or examples × channels × height × width. With a `Source`, row numbers.
    inputs: NDArray[Any]
    labels: NDArray[Any]  # integers or text or, in regression, float64
    groups: NDArray[Any] | None = None  # examples with one value here are not independent
    prints: NDArray[Any] | None = None  # fingerprints, if `inputs` are no longer the original examples
    owners: NDArray[Any] | None = None  # fingerprints of the name of each row's group
    # With tasks from two environments: 1 for a source task, and ln(source density / target density) or NaN.
    origins: NDArray[Any] | None = None
    subgroups: NDArray[Any] | None = None  # the name of each row's, if each is to get its own limits

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self) -> list[NDArray[Any]]:
        """Those that say what the examples are."""
        parts = (self.inputs, self.labels, self.groups, self.origins, self.subgroups)
        return [array for array in parts if array is not None]

    def take(self, rows: NDArray[Any]) -> "RawExamples":
        return RawExamples(*(None if array is None else array[rows] for array in vars(self).values()))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Encoded:
    train: NDArray[Any]
    test: NDArray[Any] | None
    table: TableSchema | None = None
    variables: Sequence[Variable] = ()  # of the training rows, if they come from a table


@dataclass(frozen=True)
class PriorRows:
    rows: NDArray[Any]
    units: NDArray[Any]  # the number of each row's unit, in rising order
    all_units: int  # of the training data


class Source(Protocol):
    """Examples that are not numbers yet, such as cells of text or image files."""

    def sha256(self) -> str: ...

    def train_sha256(self) -> str: ...

    def rows_sha256(self, rows: NDArray[Any]) -> str:
        """Of what these training rows hold, and of nothing else."""

    def encode(
        self,
        train: NDArray[Any],
        test: NDArray[Any] | None,
        *,
        prior: PriorRows | None,
        like: DataSchema | None,
    ) -> Encoded:
        """The inputs of these row numbers. Only the `prior` rows, or an earlier schema, may decide how (V2)."""


@dataclass(frozen=True)
class Caveats:
    """What reading the training data assumed, doubted and left out. It all goes into the result (V10, V11)."""

    assumptions: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()
    of_layout: tuple[Notice, ...] = ()  # those of both that a copy in another kind of file need not share
    left_out: dict[str, int] = field(default_factory=dict)  # rows, by reason
    doubts: tuple[str, ...] = ()  # about how the file is laid out, each with its remedy. They stop a new run.

    def leaving_out(self, **counts: int) -> "Caveats":
        return replace(
            self, left_out={reason: count for reason, count in (self.left_out | counts).items() if count}
        )


@dataclass(frozen=True)
class Dataset:
    train: RawExamples
    test: RawExamples | None
    classes: tuple[str, ...] | None = None  # as the data set's authors declare them
    unit: float = 1.0  # the raw value that `dataset.mean` and `dataset.std` call 1
    source: Source | None = None
    caveats: Caveats = field(default_factory=Caveats)
    target: NumericTarget | None = None  # if no examples are needed to scale a numeric one
    variables: Sequence[Variable] = ()  # of the training rows, in a table of predictions

    def sha256(self) -> str:
        """Depends on the examples alone, not on how they were packed."""
        arrays = [*self.train.arrays(), *(self.test.arrays() if self.test is not None else ())]
        return hash_arrays(*arrays, *([np.array(self.source.sha256())] if self.source else []))

    def train_sha256(self) -> str:
        """Of all that a certificate rests on, so that it can be checked without the test set."""
        return hash_arrays(
            *self.train.arrays(), *([np.array(self.source.train_sha256())] if self.source else [])
        )


DIGIT_CLASSES = tuple(str(digit) for digit in range(10))


def hash_arrays(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
