"""Independent Laplace weights. The scale is b, so the standard deviation is √2·b."""

from torch import Tensor

from pbb_cli.runtime.randomness import Stream

SUMS_ARE_GAUSSIAN = False
VARIANCE = 2.0


def noise(stream: Stream, count: int) -> Tensor:
    return stream.laplace(count)


def log_density(noise: Tensor) -> Tensor:
    return -noise.abs()


def kl_divergence(shift: Tensor, ratio: Tensor) -> Tensor:
    """Return KL(Laplace(shift, ratio) ‖ Laplace(0, 1)) for each weight."""
    distance = shift.abs()
    return distance + ratio * (-distance / ratio).expm1() + (ratio - 1) - ratio.log()


def kl_and_gradient(shift: Tensor, ratio: Tensor, log_ratio: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    distance = shift.abs()
    decay = (distance / ratio).neg_().exp_()
    overlap = ratio.mul_(decay).sub_(1)
    total = distance.sum() + overlap.sum() - log_ratio.sum()
    by_log_ratio = overlap.addcmul_(distance, decay)
    return total, decay.sub_(1).copysign_(shift), by_log_ratio
