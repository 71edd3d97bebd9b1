"""The hold-out bound."""

from pbb_cli.bounds.binary_kl import least_excluded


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
