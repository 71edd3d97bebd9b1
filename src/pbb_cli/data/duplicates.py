"""Counts the examples that repeat another. Copies make a certificate look better than it is."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ODD = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(*arrays: NDArray[Any]) -> NDArray[np.uint64]:
    """64 bits for each row of the arrays, taken side by side."""
    total = np.zeros(len(arrays[0]), dtype=np.uint64)
    for array in arrays:
        rows = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
        digests = b"".join(hashlib.blake2b(row.data, digest_size=8).digest() for row in rows)
        total = total * _ODD + np.frombuffer(digests, dtype="<u8")
    return total


def count_repeats(prints: NDArray[np.uint64], units: NDArray[Any]) -> int:
    """Repeats within one unit do no harm, so they count once."""
    return len(np.unique(prints * _ODD + units.astype(np.uint64))) - len(np.unique(prints))
