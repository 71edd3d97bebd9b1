"""The fast kernels give torch's results. oneDNN's path is forced, so that every processor tests it."""

from pathlib import Path

import pytest
import torch
from support import TINY, conv_net, dense_net, read_result, same_tensors, small_model, stored_tensors, succeed
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from pbb_cli.data.examples import Examples
from pbb_cli.losses import cross_entropy
from pbb_cli.networks import kernels, winograd
from pbb_cli.networks.kernels import Arithmetic, PooledDropout
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.training.gradient import RiskGradient
from pbb_cli.runtime import devices, processor
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.store.checkpoints import FolderCheckpoints

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*arguments, **(options or {}))


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def with_gradients(function, tensors):
    """ReLU comes in place, as in our networks."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    outputs = function(*leaves).add_(1000).relu_()
    return [outputs - 1000, *torch.autograd.grad(outputs, leaves, random(*outputs.shape).to(outputs.dtype))]


def assert_agrees_with_float64(function, reference, tensors):
    expected = with_gradients(reference, [tensor.double() for tensor in tensors])
    for found, due in zip(with_gradients(function, tensors), expected, strict=True):
        assert found.dtype == torch.float32 and (found - due).norm() < 2e-5 * due.norm()


@needs_onednn
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("leading", [(130,), (10, 13)])
def test_onednns_dense_layer_is_torchs(monkeypatch, leading, has_bias):
    monkeypatch.setattr(processor, "prefers_onednn", lambda: True)
    tensors = [random(*leading, 200), random(170, 400)[:, ::2], *[random(340)[::2]] * has_bias]
    with Operations() as seen:
        assert_agrees_with_float64(kernels.linear, functional.linear, tensors)
    assert seen.names.count("_linear_pointwise") == 3


@needs_onednn
def test_v5_prediction_through_onednn_is_float32_and_keeps_examples_apart(monkeypatch):
    layers = nn.Sequential(nn.Flatten(), nn.Linear(200, 170), nn.ReLU(), nn.Linear(170, 3))
    model, inputs = small_model(layers, shape=(200,)), random(130, 200)
    inputs[0, 0] = torch.inf
    predictor = StochasticPredictor(model.network, model.posterior)

    def predictions():
        with torch.autocast("cpu"), devices.exact_float32(CPU), Operations() as seen:
            both = [predictor(inputs, Stream(0, "test")), model.network.outputs(model.posterior.mean, inputs)]
        return torch.stack(both), seen.names.count("_linear_pointwise")

    monkeypatch.setattr(processor, "prefers_onednn", lambda: False)
    expected, unused = predictions()
    monkeypatch.setattr(processor, "prefers_onednn", lambda: True)
    found, used = predictions()
    assert (unused, used) == (0, 3) and not found[:, 0].isfinite().any()
    torch.testing.assert_close(found[:, 1:], expected[:, 1:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 3), (4, 4), (5, 7), (8, 8), (3, 13)])
def test_winograds_convolution_is_torchs(monkeypatch, height, width):
    for name, value in {"_FEWEST_CHANNELS": 1, "_FEWEST_IMAGES": 1, "_FILTERS_AT_ONCE": 4}.items():
        monkeypatch.setattr(winograd, name, value)
    images = random(3, 5, height, width).contiguous(memory_format=torch.channels_last)
    options = ((1, 1), (1, 1), (1, 1), 1)
    with Operations() as seen:
        assert_agrees_with_float64(
            lambda *tensors: winograd.conv2d(*tensors, *options),
            lambda *tensors: functional.conv2d(*tensors, *options),
            [images, random(6, 5, 3, 3), random(6)],
        )
    assert seen.names.count("convolution") == 1


@pytest.mark.parametrize("prefers_onednn", [False, True])
def test_winograds_convolution_is_not_used_where_onednns_is_faster(monkeypatch, prefers_onednn):
    monkeypatch.setattr(processor, "prefers_onednn", lambda: prefers_onednn)
    images = random(32, 128, 2, 2).contiguous(memory_format=torch.channels_last)
    with Operations() as seen, kernels.for_training(CPU):
        nn.Conv2d(128, 128, 3, padding=1)(images)
    assert ("convolution" in seen.names) == prefers_onednn


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pooled_dropout_drops_each_value_independently_at_its_rate(layout):
    dropout, ones = PooledDropout(), torch.ones(2, 2, 2, 2).contiguous(memory_format=layout)
    with Stream(0, "test").driving_torch():
        masks = torch.stack([dropout(ones, 0.2).flatten() for _ in range(4000)])
    assert masks.unique().tolist() == [0, 1.25]
    torch.testing.assert_close(masks.mean(0), torch.ones(16), atol=0.03, rtol=0)
    steps_in_pairs = torch.cat([masks[1:], masks[:-1]], dim=1)
    torch.testing.assert_close(steps_in_pairs.T.corrcoef(), torch.eye(32), atol=0.07, rtol=0)
    assert dropout(ones, 0.2, training=False).equal(ones)


def test_a_dropout_mask_does_not_depend_on_those_before_it():
    """A resumed run starts with no pool, and must go on as the interrupted one would have."""
    used, masks = PooledDropout(), []
    used(torch.ones(300_001), 0.5)
    for dropout in (used, PooledDropout()):
        with Stream(0, "test").driving_torch():
            masks.append(dropout(torch.ones(999), 0.5))
    assert masks[0].equal(masks[1])


def test_fast_kernels_change_training_and_resume_to_the_same_bits(pbb, train, data, monkeypatch):
    settings = [*data, "architecture.widths=[400]"]
    fast, plain = train(*settings), train(*settings, "train.kernels=plain")
    assert not same_tensors(stored_tensors(fast, "prior."), stored_tensors(plain, "prior."))
    with monkeypatch.context() as patch:
        patch.setattr(FolderCheckpoints, "save", save_and_interrupt)
        assert pbb("train", *TINY, *settings, "hydra.run.dir=cut").status == 130
    assert " epoch 1/3" not in succeed(pbb, "resume", "cut").err
    assert read_result(Path("cut"))["weights_sha256"] == fast["weights_sha256"]


def save_and_interrupt(checkpoints, stage, state, save=FolderCheckpoints.save):
    save(checkpoints, stage, state)
    raise KeyboardInterrupt


@pytest.mark.parametrize(("in_bfloat16", "tolerance"), [(False, 1e-4), (True, 0.1)])
def test_the_fast_gradient_is_the_plain_one(monkeypatch, in_bfloat16, tolerance):
    monkeypatch.setattr(processor, "prefers_onednn", lambda: False)
    layers = [nn.Conv2d(2, 128, 3, padding=1), nn.Conv2d(128, 128, 3, padding=1), nn.GELU(), nn.Flatten()]
    model = small_model(nn.Sequential(*layers, nn.Linear(512, 3)), shape=(2, 2, 2))
    model.network.chunker.size = 32
    batch, gradients = Examples(random(64, 2, 2, 2), torch.arange(64) % 3), []
    for arithmetic in (Arithmetic(), Arithmetic(in_bfloat16=in_bfloat16, fast_kernels=True)):
        risk = RiskGradient(model.network, cross_entropy, arithmetic)
        for weights in (model.posterior.mean * 2, model.prior.mean):  # nothing may be left from the first
            risk.weights.copy_(weights)
            risk(batch)
        gradients.append(risk.gradient)
    plain, fast = gradients
    assert 0 < (fast - plain).norm() < tolerance * plain.norm()


@pytest.mark.parametrize(("build", "is_pooled"), [(dense_net, True), (conv_net, False)])
def test_a_small_batch_takes_the_fast_dropout_only_in_a_dense_network(build, is_pooled):
    layers = build()
    layers.insert(len(layers) - 1, nn.Dropout(0.5))
    risk = RiskGradient(small_model(layers).network, cross_entropy, Arithmetic(fast_kernels=True))
    layers.train()
    with Operations() as seen:
        risk(Examples(random(4, 1, 6, 6), torch.arange(4) % 3))
    assert ("bernoulli_" not in seen.names) == is_pooled


def test_a_parameter_that_a_step_does_not_use_gets_no_gradient():
    class Sometimes(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.extra = nn.Embedding(2, 3, sparse=True), nn.Linear(1, 3)

        def forward(self, inputs):
            self.zero_grad()  # which must not cut the gradients off
            return self.table(inputs[:, 0].long()) + (self.extra(inputs) if len(inputs) > 2 else 0)

    network = small_model(Sometimes(), shape=(1,)).network
    risk = RiskGradient(network, cross_entropy, Arithmetic())
    for count in (3, 2):
        risk(Examples(torch.ones(count, 1), torch.zeros(count, dtype=torch.int64)))
        gradients = network.unflatten(risk.gradient)
        assert gradients["table.weight"][1].tolist() == pytest.approx([-2 / 3, 1 / 3, 1 / 3])
        assert bool(gradients["extra.weight"].any()) == (count == 3)


def test_a_hand_written_forward_trains_with_torchs_own_kernels():
    class Recomputes(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.output = nn.Linear(6, 600), nn.Linear(600, 3)

        def forward(self, inputs):
            return self.output(checkpoint(functional.dropout, self.first(inputs), use_reentrant=False))

    model, gradients = small_model(Recomputes(), shape=(6,)), []
    for fast in (False, True):
        risk = RiskGradient(model.network, cross_entropy, Arithmetic(fast_kernels=fast))
        risk.weights.copy_(model.prior.mean)
        with Stream(0, "test").driving_torch():
            risk(Examples(random(64, 6), torch.arange(64) % 3))
        gradients.append(risk.gradient)
    assert gradients[0].equal(gradients[1])
