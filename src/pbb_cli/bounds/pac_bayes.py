"""The PAC-Bayes inequalities for one posterior against one prior."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbb_cli.bounds.binary_kl import kl_inverse, least_excluded, round_up
from pbb_cli.bounds.certificate import Certificate, Measurement, Term

MIN_EXAMPLES = 8


def confidence_cost(*, n: int, delta: float) -> float:
    """Return ln(2√n/δ), in nats."""
    return math.log(2 * math.sqrt(n)) - math.log(delta)


def kl_bound(*, empirical_risk: float, kl_divergence: float, n: int, delta: float) -> float:
    """Return the PAC-Bayes-kl bound on the risk of the stochastic predictor Q (Langford and Seeger; Maurer, 2004).

    Conditions: the loss lies in [0, 1]; the n ≥ 8 examples are independent draws from one source; the prior P does not
    depend on them. It then holds for all Q at once, with probability 1 − δ. `kl_divergence` is KL(Q‖P), in nats.
    """
    if n < MIN_EXAMPLES or not 0 < delta < 1 or not kl_divergence >= 0:
        raise ValueError(
            f"the bound needs n ≥ {MIN_EXAMPLES}, δ in (0, 1) and KL ≥ 0, "
            f"not n={n}, δ={delta} and KL={kl_divergence}"
        )
    return kl_inverse(empirical_risk, (kl_divergence + confidence_cost(n=n, delta=delta)) / n)


def single_draw_bound(*, empirical_risk: float, log_ratio: float, n: int, delta: float) -> float:
    """Return an upper limit on the risk of one draw w from Q (Blanchard and Fleuret; Rivasplata et al., 2020).

    Conditions: those of `kl_bound`, and w is drawn once. `log_ratio` is ln(Q(w)/P(w)), and may be negative. It holds
    with probability 1 − δ over the examples and the draw.
    """
    if n < MIN_EXAMPLES or not 0 < delta < 1 or math.isnan(log_ratio):
        raise ValueError(f"the bound needs n ≥ {MIN_EXAMPLES} and δ in (0, 1), not n={n} and δ={delta}")
    return kl_inverse(empirical_risk, max(0.0, log_ratio + confidence_cost(n=n, delta=delta)) / n)


def kl_limit(term: Term) -> float:
    """Return the kl bound of a term, from the upper limit on its empirical risk."""
    divergence = term.kl + term.log_union
    return kl_bound(empirical_risk=term.empirical_upper, kl_divergence=divergence, n=term.n, delta=term.delta)


class KlBound:
    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (term,) = (each.term(delta) for each in measurements)
        return Certificate.of("kl", kl_limit(term), [term])


@dataclass(frozen=True)
class SingleDrawBound:
    log_ratio: float  # ln(Q(w)/P(w)), which takes the place of the KL

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (term,) = (each.term(delta) for each in measurements)
        nats = self.log_ratio + term.log_union
        value = single_draw_bound(empirical_risk=term.empirical_upper, log_ratio=nats, n=term.n, delta=delta)
        return Certificate.of("single_draw", value, [term], log_ratio=self.log_ratio)


@dataclass(frozen=True)
class RatioBound:
    """A limit on the share of errors among the cases that the predictor picks, such as those that it calls positive.

    If the predictor has seen the examples, the cases that it picks are not an independent sample. So two risks are
    limited on all the examples, each at δ/2: that a case is picked and wrong, and that it is not both picked and right.
    """

    log_ratio: float | None = None  # None for the stochastic predictor, and ln(Q(w)/P(w)) for one draw w

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        bound = KlBound() if self.log_ratio is None else SingleDrawBound(self.log_ratio)
        wrong, not_right = (bound.certify([each], delta=delta / 2) for each in measurements)
        value = round_up(wrong.value / (wrong.value + (1 - not_right.value)))
        return Certificate.of("ratio", value, [*wrong.terms, *not_right.terms], **wrong.parameters)


# Catoni's c is picked from these if no validation set can guide it. Between two, the slack grows by at most 1.5%.
CATONI_GRID = tuple(2 ** (step / 2) for step in range(-16, 7))


def catoni_bound(*, empirical_risk: float, kl_divergence: float, n: int, delta: float, c: float) -> float:
    """Return an upper limit on the risk of the stochastic predictor Q (Catoni, 2007, theorem 1.2.1).

    Conditions: the loss lies in [0, 1]; the n examples are independent draws from one source; neither the
    prior P nor c > 0 depends on them. It then holds for all Q at once, with probability 1 − δ.
    """
    has_sound_constants = n >= 1 and 0 < delta < 1 and 0 < c < math.inf
    if not (has_sound_constants and 0 <= empirical_risk <= 1 and kl_divergence >= 0):
        raise ValueError(
            "the bound needs a risk in [0, 1], n ≥ 1, δ in (0, 1), KL ≥ 0 and c > 0, "
            f"not {empirical_risk}, n={n}, δ={delta}, KL={kl_divergence} and c={c}"
        )
    exponent = c * empirical_risk + (kl_divergence - math.log(delta)) / n
    return round_up(math.expm1(-exponent) / math.expm1(-c))


def best_constant(*, expected_risk: float, expected_kl: float, n: int, delta: float) -> float:
    """Return the c that makes Catoni's bound kl⁺(q, (KL + ln(1/δ))/n) if the forecasts come true. Any c is valid."""
    q = min(max(expected_risk, 0.5 / n), 1 - 0.5 / n)
    p = kl_inverse(q, (expected_kl - math.log(delta)) / n)
    if p >= 1:
        return CATONI_GRID[-1]
    return min(max(math.log(p * (1 - q) / (q * (1 - p))), 1e-6), CATONI_GRID[-1])


@dataclass(frozen=True)
class CatoniBound:
    """Catoni's bound at the best of `constants`, which were fixed beforehand. A union bound covers them (V9)."""

    constants: Sequence[float] = CATONI_GRID

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (term,) = (each.term(delta) for each in measurements)
        term = replace(term, log_union=term.log_union + math.log(len(self.constants)))
        risk, nats = term.empirical_upper, term.kl + term.log_union
        value, c = min(
            (catoni_bound(empirical_risk=risk, kl_divergence=nats, n=term.n, delta=delta, c=c), c)
            for c in self.constants
        )
        return Certificate.of("catoni", value, [term], c=c)


def stability_bound(
    *, empirical_risk: float, n: int, delta: float, beta: float, sigma: float, off_by: float = 0.0
) -> float:
    """Return an upper limit on the risk of Q = N(w, σ²I), for a stable learner's output w (Rivasplata et al., 2018).

    The prior is centred on the learner's expected output. One step limits the distance of w from that centre, and the
    other is the kl bound. Each gets δ/2.

    Conditions: replacing one of the n independent examples moves the learner's output by at most β; β and σ were fixed
    beforehand; w is within `off_by` of that output.
    """
    if not (beta >= 0 and sigma > 0 and off_by >= 0 and 0 < delta < 1):
        raise ValueError(f"the bound needs β ≥ 0, σ > 0 and δ in (0, 1), not {beta}, {sigma} and {delta}")
    nats = math.log(2) - math.log(delta)
    reach = (math.sqrt(n) * beta * (1 + math.sqrt(nats / 2)) + off_by) / sigma
    return kl_inverse(empirical_risk, (reach * reach / 2 + math.log(n + 1) + nats) / n)


@dataclass(frozen=True, kw_only=True)
class StabilityBound:
    """The stability bound. A union bound lowers its δ, since both of its steps must hold across the grid."""

    beta: float
    sigma: float
    off_by: float

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (term,) = (each.term(delta) for each in measurements)
        share = delta * math.exp(-term.log_union)
        value = stability_bound(empirical_risk=term.empirical_upper, n=term.n, delta=share, **vars(self))
        return Certificate.of("stability", value, [term], **vars(self))


Distance = Callable[[Any, float], Any]  # Δ(q, r), for an array of q

MAX_EXACT_EXAMPLES = 10_000_000
_RISKS_TRIED = 400


def _log_choices(n: int) -> Any:
    """Return ln C(n, k) for k from 0 to n."""
    from scipy.special import gammaln  # slow to import

    k = np.arange(n + 1)
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _margin(n: int) -> float:
    """Return a margin that covers the rounding in logarithms of size n·ln n (V8)."""
    return 1e-10 + 1e-14 * n * math.log(n + 1)


def log_kl_constant(n: int) -> float:
    """Return ln I of `general_bound` for Δ = kl. Every r gives the same sum, which lies between √n and 2√n."""
    from scipy.special import logsumexp, xlogy

    k = np.arange(n + 1)
    return float(logsumexp(_log_choices(n) + xlogy(k, k / n) + xlogy(n - k, 1 - k / n))) + _margin(n)


def exact_kl_bound(*, empirical_risk: float, kl_divergence: float, n: int, delta: float) -> float:
    """Return the kl bound with its exact constant in place of 2√n. It holds for any n ≥ 1."""
    return kl_inverse(empirical_risk, (kl_divergence + log_kl_constant(n) - math.log(delta)) / n)


def general_bound(
    distance: Distance, *, empirical_risk: float, kl_divergence: float, n: int, delta: float
) -> float:
    """Return the general PAC-Bayes bound (Germain et al., 2009; Bégin et al., 2016), of which the others are cases.

    `distance` is a function Δ(q, r) of the empirical risk and the risk, and must accept an array for q. The bound is
    the largest r with Δ(q, r) ≤ (KL + ln(I/δ))/n, where I = sup over r of Σ_k Bin(k; n, r)·exp(n·Δ(k/n, r)).

    Conditions: those of `kl_bound`, and Δ is convex and fixed beforehand. The supremum is found numerically, on a grid
    and then near its best point, so a Δ with a narrow spike in r could defeat it.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import expit, logsumexp

    k, choices = np.arange(n + 1), _log_choices(n)

    def log_moment(logit: float) -> float:
        r = float(expit(logit))
        return float(logsumexp(choices + k * math.log(r) + (n - k) * math.log1p(-r) + n * distance(k / n, r)))

    logits = np.sinh(np.linspace(-4, 4, _RISKS_TRIED))  # r from 1e-12 to 1 − 1e-12
    moments = [log_moment(logit) for logit in logits]
    best = int(np.argmax(moments))
    around = (logits[max(best - 1, 0)], logits[min(best + 1, len(logits) - 1)])
    refined = -minimize_scalar(lambda logit: -log_moment(logit), bounds=around, method="bounded").fun
    allowed = (kl_divergence + max(moments[best], refined) + _margin(n) - math.log(delta)) / n
    return least_excluded(lambda r: bool(distance(np.array(empirical_risk), r) > allowed), empirical_risk)
