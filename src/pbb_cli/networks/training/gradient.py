"""A batch's mean loss, and its gradient with respect to a network's flat weights."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import cast

import torch
from torch import Tensor, nn

from pbb_cli.data.examples import Examples
from pbb_cli.networks import kernels
from pbb_cli.networks.kernels import Arithmetic
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import head_start

LossFunction = Callable[..., Tensor]
Slopes = Callable[[Tensor], Tensor]  # from a batch's losses to a function's derivative by each


def _has_only_dense_layers(module: nn.Module) -> bool:
    start = head_start(module)
    return start is not None and not list(cast(nn.Sequential, module)[:start].parameters())


class RiskGradient:
    """Write `weights`, call it on a batch, and read `gradient`. Both tensors keep their addresses."""

    def __init__(self, network: Network, loss: LossFunction, arithmetic: Arithmetic) -> None:
        self._network = network
        self._loss = loss
        self._arithmetic = arithmetic
        # A hand-written forward may do what these kernels cannot, such as run a layer again for its gradient.
        self._is_fast = arithmetic.fast_kernels and network.is_layer_stack
        self._kernels = kernels.for_training(network.device) if self._is_fast else nullcontext()
        # Dropout is much of a dense network's step at any size, so it takes the fast kernels even for a small batch.
        self._is_dense = _has_only_dense_layers(network.module)
        self.weights = torch.zeros(network.size, device=network.device)
        self.gradient = torch.zeros_like(self.weights)
        views, gradients = network.unflatten(self.weights), network.unflatten(self.gradient)
        self._leaves = {name: view.detach().requires_grad_() for name, view in views.items()}
        # Each of autograd's leaves, with the tensor that its gradient is added to in place.
        self._totals = [(leaf, gradients[name]) for name, leaf in self._leaves.items()]

    def __call__(self, batch: Examples, slopes: Slopes | None = None) -> tuple[Tensor, Tensor]:
        """Return the batch's mean loss and error rate, and write the loss's gradient.

        With `slopes`, it is the gradient of another function of the losses. That needs the batch in one piece.
        """

        def work(chunks: list[slice]) -> Tensor:
            for _, total in self._totals:
                total.zero_()
            parts = [self._accumulate(batch.take(rows), len(batch), slopes) for rows in chunks]
            return parts[0] if len(parts) == 1 else torch.stack(parts).sum(0)

        chunker = self._network.training_chunker(fast=self._is_fast)
        load = self._network.load_of(batch.inputs)
        risk, error = work([slice(None)]) if slopes else chunker.run(len(batch), work, load)
        return risk, error

    def _outputs(self, network: Network, inputs: Tensor) -> Tensor:
        """Return the outputs of `network`, which is the whole network or its first layers."""
        with self._arithmetic.autocast(network.device):
            leaves = {name: self._leaves[name] for name in network.shapes}
            return network.call(leaves, inputs, self._kernels, at_any_size=self._is_dense).float()

    def _losses(self, chunk: Examples) -> tuple[Tensor, Tensor]:
        """Return the loss and the error of each example."""
        return self._judge(self._outputs(self._network, chunk.inputs), chunk.labels)

    def _judge(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `_losses` does, from the outputs. A numeric target has no error rate, so its loss stands in."""
        losses = self._loss(outputs, labels)
        return losses, losses.detach() if labels.is_floating_point() else outputs.argmax(-1) != labels

    def _accumulate(self, chunk: Examples, batch_size: int, slopes: Slopes | None) -> Tensor:
        losses, errors = self._losses(chunk)
        losses = losses if chunk.weights is None else losses * chunk.weights
        risk = losses.sum() / batch_size
        minimised = losses @ slopes(losses.detach()) if slopes else risk
        for leaf, total in self._totals:  # after the forward pass, in which a supplied module may clear them
            leaf.grad = total
        with self._network.differentiating():
            minimised.backward()
        return torch.stack([risk.detach(), errors.sum() / batch_size])
