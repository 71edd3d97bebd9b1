"""The 0-1 loss as a smooth function of the output layer (Clerico, Deligiannidis and Doucet, 2022).

Given its inputs, a Gaussian output layer has independent Gaussian logits. The chance that the true class wins
is then an integral over its own logit alone. For Laplace weights the logits are only nearly Gaussian, which
is enough for training.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pbb_cli.data.schema import UNLISTED
from pbb_cli.errors import InputError
from pbb_cli.networks.stochastic.network import Network

_NODES = 9


class ErrorProbability(nn.Module):
    """P(some other logit exceeds the label's), by Gauss–Hermite quadrature."""

    nodes: Tensor
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        self.register_buffer("nodes", torch.tensor(nodes, dtype=torch.float32))
        self.register_buffer("weights", torch.tensor(weights / weights.sum(), dtype=torch.float32))

    def forward(self, mean: Tensor, deviation: Tensor, labels: Tensor) -> Tensor:
        own = labels.clamp_min(0)[:, None]
        own_logits = mean.gather(1, own) + deviation.gather(1, own) * self.nodes
        margins = (own_logits[:, None, :] - mean[..., None]) / deviation[..., None]
        log_below = torch.special.ndtr(margins.clamp(-5, 6)).log()  # beyond these, float32 has 0 or 1
        is_own = torch.arange(mean.shape[1], device=mean.device) == own
        wrong = -log_below.masked_fill(is_own[..., None], 0).sum(1).expm1() @ self.weights
        return torch.where(labels == UNLISTED, 1.0, wrong)


def check_output_layer(network: Network, stochastic: Sequence[str]) -> None:
    name, last = list(network.module.named_children())[-1]
    is_dense = type(network.module) is nn.Sequential and type(last) is nn.Linear
    if not (is_dense and all(f"{name}.{part}" in stochastic for part, _ in last.named_parameters())):
        raise InputError(
            "objective.loss=zero_one needs a built-in or pretrained network that ends in a stochastic dense layer. "
            "Add all of that layer to architecture.stochastic, or use objective.loss=cross_entropy."
        )
