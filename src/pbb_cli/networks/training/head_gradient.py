"""The risk's gradient, for a network whose last dense layers are not given drawn weights.

Given its inputs, a Gaussian dense layer has Gaussian outputs. Drawing those gives every example weights of its own,
and a far steadier gradient than one draw for the batch (Kingma, Salimans and Welling, 2015). For Laplace weights the
outputs are only nearly Gaussian, which is enough for training.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.data.examples import Examples
from pbb_cli.networks.stochastic.basis import NO_BASIS, Basis, LayerAxes
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.risk_gradient import RiskGradient
from pbb_cli.networks.training.smooth_error import ErrorProbability


class HeadGradient(RiskGradient):
    """The module's layers from `start` on are the head, and the last `len(deviation)` weights are theirs.

    Write their means into `weights` and their standard deviations into `deviation`, both along the axes of `basis`.
    With no `loss`, the last layer's noise is not drawn at all: the loss is the chance of an error under it.
    """

    def __init__(
        self,
        network: Network,
        loss: Callable[[Tensor, Tensor], Tensor] | None,
        arithmetic: Arithmetic,
        *,
        start: int,
    ) -> None:
        module = network.module
        assert isinstance(module, nn.Sequential)
        super().__init__(network, loss or ErrorProbability().to(network.device), arithmetic)
        self._integrates_logits = loss is None
        self._body = network.with_module(module[:start], network.input_shape)
        self._head = list(module._modules.items())[start:]
        self._sizes = dict(list(zip(network.shapes, network.sizes, strict=True))[len(self._body.shapes) :])
        self.basis: Basis = NO_BASIS
        self.deviation_gradient = torch.zeros(network.size - self._body.size, device=network.device)
        self.deviation = self._leaf(torch.ones_like(self.deviation_gradient), self.deviation_gradient)

    def _losses(self, chunk: Examples) -> tuple[Tensor, Tensor]:
        values = self._outputs(self._body, chunk.inputs)
        pieces = self.deviation.square().split(list(self._sizes.values()))
        variances = {
            name: piece.view(self._network.shapes[name])
            for name, piece in zip(self._sizes, pieces, strict=True)
        }
        *hidden, (last_name, last_layer) = self._head
        with self._arithmetic.autocast(values.device), self._kernels:
            for name, layer in hidden:
                values = self._through(name, layer, values, variances)
        # The logits are few, and their differences small, so the last layer stays in float32.
        if self._integrates_logits:
            errors = self._loss(
                *self._moments(last_name, last_layer, values.float(), variances), chunk.labels
            )
            return errors, errors.detach()
        logits = self._through(last_name, last_layer, values.float(), variances)
        return self._judge(logits, chunk.labels)

    def _through(
        self, name: str, layer: nn.Module | None, values: Tensor, variances: dict[str, Tensor]
    ) -> Tensor:
        if not isinstance(layer, nn.Linear):
            return values.relu() if isinstance(layer, nn.ReLU) else values  # dropout is off
        mean, deviation = self._moments(name, layer, values, variances)
        drawn = torch.addcmul(mean, deviation, torch.randn(mean.shape, device=mean.device).to(mean))
        outputs = self._axes(name).outputs
        if outputs is None:
            return drawn
        is_frozen = layer.bias is not None and f"{name}.bias" not in variances
        return outputs.back(drawn) + layer.bias if is_frozen else outputs.back(drawn)

    def _moments(
        self, name: str, layer: nn.Module | None, values: Tensor, variances: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The mean and the deviation of a dense layer's outputs, along its output axes if it has any."""
        assert isinstance(layer, nn.Linear)
        weight, bias, axes = f"{name}.weight", f"{name}.bias", self._axes(name)
        values = axes.inputs.along(values) if axes.inputs else values
        frozen_bias = None if axes.outputs else layer.bias  # it is not turned, so it is added afterwards
        mean = functional.linear(
            values, self._leaves.get(weight, layer.weight), self._leaves.get(bias, frozen_bias)
        )
        if weight in variances:
            variance = functional.linear(values.square(), variances[weight], variances.get(bias))
        else:
            variance = variances.get(bias, torch.zeros_like(mean))
        return mean, (variance + 1e-20).sqrt()

    def _axes(self, name: str) -> LayerAxes:
        return self.basis.layers.get(f"{name}.weight", LayerAxes())
