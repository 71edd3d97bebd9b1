"""Dense layers in float32, through oneDNN on the processors where that is the faster library."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pbb_cli.runtime import processor

_FEWEST_PRODUCTS = 1 << 22  # for fewer, oneDNN's overhead is more than it saves
_NARROWEST = 32


def is_plain_float32(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary CPU tensors, which autocast will leave in float32."""
    return not torch.is_autocast_enabled("cpu") and all(
        type(tensor) in (Tensor, torch.nn.Parameter)
        and (tensor.is_cpu and tensor.dtype == torch.float32 and tensor.layout == torch.strided)
        and not tensor.is_nested
        for tensor in tensors
        if tensor is not None
    )


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`."""
    if not _suits_onednn(input, weight, bias):
        return functional.linear(input, weight, bias)
    if input.dim() == 2:
        return OneDnnLinear.apply(input, weight, bias)
    outputs = OneDnnLinear.apply(input.reshape(-1, input.shape[-1]), weight, bias)
    return outputs.view(*input.shape[:-1], len(weight))


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left · rightᵀ + bias, for matrices of one type. Autograd cannot follow it."""
    if _suits_onednn(left, right, bias):
        return _times_transposed(left, right, bias)
    return functional.linear(left, right, bias)


def _suits_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        processor.prefers_onednn()
        and is_plain_float32(inputs, weight, bias)
        and weight.dim() == 2
        and inputs.shape[-1:] == weight.shape[1:]
        and (bias is None or bias.shape == weight.shape[:1])
        and min(weight.shape) >= _NARROWEST
        and inputs.numel() * len(weight) >= _FEWEST_PRODUCTS
        and not torch._C._are_functorch_transforms_active()  # such as a vmap in the user's own forward
    )


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left · rightᵀ + bias. oneDNN is fast only for a matrix that is whole, by rows or by columns."""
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
