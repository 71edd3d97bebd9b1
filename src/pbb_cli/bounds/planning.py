"""How many labelled examples the hold-out bound needs."""

import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

MOST_EXAMPLES = 10**9
_SIZES_AT_ONCE = 4096


@dataclass(frozen=True)
class SampleSize:
    n: int
    errors: int  # the most with which the limit is still proved
    power: float  # the chance of making no more than that


def _errors_allowed(n: Any, limit: float, delta: float) -> NDArray[Any]:
    """The largest k whose Clopper–Pearson limit is within `limit`, or −1."""
    k = binom.ppf(delta, n, limit)
    return np.where(binom.cdf(k, n, limit) <= delta * (1 - 1e-9), k, k - 1)


def _best_power(n: int, error: float, limit: float, delta: float) -> float:
    """Of the test that tosses a coin at the next count. No test has more, and it grows with n."""
    k = _errors_allowed(n, limit, delta)
    coin = (delta - binom.cdf(k, n, limit)) / binom.pmf(k + 1, n, limit)
    return float(binom.cdf(k, n, error) + coin * binom.pmf(k + 1, n, error))


def sample_size(*, error: float, limit: float, delta: float, power: float) -> SampleSize | None:
    """The least n at which a model with this error rate proves `limit` with at least this chance.

    That chance is not monotone in n, so sizes are tried in turn, from the first at which any test could do it.
    None if more than `MOST_EXAMPLES` are needed.
    """
    if not (0 <= error < limit < 1 and 0 < delta < 1 and 0 < power < 1):
        raise ValueError("it needs 0 ≤ error < limit < 1, and δ and the power in (0, 1)")
    sizes = range(1, MOST_EXAMPLES + 1)
    first = bisect.bisect_left(sizes, True, key=lambda n: _best_power(n, error, limit, delta) >= power - 1e-9)
    if first == len(sizes):
        return None
    for start in sizes[first::_SIZES_AT_ONCE]:
        n = np.arange(start, start + _SIZES_AT_ONCE)
        allowed = _errors_allowed(n, limit, delta)
        chances = binom.cdf(allowed, n, error)
        if len(enough := np.flatnonzero(chances >= power)):
            return SampleSize(int(n[enough[0]]), int(allowed[enough[0]]), float(chances[enough[0]]))
    return None
