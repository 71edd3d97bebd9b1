"""Catoni's PAC-Bayes inequality, and the choice of its constant."""

import math

from pbb_cli.bounds.binary_kl import kl_inverse, round_up

# For when nothing but the bound set could guide c. Between two of these the slack grows by at most 1.5%.
GRID = tuple(2 ** (step / 2) for step in range(-16, 7))


def catoni_bound(*, empirical_risk: float, kl_divergence: float, n: int, delta: float, c: float) -> float:
    """An upper limit on the risk of the stochastic predictor Q (Catoni, 2007, theorem 1.2.1).

    Conditions: the loss lies in [0, 1]; the n examples are independent draws from one source; neither the
    prior P nor c > 0 depends on them. It then holds for all Q at once, with probability 1 − δ.
    """
    if not (
        n >= 1 and 0 < delta < 1 and kl_divergence >= 0 and 0 < c < math.inf and 0 <= empirical_risk <= 1
    ):
        raise ValueError(
            "the bound needs a risk in [0, 1], n ≥ 1, δ in (0, 1), KL ≥ 0 and c > 0, "
            f"not {empirical_risk}, n={n}, δ={delta}, KL={kl_divergence} and c={c}"
        )
    exponent = c * empirical_risk + (kl_divergence - math.log(delta)) / n
    return round_up(math.expm1(-exponent) / math.expm1(-c))


def best_constant(*, expected_risk: float, expected_kl: float, n: int, delta: float) -> float:
    """The c that makes the bound kl⁺(q, (KL + ln(1/δ))/n) if the forecasts come true. Any c is valid."""
    q = min(max(expected_risk, 0.5 / n), 1 - 0.5 / n)
    p = kl_inverse(q, (expected_kl - math.log(delta)) / n)
    if p >= 1:
        return GRID[-1]
    return min(max(math.log(p * (1 - q) / (q * (1 - p))), 1e-6), GRID[-1])
