"""A distribution over all of a network's weights, the KL divergence between two, and a distribution over priors."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pbb_cli.networks.stochastic.basis import NO_BASIS, Basis, LayerAxes
from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.runtime.randomness import Stream

_WEIGHTS_PER_SUM = 1 << 20


class Family(Protocol):
    """A location-scale family. In a KL, `shift` is (mean − prior mean) / prior scale, and `ratio` is scale / prior
    scale.
    """

    SUMS_ARE_GAUSSIAN: bool  # whether a dense layer's outputs can be sampled without its weights
    VARIANCE: float  # at scale 1

    def noise(self, stream: Stream, count: int) -> Tensor:
        """Return independent draws with mean 0 and scale 1."""

    def log_density(self, noise: Tensor) -> Tensor:
        """Return the log-density of each value at mean 0 and scale 1, less a constant."""

    def kl_divergence(self, shift: Tensor, ratio: Tensor) -> Tensor:
        """Return the KL of each weight. Certificates use this."""

    def kl_and_gradient(
        self, shift: Tensor, ratio: Tensor, log_ratio: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the total KL, ∂KL/∂shift and ∂KL/∂log_ratio, for training. It may overwrite `shift` and `ratio`."""


@dataclass(frozen=True)
class WeightDistribution:
    """Weights that are independent, unless a `basis` correlates those of a layer. That layer's scales then belong to
    the axes, and its means to the weights.

    `mean` and `scale` are flat, in the order of `Network.unflatten`.
    """

    family: Family
    mean: Tensor
    scale: Tensor
    basis: Basis = NO_BASIS

    @classmethod
    def around(cls, mean: Tensor, family: Family, scale: float) -> "WeightDistribution":
        return cls(family, mean, mean.new_tensor(scale).expand_as(mean))

    def sample(self, stream: Stream, draws: int = 1) -> Tensor:
        """Return `draws` rows of weights."""
        noise = self.family.noise(stream, draws * len(self.mean)).view(draws, len(self.mean))
        noise = noise.to(self.mean.device)
        if self.basis:
            return self.basis.back_(noise.mul_(self.scale)).add_(self.mean)
        return torch.addcmul(self.mean, self.scale, noise, out=noise)

    def first(self, count: int) -> "WeightDistribution":
        """Return the distribution of the first `count` weights."""
        return WeightDistribution(self.family, self.mean[:count], self.scale[:count], self.basis.first(count))

    def independent(self) -> "WeightDistribution":
        """Return it without correlations. Each weight keeps its deviation or, in a wide layer, gets its row's
        average.
        """
        scale = self.scale.clone()
        for matrix, axes in self.basis.blocks:
            matrix.within(scale).copy_(axes.spread(matrix.within(scale).square()).sqrt())
        return WeightDistribution(self.family, self.mean, scale)


def within_kl(posterior: WeightDistribution, prior: WeightDistribution, most: float) -> WeightDistribution:
    """Return the posterior, pulled towards the prior until its KL is no more than `most`."""
    for _ in range(200):
        if (divergence := kl_divergence(posterior, prior)) <= most:
            return posterior
        kept = 0.99 * math.sqrt(most / divergence)  # the KL is about quadratic in the distance
        scale = prior.scale * (posterior.scale / prior.scale).pow(kept)
        posterior = WeightDistribution(
            prior.family, prior.mean.lerp(posterior.mean, kept), scale, posterior.basis
        )
    return WeightDistribution(prior.family, prior.mean.clone(), prior.scale.clone())


def draw_with_log_ratio(
    posterior: WeightDistribution, prior: WeightDistribution, stream: Stream
) -> tuple[Tensor, float]:
    """Return one draw w, and ln(Q(w)/P(w)). The ratio is of w in float64, and the draw is w rounded to float32."""
    family, noise = posterior.family, posterior.family.noise(stream, len(posterior.mean)).double()
    deviation, log_volume = noise * posterior.scale, (posterior.scale.double() / prior.scale).log().sum()
    basis = posterior.basis.double()
    deviation = basis.back_(deviation)
    log_volume += sum(axes.log_volume(matrix) for matrix, axes in basis.blocks)
    shift = (posterior.mean.double() - prior.mean + deviation) / prior.scale
    log_ratio = (family.log_density(noise) - family.log_density(shift)).sum() - log_volume
    return (posterior.mean + deviation).float(), float(log_ratio)


def _kl_along_axes(
    matrix: Matrix, axes: LayerAxes, posterior: WeightDistribution, prior: WeightDistribution
) -> float:
    """Return KL(N(mean, A·diag(scale²)·Aᵀ) ‖ N(prior mean, diag(prior scale²))) for one block, whose axes' map is A.

    It is exact for the stored axes, whether or not rounding has left them orthonormal.
    """
    tensors = (posterior.mean, posterior.scale, prior.mean, prior.scale)
    mean, scale, prior_mean, prior_scale = (matrix.within(tensor).double() for tensor in tensors)
    # If only the variances' sum is known, this is exact for a prior of one scale, and too high for any other.
    divisor = prior_scale if axes.spreads_exactly else prior_scale.min()
    trace = (axes.spread(scale.square()) / divisor.square() - 1).sum()
    distance = ((mean - prior_mean) / prior_scale).square().sum()
    log_volume = (scale.log() - prior_scale.log()).sum() + axes.log_volume(matrix)
    return float(((trace + distance) / 2 - log_volume).clamp_min(0))


def kl_divergence(posterior: WeightDistribution, prior: WeightDistribution) -> float:
    """Return KL(posterior ‖ prior) over every weight, in float64 (V6). It is infinite if a weight is ill defined."""
    if posterior.family is not prior.family or posterior.mean.shape != prior.mean.shape:
        raise ValueError("the posterior and the prior must be of one family, over the same weights")
    if prior.basis or (posterior.basis and not posterior.family.SUMS_ARE_GAUSSIAN):
        raise ValueError("only a Gaussian posterior can have a basis")
    basis = posterior.basis.double()
    total = sum((_kl_along_axes(matrix, axes, posterior, prior) for matrix, axes in basis.blocks), 0.0)
    tensors = (posterior.mean, posterior.scale, prior.mean, prior.scale)
    for stretch in basis.untouched(len(prior.mean)):
        for part in zip(*(tensor[stretch].split(_WEIGHTS_PER_SUM) for tensor in tensors), strict=True):
            mean, scale, prior_mean, prior_scale = (tensor.double() for tensor in part)
            each = prior.family.kl_divergence((mean - prior_mean) / prior_scale, scale / prior_scale)
            total += float(each.clamp_min(0).sum())  # rounding may take a tiny term below zero
    return total if math.isfinite(total) else math.inf


def draw_prior(centre: WeightDistribution, kappa: float, stream: Stream) -> WeightDistribution:
    """Return a prior whose means and log-scales are Gaussian around the centre's, with deviation `kappa`."""
    shift, stretch = kappa * stream.normal(2 * len(centre.mean)).view(2, -1)
    return WeightDistribution(centre.family, centre.mean + shift, centre.scale * stretch.exp())


def squared_distance(mean: Tensor, log_scale: Tensor, other: WeightDistribution) -> Tensor:
    """Return the squared distance from `other`, over the means and the log-scales."""
    return (mean - other.mean.to(mean)).square().sum() + (
        log_scale - other.scale.to(mean).log()
    ).square().sum()


def hyper_kl(
    centre: WeightDistribution, first_centre: WeightDistribution, *, kappa: float, kappa_prior: float
) -> float:
    """Return KL(hyper-posterior ‖ hyper-prior) in float64, with the term for `kappa` being less than `kappa_prior`."""
    distance = float(squared_distance(centre.mean.double(), centre.scale.double().log(), first_centre))
    each = math.log(kappa_prior / kappa) + ((kappa / kappa_prior) ** 2 - 1) / 2
    return 2 * len(centre.mean) * max(0.0, each) + distance / (2 * kappa_prior**2)
