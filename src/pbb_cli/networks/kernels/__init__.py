"""Faster ways to run torch's own layers on a CPU. They are swapped in while a network is called.

The modules stay as they are, so a stored or an exported network knows nothing of this.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pbb_cli.networks.kernels import dense, winograd
from pbb_cli.networks.kernels.dropout import PooledDropout
from pbb_cli.runtime import processor

Replacements = Mapping[Callable[..., Any], Callable[..., Tensor]]


class _Replacing(TorchFunctionMode):
    def __init__(self, replacements: Replacements) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return self._replacements.get(function, function)(*arguments, **(options or {}))


def _replacing(replacements: Replacements) -> AbstractContextManager[object]:
    return _Replacing(replacements) if replacements else nullcontext()


def _exact(device: torch.device) -> Replacements:
    return {functional.linear: dense.linear} if device.type == "cpu" and processor.prefers_onednn() else {}


def for_prediction(device: torch.device) -> AbstractContextManager[object]:
    """The same float32 products, summed in another order (V5)."""
    return _replacing(_exact(device))


def for_training(device: torch.device) -> AbstractContextManager[object]:
    """These are good enough for a gradient, and no prediction that is certified uses them."""
    if device.type != "cpu":
        return nullcontext()
    return _replacing(
        {**_exact(device), functional.conv2d: winograd.conv2d, functional.dropout: PooledDropout()}
    )
