"""Hashes of single examples, by which other data is found to overlap a run's own."""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_VALUES_AT_ONCE = 1 << 22
_EXCESS, _DEVIATIONS = 0.1, 3.0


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
