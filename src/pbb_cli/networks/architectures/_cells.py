"""From filters' responses to features that suit noisy weights. Nothing here is learnt, or uses data.

A weight's noise reaches the output through everything that its features have in common, so the responses are
averaged in cells, compressed, and freed of what neighbours share.
"""

import torch
from torch import Tensor

_LOCAL_CONTRAST = 0.3  # a cell's energy is padded with this share of the image's mean energy
_SHARED = 0.7  # how much of the mean over channels, and then over nearby cells, is removed
_NEARBY = 1.5  # in cells


def _averages(size: int, cells: int, deviation: float) -> Tensor:
    """Gaussian weights over `size` positions, for each of `cells` evenly spaced centres."""
    centres = (torch.arange(cells) + 0.5) * size / cells - 0.5
    return (-((torch.arange(size) - centres[:, None]) / deviation).square() / 2).softmax(1)


def cell_averages(size: int, cells: int) -> Tensor:
    """From the pixels along one side to its cells."""
    return _averages(size, cells, size / cells / 2)


def nearby_averages(cells: int) -> Tensor:
    return _averages(cells, cells, _NEARBY)


def contrasts(pooled: Tensor, nearby: Tensor, power: float) -> Tensor:
    """Of positive responses, laid out as examples × channels × cells × cells."""
    values = pooled.pow(power)
    energy = values.square().mean(1, keepdim=True)
    values = values * (energy + _LOCAL_CONTRAST * energy.mean((2, 3), keepdim=True)).rsqrt()
    values = values - _SHARED * values.mean(1, keepdim=True)
    return values - _SHARED * nearby @ values @ nearby.T
