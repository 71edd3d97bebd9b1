"""The losses that only training uses, and the weights of the classes in them. A certificate is never weighted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.data.examples import SomeExamples
from pbb_cli.data.schema import UNLISTED, DataSchema
from pbb_cli.errors import InputError
from pbb_cli.losses import cross_entropy
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.settings.schema import Config

_FIRST_SHARPNESS, _LAST_SHARPNESS = 3.0, 12.0
_FIRST_POWER, _POWER_RISES_UNTIL = 0.1, 0.25
_NODES = 9  # of the quadrature
# In spreads of the target. The kink of the absolute error would keep the steps from settling.
_ROUNDED_WITHIN = 0.1


class ScaleFreeError(nn.Module):
    """`objective.loss=scale_free`: a smooth 0-1 loss that ignores the size of the logits.

    The cross-entropy rewards large logits, which add to the KL and do nothing for the 0-1 certificate. Here the
    logits of a chunk (a batch, or a part of it) are standardised, and multiplied by a sharpness that rises as
    training goes on. With p the label's share of their softmax, the loss is 1 − p.

    That loss has no slope where a prediction is surely wrong, so it would give up on any class that starts badly. The
    slope is therefore that of (1 − pᵃ)/a, with a rising from near 0, where it is the cross-entropy's, to 1.
    """

    sharpness: Tensor
    power: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sharpness", torch.tensor(_FIRST_SHARPNESS))
        self.register_buffer("power", torch.tensor(_FIRST_POWER))

    def anneal(self, progress: float) -> None:
        """Set the sharpness and the power for this share of training, from 0 to 1."""
        self.sharpness.fill_(_FIRST_SHARPNESS + progress * (_LAST_SHARPNESS - _FIRST_SHARPNESS))
        self.power.fill_(min(1.0, _FIRST_POWER + progress / _POWER_RISES_UNTIL * (1 - _FIRST_POWER)))

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        # One deviation serves the chunk. An example's own would turn the logits of two classes into ±1.
        centred = logits - logits.mean(-1, keepdim=True)
        variance = centred.square().sum(-1).mean() / (logits.shape[-1] - 1)
        surprise = cross_entropy(centred * (self.sharpness * (variance + 1e-30).rsqrt()), labels)
        error, steering = -(-surprise).expm1(), -(-self.power * surprise).expm1() / self.power
        return torch.where(labels == UNLISTED, 1.0, error.detach() + (steering - steering.detach()))


class ErrorProbability(nn.Module):
    """`objective.loss=zero_one`: the chance that another logit exceeds the label's (Clerico et al., 2022).

    Given its inputs, a Gaussian output layer has independent Gaussian logits. The chance is then an integral over the
    label's logit alone, which is taken by Gauss–Hermite quadrature. For Laplace weights the logits are only nearly
    Gaussian, which is enough for training.
    """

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


@dataclass(frozen=True)
class RegressionLoss:
    """What a network with a numeric target is trained on. Its one output is the standardised target."""

    centre: float
    spread: float
    is_squared: bool
    cap: float | None = None  # with it, the loss is the certificate's, in [0, 1]
    own: Callable[[Tensor, Tensor], Tensor] | None = None  # the user's, which works in the target's units

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.own:
            return self.own(outputs[..., 0].double() * self.spread + self.centre, targets)
        predicted, standardised = outputs[..., 0], ((targets - self.centre) / self.spread).to(outputs.dtype)
        if self.cap:
            share = ((predicted - standardised).abs() * (self.spread / self.cap)).clamp_max(1)
            return share.square() if self.is_squared else share
        if self.is_squared:
            return functional.mse_loss(predicted, standardised, reduction="none")
        return functional.smooth_l1_loss(predicted, standardised, reduction="none", beta=_ROUNDED_WITHIN)


def regression_loss(config: Config, schema: DataSchema, *, is_capped: bool) -> RegressionLoss | None:
    """Return the loss that matches the first of the stated metrics, or None if the task has classes."""
    if (target := schema.target) is None:
        return None
    cap = (config.certify.cap or target.cap) if is_capped else None
    return RegressionLoss(target.centre, target.spread, config.stated_metrics[0] == "squared_error", cap)


ClassWeights = Literal["balanced"] | tuple[float, ...] | None


def check_class_weights(weights: ClassWeights, classes: tuple[str, ...]) -> None:
    if isinstance(weights, tuple) and (
        len(weights) != len(classes) or not all(1e-6 <= w <= 1e6 for w in weights)
    ):
        raise InputError(
            f"train.class_weights needs a positive number for each of the {len(classes)} classes, in the order "
            f"{', '.join(classes[:12])}. Give those, or balanced."
        )


def with_class_weights(examples: SomeExamples, weights: ClassWeights, classes: int) -> SomeExamples:
    """Return the examples with their classes' weights. `balanced` counts the classes in these examples alone (V2)."""
    if weights is None:
        return examples.weighted(None)
    if weights == "balanced":
        return examples.weighted(examples.n / classes / examples.class_totals(classes).clamp_min(1e-9))
    return examples.weighted(torch.tensor(weights, dtype=torch.float64, device=examples.labels.device))
