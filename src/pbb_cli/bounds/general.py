"""The general PAC-Bayes theorem (Germain et al., 2009; Bégin et al., 2016), of which the others are cases."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pbb_cli.bounds.binary_kl import kl_inverse, least_excluded

Distance = Callable[[Any, float], Any]  # Δ(q, r), for an array of q

MAX_EXAMPLES = 10_000_000
_RISKS_TRIED = 400


def _log_choices(n: int) -> Any:
    from scipy.special import gammaln  # slow to import

    k = np.arange(n + 1)
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _margin(n: int) -> float:
    """Covers the rounding in logarithms of size n·ln n (V8)."""
    return 1e-10 + 1e-14 * n * math.log(n + 1)


def log_kl_constant(n: int) -> float:
    """ln I for Δ = kl. Every r gives the same sum, which lies between √n and 2√n."""
    from scipy.special import logsumexp, xlogy

    k = np.arange(n + 1)
    return float(logsumexp(_log_choices(n) + xlogy(k, k / n) + xlogy(n - k, 1 - k / n))) + _margin(n)


def exact_kl_bound(*, empirical_risk: float, kl_divergence: float, n: int, delta: float) -> float:
    """The kl bound with its exact constant in place of 2√n. It holds for any n ≥ 1."""
    return kl_inverse(empirical_risk, (kl_divergence + log_kl_constant(n) - math.log(delta)) / n)


def general_bound(
    distance: Distance, *, empirical_risk: float, kl_divergence: float, n: int, delta: float
) -> float:
    """The largest r with Δ(q, r) ≤ (KL + ln(I/δ))/n, where I = sup over r of Σ_k Bin(k; n, r)·exp(n·Δ(k/n, r)).

    Conditions: those of the kl bound, and Δ is convex and fixed beforehand. The supremum is found numerically,
    on a grid and then near its best point, so a Δ with a narrow spike in r could defeat it.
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
