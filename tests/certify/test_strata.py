"""Strata may change how much a block's term varies, and never its expectation."""

import math
from dataclasses import replace

import pytest
import torch
from scipy import stats
from support import certify_config
from torch import nn

from pbb_cli import components
from pbb_cli.bounds.certificate import empirical_range
from pbb_cli.bounds.monte_carlo import chernoff_limit
from pbb_cli.certify import strata
from pbb_cli.certify.claims import Sampled
from pbb_cli.certify.monte_carlo import Blocks, build_estimator, estimate_risks
from pbb_cli.certify.strata import RESOLUTION, BlockPlan, Line, Strata
from pbb_cli.data.examples import BoundSet
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.shared.stochastic import StochasticNetwork
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.runtime.randomness import CPU, Stream

GROUPS = torch.tensor([1] * 60 + [40] + [10] * 10)


def known_risk(*, draws, scale=0.05, groups=None, family="gaussian", rows=200):
    """Return an evaluation and its exact risk. Logit 1 is x + b, with noise on b alone, and every label is 1."""
    module = nn.Sequential(nn.Flatten(), nn.Linear(1, 2))
    mean, scales = torch.tensor([0.0, 1, 0, 0]), torch.tensor([1e-8, 1e-8, 1e-8, scale])
    weights = WeightDistribution(components.load("distribution", family), mean, scales)
    examples = BoundSet(torch.linspace(-0.5, 3, rows)[:, None], torch.ones(rows).long(), groups)
    chances = (stats.norm if family == "gaussian" else stats.laplace).cdf(-examples.inputs[:, 0] / scale)
    sampler = StochasticPredictor(Network(module, (1,), CPU), weights)
    risk = float(examples.total(torch.tensor(chances))) / examples.n
    return Sampled(sampler, draws, examples=examples, losses=[ZERO_ONE]), risk


def term_of(evaluation, method="blocks", seed=0):
    config = certify_config(method, evaluation.draws)
    return estimate_risks(evaluation, config, Stream(seed, "test"), Monitor())[0][ZERO_ONE.name].term(0.025)


def predictions(term):
    return term.monte_carlo.draws * (term.monte_carlo.block_size or 1)


def logits(margins):
    return torch.cat([torch.zeros_like(margins), margins], dim=1)


UNLUCKY = {
    "always right": lambda inputs: logits(torch.full_like(inputs, 9)),
    "the opposite": lambda inputs: logits(-inputs),
    "shifted": lambda inputs: logits(inputs + 0.3),
    "unrelated": lambda inputs: logits((1000 * inputs).sin()),
    "not finite": lambda inputs: logits(inputs * math.nan),
}


def test_v4_every_row_counts_with_its_weight_whatever_the_order_and_the_edges():
    examples = BoundSet(torch.zeros(7, 1), torch.zeros(7).long(), torch.tensor([1, 4, 2]))
    line = Line.in_order(torch.tensor([3, 0, 6, 1, 5, 2, 4]), examples)
    cut, stream = Strata(line, torch.tensor([0.0, 1, 700, 3900, RESOLUTION]).double()), Stream(0, "test")
    is_row = cut.pick(200_000, stream) == torch.arange(7)[:, None]
    means = cut.levels(is_row.double(), stream).double().mean(1) / RESOLUTION
    assert means.tolist() == pytest.approx([1 / 3, *[1 / 12] * 4, 1 / 6, 1 / 6], abs=0.003)


@pytest.mark.parametrize("groups", [None, GROUPS])
@pytest.mark.parametrize("edges", [[0, 4096], [0, 600, 700, 4096], [0, 4000, 4090, 4096]])
def test_v7_both_limits_cover_a_known_risk_with_good_strata_and_with_bad_ones(edges, groups):
    (evaluation, risk), delta, trials = known_risk(draws=60, scale=0.3, groups=groups), 0.2, 40
    line = Line.in_order(torch.arange(200), evaluation.examples)
    plan, ranges = BlockPlan(Strata(line, torch.tensor(edges).double()), blocks=100), []
    for seed in range(trials):
        estimator = Blocks(evaluation, certify_config(delta_mc=delta), Stream(seed, "test"), plan)
        while estimator.share_done() < 1:
            estimator.advance()
        ranges.append(empirical_range(estimator.estimates()[0].term(0.025), delta))
    assert sum(high < risk for _, high in ranges) <= delta * trials
    assert sum(low > risk for low, _ in ranges) <= delta * trials


def test_v7_a_rare_bad_draw_is_allowed_for_though_no_block_shows_an_error():
    """If bad draws got every example wrong at the rate of the limit, missing them all must have a chance below δ′."""
    evaluation, _ = known_risk(draws=600)
    evaluation.sampler.in_blocks = lambda inputs, *_: logits(torch.ones_like(inputs))
    term = term_of(replace(evaluation, at_hand=UNLUCKY["always right"]))
    assert term.empirical == 0
    assert 0.005 < (1 - term.empirical_upper) ** term.monte_carlo.draws <= 0.01


@pytest.mark.parametrize("name", UNLUCKY)
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_an_unlucky_fixed_network_costs_neither_validity_nor_tightness_nor_much_time(name, groups):
    evaluation, risk = known_risk(draws=20_000, groups=groups)
    term = term_of(replace(evaluation, at_hand=UNLUCKY[name]))
    assert risk <= term.empirical_upper <= chernoff_limit(mean=term.empirical, draws=20_000, delta=0.01)
    assert term.empirical == pytest.approx(risk, abs=0.015)
    assert predictions(term) < 1.5 * 20_000


@pytest.mark.parametrize("family", ["gaussian", "laplace"])
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_a_good_fixed_network_saves_most_of_the_predictions(groups, family):
    evaluation, risk = known_risk(draws=100_000, groups=groups, family=family)
    term = term_of(evaluation, "auto")
    assert risk <= term.empirical_upper <= chernoff_limit(mean=term.empirical, draws=100_000, delta=0.01)
    assert predictions(term) < 100_000 / 5


def test_auto_keeps_whole_passes_where_strata_would_not_gain():
    evaluation, _ = known_risk(draws=40_000, scale=100.0)
    assert term_of(evaluation, "auto").monte_carlo.method == "per_example"


def test_auto_is_as_tight_as_the_whole_passes_that_it_replaces():
    term = term_of(known_risk(draws=100, rows=50_000)[0], "auto")
    assert term.monte_carlo.method == "blocks"
    assert term.empirical_upper <= chernoff_limit(mean=term.empirical, draws=50_000, delta=0.01)


@pytest.mark.parametrize("size", [1, 2, 9, RESOLUTION])
def test_a_block_size_is_obeyed(size):
    evaluation, _ = known_risk(draws=100)
    cut = build_estimator(evaluation, certify_config(block_size=size), Stream(0, "test")).strata
    assert len(cut) == size and cut.edges[[0, -1]].tolist() == [0, RESOLUTION] and cut.edges.diff().min() > 0


def test_costly_draws_get_larger_blocks():
    evaluation, config, plans = known_risk(draws=100_000, scale=1.0)[0], certify_config(), []
    for evaluation.sampler.draw_cost in (0, 500):
        plans.append(strata.plan_blocks(evaluation, config, Stream(0, "test")))
    assert len(plans[1].strata) > 2 * len(plans[0].strata) and plans[1].blocks < plans[0].blocks


def test_a_pass_is_not_made_if_there_are_more_rows_than_draws():
    evaluation, risk = known_risk(draws=100, family="laplace")
    evaluation.sampler.at_mean = lambda inputs: pytest.fail("the fixed network was run")
    assert term_of(evaluation).empirical_upper >= risk


def test_the_hold_out_bound_and_the_strata_share_one_pass(train, data, monkeypatch):
    passes, real = [], StochasticNetwork._prior_mean
    monkeypatch.setattr(StochasticNetwork, "_prior_mean", lambda *given: passes.append(1) or real(*given))
    monkeypatch.setattr(StochasticPredictor, "at_mean", lambda *_: pytest.fail("a second network was run"))
    result = train(*data, "certify.method=blocks", "dataset.test_limit=0")
    assert len(passes) == 1 and result["holdout"]
