"""Independent Gaussian weights. The scale is the standard deviation σ."""

import torch
from torch import Tensor

from pbb_cli.runtime.randomness import Stream

SUMS_ARE_GAUSSIAN = True
VARIANCE = 1.0


def noise(stream: Stream, count: int) -> Tensor:
    return stream.normal(count)


def log_density(noise: Tensor) -> Tensor:
    return -noise.square() / 2


def kl_divergence(shift: Tensor, ratio: Tensor) -> Tensor:
    """Return KL(N(shift, ratio²) ‖ N(0, 1)) for each weight."""
    return (shift.square() + (ratio.square() - 1)) / 2 - ratio.log()


def kl_and_gradient(shift: Tensor, ratio: Tensor, log_ratio: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    by_log_ratio = ratio.square_().sub_(1)
    total = (torch.dot(shift, shift) + by_log_ratio.sum()) / 2 - log_ratio.sum()
    return total, shift, by_log_ratio
