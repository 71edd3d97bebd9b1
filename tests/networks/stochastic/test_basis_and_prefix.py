from dataclasses import replace

import pytest
import torch
from support import agreeable_examples, context_for, conv_net, dense_net, small_model
from torch import distributions, nn

from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.recursive import EXCESS_INDICATORS, PredictorPair
from pbb_cli.networks.stochastic.basis import Basis, ExplicitAxes, LayerAxes
from pbb_cli.networks.stochastic.network import Network, freeze_others, stochastic_names
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.prefix import FrozenPrefix
from pbb_cli.networks.stochastic.weights import WeightDistribution, kl_divergence
from pbb_cli.runtime.randomness import CPU, Stream


def basis_of(model, axes):
    return Basis.of(model.network, {"1.weight": LayerAxes(ExplicitAxes(axes))})


def correlated_model():
    """Its axes are far from orthonormal, so that nothing can pass by assuming that they are."""
    model = small_model(nn.Sequential(nn.Flatten(), nn.Linear(4, 3)), shape=(4,), sigma=0.5)
    axes = torch.randn(4, 4, generator=torch.Generator().manual_seed(2))
    posterior = replace(model.posterior, basis=basis_of(model, axes))
    covariances = axes @ torch.diag_embed(posterior.scale[:12].view(3, 4).square()) @ axes.T
    return replace(model, posterior=posterior), torch.block_diag(
        *covariances, posterior.scale[12:].square().diag()
    )


def test_v6_the_kl_with_a_basis_is_that_of_the_full_covariance():
    model, covariance = correlated_model()
    prior = replace(model.prior, scale=torch.linspace(0.3, 0.9, 15))
    expected = distributions.kl_divergence(
        distributions.MultivariateNormal(model.posterior.mean.double(), covariance.double()),
        distributions.MultivariateNormal(prior.mean.double(), prior.scale.double().square().diag()),
    )
    assert kl_divergence(model.posterior, prior) == pytest.approx(float(expected), rel=1e-4)
    assert kl_divergence(replace(model.posterior, basis=basis_of(model, torch.ones(4, 4))), prior) == float(
        "inf"
    )


def test_v6_weights_and_activations_are_drawn_from_that_covariance():
    (model, covariance), stream = correlated_model(), Stream(0, "test")
    weights = model.posterior.sample(stream, 100_000)
    torch.testing.assert_close(weights.T.cov(), covariance, atol=0.03, rtol=0.03)
    x = torch.tensor([1.0, -2.0, 0.5, 3.0])
    real = weights[:, :12].view(-1, 3, 4) @ x + weights[:, 12:]
    fast = StochasticPredictor(model.network, model.posterior).under_own_draws(x[None], stream, 100_000)[:, 0]
    torch.testing.assert_close(fast.std(0), real.std(0), atol=0, rtol=0.02)
    torch.testing.assert_close(fast.mean(0), real.mean(0), atol=0.08, rtol=0)


@pytest.mark.parametrize("patterns", [["8"], ["6", "8.bias"], ["2.weight", "8"], ["*.bias"]])
def test_v3_freezing_keeps_the_function_and_moves_weights_into_the_fixed_tensors(patterns):
    model = small_model(conv_net())
    examples = agreeable_examples(model, 20)
    expected = model.network.outputs(model.prior.mean, examples.inputs)
    network, mean = freeze_others(model.network, model.prior.mean, stochastic_names(model.network, patterns))
    assert network.size + sum(t.numel() for t in network.fixed_tensors().values()) == model.network.size
    prefix = FrozenPrefix(network, context_for())
    assert (prefix.tail is not network) == (patterns[0] in "68")
    features = prefix.features(examples).inputs
    predictor = StochasticPredictor(prefix.tail, WeightDistribution.around(mean, model.prior.family, 1e-8))
    torch.testing.assert_close(prefix.tail.outputs(mean, features), expected)
    torch.testing.assert_close(predictor.under_own_draws(features, Stream(0, "test"))[0], expected)


@pytest.mark.parametrize("centre", [0.0, 1.0])
def test_v6_noise_that_underflows_counts_as_an_error_and_an_input_of_zero_does_not(centre):
    network = Network(nn.Sequential(nn.Flatten(), nn.Linear(1, 2, bias=False)), (1,), CPU)
    weights = WeightDistribution.around(
        torch.tensor([centre, 0.0]), small_model(dense_net()).prior.family, 10.0
    )
    logits = StochasticPredictor(network, weights).under_own_draws(
        torch.tensor([[1e-24], [0.0]]), Stream(0, "test")
    )
    assert ZERO_ONE(logits, torch.tensor([0, 0])).tolist() == [[True, False]]


def test_tied_weights_are_frozen_together():
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    second.weight = first.weight
    network = Network(nn.Sequential(first, second), (3,), CPU)
    smaller, _ = freeze_others(network, torch.arange(15.0), ["1.bias"])
    assert list(smaller.shapes) == ["1.bias"] and first.weight is second.weight


def test_v6_kept_features_do_not_outlive_the_tensors_that_made_them():
    model = small_model(conv_net())
    examples = agreeable_examples(model, 5)
    network, _ = freeze_others(model.network, model.prior.mean, ["8.weight"])
    prefix = FrozenPrefix(network, context_for())
    before = prefix.features(examples).inputs
    assert prefix.features(examples).inputs is before
    network.module[6].bias += 1
    assert not torch.equal(prefix.features(examples).inputs, before)


def test_v7_a_pair_draws_its_two_networks_independently():
    model = small_model(dense_net(), sigma=0.5)
    examples, stream = agreeable_examples(model, 1), Stream(0, "test")
    current, previous = (StochasticPredictor(model.network, each) for each in (model.posterior, model.prior))
    now, before = (
        ZERO_ONE(p.under_own_draws(examples.inputs, stream, 40_000), examples.labels).double().mean()
        for p in (current, previous)
    )
    pair = PredictorPair(current, previous)
    outputs = pair.under_own_draws(examples.inputs, stream, 40_000)
    found = torch.stack([indicator(outputs, examples.labels).mean() for indicator in EXCESS_INDICATORS])
    assert 0.1 < now < 0.9
    torch.testing.assert_close(
        found, torch.stack([1 - (1 - now) * before, now, now * (1 - before)]), atol=0.015, rtol=0
    )
