"""Recursive PAC-Bayes (Wu, Zhang, Chérief-Abdellatif and Seldin, 2024), for the 0-1 loss.

The examples are cut into T chunks. The distribution π_t depends on chunks 1…t alone, and stage t is measured
on chunks t…T. The risk of π_t is γ times that of π_{t−1}, plus the mean excess f = ℓ(h) − γℓ(h′) for
h ~ π_t and h′ ~ π_{t−1}. The excess takes four values, so it is a weighted sum of three indicators, and the
mean of each is limited by the PAC-Bayes-kl bound with π_{t−1} as the prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pbb_cli.bounds.binary_kl import round_up
from pbb_cli.bounds.certificate import INDICATORS, Certificate, Measurement
from pbb_cli.bounds.pac_bayes import kl_limit


def chunk_starts(n: int, stages: int) -> list[int]:
    """Return where each chunk starts. The last is half of the examples, the one before it a quarter, and so on."""
    return [0, *(n >> halvings for halvings in range(stages - 1, 0, -1))]


def levels(gamma: float) -> tuple[float, ...]:
    """Return the four values that the excess can take, in rising order."""
    if not 0 < gamma < 1:
        raise ValueError(f"γ must lie in (0, 1), not {gamma}")
    return -gamma, 0.0, 1 - gamma, 1.0


def stage_weight(stage: int, stages: int, gamma: float) -> float:
    """Return the factor with which a stage's limit enters the final bound."""
    return gamma ** (stages - stage)


def shares_of_delta(stages: int) -> list[float]:
    """Return each estimate's share of δ. A stage gets 1/T, which a later stage divides among its indicators."""
    return [1 / stages] + [1 / (INDICATORS * stages)] * INDICATORS * (stages - 1)


def recursive_bound(limits: Sequence[float], *, gamma: float) -> float:
    """Return the bound on π_T, from limits on the risk of π₁ and on the means of each later stage's indicators.

    Conditions: γ and the chunks were fixed beforehand. It holds when all of the limits do.
    """
    if len(limits) % INDICATORS != 1:
        raise ValueError(f"{len(limits)} limits do not make whole stages")
    steps = [high - low for low, high in pairwise(levels(gamma))]
    bound = limits[0]
    for first in range(1, len(limits), INDICATORS):
        indicators = limits[first : first + INDICATORS]
        excess = sum(step * limit for step, limit in zip(steps, indicators, strict=True)) - gamma
        # The margin is absolute as well, since −γ cancels most of the sum.
        bound = round_up(max(0.0, gamma * bound + excess) + 1e-14)
    return bound


@dataclass(frozen=True)
class RecursiveBound:
    """Its measurements are the first stage's risk, and then the three indicators of each later stage."""

    gamma: float

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        shares = shares_of_delta(1 + len(measurements) // INDICATORS)
        terms = [each.term(delta * share) for each, share in zip(measurements, shares, strict=True)]
        value = recursive_bound([kl_limit(term) for term in terms], gamma=self.gamma)
        return Certificate.of("recursive", value, terms, gamma=self.gamma)
