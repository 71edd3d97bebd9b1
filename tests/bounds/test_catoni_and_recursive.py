import itertools
import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.certificate import Measurement, MonteCarlo
from pbb_cli.bounds.pac_bayes import CatoniBound, best_constant, catoni_bound
from pbb_cli.bounds.recursive import RecursiveBound, chunk_starts, levels, recursive_bound


def test_v8_catonis_bound_is_never_below_the_exact_value():
    generator = np.random.default_rng(0)
    with mpmath.workdps(60):
        for _ in range(300):
            q, kl, c = generator.random() ** 4, 10 ** generator.uniform(-3, 3), 10 ** generator.uniform(-6, 1)
            exponent = mpmath.mpf(c) * q + (kl - mpmath.log(0.025)) / 5000
            exact = min(1, (1 - mpmath.exp(-exponent)) / (1 - mpmath.exp(-mpmath.mpf(c))))
            assert (
                exact
                <= catoni_bound(empirical_risk=q, kl_divergence=kl, n=5000, delta=0.025, c=c)
                <= exact + 1e-9
            )


@pytest.mark.parametrize("risk", [0.01, 0.2, 0.6])
@pytest.mark.parametrize("c", [0.05, 0.5, 3])
def test_catonis_bound_fails_no_more_often_than_delta(risk, c):
    n = 400
    limits = [catoni_bound(empirical_risk=k / n, kl_divergence=0, n=n, delta=0.1, c=c) for k in range(n + 1)]
    assert stats.binom.pmf(np.flatnonzero(np.array(limits) < risk), n, risk).sum() <= 0.1


def test_the_best_constant_gives_the_kl_bound_without_its_square_root_term():
    c = best_constant(expected_risk=0.06, expected_kl=2, n=12_000, delta=0.025)
    value = catoni_bound(empirical_risk=0.06, kl_divergence=2, n=12_000, delta=0.025, c=c)
    assert value == pytest.approx(kl_inverse(0.06, (2 + math.log(40)) / 12_000), abs=1e-10)
    for risk, n in itertools.product((0, 1), (8, 10**9)):
        assert 0 < best_constant(expected_risk=risk, expected_kl=1, n=n, delta=1e-12) <= 8


def test_v9_a_grid_of_constants_is_paid_for_once():
    measurement = Measurement(5000, 300, 1.5, 0.1, MonteCarlo("full", 10**6, 0.01))
    entry = CatoniBound().certify([measurement], delta=0.025)
    (term,) = entry.terms
    assert term.log_union == 1.5 + math.log(23)
    envelope = kl_inverse(term.empirical_upper, (300 + term.log_union + math.log(40)) / 5000)
    assert envelope <= entry.value < envelope + 0.002
    assert recompute(entry, delta=0.025, delta_mc=0.01) == entry


def test_chunks_double_and_cover_every_example():
    assert chunk_starts(60_000, 4) == [0, 7500, 15_000, 30_000]
    assert chunk_starts(19, 5) == [0, 1, 2, 4, 9]


def test_with_exact_means_the_recursion_returns_the_last_risk():
    gamma, risks = 0.3, [0.5, 0.3, 0.22]
    means = [risks[0]]
    for previous, current in itertools.pairwise(risks):
        outcomes = [
            (a - gamma * b, (current if a else 1 - current) * (previous if b else 1 - previous))
            for a in (0, 1)
            for b in (0, 1)
        ]
        means += [
            sum(chance for excess, chance in outcomes if excess >= level) for level in levels(gamma)[1:]
        ]
    assert 0.22 <= recursive_bound(means, gamma=gamma) < 0.22 + 1e-10


def test_v9_the_recursive_certificate_follows_the_published_formula_and_counts_every_delta():
    stages, delta, gamma = 3, 0.025, 0.5
    estimate = MonteCarlo("per_example", 10**5, 0.01 / (3 * stages - 2))
    rows = [(8000, 900, [0.4]), (6000, 50, [0.8, 0.25, 0.1]), (4000, 20, [0.9, 0.2, 0.05])]
    entry = RecursiveBound(gamma).certify(
        [Measurement(n, kl, 0.0, mean, estimate) for n, kl, means in rows for mean in means],
        delta=delta,
    )

    def limit(mean, n, kl, factor):
        upper = kl_inverse(mean, math.log(2 * 7 / 0.01) / 10**5)
        return kl_inverse(upper, (kl + math.log(factor * stages * math.sqrt(n) / delta)) / n)

    expected = limit(0.4, 8000, 900, 2)
    for n, kl, means in rows[1:]:
        expected = gamma * expected - gamma + sum(limit(mean, n, kl, 6) / 2 for mean in means)
    assert entry.value == pytest.approx(expected, abs=1e-10)
    assert (entry.delta, entry.delta_mc, entry.confidence, entry.main_term.empirical) == (
        0.025,
        0.01,
        0.965,
        0.2,
    )
    assert recompute(entry, delta=0.025, delta_mc=0.01) == entry
    assert recompute(entry, delta=0.001, delta_mc=0.01).value > entry.value
