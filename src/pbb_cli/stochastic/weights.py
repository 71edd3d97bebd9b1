"""A distribution over all of a network's weights, and the KL divergence between two of them."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pbb_cli.randomness import Stream

_WEIGHTS_PER_SUM = 1 << 20


class Family(Protocol):
    """A location-scale family. In a KL, `shift` is (mean − prior mean) / prior scale and `ratio` is
    scale / prior scale."""

    SUMS_ARE_GAUSSIAN: bool  # whether a dense layer's outputs can be sampled without its weights

    def noise(self, stream: Stream, count: int) -> Tensor:
        """Independent draws with mean 0 and scale 1."""

    def kl_divergence(self, shift: Tensor, ratio: Tensor) -> Tensor:
        """The KL of each weight. Certificates use this."""

    def kl_and_gradient(
        self, shift: Tensor, ratio: Tensor, log_ratio: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For training: the total KL, ∂KL/∂shift and ∂KL/∂log_ratio. May overwrite `shift` and `ratio`."""


@dataclass(frozen=True)
class WeightDistribution:
    """Independent weights. `mean` and `scale` are flat, in the order of `Network.unflatten`."""

    family: Family
    mean: Tensor
    scale: Tensor

    def sample(self, stream: Stream, draws: int = 1) -> Tensor:
        """`draws` rows of weights."""
        noise = self.family.noise(stream, draws * len(self.mean)).view(draws, len(self.mean))
        return torch.addcmul(self.mean, self.scale, noise, out=noise)

    def first(self, count: int) -> "WeightDistribution":
        """The distribution of the first `count` weights."""
        return WeightDistribution(self.family, self.mean[:count], self.scale[:count])


def kl_divergence(posterior: WeightDistribution, prior: WeightDistribution) -> float:
    """KL(posterior ‖ prior) over every weight, in float64 (V6). Infinite if a weight is not well defined."""
    if posterior.family is not prior.family or posterior.mean.shape != prior.mean.shape:
        raise ValueError("the posterior and the prior must be of one family, over the same weights")
    tensors = (posterior.mean, posterior.scale, prior.mean, prior.scale)
    total = 0.0
    for part in zip(*(tensor.split(_WEIGHTS_PER_SUM) for tensor in tensors), strict=True):
        mean, scale, prior_mean, prior_scale = (tensor.double() for tensor in part)
        each = prior.family.kl_divergence((mean - prior_mean) / prior_scale, scale / prior_scale)
        total += float(each.clamp_min(0).sum())  # rounding may take a tiny term below zero
    return total if math.isfinite(total) else math.inf
