"""The axes that a posterior's noise lies along.

A layer's weights are a matrix, with a row for each output. With axes V for its inputs and U for its outputs, the
noise on that matrix is U·(scale ⊙ ε)·Vᵀ, and the noise on its bias is U·(scale ⊙ ε). Nothing here trusts the axes to
be orthonormal: the KL is that of the numbers as they are stored (V6).
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pbb_cli.networks import kernels
from pbb_cli.networks.stochastic.network import Matrix, Network


class ExplicitAxes:
    """A square matrix A with an axis in each column, written out in `numbers`. It acts on a tensor's last dimension."""

    def __init__(self, numbers: Tensor) -> None:
        self.numbers = numbers

    def along(self, vectors: Tensor) -> Tensor:
        """Return Aᵀ·v: how far each vector reaches along each axis."""
        return kernels.linear(vectors, self.numbers.T)

    def back(self, coordinates: Tensor) -> Tensor:
        """Return A·c: the vector that has these coordinates."""
        return kernels.linear(coordinates, self.numbers)

    def leading(self) -> Tensor:
        """Return the first columns of A, which are the ones that were chosen."""
        return self.numbers

    def spread(self, variances: Tensor) -> Tensor:
        """Return the variance of each entry of A·c, for independent coordinates c with these variances."""
        return variances @ self.numbers.square().T

    def log_volume(self) -> Tensor:
        """Return ln |det A|."""
        return torch.linalg.slogdet(self.numbers).logabsdet

    def double(self) -> "ExplicitAxes":
        return ExplicitAxes(self.numbers.double())


class Reflections:
    """The same for a layer too wide to write out: A = H₁⋯Hₖ, where Hᵢ reflects along the i-th column of `numbers`.

    That is orthogonal whatever the columns are, and k reflections can put the first k axes anywhere. With unit
    columns Y, it equals I − Y·T·Yᵀ, where T⁻¹ is the upper triangle of YᵀY with its diagonal halved (Joffrain et
    al.).
    """

    def __init__(self, numbers: Tensor) -> None:
        self.numbers = numbers
        units = numbers.double() / numbers.double().norm(dim=0)
        inverse = (units.T @ units).triu_().fill_diagonal_(0.5)
        weighted = torch.linalg.solve_triangular(inverse, units, upper=True, left=False)
        self._units, self._weighted = (each.to(numbers.dtype).contiguous() for each in (units, weighted))

    @classmethod
    def starting_with(cls, axes: Tensor) -> "Reflections":
        """Return reflections whose first axes are these orthonormal columns, up to their signs."""
        return cls(torch.geqrf(axes).a.tril(-1).contiguous().fill_diagonal_(1))

    def along(self, vectors: Tensor) -> Tensor:
        return vectors - kernels.linear(kernels.linear(vectors, self._weighted.T), self._units)

    def back(self, coordinates: Tensor) -> Tensor:
        return coordinates - kernels.linear(kernels.linear(coordinates, self._units.T), self._weighted)

    def leading(self) -> Tensor:
        width, count = self.numbers.shape
        return self.back(torch.eye(count, width).to(self.numbers)).T

    def spread(self, variances: Tensor) -> Tensor:
        """Return the variances shared out evenly. Only their sum, which an orthogonal matrix keeps, is exact."""
        return variances.mean(-1, keepdim=True).expand_as(variances)

    def log_volume(self) -> Tensor:
        return self.numbers.new_zeros(())

    def double(self) -> "Reflections":
        return Reflections(self.numbers.double())


Axes = ExplicitAxes | Reflections


@dataclass(frozen=True)
class LayerAxes:
    """The axes V of a layer's inputs and U of its outputs. None stands for a side that is not turned."""

    inputs: Axes | None = None
    outputs: Axes | None = None

    def double(self) -> "LayerAxes":
        return LayerAxes(self.inputs and self.inputs.double(), self.outputs and self.outputs.double())

    def back(self, coordinates: Tensor) -> Tensor:
        """Return U·C·Vᵀ."""
        matrix = self.inputs.back(coordinates) if self.inputs else coordinates
        return self.outputs.back(matrix.mT).mT if self.outputs else matrix

    def along(self, matrix: Tensor) -> Tensor:
        """Return Uᵀ·W·V."""
        matrix = self.inputs.along(matrix) if self.inputs else matrix
        return self.outputs.along(matrix.mT).mT if self.outputs else matrix

    def spread(self, variances: Tensor) -> Tensor:
        """Return the variances of U·C·Vᵀ. Unless `spreads_exactly`, only their sum is exact."""
        variances = self.inputs.spread(variances) if self.inputs else variances
        return self.outputs.spread(variances.mT).mT if self.outputs else variances

    @property
    def spreads_exactly(self) -> bool:
        return not any(isinstance(side, Reflections) for side in (self.inputs, self.outputs))

    def log_volume(self, matrix: Matrix) -> float:
        """Return ln |det| of the map C ↦ U·C·Vᵀ."""
        sides = ((self.inputs, matrix.rows), (self.outputs, matrix.columns))
        return sum(copies * float(side.log_volume()) for side, copies in sides if side)


@dataclass(frozen=True)
class Basis:
    """The axes of some of a network's layers. With none, its weights are independent."""

    layers: Mapping[str, LayerAxes]  # by the name of the layer's weight
    blocks: tuple[tuple[Matrix, LayerAxes], ...]  # the parts of the flat vector that they turn, in order

    @classmethod
    def of(cls, network: Network, layers: Mapping[str, LayerAxes]) -> "Basis":
        """Return the basis with these axes. A layer's stochastic bias is turned with its outputs."""
        blocks = []
        for name, axes in layers.items():
            blocks.append((weight := network.matrix(name), axes))
            bias = f"{name.removesuffix('weight')}bias"
            if axes.outputs and network.shapes.get(bias) == (weight.rows,):
                blocks.append((network.matrix(bias), LayerAxes(outputs=axes.outputs)))
        return cls(layers, tuple(sorted(blocks, key=lambda block: block[0].start)))

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def first(self, count: int) -> "Basis":
        """Return the basis of the first `count` weights, which end with a whole layer."""
        return Basis(self.layers, tuple(block for block in self.blocks if block[0].start < count))

    def double(self) -> "Basis":
        return Basis(self.layers, tuple((matrix, axes.double()) for matrix, axes in self.blocks))

    def numbers(self) -> list[Tensor]:
        sides = (side for axes in self.layers.values() for side in (axes.inputs, axes.outputs))
        return [side.numbers for side in sides if side]

    def back_(self, weights: Tensor) -> Tensor:
        """Turn coordinates along the axes into the layers' own, in place."""
        for matrix, axes in self.blocks:
            matrix.within(weights).copy_(axes.back(matrix.within(weights)))
        return weights

    def along_(self, weights: Tensor) -> Tensor:
        """Apply the transpose of `back_` in place, which undoes it if the axes are orthonormal."""
        for matrix, axes in self.blocks:
            matrix.within(weights).copy_(axes.along(matrix.within(weights)))
        return weights

    def untouched(self, size: int) -> list[slice]:
        """Return the stretches of the flat vector that lie between the blocks."""
        starts = [0, *(matrix.end for matrix, _ in self.blocks)]
        ends = [*(matrix.start for matrix, _ in self.blocks), size]
        return [slice(start, end) for start, end in zip(starts, ends, strict=True) if start < end]


NO_BASIS = Basis({}, ())
