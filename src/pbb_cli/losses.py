"""The losses that can be certified. This module does not import torch, so that reports can name them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pbb_cli.arrays import AnyArray, as_type, holds_floats, library_of
from pbb_cli.data.schema import UNLISTED

if TYPE_CHECKING:
    from torch import Tensor

Formula = Callable[[AnyArray, AnyArray], AnyArray]  # of outputs and targets
Risks = dict[str, float]  # the mean of each loss, by its name

MIN_PROBABILITY = 1e-5
_WORST = -math.log(MIN_PROBABILITY)


@dataclass(frozen=True)
class Loss:
    name: str  # its key in a result
    formula: Formula
    is_binary: bool = False  # whether it is always exactly 0 or 1
    title: str = ""  # the heading of its column, for each of `LOSSES`

    def __call__(self, outputs: AnyArray, targets: AnyArray) -> AnyArray:
        """Return a value in [0, 1] for each example. The last dimension of `outputs` is one example's."""
        return as_type(self.formula(outputs, targets), "float64")


def bounded(formula: Formula, scale: float = 1.0) -> Formula:
    """Return the formula divided by `scale` and clipped to [0, 1].

    A label that is not listed (V2), or an output that is not finite (V5), scores the worst loss.
    """

    def values(outputs: AnyArray, targets: AnyArray) -> AnyArray:
        library = library_of(outputs)
        targets = library.broadcast_to(targets, outputs.shape[:-1])
        is_sound = library.isfinite(outputs).all(-1)
        if not holds_floats(targets):  # a numeric target may well be −1
            is_sound, targets = is_sound & (targets != UNLISTED), targets.clip(min=0)
        scaled = as_type(formula(outputs, targets), "float64") / scale
        return library.where(is_sound, scaled.clip(0, 1), 1.0)

    return values


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return −ln p_y. `smoothing` is the share of each label that is spread over all the classes."""
    log_probabilities = logits.log_softmax(-1)
    log_probability = log_probabilities.gather(-1, labels.clamp_min(0).unsqueeze(-1)).squeeze(-1)
    if smoothing:
        log_probability = log_probability.lerp(log_probabilities.mean(-1), smoothing)
    return (-log_probability).where(labels != UNLISTED, _WORST)


def bounded_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return `CROSS_ENTROPY` as training needs it: in float32, and NaN where the network has diverged."""
    return (cross_entropy(logits, labels) / _WORST).clamp(0, 1)


ZERO_ONE = Loss(
    "zero_one", bounded(lambda logits, labels: logits.argmax(-1) != labels), is_binary=True, title="0-1 error"
)
# The expected 0-1 loss of a stochastic predictor whose outputs are the chances that it names each class.
ERROR_CHANCE = Loss(
    ZERO_ONE.name, bounded(lambda chances, labels: 1 - chances.gather(-1, labels.unsqueeze(-1)).squeeze(-1))
)
# The cross-entropy is unbounded, so what is certified is −ln max(p_y, p_min) / ln(1/p_min).
CROSS_ENTROPY = Loss(
    "cross_entropy",
    bounded(lambda logits, labels: cross_entropy(logits.double(), labels), scale=_WORST),
    title="Cross-entropy",
)
LOSSES = (ZERO_ONE, CROSS_ENTROPY)  # a stochastic network gets a certificate for each
