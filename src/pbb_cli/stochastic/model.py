"""A trained stochastic network, and the names that its tensors have on disk."""

from dataclasses import dataclass

from torch import Tensor

from pbb_cli.errors import InputError
from pbb_cli.stochastic.network import Network
from pbb_cli.stochastic.weights import Family, WeightDistribution

_ROLES = ("prior.mean", "prior.scale", "posterior.mean", "posterior.scale")


@dataclass(frozen=True)
class Model:
    network: Network
    prior: WeightDistribution
    posterior: WeightDistribution
    fixed: dict[str, Tensor]  # the network's other numbers, as they were when the prior was finished

    def tensors(self) -> dict[str, Tensor]:
        flats = (self.prior.mean, self.prior.scale, self.posterior.mean, self.posterior.scale)
        named = {f"fixed.{name}": tensor for name, tensor in self.fixed.items()}
        for role, flat in zip(_ROLES, flats, strict=True):
            named |= {f"{role}.{name}": view for name, view in self.network.unflatten(flat).items()}
        return named

    @classmethod
    def from_tensors(cls, network: Network, family: Family, tensors: dict[str, Tensor]) -> "Model":
        buffers = network.fixed_tensors()
        shapes = {f"{role}.{name}": shape for role in _ROLES for name, shape in network.shapes.items()}
        shapes |= {f"fixed.{name}": buffer.shape for name, buffer in buffers.items()}
        if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
            raise InputError("The stored weights do not fit the run's architecture. Train the run again.")
        flats = [
            network.flatten({name: tensors[f"{role}.{name}"] for name in network.shapes}) for role in _ROLES
        ]
        fixed = {name: tensors[f"fixed.{name}"] for name in buffers}
        network.set_fixed_tensors(fixed)
        return cls(
            network, WeightDistribution(family, *flats[:2]), WeightDistribution(family, *flats[2:]), fixed
        )
