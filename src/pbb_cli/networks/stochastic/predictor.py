"""The stochastic predictor, sampled exactly and as cheaply as its layers allow.

A network is cut into a *trunk*, which needs real draws of its weights, and a *head* of Gaussian dense
layers. Given its input x, a head layer's outputs are independent Gaussians with mean W·x + b and variance
σ_W²·x² + σ_b², so drawing those is exactly a fresh draw of its weights for that example. That fails for a
layer that uses a weight twice, such as a convolution, and for Laplace weights. They stay in the trunk.

If a head layer has axes, that holds for its inputs and outputs as measured along them.
"""

import functools
import threading
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pbb_cli.certify.checks import Frozen
from pbb_cli.errors import ModelError
from pbb_cli.networks import kernels
from pbb_cli.networks.stochastic.basis import Axes, LayerAxes
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.vote import as_logits, ballots
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.runtime.randomness import Stream
from pbb_cli.runtime.threads import in_parallel

# Rough costs, by which Monte Carlo is planned. A GPU makes many predictions in the time that a call takes to launch.
_CALL_ON_CPU, _CALL_ON_GPU = 2, 100  # in predictions
_NOISE_WORK, _SCORING_WORK = 200, 50_000  # for one output, and for one prediction, in multiplications
_WORTH_A_THREAD = 1 << 18  # weights in a draw
_NARROWEST = 32  # a layer with fewer outputs is no faster


@dataclass(frozen=True)
class _DenseLayer:
    weight_mean: Tensor
    bias_mean: Tensor | None
    weight_variance: Tensor
    bias_variance: Tensor | None
    axes: LayerAxes  # the directions that the variances belong to
    is_noisy: bool  # whether the weights, as opposed to the bias, are stochastic

    @functools.cached_property
    def may_underflow(self) -> bool:
        """Whether the variance may round to 0. A noisy bias prevents that, but checking for one would make a GPU
        wait.
        """
        floor = self.bias_variance
        return self.is_noisy and not (floor is not None and floor.is_cpu and floor.min() > 1e-30)

    @property
    def work_on_inputs(self) -> int:
        """The multiplications that find the outputs' means and variances, for one input."""
        outputs, inputs = self.weight_mean.shape
        return 2 * inputs * max(outputs, _NARROWEST) + _work_of_turning(self.axes.inputs)

    @property
    def work_on_noise(self) -> int:
        return _NOISE_WORK * len(self.weight_mean) + _work_of_turning(self.axes.outputs)

    def sample(self, inputs: Tensor, stream: Stream, repeats: int) -> Tensor:
        """Return `repeats` independent outputs for each input, one whole repeat after another."""
        mean = kernels.linear(inputs, self.weight_mean, self.bias_mean)
        along = self.axes.inputs.along(inputs) if self.axes.inputs else inputs
        deviation = kernels.linear(along.square(), self.weight_variance, self.bias_variance).sqrt_()
        # x² overflows long before W·x does, and ReLU would turn a draw of −∞ into a harmless 0 (V5).
        deviation.nan_to_num_(nan=torch.nan, posinf=torch.nan)
        # x² underflows too, which would leave the mean network (V6). That counts as an error.
        if self.may_underflow:
            size = mean.abs().amin(-1, keepdim=True) if self.axes.outputs else mean.abs()
            lost = (deviation < 1e-18) & (size < 1e-9) & inputs.any(-1, keepdim=True)
            deviation.masked_fill_(lost, torch.nan)
        noise = stream.normal(repeats * mean.numel()).view(repeats, *mean.shape)
        if self.axes.outputs:
            return self.axes.outputs.back(noise.mul_(deviation)).add_(mean).flatten(0, 1)
        return torch.addcmul(mean, deviation, noise, out=noise).flatten(0, 1)


def _work_of_turning(axes: Axes | None) -> int:
    return axes.numbers.numel() if axes else 0


def _draw_cost(trunk: Network) -> float:
    """Return about how many predictions cost as much as drawing the trunk's weights and calling it with them."""
    if trunk.size == 0:
        return 0.0
    return trunk.size / trunk.activations + (_CALL_ON_CPU if trunk.device.type == "cpu" else _CALL_ON_GPU)


def head_start(module: nn.Module) -> int | None:
    """Return where a module's head begins, or None unless each weight there is surely used once per example."""
    if type(module) is not nn.Sequential:
        return None
    tied = len(list(module.named_parameters(remove_duplicate=False))) != len(list(module.parameters()))
    altered = any(
        part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part) for part in module.modules()
    )
    if tied or altered or list(module.parameters(recurse=False)):
        return None
    for index in reversed(range(len(module))):
        layer = module[index]
        if type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
            return index + 1 if any(type(later) is nn.Linear for later in module[index + 1 :]) else None
        if type(layer) not in (nn.Linear, nn.ReLU, nn.Dropout):
            break
    return None


def ensemble_logits(
    network: Network, distribution: WeightDistribution, inputs: Tensor, stream: Stream, draws: int
) -> Tensor:
    """Return the logarithm of several draws' summed probabilities."""
    each = (network.outputs(distribution.sample(stream)[0], inputs).log_softmax(-1) for _ in range(draws))
    return functools.reduce(torch.logaddexp, each)


def majority_logits(
    network: Network, distribution: WeightDistribution, inputs: Tensor, stream: Stream, draws: int
) -> Tensor:
    """Return the logarithm of each class's votes among several draws."""
    each = (ballots(network.outputs(distribution.sample(stream)[0], inputs)) for _ in range(draws))
    return as_logits(functools.reduce(torch.add, each))


def one_draw_of(network: Network, distribution: WeightDistribution) -> Frozen:
    """Return the network under one fixed draw, for the checks, which must see the same weights every time."""
    weights = functools.cache(lambda: distribution.sample(Stream(0, "probe", network.device))[0])
    return Frozen(network.module, lambda inputs: network.outputs(weights(), inputs))


class StochasticPredictor:
    """Every output that it returns is distributed as the network's, under a draw from `distribution`."""

    def __init__(self, network: Network, distribution: WeightDistribution) -> None:
        network.module.eval()  # no dropout and no batch statistics (V5)
        self.network = network
        self.distribution = distribution
        self.trunk = network
        self._head: list[_DenseLayer | nn.ReLU] = []
        start = head_start(network.module) if distribution.family.SUMS_ARE_GAUSSIAN else None
        if start is not None:
            assert isinstance(network.module, nn.Sequential)
            self.trunk = network.with_module(network.module[:start], network.input_shape)
            self._head = self._head_layers(network.module[start:])
        self.draw_cost = _draw_cost(self.trunk)
        self._can_vectorise = not self.trunk.is_recurrent  # vmap has no rule for an LSTM or a GRU
        self._trunk_distribution = distribution.first(self.trunk.size)
        # Noise is drawn in units whose size depends on the network and the kind of device, not on free memory.
        self._unit = 1 << (22 if network.device.type == "cpu" else 26)
        dense = [layer for layer in self._head if isinstance(layer, _DenseLayer)]
        self.examples_per_unit = max(
            1, self._unit // max([4096, *(each.weight_mean.shape[1] for each in dense)])
        )
        work = _SCORING_WORK + sum(layer.work_on_inputs + layer.work_on_noise for layer in dense)
        self.shared_by_repeats = 0.0 if self.trunk.size else dense[0].work_on_inputs / work

    def _head_layers(self, head: nn.Module) -> list[_DenseLayer | nn.ReLU]:
        frozen = dict(head.named_buffers(remove_duplicate=False))
        mean = frozen | self.network.unflatten(self.distribution.mean)
        variance = {name: torch.zeros_like(value) for name, value in frozen.items()}
        variance |= self.network.unflatten(self.distribution.scale.square())
        layers: list[_DenseLayer | nn.ReLU] = []
        for name, layer in head._modules.items():  # named_children() would skip a ReLU that is used twice
            weight, bias = f"{name}.weight", f"{name}.bias"
            if isinstance(layer, nn.Linear):
                layers.append(
                    _DenseLayer(
                        mean[weight],
                        mean.get(bias),
                        variance[weight],
                        variance.get(bias),
                        self.distribution.basis.layers.get(weight, LayerAxes()),
                        weight not in frozen,
                    )
                )
            elif isinstance(layer, nn.ReLU):
                layers.append(layer)
        return layers

    def numbers(self) -> list[Tensor]:
        weights = self.distribution
        return [weights.mean, weights.scale, *weights.basis.numbers(), *self.network.fixed_tensors().values()]

    def __call__(self, inputs: Tensor, stream: Stream) -> Tensor:
        return torch.cat(
            [self.under_own_draws(unit, stream)[0] for unit in inputs.split(self.examples_per_unit)]
        )

    def at_mean(self, inputs: Tensor) -> Tensor:
        return self.network.outputs(self.distribution.mean, inputs)

    def under_one_draw(self, inputs: Tensor, stream: Stream) -> Tensor:
        return self.network.outputs(self.distribution.sample(stream)[0], inputs)

    def under_own_draws(self, inputs: Tensor, stream: Stream, repeats: int = 1) -> Tensor:
        """Return logits of shape repeats × examples × classes, each under its own independent draw."""
        if self.trunk.size == 0:  # the first layer's mean and variance then serve every repeat
            logits = self._through_head(self.trunk.call({}, inputs), stream, repeats)
        else:
            groups = torch.cat([inputs] * repeats).split(max(1, self._unit // self.trunk.size))
            logits = self._through_head(torch.cat([self._own_trunks(x, stream) for x in groups]), stream)
        return logits.view(repeats, len(inputs), -1)

    def in_blocks(self, inputs: Tensor, stream: Stream, block_size: int) -> Tensor:
        """Return logits for each input. Blocks are independent; within one, the examples share a draw of the trunk."""
        if self.trunk.size == 0:
            return self.under_own_draws(inputs, stream)[0]
        blocks, one_at_a_time = inputs.split(block_size), threading.Lock()
        first = self.trunk.outputs(self._trunk_distribution.sample(stream)[0], blocks[0])
        # Filled in place. A list of small results would pin the memory of the draws between them.
        features = first.new_empty((len(inputs), *first.shape[1:]))
        places, others = features.split(block_size), range(1, len(blocks))
        places[0].copy_(first)

        def fill(index: int, noise: Stream) -> None:
            weights = self._trunk_distribution.sample(noise)[0]
            with one_at_a_time, torch.no_grad():  # the module holds the weights while it is called
                places[index].copy_(self.trunk.outputs(weights, blocks[index]))

        # A stream makes its words on one core. Where the draws are most of the work, several are made side by side.
        is_costly = self.trunk.size >= _WORTH_A_THREAD and self.draw_cost > 2 * block_size
        if is_costly and self.trunk.device.type == "cpu":
            in_parallel(lambda job: fill(*job), [(index, stream.branch()) for index in others])
        else:
            for index in others:
                fill(index, stream)
        return self._through_head(features, stream)

    def _own_trunks(self, inputs: Tensor, stream: Stream) -> Tensor:
        weights = self._trunk_distribution.sample(stream, len(inputs))
        if self._can_vectorise and len(inputs) > 1:
            try:
                return self._vectorised(weights, inputs)
            except ModelError:
                # vmap cannot follow `.item()` or a branch on a value. A real fault recurs below.
                self._can_vectorise = False
        return torch.cat(
            [self.trunk.outputs(own, row[None]) for own, row in zip(weights, inputs, strict=True)]
        )

    def _vectorised(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Run each input under its own weights, by vmap's grouped convolutions and batched matrix products."""
        parameters = {name: view.contiguous() for name, view in self.trunk.unflatten(weights).items()}
        call = torch.vmap(self.trunk.call)

        def work(chunks: list[slice]) -> Tensor:
            parts = [call({k: v[rows] for k, v in parameters.items()}, inputs[rows, None]) for rows in chunks]
            return torch.cat(parts)[:, 0]

        with warnings.catch_warnings():  # where vmap has no rule it loops, and asks the user to tell torch
            warnings.filterwarnings("ignore", "There is a performance drop")
            return self.trunk.chunker.run(len(inputs), work)

    def _through_head(self, values: Tensor, stream: Stream, repeats: int = 1) -> Tensor:
        for layer in self._head:
            if isinstance(layer, _DenseLayer):
                values, repeats = layer.sample(values, stream, repeats), 1
            else:
                values = values.relu_()
        return values
