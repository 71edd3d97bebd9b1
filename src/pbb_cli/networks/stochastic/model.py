"""A trained stochastic network, and the names that its tensors have on disk.

On disk, a convolution's input axes run over (channel, row, column), as in torch's `weight.flatten(1)`. The flat
vector may hold them in another order.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pbb_cli.errors import InputError
from pbb_cli.networks.stochastic.basis import NO_BASIS, Axes, Basis, ExplicitAxes, LayerAxes, Reflections
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import Family, WeightDistribution

_PARTS: dict[tuple[str, type], str] = {
    ("inputs", ExplicitAxes): "basis",
    ("inputs", Reflections): "reflections",
    ("outputs", ExplicitAxes): "output_basis",
    ("outputs", Reflections): "output_reflections",
}


def _roles(between: int) -> list[str]:
    return ["prior", *(f"stage{number + 1}" for number in range(between)), "posterior"]


@dataclass(frozen=True)
class Model:
    network: Network
    prior: WeightDistribution
    posterior: WeightDistribution
    between: tuple[WeightDistribution, ...] = ()  # the stages that led from the prior to the posterior

    @property
    def chain(self) -> tuple[WeightDistribution, ...]:
        return self.prior, *self.between, self.posterior

    def tensors(self) -> dict[str, Tensor]:
        """Return the distributions' tensors by name. The pipeline adds the network's other numbers, as `fixed.…`."""
        named: dict[str, Tensor] = {}
        for role, distribution in zip(_roles(len(self.between)), self.chain, strict=True):
            for part, flat in (("mean", distribution.mean), ("scale", distribution.scale)):
                views = self.network.unflatten(flat)
                named |= {f"{role}.{part}.{name}": view for name, view in views.items()}
        return named | _basis_tensors(self.posterior.basis, self.network)

    @classmethod
    def from_tensors(cls, network: Network, family: Family, tensors: dict[str, Tensor]) -> "Model":
        buffers = network.fixed_tensors()
        roles = _roles(len({name.partition(".")[0] for name in tensors if name.startswith("stage")}))
        parts = [f"{role}.{part}" for role in roles for part in ("mean", "scale")]
        shapes = {f"{part}.{name}": tuple(shape) for part in parts for name, shape in network.shapes.items()}
        shapes |= {f"fixed.{name}": tuple(buffer.shape) for name, buffer in buffers.items()}
        basis = _stored_basis(tensors, network) if family.SUMS_ARE_GAUSSIAN else NO_BASIS
        shapes |= {name: tuple(axes.shape) for name, axes in _basis_tensors(basis, network).items()}
        if shapes != {name: tuple(tensor.shape) for name, tensor in tensors.items()}:
            raise InputError("The stored weights do not fit the run's architecture. Train the run again.")

        def flat(part: str) -> Tensor:
            return network.flatten({name: tensors[f"{part}.{name}"] for name in network.shapes})

        prior, *between, posterior = (
            WeightDistribution(family, flat(f"{role}.mean"), flat(f"{role}.scale")) for role in roles
        )
        network.set_fixed_tensors({name: tensors[f"fixed.{name}"] for name in buffers})
        return cls(network, prior, replace(posterior, basis=basis), tuple(between))


def _order_on_disk(network: Network, name: str) -> Tensor:
    """Return, for each of a layer's inputs on disk, its column in the flat vector's matrix."""
    positions = network.unflatten(torch.arange(network.size, device=network.device))[name]
    return positions[0].flatten() - network.matrix(name).start


def _reordered(numbers: Tensor, kind: type, order: Tensor) -> Tensor:
    """Return the axes for inputs in another order. Explicit axes follow their scales; reflections keep their order."""
    return numbers[order][:, order] if kind is ExplicitAxes else numbers[order]


def _basis_tensors(basis: Basis, network: Network) -> dict[str, Tensor]:
    named = {}
    for name, axes in basis.layers.items():
        if inputs := axes.inputs:
            numbers = _reordered(inputs.numbers, type(inputs), _order_on_disk(network, name))
            named[f"posterior.{_PARTS['inputs', type(inputs)]}.{name}"] = numbers
        if outputs := axes.outputs:
            named[f"posterior.{_PARTS['outputs', type(outputs)]}.{name}"] = outputs.numbers
    return named


def _stored_basis(tensors: Mapping[str, Tensor], network: Network) -> Basis:
    """Return the basis in these tensors. Axes that fit no layer are left out, and the caller checks for those."""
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
    return numbers.shape[1] == width if kind is ExplicitAxes else 0 < numbers.shape[1] <= width
