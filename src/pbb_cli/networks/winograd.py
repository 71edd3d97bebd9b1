"""3×3 convolutions of small, deep images by Winograd's method (Lavin and Gray, 2016), for training in float32.

A tile of m outputs along one axis is a product of polynomials. Evaluating both at m + 2 points, multiplying there
and interpolating takes m + 2 multiplications in place of 3m. For 4×4 tiles that is a quarter as many. The three
steps are linear maps of the positions, and for a small image each is one small matrix, with the padding in it.

The rounding error is a few parts in a million, which is some ten times that of a direct convolution.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)  # and infinity
_LONGEST_TILE = 4
# Beyond these limits, the transforms cost about as much as they save.
_MOST_POSITIONS, _FEWEST_CHANNELS, _FEWEST_IMAGES = 64, 128, 32
# Transformed filters are four times as large, so they are made in pieces.
_POINTS_AT_ONCE, _FILTERS_AT_ONCE = 6, 128


def conv2d(*arguments: Any, **options: Any) -> Tensor:
    """Return `functional.conv2d`. Only a call of the form that `nn.Conv2d` makes takes Winograd's method."""
    match arguments:
        case (images, weight, bias, (1, 1), (1, 1), (1, 1), 1) if suits(images, weight, bias):
            return _Convolution.apply(images, weight, bias)
    return functional.conv2d(*arguments, **options)


def is_plain_float32(*tensors: Tensor | None) -> bool:
    """Return whether these are ordinary CPU tensors, which autocast will leave in float32."""
    return not torch.is_autocast_enabled("cpu") and all(
        type(tensor) in (Tensor, torch.nn.Parameter)
        and (tensor.is_cpu and tensor.dtype == torch.float32 and tensor.layout == torch.strided)
        and not tensor.is_nested
        for tensor in tensors
        if tensor is not None
    )


def suits(images: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        images.dim() == 4
        and weight.shape[1:] == (images.shape[1], 3, 3)
        and images.shape[2] * images.shape[3] <= _MOST_POSITIONS
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        and len(images) >= _FEWEST_IMAGES
        and images.is_contiguous(memory_format=torch.channels_last)  # as the result will be
        and is_plain_float32(images, weight, bias)
    )


@dataclass(frozen=True)
class _Transforms:
    of_images: Tensor  # points and tiles × positions
    of_filters: Tensor  # points × taps
    to_outputs: Tensor  # positions × points and tiles

    def images(self, images: Tensor) -> Tensor:
        """Return the transformed images, as points × tiles and images × channels."""
        return (self.of_images @ _by_position(images)).view(len(self.of_filters), -1, images.shape[1])

    def times_filters(self, values: Tensor, weight: Tensor, *, transposed: bool) -> Tensor:
        """Return, at each point, `values` times the transformed filters, which are outputs × inputs."""
        taps = _by_position(weight)
        products = values.new_empty(*values.shape[:2], weight.shape[0 if transposed else 1])
        for start in range(0, len(values), _POINTS_AT_ONCE):
            points = slice(start, start + _POINTS_AT_ONCE)
            filters = (self.of_filters[points] @ taps).view(-1, *weight.shape[:2])
            torch.bmm(values[points], filters.mT if transposed else filters, out=products[points])
        return products


def _powers(points: int, terms: int) -> Tensor:
    """Return the matrix that evaluates a polynomial at the points. Its value at infinity is its top coefficient."""
    finite = torch.tensor(_POINTS[: points - 1], dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


def _along_one_axis(size: int) -> tuple[Tensor, Tensor, Tensor]:
    tiles = -(-size // _LONGEST_TILE)
    length = -(-size // tiles)
    points = length + 2
    of_images = torch.zeros(points, tiles, tiles * length + 2, dtype=torch.float64)
    to_outputs = torch.zeros(tiles * length, points, tiles, dtype=torch.float64)
    for tile in range(tiles):
        start = tile * length
        of_images[:, tile, start : start + points] = _powers(points, points).inverse().T
        to_outputs[start : start + length, :, tile] = _powers(points, length).T
    return of_images[..., 1 : size + 1], _powers(points, 3), to_outputs[:size]


@functools.cache
def _transforms(height: int, width: int) -> _Transforms:
    images, filters, outputs = zip(_along_one_axis(height), _along_one_axis(width), strict=True)
    return _Transforms(
        of_images=torch.einsum("ath,buw->abtuhw", *images).reshape(-1, height * width).float(),
        of_filters=torch.kron(*filters).float(),
        to_outputs=torch.einsum("hat,wbu->hwabtu", *outputs).reshape(height * width, -1).float(),
    )


def _by_position(images: Tensor) -> Tensor:
    return images.permute(2, 3, 0, 1).reshape(images.shape[2] * images.shape[3], -1)


def _as_images(transform: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Transform the positions, and then undo `_by_position`."""
    by_position = transform @ values.view(transform.shape[1], -1)
    return by_position.view(*shape[2:], *shape[:2]).permute(2, 3, 0, 1)


class _Convolution(torch.autograd.Function):
    """The transformed tensors are up to four times as large, so the backward pass makes them again."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(images, weight)
        count, _, height, width = images.shape
        transforms = _transforms(height, width)
        products = transforms.times_filters(transforms.images(images), weight, transposed=True)
        outputs = _as_images(transforms.to_outputs, products, (count, len(weight), height, width))
        outputs = outputs.clone(memory_format=torch.channels_last)
        return outputs if bias is None else outputs.add_(bias[:, None, None])

    @staticmethod
    def backward(context: Any, by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), needed = context.saved_tensors, context.needs_input_grad
        transforms = _transforms(*images.shape[2:])
        by_products = transforms.to_outputs.T @ _by_position(by_outputs)
        by_products = by_products.view(len(transforms.of_filters), -1, len(weight))
        by_images = by_weight = None
        if needed[0]:
            by_values = transforms.times_filters(by_products, weight, transposed=False)
            by_images = _as_images(transforms.of_images.T, by_values, images.shape)
            by_images = by_images.contiguous(memory_format=torch.channels_last)
            del by_values
        if needed[1]:
            values, by_weight = transforms.images(images), torch.empty_like(weight)
            pieces = zip(
                by_weight.split(_FILTERS_AT_ONCE), by_products.split(_FILTERS_AT_ONCE, 2), strict=True
            )
            for piece, by_piece in pieces:
                piece.copy_(_as_images(transforms.of_filters.T, by_piece.mT @ values, piece.shape))
        return by_images, by_weight, by_outputs.sum((0, 2, 3)) if needed[2] else None
