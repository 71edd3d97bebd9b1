"""The number format of training, and faster ways to run torch's own layers on a CPU.

The faster kernels are swapped in while a network is called. The modules stay as they are, so a stored or an exported
network knows nothing of them.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pbb_cli.networks import winograd
from pbb_cli.runtime import processor
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import TrainConfig

Replacements = Mapping[Callable[..., Any], Callable[..., Tensor]]
_FEWEST_PRODUCTS = 1 << 22  # for fewer, oneDNN's overhead is more than it saves
_NARROWEST = 32  # side of a weight matrix that oneDNN is used for
_OFFSETS = 1 << 18  # at which a dropout mask may start
_DRAWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Arithmetic:
    """The number format and the kernels that training uses. A bound holds for any posterior, however it was found."""

    in_bfloat16: bool = False
    fast_kernels: bool = False
    cuda_graph: bool = False

    @classmethod
    def of(cls, config: TrainConfig) -> "Arithmetic":
        """Return a config's arithmetic. `precision=auto` is float32 unless the pipeline has settled it first.

        It has not for a base learner that runs during certification.
        """
        return cls(
            in_bfloat16=config.precision == "bfloat16",
            fast_kernels=config.kernels == "fast",
            cuda_graph=config.cuda_graph,
        )

    def autocast(self, device: torch.device) -> torch.autocast:
        device_type = "cuda" if device.type == "cuda" else "cpu"
        return torch.autocast(device_type, torch.bfloat16, enabled=self.in_bfloat16, cache_enabled=False)


class _Replacing(TorchFunctionMode):
    """While it is entered, calls of the given torch functions go to their replacements."""

    def __init__(self, replacements: Replacements) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return self._replacements.get(function, function)(*arguments, **(options or {}))


def _exact(device: torch.device) -> Replacements:
    return {functional.linear: linear} if device.type == "cpu" and processor.prefers_onednn() else {}


def for_prediction(device: torch.device) -> AbstractContextManager[object]:
    """Return a context whose kernels compute the same float32 products as torch's, summed in another order (V5)."""
    return _Replacing(replacements) if (replacements := _exact(device)) else nullcontext()


def for_training(device: torch.device) -> AbstractContextManager[object]:
    """Return a context whose kernels are good enough for a gradient. No prediction that is certified uses them."""
    if device.type != "cpu":
        return nullcontext()
    # Winograd's method multiplies with MKL. Where that leaves AVX-512 unused, oneDNN's own convolution is faster.
    convolution: Replacements = {} if processor.prefers_onednn() else {functional.conv2d: winograd.conv2d}
    return _Replacing({**_exact(device), **convolution, functional.dropout: PooledDropout()})


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `functional.linear`, computed by oneDNN where that is the faster library."""
    if not _suits_onednn(input, weight, bias):
        return functional.linear(input, weight, bias)
    if input.dim() == 2:
        return OneDnnLinear.apply(input, weight, bias)
    outputs = OneDnnLinear.apply(input.reshape(-1, input.shape[-1]), weight, bias)
    return outputs.view(*input.shape[:-1], len(weight))


def _suits_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        processor.prefers_onednn()
        and winograd.is_plain_float32(inputs, weight, bias)
        and weight.dim() == 2
        and inputs.shape[-1:] == weight.shape[1:]
        and (bias is None or bias.shape == weight.shape[:1])
        and min(weight.shape) >= _NARROWEST
        and inputs.numel() * len(weight) >= _FEWEST_PRODUCTS
        and not torch._C._are_functorch_transforms_active()  # such as a vmap in the user's own forward
    )


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return left · rightᵀ + bias. oneDNN is fast only for a matrix that is contiguous, by rows or by columns."""
    if not right.T.is_contiguous():
        right = right.contiguous()
    left = left[None].contiguous()[0]  # torch transposes a matrix on one thread, and a batch of them on all
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _times_transposed(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), needed = context.saved_tensors, context.needs_input_grad
        return (
            _times_transposed(by_outputs, weight.T) if needed[0] else None,
            _times_transposed(by_outputs.T, inputs.T) if needed[1] else None,
            by_outputs.sum(0) if needed[2] else None,
        )


class PooledDropout:
    """`functional.dropout`, with a mask that is a window at a random offset into one long mask.

    On a CPU, drawing a fresh mask is a third of a dense network's step. A window's entries are independent, so each
    step is an ordinary one. The long mask is a constant, and the offset comes from torch's generator, as ordinary
    dropout's noise does. So a checkpoint needs nothing more.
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
    """Return a mask that begins with every shorter one, so it does not matter which length was asked for first."""
    mask, stream = torch.empty(length, dtype=dtype), Stream(0, "dropout")
    for piece in mask.split(_DRAWS_AT_ONCE):
        piece.copy_((stream.uniform(len(piece)) >= rate) / (1 - rate))
    return mask
