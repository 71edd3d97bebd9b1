"""A data set as it was read, before any split, and the hashes that identify it and its examples."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.schema import DataSchema, NumericTarget, TableSchema
from pbb_cli.errors import Notice, Sentence

DIGIT_CLASSES = tuple(str(digit) for digit in range(10))
_VALUES_AT_ONCE = 1 << 22
_EXCESS, _DEVIATIONS = 0.1, 3.0


@dataclass(frozen=True)
class Variable:
    """A column as the tests of independence see it, whether or not the model uses it."""

    name: str
    values: NDArray[Any]  # floats, with NaN for a gap. Text is numbered, and a date is the days since 1970.
    kind: Literal["number", "date", "text"] = "number"
    is_input: bool = True  # whether rows must agree on it to be copies
    is_listed: bool = False  # whether the user has named it as a feature
    holds_addresses: bool = False  # of e-mail
    holds_prompts: bool = False  # in a log of answers
    texts: NDArray[Any] | None = None  # the sentences themselves, if the model reads the column as text

    def take(self, rows: NDArray[Any] | slice) -> "Variable":
        return replace(self, values=self.values[rows], texts=None if self.texts is None else self.texts[rows])


@dataclass(frozen=True)
class RawExamples:
    # uint8 or float32; examples × features, or examples × channels × height × width. With `Originals`, row numbers.
    inputs: NDArray[Any]
    labels: NDArray[Any]  # integers or text or, in regression, float64
    groups: NDArray[Any] | None = None  # examples with one value here are not independent
    prints: NDArray[Any] | None = None  # fingerprints, if `inputs` are no longer the original examples
    owners: NDArray[Any] | None = None  # fingerprints of the name of each row's group
    # With tasks from two environments: 1 for a source task, and ln(source density / target density) or NaN.
    origins: NDArray[Any] | None = None
    subgroups: NDArray[Any] | None = None  # the name of each row's subgroup, if those get their own limits

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self) -> list[NDArray[Any]]:
        """Return the arrays that a hash of the examples covers."""
        parts = (self.inputs, self.labels, self.groups, self.origins, self.subgroups)
        return [array for array in parts if array is not None]

    def take(self, rows: NDArray[Any]) -> "RawExamples":
        return RawExamples(*(None if array is None else array[rows] for array in vars(self).values()))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Encoded:
    """The inputs that `Originals` become."""

    train: NDArray[Any]
    test: NDArray[Any] | None
    table: TableSchema | None = None
    variables: Sequence[Variable] = ()  # of the training rows, if they come from a table


@dataclass(frozen=True)
class PriorRows:
    """The rows of the prior set, which alone may decide how `Originals` are encoded (V2)."""

    rows: NDArray[Any]
    units: NDArray[Any]  # the number of each row's unit, in rising order
    all_units: int  # of the training data


class Originals(Protocol):
    """Examples that are not numbers yet, such as cells of text or image files."""

    def sha256(self) -> str: ...

    def train_sha256(self) -> str: ...

    def rows_sha256(self, rows: NDArray[Any]) -> str:
        """Return a hash of what these training rows hold, and of nothing else."""

    def encode(
        self, train: NDArray[Any], test: NDArray[Any] | None, prior: PriorRows | None, like: DataSchema | None
    ) -> Encoded:
        """Return the inputs of these rows. Only the `prior` rows, or an earlier schema, may decide how (V2)."""


@dataclass(frozen=True)
class Caveats:
    """What reading the training data assumed, warned of and left out. It all goes into the result (V10, V11)."""

    assumptions: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()
    of_layout: tuple[Notice, ...] = ()  # the notices above that hold only for this kind of file
    left_out: dict[str, int] = field(default_factory=dict)  # rows, by reason
    unread: tuple[Sentence, ...] = ()  # a refusal of each setting that this kind of file has no use for

    def leaving_out(self, **counts: int) -> "Caveats":
        left_out = {reason: count for reason, count in (self.left_out | counts).items() if count}
        return replace(self, left_out=left_out)

    def warning_of(self, *warnings: Notice) -> "Caveats":
        return replace(self, warnings=(*self.warnings, *warnings))


@dataclass(frozen=True)
class Dataset:
    train: RawExamples
    test: RawExamples | None
    classes: tuple[str, ...] | None = None  # as the data set's authors declare them
    unit: float = 1.0  # the raw value that `dataset.mean` and `dataset.std` call 1
    originals: Originals | None = None
    caveats: Caveats = field(default_factory=Caveats)
    target: NumericTarget | None = None  # the scale of a numeric target, if it needs no examples
    variables: Sequence[Variable] = ()  # of the training rows, in a table of predictions
    class_names: tuple[str, ...] = ()  # of the labels 0, 1, 2 and so on, if the user's data set has them

    def sha256(self) -> str:
        """Return a hash of the examples alone, and not of how they were packed."""
        arrays = [*self.train.arrays(), *(self.test.arrays() if self.test is not None else ())]
        return hash_arrays(*arrays, *([np.array(self.originals.sha256())] if self.originals else []))

    def train_sha256(self) -> str:
        """Return a hash of the training data, with which a certificate can be checked without the test set."""
        originals = [np.array(self.originals.train_sha256())] if self.originals else []
        return hash_arrays(*self.train.arrays(), *originals)


def hash_arrays(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def fingerprints_of_inputs(inputs: NDArray[Any]) -> NDArray[np.uint64]:
    """Return 64 bits for each example, which depend on its values and not on the type that holds them."""
    step, digests = max(1, _VALUES_AT_ONCE // max(1, math.prod(inputs.shape[1:]))), []
    for start in range(0, len(inputs), step):
        values = np.ascontiguousarray(inputs[start : start + step].astype("<f4") + np.float32(0))
        rows = values.reshape(len(values), -1).view(np.uint8)
        digests.append(b"".join(hashlib.blake2b(row.data, digest_size=8).digest() for row in rows))
    return np.frombuffer(b"".join(digests), dtype="<u8")


def count_reused(prints: NDArray[Any], seen: NDArray[Any], *, by_chance: float) -> int:
    """Return how many of the examples are among those that were `seen`, or 0 if chance may explain them.

    `by_chance` is the share of the seen examples that equal another. About as many new ones do.
    """
    distinct = np.unique(prints)
    is_reused = np.isin(distinct, seen)
    if is_reused.mean() <= by_chance + _EXCESS + _DEVIATIONS / 2 / math.sqrt(len(distinct)):
        return 0
    return int(np.isin(prints, distinct[is_reused]).sum())


def is_blurred(values: NDArray[np.float64], *, share: float) -> NDArray[Any]:
    """Return, for each column, whether float32 would move its values by more than this share of their spread.

    It cannot tell large and close numbers apart, such as the seconds of Unix time.
    """
    rounding = np.abs(values - values.astype(np.float32)).mean(0)
    spread = np.abs(values - np.median(values, axis=0)).mean(0)
    return (rounding > share * spread) & (spread > 0)
