"""The paired bound and the evidence in a stream, against exact sums and second computations."""

import functools

import numpy as np
import pytest
from scipy import stats

from pbb_cli.bounds.certificate import Measurement
from pbb_cli.bounds.holdout import PairedBound
from pbb_cli.bounds.monte_carlo import BETS, Histogram
from pbb_cli.bounds.stream import evidence_in_any_order, evidence_in_order

DELTA = 0.035


@functools.cache
def increase(worse, better, n, delta=DELTA):
    counts = {level: count for level, count in enumerate([better, n - worse - better, worse]) if count}
    histogram = Histogram(2, tuple(counts), tuple(counts.values()))
    measured = Measurement.of_risk(n, histogram.mean, histogram=histogram)
    return 2 * PairedBound().certify([measured], delta=delta).value - 1


def test_the_paired_limit_is_false_at_most_delta_of_the_time_at_any_true_rates():
    n, delta = 25, 0.2
    outcomes = np.array(
        [(worse, better, n - worse - better) for worse in range(26) for better in range(26 - worse)]
    )
    limits = np.array([increase(*map(int, each[:2]), n, delta) for each in outcomes])
    rates = [(up, down) for up in np.arange(0.005, 1, 0.02) for down in np.arange(0.004, 0.999 - up, 0.02)]
    false = [
        stats.multinomial.pmf(outcomes[limits < up - down], n, [up, down, 1 - up - down]).sum()
        for up, down in rates
        if (limits < up - down).any()
    ]
    assert delta / 2 < max(false) <= delta


def most_that_pass(passes, differing):
    """The largest count of the model's own errors among so many differences that passes, or -1."""
    low, high = -1, differing
    while high - low > 1:
        low, high = (middle, high) if passes(middle := (low + high) // 2) else (low, middle)
    return low


@pytest.mark.parametrize(
    ("n", "worse", "better"),
    [(200, 0.02, 0.08), (500, 0.03, 0.06), (1000, 0.005, 0.02), (4000, 0.045, 0.055)],
)
def test_no_worse_is_proved_nearly_as_often_as_mcnemars_exact_test_rejects(n, worse, better):
    rate, ours, mcnemar = worse + better, 0, 0
    for differing in range(*stats.binom.ppf([1e-4, 1 - 1e-4], n, rate).astype(int)):
        most = most_that_pass(lambda k, m=differing: increase(k, m - k, n) <= 0, differing)
        its_most = most_that_pass(lambda k, m=differing: stats.binom.cdf(k, m, 0.5) <= DELTA, differing)
        chances = stats.binom.pmf(differing, n, rate) * stats.binom.cdf(
            [most, its_most], differing, worse / rate
        )
        ours, mcnemar = ours + chances[0], mcnemar + chances[1]
    assert 0.9 * mcnemar < ours <= mcnemar and mcnemar > 0.5


def test_the_evidence_is_the_highest_total_of_gamblers_who_start_at_every_example():
    excesses = (np.random.default_rng(0).random(40) < np.repeat([0.1, 0.7, 0.1], [20, 12, 8])) / 0.2 - 1
    waiting = [1.0, *(500 / (1000 + start) for start in range(40))]
    totals = [
        waiting[end]
        + sum(
            (waiting[start] - waiting[start + 1]) * np.prod(1 + bet * excesses[start:end]) / len(BETS)
            for start in range(end)
            for bet in BETS
        )
        for end in range(1, 41)
    ]
    found = evidence_in_order(excesses)
    assert found.log_wealth == pytest.approx(np.log(max(totals))) and max(totals) > totals[-1]
    assert evidence_in_any_order(excesses).log_wealth < np.log(totals[-1])


def test_examples_that_are_exactly_at_their_limit_are_no_evidence():
    assert evidence_in_order(np.zeros(5000)).log_wealth == pytest.approx(0, abs=1e-9)
