"""A certificate with everything that it is made of, so that its value can be recomputed at any δ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Protocol

from pbb_cli.bounds.monte_carlo import Histogram, betting_limit, chernoff_limit

INDICATORS = 3  # the terms of each later stage of a recursive certificate: see `recursive.py`


@dataclass(frozen=True)
class MonteCarlo:
    """How an empirical risk was estimated. `draws` counts the independent terms that were completed."""

    method: str
    draws: int
    delta: float
    block_size: int | None = None
    bets: tuple[float, ...] | None = None
    histogram: Histogram | None = None
    shares: tuple[float, ...] | None = None  # of the starting wealth, for each bet

    def __post_init__(self) -> None:
        if self.draws < 1 or (self.method == "blocks") != (self.histogram is not None):
            raise ValueError("an estimate needs at least one draw, and a histogram if it was made in blocks")


@dataclass(frozen=True)
class Measurement:
    """An empirical risk, with the n and the nats that one use of an inequality needs."""

    n: int
    kl: float
    log_union: float  # the nats of the union bound over any grid that the prior or a threshold came from (V9)
    empirical: float
    monte_carlo: MonteCarlo | None  # None if the empirical risk is exact
    histogram: Histogram | None = None  # of the units' losses, if they are known exactly

    @classmethod
    def of_risk(
        cls,
        n: int,
        empirical: float,
        monte_carlo: MonteCarlo | None = None,
        histogram: Histogram | None = None,
    ) -> "Measurement":
        """Return the empirical risk alone, with no KL and no union bound."""
        return cls(n, 0.0, 0.0, empirical, monte_carlo, histogram)

    def term(self, delta: float) -> "Term":
        upper = empirical_upper(self.empirical, self.monte_carlo)
        return Term(self.n, self.kl, delta, self.log_union, self.empirical, upper, self.monte_carlo)


@dataclass(frozen=True)
class Term:
    """A measurement as it is stored, with its share of δ and the upper limit on its empirical risk."""

    n: int
    kl: float
    delta: float
    log_union: float
    empirical: float
    empirical_upper: float
    monte_carlo: MonteCarlo | None
    histogram: Histogram | None = None  # of the units' losses, if the bound bets on them

    def __post_init__(self) -> None:
        nats_are_sound = all(0 <= nats < math.inf for nats in (self.kl, self.log_union))
        if not (0 < self.n < 2**63 and nats_are_sound and 0 <= self.empirical <= self.empirical_upper <= 1):
            raise ValueError("a term's n, KL or empirical risk is out of range")


@dataclass(frozen=True, kw_only=True)
class Certificate:
    value: float
    confidence: float
    predictor: str = "stochastic"
    bound: str = "kl"
    parameters: dict[str, float] = field(default_factory=dict)
    terms: tuple[Term, ...]

    @classmethod
    def of(cls, bound: str, value: float, terms: Sequence[Term], **parameters: float) -> "Certificate":
        """Return a certificate with the confidence that is left after the δ and δ′ of its terms."""
        entry = cls(value=value, confidence=0.0, bound=bound, parameters=parameters, terms=tuple(terms))
        return replace(entry, confidence=confidence_after(entry.delta, entry.delta_mc))

    @property
    def step(self) -> str:
        """Return the step by which it follows from another predictor's certificate, if it does: see `indirect.py`."""
        return self.bound.partition("+")[2]

    @property
    def of_reference(self) -> "Certificate":
        """Return it without that step. Its value and its confidence are still the whole's, until it is recomputed."""
        terms = self.terms if self.step in ("", "twice") else self.terms[:-1]
        return replace(self, bound=self.bound.partition("+")[0], terms=terms)

    @property
    def is_whole(self) -> bool:
        """Return whether it has as many terms as its kind of bound needs."""
        if self.step:
            return self.of_reference.is_whole
        if self.bound == "recursive":
            return len(self.terms) % INDICATORS == 1
        return len(self.terms) == (2 if self.bound.startswith(("ratio", "meta_")) else 1)

    def check_range(self) -> None:
        """Raise ValueError if this stored certificate could not be shown."""
        if not (self.is_whole and 0 <= self.value <= 1 and 0 < self.confidence < 1):
            raise ValueError(
                "a certificate lacks some of its terms, or its value or confidence is outside [0, 1]"
            )

    @property
    def n(self) -> int:
        return self.main_term.n

    @property
    def errors(self) -> float:
        """Return the sum of the losses on the bound set. A group's loss is its error rate."""
        total = self.main_term.empirical * self.n
        return round(total) if self.bound == "binomial" else round(total, 10)

    @property
    def delta(self) -> float:
        return _spent([term.delta for term in self.terms])

    @property
    def delta_mc(self) -> float:
        return _spent([term.monte_carlo.delta for term in self.terms if term.monte_carlo])

    @property
    def main_term(self) -> Term:
        """Return the term that holds the predictor's own empirical risk, or else its reference's."""
        if self.step:
            return self.of_reference.main_term
        if self.bound == "recursive" and len(self.terms) > INDICATORS:
            _not_better, wrong, _newly_wrong = self.terms[-INDICATORS:]
            return wrong
        return self.terms[0]


class Bound(Protocol):
    """An inequality, with any constants of its own."""

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        """Return the certificate, with `delta` divided among the measurements. A wrong count is a ValueError."""


def total_delta(*deltas: float) -> float:
    """Return the sum of the δs, added in decimal so that 0.025 and 0.01 make exactly 0.035."""
    return float(sum(Decimal(repr(delta)) for delta in deltas))


def _spent(shares: Sequence[float]) -> float:
    """Return the δ that was divided into `shares`, without the rounding error of the division."""
    return shares[0] if len(shares) == 1 else float(f"{math.fsum(shares):.14g}")


def confidence_after(*deltas: float) -> float:
    """Return the confidence that is left when every δ has been spent (V9)."""
    return total_delta(1.0, *(-delta for delta in deltas))


def empirical_upper(empirical: float, monte_carlo: MonteCarlo | None) -> float:
    """Return an upper limit on the empirical risk, which allows for the error of its estimate (V7)."""
    if monte_carlo is None:
        return empirical
    if monte_carlo.histogram is None:
        return chernoff_limit(mean=empirical, draws=monte_carlo.draws, delta=monte_carlo.delta)
    return betting_limit(
        histogram=monte_carlo.histogram,
        bets=monte_carlo.bets or (),
        delta=monte_carlo.delta,
        shares=monte_carlo.shares,
    )


def empirical_range(term: Term, delta: float) -> tuple[float, float]:
    """Return a lower and an upper limit on the empirical risk, each with probability 1 − δ."""
    if term.monte_carlo is None:
        return term.empirical, term.empirical
    estimate = replace(term.monte_carlo, delta=delta)
    mirrored = replace(estimate, histogram=estimate.histogram and estimate.histogram.mirrored())
    return 1 - empirical_upper(1 - term.empirical, mirrored), empirical_upper(term.empirical, estimate)
