"""The hold-out bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pbb_cli.bounds.binary_kl import kl_inverse, least_excluded, round_up
from pbb_cli.bounds.certificate import Certificate, Measurement


def count_errors(rate: float, n: int) -> int:
    """Rounded up, except for what dividing a whole number by n may have added."""
    return math.ceil(rate * n - 1e-6)


def clopper_pearson(*, errors: int, n: int, delta: float) -> float:
    """An upper limit on one fixed predictor's error rate, with probability 1 − δ (Clopper and Pearson).

    Conditions: the n examples are independent draws, and the predictor does not depend on them.
    """
    from scipy.special import betaincc  # slow to import, and most commands do not need it

    if not (0 <= errors <= n and 0 < delta < 1):
        raise ValueError(f"the bound needs 0 ≤ errors ≤ n and δ in (0, 1), not {errors}, {n} and {delta}")
    if errors == n:
        return 1.0
    # betaincc(k + 1, n − k, p) is the chance of at most k errors when the error rate is p.
    return least_excluded(lambda p: betaincc(errors + 1, n - errors, p) <= delta * (1 - 1e-10), errors / n)


@dataclass(frozen=True)
class HoldoutBound:
    """For one fixed predictor that has not seen the examples."""

    # Whether each unit's loss is 0 or 1. A group's is not, and then Hoeffding's theorem 1 (1963) is used.
    is_binary: bool

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (term,) = (each.term(delta) for each in measurements)
        if not self.is_binary:
            value = kl_inverse(round_up(term.empirical_upper), (term.log_union - math.log(delta)) / term.n)
            return Certificate.of("chernoff", value, [term])
        errors = count_errors(term.empirical_upper, term.n)
        left = delta * math.exp(-term.log_union)
        value = clopper_pearson(errors=errors, n=term.n, delta=left) if left > 0 else 1.0
        return Certificate.of("binomial", value, [term])
