"""Dropout for a CPU, on which drawing the mask is a quarter of a dense network's step."""

import torch
from torch import Tensor
from torch.nn import functional

from pbb_cli.runtime.randomness import Stream

_OFFSETS = 1 << 18
_DRAWS_AT_ONCE = 1 << 16


class PooledDropout:
    """`functional.dropout`, with a mask that is a window at a random offset into one long mask.

    A window's entries are independent, so each step is an ordinary one. The long mask is a constant, and the
    offset comes from torch's generator, as ordinary dropout's noise does. So a checkpoint needs nothing more.
    """

    def __init__(self) -> None:
        self._masks: dict[tuple[float, torch.dtype], Tensor] = {}

    def __call__(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if inplace or not (training and 0 < p < 1 and _is_dense(input)):
            return functional.dropout(input, p, training, inplace)
        mask = self._masks.get((p, input.dtype))
        if mask is None or len(mask) < input.numel() + _OFFSETS:
            mask = self._masks[p, input.dtype] = _long_mask(input.numel() + _OFFSETS, p, input.dtype)
        return input * mask.as_strided(input.shape, input.stride(), int(torch.randint(_OFFSETS, ())))


def _is_dense(values: Tensor) -> bool:
    return values.is_contiguous() or values.is_contiguous(memory_format=torch.channels_last)


def _long_mask(length: int, rate: float, dtype: torch.dtype) -> Tensor:
    """A longer one begins with the shorter, so it does not matter which was asked for first."""
    mask, stream = torch.empty(length, dtype=dtype), Stream(0, "dropout")
    for piece in mask.split(_DRAWS_AT_ONCE):
        piece.copy_((stream.uniform(len(piece)) >= rate) / (1 - rate))
    return mask
