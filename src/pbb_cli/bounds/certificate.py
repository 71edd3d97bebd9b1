"""A certificate with everything that it is made of, so that its value can be recomputed at any δ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from pbb_cli.bounds.binary_kl import kl_inverse, round_up
from pbb_cli.bounds.binomial import clopper_pearson
from pbb_cli.bounds.catoni import catoni_bound
from pbb_cli.bounds.meta import meta_bound
from pbb_cli.bounds.monte_carlo import Histogram, betting_limit, chernoff_limit
from pbb_cli.bounds.pac_bayes import kl_bound, single_draw_bound
from pbb_cli.bounds.recursive import INDICATORS, recursive_bound, shares_of_delta
from pbb_cli.bounds.stability import stability_bound

LOSSES = ("zero_one", "cross_entropy")  # each gets a certificate
Risks = dict[str, float]  # by loss


def class_key(name: str) -> str:
    """Where a result keeps the certificate of one class's error rate."""
    return f"zero_one/{name}"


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
class Measurement:
    """What one use of a PAC-Bayes inequality starts from."""

    n: int
    kl: float
    log_union: float
    empirical: float
    monte_carlo: MonteCarlo | None

    def term(self, delta: float) -> "Term":
        upper = empirical_upper(self.empirical, self.monte_carlo)
        return Term(self.n, self.kl, delta, self.log_union, self.empirical, upper, self.monte_carlo)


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

    @property
    def is_whole(self) -> bool:
        """Whether it has as many terms as its kind of bound needs."""
        return len(self.terms) % INDICATORS == 1 if self.bound == "recursive" else bool(self.terms)

    @property
    def delta(self) -> float:
        return _spent([term.delta for term in self.terms])

    @property
    def delta_mc(self) -> float:
        return _spent([term.monte_carlo.delta for term in self.terms if term.monte_carlo])

    @property
    def main_term(self) -> Term:
        """The one that holds the predictor's own empirical risk: of a last stage's three, the middle one."""
        return self.terms[-2 if self.bound == "recursive" and len(self.terms) > 1 else 0]


@dataclass(frozen=True, kw_only=True)
class Holdout:
    """The hold-out limit on the error of the prior's mean network."""

    value: float
    confidence: float
    predictor: str = "prior"
    bound: str = "binomial"
    n: int
    errors: int | float  # with groups, the sum of their error rates
    delta: float

    def recomputed(self) -> float:
        """A group's error rate is not 0 or 1, so there the binomial gives way to Hoeffding's theorem 1 (1963)."""
        if self.bound == "chernoff":
            return kl_inverse(round_up(self.errors / self.n), -math.log(self.delta) / self.n)
        return clopper_pearson(errors=math.ceil(self.errors), n=self.n, delta=self.delta)


def total_delta(*deltas: float) -> float:
    """The sum of the δs, added in decimal so that 0.025 and 0.01 make exactly 0.035."""
    return float(sum(Decimal(repr(delta)) for delta in deltas))


def _spent(shares: Sequence[float]) -> float:
    """The δ that was divided into `shares`, without the rounding error of the division."""
    return shares[0] if len(shares) == 1 else float(f"{math.fsum(shares):.14g}")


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


def empirical_range(term: Term, delta: float) -> tuple[float, float]:
    """Limits on both sides of the empirical risk, each with probability 1 − δ. The lower comes from 1 − loss."""
    if term.monte_carlo is None:
        return term.empirical, term.empirical
    estimate = replace(term.monte_carlo, delta=delta)
    mirrored = replace(estimate, histogram=estimate.histogram and estimate.histogram.mirrored())
    return 1 - empirical_upper(1 - term.empirical, mirrored), empirical_upper(term.empirical, estimate)


def _kl_limit(term: Term) -> float:
    divergence = term.kl + term.log_union
    return kl_bound(empirical_risk=term.empirical_upper, kl_divergence=divergence, n=term.n, delta=term.delta)


def _certificate(
    value: float, bound: str, parameters: dict[str, float], terms: Sequence[Term]
) -> Certificate:
    entry = Certificate(value=value, confidence=0.0, bound=bound, parameters=parameters, terms=tuple(terms))
    return replace(entry, confidence=confidence_after(entry.delta, entry.delta_mc))


def kl_certificate(measurement: Measurement, *, delta: float) -> Certificate:
    """The Monte Carlo limit, fed into the PAC-Bayes-kl bound."""
    term = measurement.term(delta)
    return _certificate(_kl_limit(term), "kl", {}, [term])


def catoni_certificate(measurement: Measurement, *, constants: Sequence[float], delta: float) -> Certificate:
    """Catoni's bound at the best of `constants`. They were fixed beforehand, and are paid for (V9)."""
    term = replace(measurement, log_union=measurement.log_union + math.log(len(constants))).term(delta)
    divergence = term.kl + term.log_union
    value, c = min(
        (
            catoni_bound(
                empirical_risk=term.empirical_upper, kl_divergence=divergence, n=term.n, delta=delta, c=c
            ),
            c,
        )
        for c in constants
    )
    return _certificate(value, "catoni", {"c": c}, [term])


def single_draw_certificate(measurement: Measurement, *, log_ratio: float, delta: float) -> Certificate:
    """For one network w that was drawn from Q. `log_ratio`, which is ln(Q(w)/P(w)), stands in for the KL."""
    term = measurement.term(delta)
    value = single_draw_bound(
        empirical_risk=term.empirical_upper, log_ratio=log_ratio + term.log_union, n=term.n, delta=delta
    )
    return replace(_certificate(value, "single_draw", {"log_ratio": log_ratio}, [term]), predictor="draw")


def stability_certificate(
    measurement: Measurement, *, beta: float, sigma: float, off_by: float, delta: float
) -> Certificate:
    """It has no KL of its own. A grid's price divides δ, which both of its steps spend."""
    term, parameters = measurement.term(delta), {"beta": beta, "sigma": sigma, "off_by": off_by}
    value = stability_bound(
        empirical_risk=term.empirical_upper, n=term.n, delta=delta * math.exp(-term.log_union), **parameters
    )
    return _certificate(value, "stability", parameters, [term])


def meta_certificate(
    form: str, risk: Measurement, kl: Measurement, *, parameters: dict[str, float], delta: float
) -> Certificate:
    """Both have H as their KL. The first has the mean risk and n tasks; the second has the mean KL of a task, as a
    share of `max_kl`, and n examples."""
    over_tasks, within = terms = risk.term(delta / 2), kl.term(delta / 2)
    transfer = {name: value for name, value in parameters.items() if name != "max_kl"}
    if transfer.keys() not in (set(), {"sources", "alpha", "log_ratio"}):
        raise ValueError(f"a meta-bound has no parameters {list(transfer)}")
    value = meta_bound(
        form,
        risk=over_tasks.empirical_upper,
        kl=within.empirical_upper * parameters["max_kl"],
        hyper_kl=over_tasks.kl,
        tasks=over_tasks.n,
        m=within.n,
        delta=delta,
        transfer=transfer,
    )
    return replace(_certificate(value, f"meta_{form}", parameters, terms), predictor="base learner")


def recursive_certificate(measurements: Sequence[Measurement], *, gamma: float, delta: float) -> Certificate:
    """From the first stage's risk, and then the three indicators of each later stage."""
    shares = shares_of_delta(1 + len(measurements) // INDICATORS)
    terms = [each.term(delta * share) for each, share in zip(measurements, shares, strict=True)]
    value = recursive_bound([_kl_limit(term) for term in terms], gamma=gamma)
    return _certificate(value, "recursive", {"gamma": gamma}, terms)


def recompute(certificate: Certificate, *, delta: float, delta_mc: float) -> Certificate:
    """The certificate again, from its parts, at another δ and δ′. Its estimates share δ′ equally."""
    share = delta_mc / len(certificate.terms)
    measurements = [
        Measurement(
            t.n, t.kl, t.log_union, t.empirical, t.monte_carlo and replace(t.monte_carlo, delta=share)
        )
        for t in certificate.terms
    ]
    match certificate.bound, measurements, certificate.parameters:
        case "kl", [measurement], _:
            return kl_certificate(measurement, delta=delta)
        case "catoni", [measurement], {"c": c}:  # any grid that c came from is in `log_union` already
            return catoni_certificate(measurement, constants=[c], delta=delta)
        case "single_draw", [measurement], {"log_ratio": log_ratio}:
            return single_draw_certificate(measurement, log_ratio=log_ratio, delta=delta)
        case "stability", [measurement], {"beta": beta, "sigma": sigma, "off_by": off_by}:
            return stability_certificate(measurement, beta=beta, sigma=sigma, off_by=off_by, delta=delta)
        case str(name), [risk, kl], {"max_kl": _} if name.startswith("meta_"):
            return meta_certificate(
                name.removeprefix("meta_"), risk, kl, parameters=certificate.parameters, delta=delta
            )
        case "recursive", _, {"gamma": gamma}:
            return recursive_certificate(measurements, gamma=gamma, delta=delta)
    raise ValueError(f"cannot recompute a {certificate.bound!r} bound of {len(certificate.terms)} terms")


def holdout_bound(*, errors: float, n: int, delta: float, grouped: bool = False) -> Holdout:
    bound, errors = ("chernoff", errors) if grouped else ("binomial", round(errors))
    entry = Holdout(
        value=1.0, confidence=confidence_after(delta), bound=bound, n=n, errors=errors, delta=delta
    )
    return replace(entry, value=entry.recomputed())
