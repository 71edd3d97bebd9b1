"""A basis as named tensors, for the weights file.

On disk, a convolution's inputs run over (channel, row, column), as in torch's `weight.flatten(1)`. The flat vector
may hold them in another order.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from pbb_cli.networks.stochastic.basis import Axes, Basis, Columns, LayerAxes, Reflections
from pbb_cli.networks.stochastic.network import Network

_PARTS: dict[tuple[str, type], str] = {
    ("inputs", Columns): "basis",
    ("inputs", Reflections): "reflections",
    ("outputs", Columns): "output_basis",
    ("outputs", Reflections): "output_reflections",
}


def _order_on_disk(network: Network, name: str) -> Tensor:
    """For each of a layer's inputs on disk, its column in the flat vector's matrix."""
    positions = network.unflatten(torch.arange(network.size, device=network.device))[name]
    return positions[0].flatten() - network.matrix(name).start


def _reordered(numbers: Tensor, kind: type, order: Tensor) -> Tensor:
    """Axes are numbered as the scales that belong to them. Reflections keep their own order."""
    return numbers[order][:, order] if kind is Columns else numbers[order]


def tensors_of(basis: Basis, network: Network) -> dict[str, Tensor]:
    named = {}
    for name, axes in basis.layers.items():
        if inputs := axes.inputs:
            numbers = _reordered(inputs.numbers, type(inputs), _order_on_disk(network, name))
            named[f"posterior.{_PARTS['inputs', type(inputs)]}.{name}"] = numbers
        if outputs := axes.outputs:
            named[f"posterior.{_PARTS['outputs', type(outputs)]}.{name}"] = outputs.numbers
    return named


def basis_in(tensors: Mapping[str, Tensor], network: Network) -> Basis:
    """Tensors that fit no layer are left out, so compare `tensors_of` the result with what was stored."""
    layers = {}
    for name in (name for name, shape in network.shapes.items() if len(shape) > 1):
        matrix, sides = network.matrix(name), dict[str, Axes]()
        for (side, kind), part in _PARTS.items():
            numbers = tensors.get(f"posterior.{part}.{name}")
            width = matrix.columns if side == "inputs" else matrix.rows
            if numbers is None or not _fits(numbers, kind, width):
                continue
            numbers = numbers.to(network.device, torch.float32)
            if side == "inputs":
                numbers = _reordered(numbers, kind, _order_on_disk(network, name).argsort())
            sides[side] = kind(numbers)
        if sides:
            layers[name] = LayerAxes(**sides)
    return Basis.of(network, layers)


def _fits(numbers: Tensor, kind: type, width: int) -> bool:
    if numbers.dim() != 2 or len(numbers) != width:
        return False
    return numbers.shape[1] == width if kind is Columns else 0 < numbers.shape[1] <= width
