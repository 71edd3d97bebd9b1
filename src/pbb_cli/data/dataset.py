"""A data set as it was read, before any split."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class RawExamples:
    inputs: NDArray[Any]  # uint8 or float32; examples × features, or examples × channels × height × width
    labels: NDArray[Any]  # integers or text

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: NDArray[Any]) -> "RawExamples":
        return RawExamples(self.inputs[rows], self.labels[rows])


@dataclass(frozen=True)
class Dataset:
    train: RawExamples
    test: RawExamples | None
    classes: tuple[str, ...] | None = None  # as the data set's authors declare them
    unit: float = 1.0  # the raw value that `dataset.mean` and `dataset.std` call 1

    def sha256(self) -> str:
        """Depends on the examples alone, not on how they were packed."""
        parts = [self.train] if self.test is None else [self.train, self.test]
        return hash_arrays(*(array for part in parts for array in (part.inputs, part.labels)))


DIGIT_CLASSES = tuple(str(digit) for digit in range(10))


def hash_arrays(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
