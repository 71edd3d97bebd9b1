"""Hold-out bounds for a fixed predictor, and the number of examples that they need."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.bounds.binary_kl import kl_inverse, least_excluded, round_up
from pbb_cli.bounds.certificate import Bound, Certificate, Measurement
from pbb_cli.bounds.monte_carlo import BETS, Histogram, least_mean_ruled_out


def count_errors(rate: float, n: int) -> int:
    """Return rate · n, rounded up, except for what dividing a whole number by n may have added."""
    return math.ceil(rate * n - 1e-6)


def clopper_pearson(*, errors: int, n: int, delta: float) -> float:
    """Return an upper limit on one fixed predictor's error rate, with probability 1 − δ (Clopper and Pearson).

    Conditions: the n examples are independent draws, and the predictor, which got `errors` of them wrong, does not
    depend on them.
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
    """The Clopper–Pearson bound for losses of 0 or 1, and otherwise Hoeffding's (1963) theorem 1."""

    is_binary: bool  # whether each unit's loss is 0 or 1, which a group's mean loss is not

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (term,) = (each.term(delta) for each in measurements)
        if not self.is_binary:
            value = kl_inverse(round_up(term.empirical_upper), (term.log_union - math.log(delta)) / term.n)
            return Certificate.of("chernoff", value, [term])
        errors = count_errors(term.empirical_upper, term.n)
        left = delta * math.exp(-term.log_union)
        value = clopper_pearson(errors=errors, n=term.n, delta=left) if left > 0 else 1.0
        return Certificate.of("binomial", value, [term])


_RESOLUTION, _SIGNIFICANT_BITS = 1 << 24, 10


def histogram_of(losses: NDArray[Any]) -> Histogram:
    """Return a histogram of the losses. Each is rounded up (V8) by at most one part in 500, so that it stays small."""
    mantissas, exponents = np.frexp(losses.clip(0, 1))
    rounded = np.ldexp(np.ceil(np.ldexp(mantissas, _SIGNIFICANT_BITS)), exponents - _SIGNIFICANT_BITS)
    levels, counts = np.unique(np.ceil(rounded * _RESOLUTION).astype(np.int64), return_counts=True)
    return Histogram(_RESOLUTION, tuple(levels.tolist()), tuple(counts.tolist()))


class BettingBound:
    """An upper limit on the mean of a loss in [0, 1], with probability 1 − δ (after Waudby-Smith and Ramdas).

    It adapts to the variance of the losses, which kl⁺ does not. Conditions: the n units are independent draws, and the
    predictor does not depend on them.
    """

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (measurement,) = measurements
        if measurement.histogram is None or measurement.histogram.draws != measurement.n:
            raise ValueError("the betting bound needs a histogram of all n losses")
        nats = measurement.log_union - math.log(delta)
        value = least_mean_ruled_out(measurement.histogram, BETS, nats)
        return Certificate.of(
            "betting", value, [replace(measurement.term(delta), histogram=measurement.histogram)]
        )


class PairedBound:
    """An upper limit on how much more often a model is wrong than a baseline, with probability 1 − δ.

    That difference is ρ(2θ − 1), where ρ is the chance that just one of the two is wrong, and θ the chance that it is
    then the model. θ gets a Clopper–Pearson limit with 95% of δ, which is below ½ when McNemar's exact test
    rejects at that level. ρ gets the rest. If the true θ is above ½, only ρ's upper limit can make the product false,
    and otherwise only its lower limit, so the two can share that part.

    Conditions: the n examples are independent draws, and neither model depends on them. The losses and the result are
    (1 + difference)/2.
    """

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (measurement,) = measurements
        histogram, n = measurement.histogram, measurement.n
        if (
            histogram is None
            or histogram.draws != n
            or any(2 * at % histogram.resolution for at in histogram.levels)
        ):
            raise ValueError("the paired bound needs a histogram of all n losses, each of which is 0, ½ or 1")
        counts = dict(zip(histogram.levels, histogram.counts, strict=True))
        worse, left = counts.get(histogram.resolution, 0), delta * math.exp(-measurement.log_union)
        differing = worse + counts.get(0, 0)
        theta = clopper_pearson(errors=worse, n=differing, delta=0.95 * left)
        if theta > 0.5:
            rho = clopper_pearson(errors=differing, n=n, delta=0.05 * left)
        else:
            rho = 1 - clopper_pearson(errors=n - differing, n=n, delta=0.05 * left)
        term = replace(measurement.term(delta), histogram=histogram)
        return Certificate.of("paired", round_up((1 + rho * (2 * theta - 1)) / 2), [term])


def exact_bound(*, is_binary: bool) -> Bound:
    """Return the bound for a fixed predictor's metric. `is_binary` says that each unit's loss is 0 or 1."""
    return HoldoutBound(is_binary=True) if is_binary else BettingBound()


@dataclass(frozen=True)
class TestedBound:
    """The bound for a threshold that was chosen by testing whether the risk is above `level`.

    Only `level` itself is then proved. The threshold may seem to have a lower limit, but the choice favoured its luck.
    """

    level: float
    is_binary: bool

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        test = exact_bound(is_binary=self.is_binary).certify(measurements, delta=delta)
        value = self.level if test.value <= self.level else 1.0
        return replace(test, value=value, bound="tested", parameters={"level": self.level})


class NoExamples:
    """The bound for a metric with too few cases to measure it on. The limit is 1, which is always true."""

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        return Certificate.of("no_examples", 1.0, [each.term(delta) for each in measurements])


MOST_EXAMPLES = 10**9
_SIZES_AT_ONCE = 4096


@dataclass(frozen=True)
class SampleSize:
    n: int
    errors: int  # the most errors with which the limit is still proved
    power: float  # the chance of making at most that many


def _errors_allowed(n: Any, limit: float, delta: float) -> NDArray[Any]:
    """Return the most errors whose Clopper–Pearson limit is within `limit`, or −1 if even 0 are too many."""
    from scipy.stats import binom

    k = binom.ppf(delta, n, limit)
    return np.where(binom.cdf(k, n, limit) <= delta * (1 - 1e-9), k, k - 1)


def _best_power(n: int, error: float, limit: float, delta: float) -> float:
    """Return the power of the test that tosses a coin at the next count. No test has more, and it grows with n."""
    from scipy.stats import binom

    k = _errors_allowed(n, limit, delta)
    coin = (delta - binom.cdf(k, n, limit)) / binom.pmf(k + 1, n, limit)
    return float(binom.cdf(k, n, error) + coin * binom.pmf(k + 1, n, error))


def sample_size(*, error: float, limit: float, delta: float, power: float) -> SampleSize | None:
    """Return the least n at which a model with this error rate proves `limit` with a chance of at least `power`.

    That chance is not monotone in n, so sizes are tried in turn, from the first at which any test could reach it. The
    result is None if more than `MOST_EXAMPLES` are needed.
    """
    from scipy.stats import binom

    if not (0 <= error < limit < 1 and 0 < delta < 1 and 0 < power < 1):
        raise ValueError("a sample size needs 0 ≤ error < limit < 1, and δ and the power in (0, 1)")
    sizes = range(1, MOST_EXAMPLES + 1)
    first = bisect.bisect_left(sizes, True, key=lambda n: _best_power(n, error, limit, delta) >= power - 1e-9)
    if first == len(sizes):
        return None
    for start in sizes[first::_SIZES_AT_ONCE]:
        n = np.arange(start, start + _SIZES_AT_ONCE)
        allowed = _errors_allowed(n, limit, delta)
        chances = binom.cdf(allowed, n, error)
        if len(enough := np.flatnonzero(chances >= power)):
            return SampleSize(int(n[enough[0]]), int(allowed[enough[0]]), float(chances[enough[0]]))
    return None
