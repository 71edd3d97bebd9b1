"""A certificate with everything that it is made of, so that its value can be recomputed at any δ."""

import math
from dataclasses import dataclass, field, replace
from decimal import Decimal

from pbb_cli.bounds.binomial import clopper_pearson
from pbb_cli.bounds.monte_carlo import Histogram, betting_limit, chernoff_limit
from pbb_cli.bounds.pac_bayes import kl_bound

LOSSES = ("zero_one", "cross_entropy")  # each gets a certificate


@dataclass(frozen=True)
class MonteCarlo:
    """How an empirical risk was estimated. `draws` counts the independent terms that were completed."""

    method: str
    draws: int
    delta: float
    block_size: int | None = None
    bets: tuple[float, ...] | None = None
    histogram: Histogram | None = None

    def __post_init__(self) -> None:
        if self.draws < 1 or (self.method == "blocks") != (self.histogram is not None):
            raise ValueError("it needs at least one draw, and a histogram for blocks")


@dataclass(frozen=True)
class Term:
    n: int
    kl: float
    delta: float
    log_union: float
    empirical: float
    empirical_upper: float
    monte_carlo: MonteCarlo | None

    def __post_init__(self) -> None:
        nats_are_sound = all(0 <= nats < math.inf for nats in (self.kl, self.log_union))
        if not (self.n > 0 and nats_are_sound and 0 <= self.empirical <= self.empirical_upper <= 1):
            raise ValueError("its n, KL or empirical risk is out of range")


@dataclass(frozen=True, kw_only=True)
class Certificate:
    value: float
    confidence: float
    predictor: str = "stochastic"
    bound: str = "kl"
    parameters: dict[str, float] = field(default_factory=dict)
    terms: tuple[Term, ...]


@dataclass(frozen=True, kw_only=True)
class Holdout:
    """The Clopper–Pearson limit on the error of the prior's mean network."""

    value: float
    confidence: float
    predictor: str = "prior"
    bound: str = "binomial"
    n: int
    errors: int
    delta: float


def total_delta(*deltas: float) -> float:
    """The sum of the δs, added in decimal so that 0.025 and 0.01 make exactly 0.035."""
    return float(sum(Decimal(repr(delta)) for delta in deltas))


def confidence_after(*deltas: float) -> float:
    """The confidence that is left when every δ has been spent (V9)."""
    return total_delta(1.0, *(-delta for delta in deltas))


def empirical_upper(empirical: float, monte_carlo: MonteCarlo | None) -> float:
    """The empirical risk, plus the price of having estimated it (V7)."""
    if monte_carlo is None:
        return empirical
    if monte_carlo.histogram is None:
        return chernoff_limit(mean=empirical, draws=monte_carlo.draws, delta=monte_carlo.delta)
    return betting_limit(
        histogram=monte_carlo.histogram, bets=monte_carlo.bets or (), delta=monte_carlo.delta
    )


def kl_certificate(
    *,
    empirical: float,
    monte_carlo: MonteCarlo | None,
    kl_divergence: float,
    n: int,
    delta: float,
    log_union: float = 0.0,
) -> Certificate:
    """The Monte Carlo limit, fed into the PAC-Bayes-kl bound."""
    upper = empirical_upper(empirical, monte_carlo)
    return Certificate(
        value=kl_bound(empirical_risk=upper, kl_divergence=kl_divergence + log_union, n=n, delta=delta),
        confidence=confidence_after(delta, monte_carlo.delta if monte_carlo else 0.0),
        terms=(Term(n, kl_divergence, delta, log_union, empirical, upper, monte_carlo),),
    )


def recompute(certificate: Certificate, *, delta: float, delta_mc: float) -> Certificate:
    """The certificate again, from its parts, at another δ and δ′."""
    if certificate.bound != "kl" or len(certificate.terms) != 1:
        raise ValueError(f"cannot recompute a {certificate.bound!r} bound of {len(certificate.terms)} terms")
    (term,) = certificate.terms
    estimate = term.monte_carlo
    return kl_certificate(
        empirical=term.empirical,
        monte_carlo=replace(estimate, delta=delta_mc) if estimate else None,
        kl_divergence=term.kl,
        n=term.n,
        delta=delta,
        log_union=term.log_union,
    )


def holdout_bound(*, errors: int, n: int, delta: float) -> Holdout:
    value = clopper_pearson(errors=errors, n=n, delta=delta)
    return Holdout(value=value, confidence=confidence_after(delta), n=n, errors=errors, delta=delta)
