"""`train.basis`: the principal axes along which a posterior's noise is trained.

A layer's noise does most harm along the directions in which its inputs are large, and along those in which its
outputs matter to the loss. Along those few axes the posterior can be narrow, and along the rest as wide as the prior,
for little KL. A layer's input axes are the eigenvectors of its inputs' second moments (of the patches, for a
convolution), and its output axes are those of the loss's gradients, as in K-FAC (Martens and Grosse, 2015).

`all` has axes for both sides of every dense and convolutional layer, which follow the network as it learns.
`principal` has them for one side, the inputs of the first layer, which never change. The axes are part of the
posterior, and the KL accounts for them, so they may come from the bound set (V3).
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.data.examples import Examples
from pbb_cli.errors import InputError
from pbb_cli.networks.stochastic.basis import Axes, Basis, ExplicitAxes, LayerAxes, Reflections
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import Family
from pbb_cli.runtime.monitor import Checkpoints, State
from pbb_cli.runtime.randomness import Stream

WIDEST_IN_FULL = 1024  # a wider side gets only its leading axes
LEADING_AXES = 256
_MEASUREMENTS, _LAST_MEASUREMENT = 7, 0.6  # as a share of training, which leaves the scales time to settle
_EXAMPLES, _PASSES, _EXAMPLES_PER_DRAW = 4000, 4, 250  # a small set gets a few passes
_MOST_ROWS, _MOST_VALUES = 16_384, 1 << 25  # that are kept for each side of a layer
_MOST_FIRST_INPUTS = 8192  # of `train.basis=principal`
_ROWS_PER_SUM = 2048
_SHIFT = 1e-10  # of the largest moment, which is far below float32's rounding


def measuring_epochs(epochs: int) -> tuple[int, ...]:
    """Return the epochs that begin by measuring the axes. Most are early, where the network changes fastest."""
    shares = (_LAST_MEASUREMENT * (index / (_MEASUREMENTS - 1)) ** 2 for index in range(_MEASUREMENTS))
    return tuple(sorted({math.ceil(share * epochs) for share in shares} - {epochs}))


class PrincipalAxes:
    """The axes of some sides of a network's layers, while a posterior trains.

    `tensors` holds the `numbers` of each side, as `inputs.NAME` or `outputs.NAME`. They are measured on `examples` at
    the start of each of `epochs`. With no `examples` they are fixed, and training takes its inputs along them.
    """

    def __init__(
        self,
        network: Network,
        tensors: dict[str, Tensor],
        examples: Examples | None = None,
        epochs: tuple[int, ...] = (),
    ) -> None:
        self._network, self.tensors, self._examples, self.epochs = network, tensors, examples, epochs
        self.has_turned_inputs = examples is None
        names = (key.removeprefix("inputs.") for key in tensors if key.startswith("inputs."))
        self._layers = {name: network.layer_of(name) for name in names}

    @classmethod
    def of_every_layer(
        cls, network: Network, examples: Examples, epochs: tuple[int, ...], *, turns_logits: bool
    ) -> "PrincipalAxes":
        """Return the axes of `train.basis=all`. Until they are first measured, they turn nothing but signs."""
        widths = {}
        for name in (name for name in network.shapes if _can_turn(name, network.layer_of(name))):
            widths[f"inputs.{name}"] = network.matrix(name).columns
            if turns_logits or name != network.last_matrix():
                widths[f"outputs.{name}"] = network.matrix(name).rows
        tensors = {
            key: torch.eye(width, width if width <= WIDEST_IN_FULL else LEADING_AXES, device=network.device)
            for key, width in widths.items()
        }
        return cls(network, tensors, examples, epochs)

    @classmethod
    def of_first_inputs(cls, network: Network, inputs: Tensor, checkpoints: Checkpoints) -> "PrincipalAxes":
        """Return the axes of `train.basis=principal`. They are checkpointed, since their signs are arbitrary."""
        if state := checkpoints.load("basis"):
            axes = state.tensors["axes"].to(inputs.device)
        else:
            moments = inputs.new_zeros((inputs.shape[1], inputs.shape[1]), dtype=torch.float64)
            for chunk in inputs.split(_ROWS_PER_SUM):
                moments += (chunk.T @ chunk).nan_to_num_(0, 0, 0)
            axes = eigenvectors_of(moments).float().contiguous()
            checkpoints.save("basis", State({"axes": axes}, {}))
        return cls(network, {f"inputs.{next(iter(network.shapes))}": axes})

    def basis(self) -> Basis:
        axes = {key: _as_axes(numbers.clone()) for key, numbers in self.tensors.items()}
        layers = {
            name: LayerAxes(axes[f"inputs.{name}"], axes.get(f"outputs.{name}")) for name in self._layers
        }
        return Basis.of(self._network, layers)

    def take_over(self, basis: Basis) -> None:
        """Take the axes of an earlier posterior, for each side that has any in both."""
        for name, layer in basis.layers.items():
            for side, axes in (("inputs", layer.inputs), ("outputs", layer.outputs)):
                if axes and f"{side}.{name}" in self.tensors:
                    self.tensors[f"{side}.{name}"].copy_(axes.numbers)

    def moving_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that training changes."""
        return {} if self.has_turned_inputs else self.tensors

    def turned(self, examples: Examples) -> Examples:
        """Return the examples to train on. Along fixed axes, turning them once saves turning every batch."""
        if not (self.has_turned_inputs and self.tensors):
            return examples
        (axes,) = self.tensors.values()
        return replace(examples, inputs=ExplicitAxes(axes).along(examples.inputs))

    def measure(
        self,
        draw_weights: Callable[[], Tensor],
        loss: Callable[[Tensor, Tensor], Tensor],
        stream: Stream,
    ) -> None:
        """Measure the axes afresh, on random examples and under several draws of the weights."""
        network, examples = self._network, self._examples
        assert examples is not None
        batches = stream.integers(len(examples), min(_EXAMPLES, _PASSES * len(examples))).split(
            min(_EXAMPLES_PER_DRAW, network.chunker.size)
        )
        samples = {key: _Vectors(len(numbers), len(batches), stream) for key, numbers in self.tensors.items()}

        def record(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> None:
            if inputs and inputs[0].numel():
                samples[f"inputs.{name}"].add(self._input_vectors(layer, inputs[0].detach()))
            if (sample := samples.get(f"outputs.{name}")) and outputs.requires_grad:
                channels = -3 if isinstance(layer, nn.Conv2d) else -1
                outputs.register_hook(lambda gradient: sample.add(gradient.movedim(channels, -1)))

        with ExitStack() as hooks:
            for name, layer in self._layers.items():
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
            for batch in map(examples.take, batches):
                views = network.unflatten(draw_weights())
                leaves = {name: view.detach().requires_grad_() for name, view in views.items()}
                total = loss(network.call(leaves, batch.inputs), batch.labels).sum()
                with network.differentiating():
                    total.backward()
        for key, numbers in self.tensors.items():
            if samples[key].rows:  # a module may use a layer's weights without calling the layer
                numbers.copy_(_principal_axes(torch.cat(samples[key].rows), numbers.shape[1]))

    def _input_vectors(self, layer: nn.Module, inputs: Tensor) -> Tensor:
        """Return the vectors that each row of the layer's matrix is multiplied by, in the order of the flat weights."""
        if not isinstance(layer, nn.Conv2d):
            return inputs
        padding = layer.padding
        if isinstance(padding, str):
            reach = (
                dilation * (size // 2)
                for dilation, size in zip(layer.dilation, layer.kernel_size, strict=True)
            )
            padding = tuple(reach) if padding == "same" else (0, 0)
        images = inputs.reshape(-1, *inputs.shape[-3:])
        enough = math.ceil(_MOST_ROWS / 4 / math.prod(images.shape[2:]))  # every patch of a few images
        patches = functional.unfold(
            images[:enough], layer.kernel_size, layer.dilation, padding, layer.stride
        ).mT
        if self._network.has_channels_last:
            return patches.unflatten(-1, (layer.in_channels, -1)).mT.flatten(-2)
        return patches


def _as_axes(numbers: Tensor) -> Axes:
    return ExplicitAxes(numbers) if len(numbers) == numbers.shape[1] else Reflections(numbers)


def _can_turn(name: str, layer: nn.Module) -> bool:
    """Return whether this parameter is the matrix of a plain layer. A subclass may do anything with its weights."""
    is_whole_convolution = type(layer) is nn.Conv2d and layer.groups == 1
    return name.rpartition(".")[2] == "weight" and (is_whole_convolution or type(layer) is nn.Linear)


class _Vectors:
    """Collects vectors of one width, a few from each batch."""

    def __init__(self, width: int, batches: int, stream: Stream) -> None:
        self.rows: list[Tensor] = []
        self._per_batch = math.ceil(min(_MOST_ROWS, _MOST_VALUES // width) / batches)
        self._width, self._stream = width, stream

    def add(self, vectors: Tensor) -> None:
        if not vectors.numel() or vectors.shape[-1] != self._width:  # a hook may have reshaped them
            return
        vectors = vectors.reshape(-1, self._width)
        if len(vectors) > self._per_batch:
            vectors = vectors[self._stream.integers(len(vectors), self._per_batch)]
        self.rows.append(vectors.float().nan_to_num(0, 0, 0))


def _principal_axes(rows: Tensor, count: int) -> Tensor:
    """Return the `numbers` of the `count` strongest axes of these rows, with the strongest first."""
    rows = rows / rows.abs().max().clamp_min(1e-30)
    if count == rows.shape[1]:
        return eigenvectors_of((rows.T @ rows).double()).flip(1).float()
    rows = functional.pad(rows, (0, 0, 0, max(0, count - len(rows))))
    return Reflections.starting_with(torch.svd_lowrank(rows, count, niter=1)[2]).numbers


def carry_scales_(log_ratio: Tensor, old: Basis, new: Basis) -> None:
    """Restate ln(scale / prior scale) for new axes, in place.

    The posterior's precision along a direction exceeds the prior's by the curvature of the risk along it. A new axis
    gets the excess of each old one in proportion to their squared overlap.
    """
    for (matrix, before), (_, after) in zip(old.blocks, new.blocks, strict=True):
        gain = (-2 * matrix.within(log_ratio)).expm1()
        gain = _carried(_carried(gain, before.inputs, after.inputs).T, before.outputs, after.outputs).T
        matrix.within(log_ratio).copy_(-gain.clamp_min(-0.9).log1p() / 2)


def _carried(gain: Tensor, before: Axes | None, after: Axes | None) -> Tensor:
    if before is None or after is None:
        return gain
    overlap = (before.leading().T @ after.leading()).square()
    return functional.pad(gain[:, : len(overlap)] @ overlap, (0, gain.shape[1] - len(overlap)))


def check_first_layer(network: Network, stochastic: Sequence[str], family: Family) -> None:
    layer, _, part = stochastic[0].rpartition(".")
    is_dense = part == "weight" and type(dict(network.module.named_children()).get(layer)) is nn.Linear
    if not (is_dense and family.SUMS_ARE_GAUSSIAN):
        raise InputError(
            "train.basis=principal needs a built-in or pretrained network, whose first stochastic layer is dense and "
            "Gaussian. Use distribution=gaussian and 'architecture.stochastic=[output]', or train.basis=weights."
        )
    if (width := network.shapes[stochastic[0]][1]) > _MOST_FIRST_INPUTS:
        raise InputError(
            f"train.basis=principal takes at most {_MOST_FIRST_INPUTS:,} inputs, and the first stochastic layer has "
            f"{width:,}. Use train.basis=weights."
        )


def eigenvectors_of(moments: Tensor) -> Tensor:
    """Return the eigenvectors of a matrix of second moments as columns, with the weakest first.

    On some processors LAPACK does not converge when many inputs are always zero, as a convolution's padding is.
    Adding a multiple of the identity mends that, and leaves the eigenvectors as they are. It changes their rounding,
    so it is tried only after a failure.
    """
    try:
        return torch.linalg.eigh(moments).eigenvectors
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        identity = torch.eye(len(moments), dtype=moments.dtype, device=moments.device)
        return torch.linalg.eigh(moments + _SHIFT * moments.diagonal().max() * identity).eigenvectors
