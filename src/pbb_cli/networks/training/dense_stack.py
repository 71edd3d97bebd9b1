"""A network of dense layers alone, with its backward pass written out.

Its step is so short that autograd's and autocast's work for each layer is a twentieth of it.
"""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pbb_cli.networks.kernels import dense
from pbb_cli.networks.kernels.dropout import PooledDropout
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import head_start


@dataclass(frozen=True)
class DenseStack:
    start: nn.Module  # the layers before the first dense one, which have no parameters
    dropouts: list[nn.Module]  # one after each ReLU
    drop: PooledDropout

    @classmethod
    def of(cls, network: Network) -> "DenseStack | None":
        """None for any other network, for one with a frozen layer, and off the CPU."""
        module, first = network.module, head_start(network.module)
        if first is None or network.device.type != "cpu":
            return None
        assert isinstance(module, nn.Sequential)
        names, layers = list(module._modules)[first:], list(module)[first:]
        if not re.fullmatch("(LinearReLUDropout)+Linear", "".join(type(layer).__name__ for layer in layers)):
            return None
        if list(network.shapes) != [f"{name}.{part}" for name in names[::3] for part in ("weight", "bias")]:
            return None
        return cls(start=module[:first], dropouts=layers[2::3], drop=PooledDropout())

    def logits(self, parameters: list[Tensor], inputs: Tensor, dtype: torch.dtype) -> Tensor:
        """`parameters` are each layer's weight and bias in turn, and the products are in `dtype`."""
        rates = [layer.p if layer.training else 0.0 for layer in self.dropouts]
        return _Layers.apply(self.start(inputs).to(dtype), rates, self.drop, *parameters)


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: Tensor, rates: list[float], drop: PooledDropout, *parameters: Tensor
    ) -> Tensor:
        rounded = [parameter.to(values.dtype) for parameter in parameters]
        weights, biases, inputs = rounded[::2], rounded[1::2], [values]
        for weight, bias, rate in zip(weights, biases, rates, strict=False):
            inputs.append(drop(dense.product(inputs[-1], weight, bias).relu_(), rate))
        context.save_for_backward(*weights, *inputs)
        context.rates = rates
        return dense.product(inputs[-1], weights[-1], biases[-1]).float()

    @staticmethod
    def backward(context: Any, by_logits: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = context.saved_tensors, len(context.rates) + 1
        weights, inputs = saved[:count], saved[count:]
        by_outputs, by_parameters = by_logits.to(inputs[0].dtype), []
        for layer in reversed(range(count)):
            by_parameters += [by_outputs.sum(0), dense.product(by_outputs.T, inputs[layer].T)]
            if layer:
                # An input is 0 wherever ReLU or dropout cut it, so one mask serves for both.
                by_inputs = dense.product(by_outputs, weights[layer].T)
                by_outputs = torch.ops.aten.threshold_backward(by_inputs, inputs[layer], 0)
                if 0 < (rate := context.rates[layer - 1]) < 1:
                    by_outputs.mul_(by_outputs.new_tensor(1 / (1 - rate)))  # rounded as the mask is
        return None, None, None, *reversed(by_parameters)
