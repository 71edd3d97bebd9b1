"""A few of the seeded trials of `scripts/validity_study.py`, in which every metric's true value is known."""

import pytest
from scipy import stats

from scripts import validity_study
from scripts.validity_study import DELTA

# A search of the whole grid is too slow for many trials. test_assess.py checks what it pays, exactly.
SCENARIOS = {each.name: each for each in validity_study.assessments() if each.trials >= 1000}


def too_many(trials):
    """A valid method fails this often less than once in a thousand seeds."""
    return stats.binom.isf(0.001, trials, DELTA) + 1


@pytest.mark.parametrize("name", SCENARIOS)
def test_limits_fail_no_more_often_than_delta_allows(name):
    trials = SCENARIOS[name].trials // 20
    assert sum(map(SCENARIOS[name].fails, range(trials))) < too_many(trials)


def test_the_trials_notice_a_threshold_that_is_not_paid_for():
    assert sum(map(validity_study.unpaid_threshold_fails, range(30))) >= too_many(30)


def test_a_daily_check_notices_a_false_certificate():
    assert all(validity_study.daily_check_fails(seed, excess=0.5) for seed in range(10))
