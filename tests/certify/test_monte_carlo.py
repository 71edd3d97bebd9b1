import math

import pytest
import torch
from scipy import stats
from support import (
    FAMILIES,
    METHODS,
    agreeable_examples,
    certify_config,
    conv_net,
    dense_net,
    sampled,
    small_model,
)
from torch import nn

from pbb_cli import components
from pbb_cli.bounds.certificate import empirical_upper
from pbb_cli.bounds.monte_carlo import chernoff_limit
from pbb_cli.certify import monte_carlo
from pbb_cli.data.examples import BoundSet
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.runtime.monitor import Checkpoints, Monitor, State
from pbb_cli.runtime.randomness import CPU, Stream


def estimate(predictor, bound_set, config, seed=0, monitor=None):
    evaluation, stream = sampled(predictor, bound_set, config), Stream(seed, "test")
    return list(monte_carlo.estimate_risks(evaluation, config, stream, monitor or Monitor())[0].values())


def predictor_and_examples(build=dense_net, family="gaussian", count=50):
    model = small_model(build(), family)
    return StochasticPredictor(model.network, model.posterior), agreeable_examples(model, count)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("build", [dense_net, conv_net])
def test_the_three_methods_agree_within_their_errors(build, family):
    predictor, examples = predictor_and_examples(build, family)
    draws = {"per_example": 40_000, "blocks": 20_000, "full": 2000}
    found = [estimate(predictor, examples, certify_config(method, draws[method])) for method in METHODS]
    for of_one_loss in zip(*found, strict=True):
        exact, *others = of_one_loss
        slack = empirical_upper(exact.empirical, exact.monte_carlo) - exact.empirical
        assert 0.01 < exact.empirical < 0.6
        for other in others:
            assert (
                abs(other.empirical - exact.empirical)
                < slack + empirical_upper(other.empirical, other.monte_carlo) - other.empirical
            )


def threshold_problem(family):
    """Logit 1 is w·x with w centred on 1, and every label is 1. One bad draw of w spoils all examples."""
    module = nn.Sequential(nn.Flatten(), nn.Linear(1, 2, bias=False))
    weights = WeightDistribution(
        components.load("distribution", family), torch.tensor([0.0, 1.0]), torch.tensor([1e-8, 1.2])
    )
    inputs = torch.tensor([1.0] * 18 + [-1.0] * 2)[:, None]
    flipped = (stats.norm if family == "gaussian" else stats.laplace).cdf(-1 / 1.2)
    risk = 0.9 * flipped + 0.1 * (1 - flipped)
    return (
        StochasticPredictor(Network(module, (1,), CPU), weights),
        BoundSet(inputs, torch.ones(20).long()),
        risk,
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", METHODS)
def test_v7_each_limit_covers_a_known_risk_as_often_as_its_delta_says(method, family):
    predictor, examples, risk = threshold_problem(family)
    draws, trials = {"per_example": 200, "blocks": 50, "full": 40}[method], 120
    config = certify_config(method, draws, delta_mc=0.1, block_size=10)
    found = [estimate(predictor, examples, config, seed)[0] for seed in range(trials)]
    assert sum(empirical_upper(it.empirical, it.monte_carlo) < risk for it in found) <= 0.1 * trials
    assert sum(it.empirical for it in found) / trials == pytest.approx(risk, abs=0.02)


@pytest.mark.parametrize(("count", "draws"), [(8, 20_001), (1500, 1), (333, 7000), (50, 2000)])
def test_v4_v7_per_example_makes_whole_passes_and_counts_what_it_drew(count, draws):
    predictor, examples = predictor_and_examples(count=count)
    examples.inputs[:, 0, 0, 0] = torch.arange(count)
    seen, real = torch.zeros(count), predictor.under_own_draws

    def spy(inputs, stream, repeats):
        seen[inputs[:, 0, 0, 0].long()] += repeats
        return real(inputs, stream, repeats)

    predictor.under_own_draws = spy
    found, _ = estimate(predictor, examples, certify_config("per_example", draws))
    assert seen.tolist() == [math.ceil(draws / count)] * count
    assert found.monte_carlo.draws == seen.sum()


def test_v7_a_block_counts_once_and_blocks_reach_the_slack_asked_for(monkeypatch):
    predictor, examples = predictor_and_examples(conv_net, "laplace")
    drawn, real = [], WeightDistribution.sample
    monkeypatch.setattr(WeightDistribution, "sample", lambda *given: drawn.append(1) or real(*given))
    for found in estimate(predictor, examples, certify_config("blocks", 5000, block_size=7)):
        assert found.monte_carlo.draws == found.monte_carlo.histogram.draws == len(drawn) - 16  # the pilot's
        target = chernoff_limit(mean=found.empirical, draws=5000, delta=0.01)
        assert found.empirical < empirical_upper(found.empirical, found.monte_carlo) <= target


def test_v8_blocks_round_each_term_so_as_to_keep_its_expectation():
    predictor, examples = predictor_and_examples()
    predictor.in_blocks = lambda inputs, *_: torch.tensor([8.0, 0, 0]).expand(len(inputs), 3)
    examples.labels.zero_()
    zero_one, cross_entropy = estimate(predictor, examples, certify_config("blocks", 5000, block_size=4))
    assert zero_one.empirical == 0
    assert cross_entropy.monte_carlo.histogram.levels == (0, 1)
    assert cross_entropy.empirical == pytest.approx(math.log1p(2 * math.exp(-8)) / math.log(1e5), rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_an_estimate_resumed_from_any_checkpoint_is_the_same(method, monkeypatch):
    class Remembering(Checkpoints):
        def __init__(self, start=None):
            self.start, self.states = start, []

        def load(self, stage):
            return self.start

        def save(self, stage, state):
            self.states.append(State({"tally": state.tensors["tally"].clone()}, state.values))

    monkeypatch.setattr(monte_carlo, "CHECKPOINT_SECONDS", 0)
    predictor, examples = predictor_and_examples()
    config, whole = certify_config(method, 6 if method == "full" else 5000), Remembering()
    expected = estimate(predictor, examples, config, monitor=Monitor(checkpoints=whole))
    for skipped in range(1, len(whole.states)):
        rest = Remembering(whole.states[skipped])
        assert estimate(predictor, examples, config, monitor=Monitor(checkpoints=rest)) == expected
        assert len(rest.states) == len(whole.states) - skipped
    assert len(whole.states) > 3
    predictor.distribution.mean.neg_()  # a tally must not outlive its weights
    stale = Monitor(checkpoints=Remembering(whole.states[-1]))
    assert estimate(predictor, examples, config, monitor=stale) == estimate(predictor, examples, config)


@pytest.mark.parametrize("method", METHODS)
def test_the_chunk_size_does_not_change_the_noise(method):
    predictor, examples = predictor_and_examples(conv_net)
    config = certify_config(method, 20 if method == "full" else 500)
    before = estimate(predictor, examples, config)
    predictor.network.chunker.size = predictor.trunk.chunker.size = 3
    after = estimate(predictor, examples, config)
    assert [it.empirical for it in after] == pytest.approx([it.empirical for it in before], abs=1e-5)


def test_auto_takes_whole_passes_only_where_draws_are_free_and_few():
    cases = [(dense_net, "gaussian"), (dense_net, "laplace"), (conv_net, "gaussian")]
    found = [estimate(*predictor_and_examples(*case), certify_config("auto", 500))[0] for case in cases]
    assert [each.monte_carlo.method for each in found] == ["per_example", "blocks", "blocks"]


def test_blocks_that_give_up_say_so(caplog, monkeypatch):
    model = small_model(dense_net())
    predictor, examples = StochasticPredictor(model.network, model.posterior), agreeable_examples(model, 50)
    estimate(predictor, examples, certify_config("blocks", 100, block_size=1))
    assert "gave up" not in caplog.text
    monkeypatch.setattr(monte_carlo, "BETS", (1e-6,) * len(monte_carlo.BETS))
    estimate(predictor, examples, certify_config("blocks", 100, block_size=1))
    assert "larger certify.block_size" in caplog.text


@pytest.mark.parametrize("family", FAMILIES)
def test_v7_draws_that_are_made_side_by_side_are_independent_on_any_number_of_threads(monkeypatch, family):
    monkeypatch.setattr("pbb_cli.networks.stochastic.predictor._WORTH_A_THREAD", 1)
    model = small_model(nn.Sequential(nn.Conv2d(1, 3, 6), nn.Flatten()), family)
    predictor, inputs, found = StochasticPredictor(model.network, model.posterior), torch.ones(1, 1, 6, 6), []
    predictor.draw_cost = 1000
    for threads in ("1", "4"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(predictor.in_blocks(inputs.expand(2000, 1, 6, 6), Stream(0, "test"), 2)[:, 0])
    assert torch.equal(*found) and torch.equal(found[0][::2], found[0][1::2])
    one_by_one = [float(predictor.under_one_draw(inputs, Stream(seed, "test"))[0, 0]) for seed in range(1000)]
    assert len(found[0].unique()) > 990 and stats.ks_2samp(found[0][::2], one_by_one).pvalue > 0.001
