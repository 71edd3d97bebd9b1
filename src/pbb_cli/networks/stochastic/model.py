"""A trained stochastic network, and the names that its tensors have on disk."""

from dataclasses import dataclass, replace

from torch import Tensor

from pbb_cli.errors import InputError
from pbb_cli.networks.stochastic.basis import NO_BASIS
from pbb_cli.networks.stochastic.basis_tensors import basis_in, tensors_of
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import Family, WeightDistribution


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
        """The pipeline adds the network's other numbers, as `fixed.…`."""
        named: dict[str, Tensor] = {}
        for role, distribution in zip(_roles(len(self.between)), self.chain, strict=True):
            for part, flat in (("mean", distribution.mean), ("scale", distribution.scale)):
                views = self.network.unflatten(flat)
                named |= {f"{role}.{part}.{name}": view for name, view in views.items()}
        return named | tensors_of(self.posterior.basis, self.network)

    @classmethod
    def from_tensors(cls, network: Network, family: Family, tensors: dict[str, Tensor]) -> "Model":
        buffers = network.fixed_tensors()
        roles = _roles(len({name.partition(".")[0] for name in tensors if name.startswith("stage")}))
        parts = [f"{role}.{part}" for role in roles for part in ("mean", "scale")]
        shapes = {f"{part}.{name}": tuple(shape) for part in parts for name, shape in network.shapes.items()}
        shapes |= {f"fixed.{name}": tuple(buffer.shape) for name, buffer in buffers.items()}
        basis = basis_in(tensors, network) if family.SUMS_ARE_GAUSSIAN else NO_BASIS
        shapes |= {name: tuple(axes.shape) for name, axes in tensors_of(basis, network).items()}
        if shapes != {name: tuple(tensor.shape) for name, tensor in tensors.items()}:
            raise InputError("The stored weights do not fit the run's architecture. Train the run again.")

        def flat(part: str) -> Tensor:
            return network.flatten({name: tensors[f"{part}.{name}"] for name in network.shapes})

        prior, *between, posterior = (
            WeightDistribution(family, flat(f"{role}.mean"), flat(f"{role}.scale")) for role in roles
        )
        network.set_fixed_tensors({name: tensors[f"fixed.{name}"] for name in buffers})
        return cls(network, prior, replace(posterior, basis=basis), tuple(between))
