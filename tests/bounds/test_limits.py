import csv
import math

import mpmath
import numpy as np
import pytest
from scipy import stats
from support import ROOT

from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.certificate import Measurement, MonteCarlo
from pbb_cli.bounds.holdout import clopper_pearson
from pbb_cli.bounds.monte_carlo import (
    BETS,
    BLOCK_SHARES,
    Histogram,
    betting_limit,
    chernoff_limit,
    log_wealth,
)
from pbb_cli.bounds.pac_bayes import KlBound, kl_bound


def reference(name):
    with (ROOT / "tests" / "reference" / name).open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


@pytest.mark.parametrize("row", reference("kl_inverse.csv"))
def test_kl_inverse_matches_the_reference_from_above(row):
    assert row["kl_inverse"] <= kl_inverse(row["q"], row["c"]) <= row["kl_inverse"] + 1e-9


@pytest.mark.parametrize("row", reference("certificate.csv"))
def test_certificate_matches_the_reference_from_above(row):
    monte_carlo = MonteCarlo("full", int(row["draws"]), row["delta_mc"])
    measurement = Measurement(int(row["n"]), row["kl"], 0.0, row["empirical"], monte_carlo)
    certificate = KlBound().certify([measurement], delta=row["delta"])
    assert row["empirical_upper"] <= certificate.terms[0].empirical_upper <= row["empirical_upper"] + 1e-9
    assert row["value"] <= certificate.value <= row["value"] + 1e-9
    assert certificate.confidence == 0.965


def test_v8_kl_inverse_is_never_below_the_exact_value():
    generator = np.random.default_rng(0)
    with mpmath.workdps(80):
        for _ in range(1500):
            q = float(generator.choice([generator.random(), 10 ** generator.uniform(-320, 0)]))
            q = 1 - q if generator.random() < 0.3 else q
            c = 10 ** generator.uniform(-16, 1.5)
            p, q = mpmath.mpf(kl_inverse(q, c)), mpmath.mpf(q)
            assert p == 1 or q * mpmath.log(q / p) + (1 - q) * mpmath.log((1 - q) / (1 - p)) >= c


@pytest.mark.parametrize(
    "change", [{"n": 7}, {"delta": 0}, {"kl_divergence": -1}, {"kl_divergence": math.nan}]
)
def test_the_bound_refuses_arguments_outside_its_conditions(change):
    with pytest.raises(ValueError, match="needs"):
        kl_bound(**{"empirical_risk": 0.1, "kl_divergence": 1.0, "n": 100, "delta": 0.05} | change)


def test_v9_a_grid_of_priors_costs_its_nats_and_a_smaller_delta_costs_too():
    estimate = (0.1, MonteCarlo("full", 500, 0.01))
    with_grid = KlBound().certify([Measurement(1000, 5, 3, *estimate)], delta=0.025)
    assert with_grid.value == KlBound().certify([Measurement(1000, 8, 0, *estimate)], delta=0.025).value
    assert recompute(with_grid, delta=0.025, delta_mc=0.01) == with_grid
    assert recompute(with_grid, delta=0.005, delta_mc=0.01).value > with_grid.value
    assert recompute(with_grid, delta=0.025, delta_mc=0.001).value > with_grid.value
    assert recompute(with_grid, delta=0.005, delta_mc=0.001).confidence == 0.994


@pytest.mark.parametrize(("errors", "n"), [(0, 10), (3, 50), (3600, 30_000), (9, 10)])
def test_clopper_pearson_is_the_beta_quantile(errors, n):
    exact = stats.beta.isf(0.035, errors + 1, n - errors)
    assert exact <= clopper_pearson(errors=errors, n=n, delta=0.035) <= exact + 1e-9


@pytest.mark.parametrize("risk", [0.02, 0.3, 0.8])
def test_limits_fail_no_more_often_than_delta(risk):
    """The chance of failure is summed exactly over the binomial distribution."""
    n, delta = 60, 0.1
    limits = {
        "chernoff": lambda k: chernoff_limit(mean=k / n, draws=n, delta=delta),
        "binomial": lambda k: clopper_pearson(errors=k, n=n, delta=delta),
        "pac_bayes": lambda k: kl_bound(empirical_risk=k / n, kl_divergence=0, n=n, delta=delta),
    }
    for name, limit in limits.items():
        assert sum(stats.binom.pmf(k, n, risk) for k in range(n + 1) if limit(k) < risk) <= delta, name


def test_betting_limit_is_where_the_wealth_crosses_its_threshold():
    terms = [0] * 30 + [0.25] * 15 + [1] * 2

    def wealth(mean):
        return np.mean([math.prod(1 + bet * (mean - x) / (1 - mean) for x in terms) for bet in BETS])

    limit = betting_limit(histogram=Histogram(4, (0, 1, 4), (30, 15, 2)), bets=BETS, delta=0.01)
    assert wealth(limit - 1e-9) < 200 <= wealth(limit)


def test_bets_with_shares_of_their_own_must_reach_one_over_delta():
    terms, histogram = [0] * 30 + [0.25] * 15 + [1] * 2, Histogram(4, (0, 1, 4), (30, 15, 2))

    def wealth(mean):
        each = [math.prod(1 + bet * (mean - x) / (1 - mean) for x in terms) for bet in BETS]
        return np.dot(BLOCK_SHARES, each)

    limit = betting_limit(histogram=histogram, bets=BETS, delta=0.01, shares=BLOCK_SHARES)
    assert wealth(limit - 1e-9) < 100 <= wealth(limit)
    for shares in [(0.6, 0.6), (1.5, -0.5), (1.0,), (0.5, math.nan)]:
        with pytest.raises(ValueError, match="share"):
            betting_limit(histogram=histogram, bets=BETS[:2], delta=0.01, shares=shares)


def test_betting_limit_holds_when_one_stops_at_the_luckiest_moment():
    generator, risk, delta, failures = np.random.default_rng(0), 0.2, 0.3, 0
    for _ in range(300):
        ones = np.cumsum(generator.random(300) < risk) + 0
        histograms = (
            Histogram(1, (0, 1), (t - k, k)) if k else Histogram(1, (0,), (t,))
            for t, k in zip(range(10, 301, 10), ones[9::10].tolist(), strict=True)
        )
        failures += any(log_wealth(histogram, BETS, risk) >= math.log(2 / delta) for histogram in histograms)
    assert 0 < failures <= 300 * delta
