"""The kl divergence between two Bernoulli distributions, and its upper inverse."""

import math
from collections.abc import Callable

# Far above the few units in the last place that float64 loses in these formulas (V8).
_SAFETY_MARGIN = 1e-12


def round_up(probability: float) -> float:
    """Return the probability with a margin that puts floating-point error on the safe side."""
    return min(1.0, probability * (1 + _SAFETY_MARGIN))


def least_excluded(excluded: Callable[[float], bool], low: float) -> float:
    """Return, rounded up, the least p in [low, 1] that a monotone test excludes, or 1 if it excludes none."""
    high = 1.0
    while low < (middle := (low + high) / 2) < high:
        if excluded(middle):
            high = middle
        else:
            low = middle
    return round_up(high)


def _kl_above(q: float, p: float) -> float:
    """Return kl(q‖p) for q < p < 1. It is written in the gap p − q, to stay accurate when the two are close."""
    gap = p - q
    # ln(p/q); for a tiny q the quotient would overflow.
    log_ratio = math.log1p(gap / q) if gap < q else math.log(p) - math.log(q or p)
    return (1 - q) * math.log1p(gap / (1 - p)) - q * log_ratio


def kl_inverse(q: float, c: float) -> float:
    """Return kl⁺(q, c) = max{p ≥ q : kl(q‖p) ≤ c}. The result is never below the exact value."""
    if not (0 <= q <= 1 and c >= 0):
        raise ValueError(f"kl_inverse needs q in [0, 1] and c ≥ 0, not q={q} and c={c}")
    if c == 0:
        return q
    return least_excluded(lambda p: _kl_above(q, p) > c, q)
