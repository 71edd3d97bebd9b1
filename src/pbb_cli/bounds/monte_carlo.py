"""Upper limits on an expectation, from Monte Carlo terms in [0, 1]."""

import math
from dataclasses import dataclass

import numpy as np

from pbb_cli.bounds.binary_kl import kl_inverse, least_excluded

BETS = tuple(0.999 * 2.0**-k for k in range(8))
# Of the starting wealth, for blocks. They are made large enough for the boldest bet to win.
BLOCK_SHARES = (0.8, 0.1, 0.04, 0.02, 0.01, 0.01, 0.01, 0.01)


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
    """`counts[i]` terms were rounded to `levels[i] / resolution`: upwards, or at random so as to keep their mean."""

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


def log_wealth(
    histogram: Histogram, bets: tuple[float, ...], mean: float, shares: tuple[float, ...] | None = None
) -> float:
    """Return ln W(μ), where W(μ) is the sum over bets λ of its share times Πᵢ (1 + λ(μ − Xᵢ)/(1 − μ)), for μ < 1.

    By default the bets have equal shares.
    """
    terms = np.array(histogram.levels) / histogram.resolution
    gains = np.log1p(np.outer(bets, (mean - terms) / (1 - mean)))
    return float(
        np.logaddexp.reduce((gains * histogram.counts).sum(axis=1) + np.log(shares or 1 / len(bets)))
    )


def betting_limit(
    *, histogram: Histogram, bets: tuple[float, ...], delta: float, shares: tuple[float, ...] | None = None
) -> float:
    """Return an upper limit on the terms' expectation, with probability 1 − δ (after Waudby-Smith and Ramdas).

    Conditions: the terms are independent, lie in [0, 1] and share one expectation; the bets and their shares were fixed
    beforehand. At that expectation W is a non-negative martingale that starts at no more than 1, so by Ville's
    inequality the limit holds at any stopping time. W grows with μ, and a larger term only lowers it.

    Without `shares`, the bets divide half of the wealth equally, as Chernoff's limit spends half of δ.
    """
    nats = evidence_needed(delta) - (math.log(2) if shares else 0)
    return least_mean_ruled_out(histogram, bets, nats, shares)


def least_mean_ruled_out(
    histogram: Histogram, bets: tuple[float, ...], nats: float, shares: tuple[float, ...] | None = None
) -> float:
    """Return the least μ with ln W(μ) ≥ `nats`."""
    if not bets or not all(0 < bet < 1 for bet in bets):
        raise ValueError(f"bets must lie in (0, 1), not {bets}")
    if shares and not (len(shares) == len(bets) and min(shares) > 0 and sum(shares) <= 1 + 1e-12):
        raise ValueError(f"each bet needs a positive share, and these must add up to at most 1, not {shares}")
    threshold = nats + 1e-9  # covers the rounding in the shares, and in a long sum of logarithms
    return least_excluded(lambda mean: log_wealth(histogram, bets, mean, shares) >= threshold, histogram.mean)
