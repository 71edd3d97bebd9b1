"""The losses, for each example. An unlisted label or a non-finite output scores the worst loss (V2, V5)."""

import math

import torch
from torch import Tensor

from pbb_cli.data.examples import UNLISTED

MIN_PROBABILITY = 1e-5
_WORST_CROSS_ENTROPY = -math.log(MIN_PROBABILITY)


def zero_one(logits: Tensor, labels: Tensor) -> Tensor:
    """Whether each prediction is wrong."""
    return (logits.argmax(-1) != labels) | ~logits.isfinite().all(-1)


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """−ln p_y, which is unbounded. It is for training only. `smoothing` is spread over all the classes."""
    log_probabilities = logits.log_softmax(-1)
    log_probability = log_probabilities.gather(-1, labels.clamp_min(0).unsqueeze(-1)).squeeze(-1)
    if smoothing:
        log_probability = log_probability.lerp(log_probabilities.mean(-1), smoothing)
    return torch.where(labels == UNLISTED, _WORST_CROSS_ENTROPY, -log_probability)


def bounded_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """−ln max(p_y, p_min) / ln(1/p_min), which lies in [0, 1]."""
    return (cross_entropy(logits, labels) / _WORST_CROSS_ENTROPY).clamp(0, 1)


def certified_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """The losses named in `LOSSES`, along a new first dimension, in float64."""
    labels = labels.expand(logits.shape[:-1])
    losses = torch.stack([zero_one(logits, labels).double(), bounded_cross_entropy(logits.double(), labels)])
    return torch.where(logits.isfinite().all(-1), losses, 1.0)
