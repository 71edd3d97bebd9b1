"""How many examples go through a network at once. This affects speed and memory, and never a prediction's noise.

Training may depend on the chunks, through dropout, BatchNorm, or a loss that draws or standardises for each chunk.
"""

from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")

_CACHE_BYTES = 24 << 20
_FEWEST_ON_CPU = 100  # below this, reading the weights again costs more than the cache saves
_USUAL_BATCH = 128  # cutting one in two would add a sixth to a step of `compact`
_MOST = 8192


def _size_for_cache(bytes_per_example: int, fewest: int = _FEWEST_ON_CPU) -> int:
    fewest = min(fewest, (512 << 20) // bytes_per_example)
    return max(1, min(max(fewest, _CACHE_BYTES // bytes_per_example), _MOST))


class Chunker:
    """Holds a chunk size, and halves it when the device runs out of memory."""

    def __init__(self, size: int, *, may_shrink: bool = True) -> None:
        self.size = size
        self._may_shrink = may_shrink

    @classmethod
    def for_device(cls, device: torch.device, bytes_per_example: int) -> "Chunker":
        """Sized for the cache on a CPU, and for a quarter of the free memory on a GPU."""
        if device.type != "cuda":
            return cls(_size_for_cache(bytes_per_example))
        return cls(max(1, min(torch.cuda.mem_get_info(device)[0] // (4 * bytes_per_example), _MOST)))

    @classmethod
    def on_any_device(cls, bytes_per_example: int, *, fast: bool) -> "Chunker":
        """For work whose result depends on the chunks. They suit a CPU, and are never halved."""
        return cls(
            _size_for_cache(bytes_per_example, _USUAL_BATCH if fast else _FEWEST_ON_CPU), may_shrink=False
        )

    def run(self, count: int, work: Callable[[list[slice]], T]) -> T:
        """Calls `work` with near-equal slices that cover `count` examples. It must be safe to repeat."""
        while True:
            pieces = -(-count // self.size)
            edges = [count * piece // pieces for piece in range(pieces + 1)]
            try:
                return work([slice(edges[piece], edges[piece + 1]) for piece in range(pieces)])
            except torch.OutOfMemoryError:
                if min(self.size, count) == 1 or not self._may_shrink:
                    raise
                self.size = min(self.size, count) // 2
            torch.cuda.empty_cache()  # here, once the exception has let go of its tensors
