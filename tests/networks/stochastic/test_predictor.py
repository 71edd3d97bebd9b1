import pytest
import torch
from scipy import stats
from support import FAMILIES, conv_net, dense_net, small_model
from torch import nn

from pbb_cli.networks.stochastic.predictor import StochasticPredictor, head_start
from pbb_cli.runtime.randomness import Stream


def twice_relu():
    relu = nn.ReLU()
    return nn.Sequential(
        nn.Flatten(), nn.Linear(36, 4), relu, nn.Linear(4, 4, bias=False), relu, nn.Linear(4, 3)
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("build", [dense_net, conv_net, twice_relu])
def test_v6_fast_sampling_has_the_law_of_real_weights(build, family):
    model, stream = small_model(build(), family, sigma=0.5), Stream(0, "test")
    predictor, network = StochasticPredictor(model.network, model.posterior), model.network
    one = 0.5 * torch.ones(1, 1, 6, 6)  # a flat image shows up any noise that is not shared across positions
    with torch.no_grad():
        draws = network.unflatten(model.posterior.sample(stream, 2000))
        real = torch.vmap(lambda weights: torch.func.functional_call(network.module, weights, one))(draws)[
            :, 0
        ]
        own = predictor.under_own_draws(one.expand(100, -1, -1, -1), stream, repeats=50).flatten(0, 1)
        blocks = predictor.in_blocks(one.expand(2000, -1, -1, -1), stream, block_size=2)[::2]
    for fast in (own, blocks):
        assert stats.ks_2samp(real[:, 0] - real[:, 1], fast[:, 0] - fast[:, 1]).pvalue > 0.001


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("build", [dense_net, conv_net])
def test_v7_each_example_and_each_repeat_has_its_own_draw(build, family):
    model = small_model(build(), family)
    predictor = StochasticPredictor(model.network, model.posterior)
    logits = predictor.under_own_draws(torch.ones(60, 1, 6, 6), Stream(0, "test"), repeats=60)[..., 0]
    for axis in (0, 1):  # noise shared along an axis would not average out along it
        assert 60 * logits.mean(axis).var() / logits.var() < 1.6


def test_only_layers_used_once_per_example_are_sampled_in_activation_space():
    class Twice(nn.Linear):
        def forward(self, inputs):
            return super().forward(super().forward(inputs))

    shared, hooked = nn.Linear(4, 4), nn.Linear(4, 4)
    hooked.register_forward_hook(lambda *_: None)
    assert head_start(dense_net()) == 1
    assert head_start(conv_net()) == 6
    for layers in (
        [nn.Flatten(), shared, shared],
        [nn.Flatten(), Twice(4, 4)],
        [nn.Flatten(), hooked],
        [nn.Flatten(2), nn.Linear(4, 4)],
        [nn.Linear(4, 4)],  # its input might be a sequence
        [nn.Flatten(), nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4)],
    ):
        assert head_start(nn.Sequential(*layers)) is None
    assert head_start(nn.MultiheadAttention(4, 1)) is None
