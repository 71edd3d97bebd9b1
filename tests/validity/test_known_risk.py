"""A few of the seeded trials of `scripts/validity_study.py`, in which every metric's true value is known."""

import pytest
from scipy import stats

from scripts import indirect_trials, validity_study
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


def test_the_limits_by_disagreement_and_for_a_private_prior_hold_and_their_controls_do_not():
    tight, private = indirect_trials.tight_disagreement_fails, indirect_trials.private_prior_fails
    for trial, control in ((tight, {"limits_both": False}), (private, {"bound": "binomial"})):
        assert sum(trial(seed, DELTA) for seed in range(200)) < too_many(200)
        assert sum(trial(seed, DELTA, **control) for seed in range(200)) >= too_many(200)
