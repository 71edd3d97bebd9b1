"""The seeds of each purpose, and the shuffles that follow from them. `randomness.py` draws a network's noise."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.sorting import stable_order


def seed_sequence(seed: int, purpose: str) -> np.random.SeedSequence:
    """Return the seeds for one purpose. Different purposes give unrelated sequences, even from equal seeds."""
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return np.random.SeedSequence(int.from_bytes(digest, "little"))


def shuffled_rows(count: int, seed: int, purpose: str) -> NDArray[Any]:
    """Return a random order that never sees the data. It sorts raw bits, which no NumPy release may change."""
    return stable_order(np.random.PCG64(seed_sequence(seed, purpose)).random_raw(count))
