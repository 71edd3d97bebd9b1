"""How δ is spent, and how n is counted, for each kind of claim."""

import math
from dataclasses import replace

import pytest
import torch
from scipy import stats
from support import certify_config, succeed

from pbb_cli import api
from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.pac_bayes import KlBound
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.claims import (
    Drawn,
    Evidence,
    Exact,
    Mixture,
    for_each_class,
    holdout_claim,
    simple_claim,
)
from pbb_cli.data.examples import BoundSet
from pbb_cli.errors import RunError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.runtime.monitor import Monitor

# The inputs are logits, which are wrong for the first ten examples.
LABELS = torch.arange(100) % 2
EXAMPLES = BoundSet(torch.eye(2)[LABELS ^ (torch.arange(100) < 10)], LABELS)


def certified(*claims):
    return certify(claims, certify_config(), seed=0, monitor=Monitor())[0]


def claim_about(evaluation, kl=0.0):
    return simple_claim(ZERO_ONE, Evidence(evaluation, kl), KlBound())


def test_v9_an_exact_claim_gets_all_of_delta_and_an_estimate_pays_for_its_draws():
    exact = claim_about(Exact(lambda logits: logits, examples=EXAMPLES, losses=[ZERO_ONE]))
    drawn = replace(
        claim_about(Drawn(lambda logits, _: logits, 250, examples=EXAMPLES, losses=[ZERO_ONE])), key="drawn"
    )
    found = certified(exact, drawn)
    assert [(each.delta, each.delta_mc, each.confidence) for each in found.values()] == [
        (0.035, 0, 0.965),
        (0.025, 0.01, 0.965),
    ]
    assert found["zero_one"].main_term.empirical_upper == 0.1 < found["drawn"].main_term.empirical_upper
    assert found["drawn"].main_term.monte_carlo.draws == 300


def test_v9_claims_that_share_draws_each_pay_their_own_share():
    whole = claim_about(Drawn(lambda logits, _: logits, 100, examples=EXAMPLES, losses=[ZERO_ONE]))
    found = certified(whole, replace(whole, key="one of four", among=4))
    assert (found["one of four"].delta, found["one of four"].delta_mc) == (0.025 / 4, 0.01 / 4)


def test_the_hold_out_bound_is_a_claim_like_any_other():
    claim = holdout_claim(lambda logits: logits, EXAMPLES)
    found = certified(claim, *for_each_class(claim, ["a", "b", "never seen"]))
    assert list(found) == ["holdout", "zero_one/a", "zero_one/b"]
    assert found["holdout"].value == pytest.approx(stats.beta.ppf(0.965, 11, 90))
    assert found["zero_one/a"].value == pytest.approx(stats.beta.ppf(1 - 0.035 / 3, 6, 45))
    assert recompute(found["holdout"], delta=0.001, delta_mc=0).value == pytest.approx(
        stats.beta.ppf(0.999, 11, 90)
    )


def test_v9_the_best_of_several_hold_out_bounds_pays_for_the_choice(pbb, train, data):
    runs = [api.load(train(*data, f"seed={seed}")["folder"]) for seed in (0, 1)]
    errors = min(run.result.holdout.errors for run in runs)
    table = succeed(
        pbb, "table", *(run.folder for run in runs), "--best", "--loss=holdout", "--format=csv"
    ).out
    value = float(table.splitlines()[1].split(",")[4])
    assert 0 <= value - stats.beta.ppf(1 - 0.035 / 2, errors + 1, 200 - errors) < 1e-6


@pytest.mark.parametrize("groups", [None, torch.full((50,), 2)])
def test_v4_a_member_of_a_mixture_is_not_measured_on_the_units_that_it_was_made_from(groups):
    examples, units = replace(EXAMPLES, groups=groups), 100 if groups is None else 50
    made_from = torch.tensor([[0, 1, 2], [20, 21, 22]])
    members, weights = [lambda logits: logits] * 2, torch.tensor([0.25, 0.75], dtype=torch.float64)
    term = certified(claim_about(Mixture(members, weights, made_from, examples=examples, losses=[ZERO_ONE])))[
        "zero_one"
    ].main_term
    wrong = units // 10
    assert (term.n, term.empirical) == (
        units - 3,
        pytest.approx((0.25 * (wrong - 3) + 0.75 * wrong) / (units - 3)),
    )


@pytest.mark.parametrize("kl", [math.nan, math.inf, -1.0])
def test_v10_no_certificate_comes_from_a_kl_that_is_not_one(kl):
    with pytest.raises(RunError, match="KL is not finite"):
        certified(claim_about(Exact(lambda logits: logits, examples=EXAMPLES, losses=[ZERO_ONE]), kl))
