import math

import pytest
import torch
from support import FAMILIES, conv_net, small_model
from torch import distributions, nn

from pbb_cli import components
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import WeightDistribution, kl_divergence
from pbb_cli.networks.training.initialise import initial_weights
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings.schema import ArchitectureConfig


def build(name, widths, shape=(3, 32, 32)):
    return components.load("architecture", name).build(
        ArchitectureConfig(name=name, widths=widths), shape, 10, 0.2
    )


@pytest.mark.parametrize(
    ("family", "law"), [("gaussian", distributions.Normal), ("laplace", distributions.Laplace)]
)
def test_v3_v6_the_kl_is_torchs_sum_over_every_parameter_of_cnn9(family, law):
    module = build("cnn9", (8, 8))  # it has more weights than are summed at once
    model = small_model(module, family, sigma=0.03, shape=(3, 32, 32))
    stored, expected = model.tensors(), 0.0
    for name, parameter in module.named_parameters():
        q, p = (
            law(*(stored[f"{who}.{what}.{name}"].double() for what in ("mean", "scale")))
            for who in ("posterior", "prior")
        )
        assert q.batch_shape == parameter.shape
        expected += float(distributions.kl_divergence(q, p).sum())
    assert kl_divergence(model.posterior, model.prior) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scale", [0.0, -1.0, math.inf, math.nan])
def test_a_scale_that_is_not_positive_and_finite_makes_the_kl_infinite(family, scale):
    family = components.load("distribution", family)
    prior = WeightDistribution(family, torch.zeros(2), torch.ones(2))
    assert kl_divergence(prior, prior) == 0
    assert (
        kl_divergence(WeightDistribution(family, torch.zeros(2), torch.tensor([1, scale])), prior) == math.inf
    )


def test_flat_weights_compute_what_the_module_does():
    module, inputs = conv_net().eval(), torch.randn(7, 1, 6, 6)
    expected = module(inputs)
    network = Network(module, (1, 6, 6), CPU)
    weights = network.flatten({name: value.detach().clone() for name, value in module.named_parameters()})
    for parameter in module.parameters():
        parameter.data.fill_(math.nan)
    network.chunker.size = 3
    torch.testing.assert_close(network.outputs(weights, inputs), expected)


@pytest.mark.parametrize(
    ("name", "widths", "shape", "layers", "size"),
    [
        ("fcn", (600, 600, 600), (1, 28, 28), 4, 1_198_210),
        ("cnn4", (128,), (1, 28, 28), 4, 1_199_882),
        ("cnn9", (1024, 512), (3, 32, 32), 9, 5_851_338),
        ("cnn13", (1024, 512), (3, 32, 32), 13, 10_244_042),
        ("cnn15", (1024, 512), (3, 32, 32), 15, 13_193_930),
    ],
)
def test_architectures_have_their_published_sizes(name, widths, shape, layers, size):
    module = build(name, widths, shape)
    assert sum(isinstance(layer, nn.Linear | nn.Conv2d) for layer in module) == layers
    assert sum(parameter.numel() for parameter in module.parameters()) == size
    assert build(name, (4,), (2, 17, 35))(torch.zeros(1, 2, 17, 35)).shape == (1, 10)


def test_the_random_prior_is_a_normal_cut_at_two_deviations():
    network = Network(nn.Linear(400, 500), (400,), CPU)
    start = network.unflatten(initial_weights(network, 0))
    assert 1.99 < 20 * start["weight"].abs().max() <= 2.00001
    assert 20 * start["weight"].std() == pytest.approx(0.8796, abs=0.005)
    assert not start["bias"].any()
