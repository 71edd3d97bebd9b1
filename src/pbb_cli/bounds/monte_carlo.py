"""Upper limits on an expectation, from Monte Carlo terms in [0, 1]."""

import math
from dataclasses import dataclass

import numpy as np

from pbb_cli.bounds.binary_kl import kl_inverse, least_excluded

BETS = tuple(0.999 * 2.0**-k for k in range(8))


def evidence_needed(delta: float) -> float:
    """Return ln(2/δ), in nats."""
    if not 0 < delta < 1:
        raise ValueError(f"δ must lie in (0, 1), not {delta}")
    return math.log(2) - math.log(delta)


def chernoff_limit(*, mean: float, draws: int, delta: float) -> float:
    """Return an upper limit on the expectation of `mean`, with probability 1 − δ (Hoeffding, 1963, theorem 1).

    Conditions: `mean` averages `draws` independent terms in [0, 1], and `draws` was fixed beforehand.
    The terms need not share one distribution.
    """
    return kl_inverse(mean, evidence_needed(delta) / draws)


@dataclass(frozen=True)
class Histogram:
    """`counts[i]` terms were rounded up to `levels[i] / resolution`."""

    resolution: int
    levels: tuple[int, ...]
    counts: tuple[int, ...]

    def __post_init__(self) -> None:
        if not (
            len(self.levels) == len(self.counts) > 0
            and self.resolution > 0
            and all(0 <= level <= self.resolution for level in self.levels)
            and min(self.counts) > 0
        ):
            raise ValueError("a histogram needs levels within its resolution, each with a positive count")

    @property
    def draws(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        total = sum(level * count for level, count in zip(self.levels, self.counts, strict=True))
        return total / (self.resolution * self.draws)

    def mirrored(self) -> "Histogram":
        """Return the histogram of 1 − term, rounded up too: a term may be nearly a whole level below its own."""
        levels = tuple(min(self.resolution, self.resolution - level + 1) for level in self.levels)
        return Histogram(self.resolution, levels, self.counts)


def log_wealth(histogram: Histogram, bets: tuple[float, ...], mean: float) -> float:
    """Return ln W(μ), where W(μ) is the average over bets λ of Πᵢ (1 + λ(μ − Xᵢ)/(1 − μ)), for μ < 1."""
    terms = np.array(histogram.levels) / histogram.resolution
    gains = np.log1p(np.outer(bets, (mean - terms) / (1 - mean)))
    return float(np.logaddexp.reduce((gains * histogram.counts).sum(axis=1))) - math.log(len(bets))


def betting_limit(*, histogram: Histogram, bets: tuple[float, ...], delta: float) -> float:
    """Return an upper limit on the terms' expectation, with probability 1 − δ (after Waudby-Smith and Ramdas).

    Conditions: the terms are independent, lie in [0, 1] and share one expectation; the bets were fixed
    beforehand. At that expectation W is a non-negative martingale, so by Ville's inequality the limit
    holds at any stopping time. W grows with μ, and rounding a term up only lowers it.
    """
    return least_mean_ruled_out(histogram, bets, evidence_needed(delta))


def least_mean_ruled_out(histogram: Histogram, bets: tuple[float, ...], nats: float) -> float:
    """Return the least μ with ln W(μ) ≥ `nats`."""
    if not bets or not all(0 < bet < 1 for bet in bets):
        raise ValueError(f"bets must lie in (0, 1), not {bets}")
    threshold = nats + 1e-9  # covers the rounding in a long sum of logarithms
    return least_excluded(lambda mean: log_wealth(histogram, bets, mean) >= threshold, histogram.mean)
