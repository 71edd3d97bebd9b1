"""`objective.loss=scale_free`: a smooth 0-1 loss that ignores the size of the logits.

The cross-entropy rewards large logits, and they cost KL that the 0-1 certificate gets nothing for. Here the logits of
a chunk (a batch, or a part of it) are standardised, and multiplied by a sharpness that rises as training goes on.
With p the label's share of their softmax, the loss is 1 − p.

That loss has no slope where a prediction is surely wrong, so it would give up on any class that starts badly. The
slope is therefore that of (1 − pᵃ)/a, with a rising from near 0, where it is the cross-entropy's, to 1.
"""

import torch
from torch import Tensor, nn

from pbb_cli.data.schema import UNLISTED
from pbb_cli.losses.cross_entropy import cross_entropy

_FIRST_SHARPNESS, _LAST_SHARPNESS = 3.0, 12.0
_FIRST_POWER, _POWER_RISES_UNTIL = 0.1, 0.25


class ScaleFreeError(nn.Module):
    sharpness: Tensor
    power: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sharpness", torch.tensor(_FIRST_SHARPNESS))
        self.register_buffer("power", torch.tensor(_FIRST_POWER))

    def anneal(self, progress: float) -> None:
        """`progress` runs from 0 to 1."""
        self.sharpness.fill_(_FIRST_SHARPNESS + progress * (_LAST_SHARPNESS - _FIRST_SHARPNESS))
        self.power.fill_(min(1.0, _FIRST_POWER + progress / _POWER_RISES_UNTIL * (1 - _FIRST_POWER)))

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        # One deviation serves the chunk. An example's own would turn the logits of two classes into ±1.
        centred = logits - logits.mean(-1, keepdim=True)
        variance = centred.square().sum(-1).mean() / (logits.shape[-1] - 1)
        surprise = cross_entropy(centred * (self.sharpness * (variance + 1e-30).rsqrt()), labels)
        error, steering = -(-surprise).expm1(), -(-self.power * surprise).expm1() / self.power
        return torch.where(labels == UNLISTED, 1.0, error.detach() + (steering - steering.detach()))
