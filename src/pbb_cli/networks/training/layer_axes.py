"""`train.basis=all`: principal axes for every dense and convolutional layer, which follow the network as it learns.

A layer's noise does most harm along the directions in which its inputs are large, and along those in which its outputs
matter to the loss. So its input axes are the eigenvectors of its inputs' second moments (of the patches, for a
convolution), and its output axes are those of the loss's gradients, as in K-FAC (Martens and Grosse, 2015).

A layer's prior has one scale, which turning leaves alone. The axes are part of the posterior, and the KL accounts for
them, so they may come from the bound set (V3).
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.data.examples import Examples
from pbb_cli.networks.stochastic.basis import Axes, Basis, Columns, LayerAxes, Reflections
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.training.eigenvectors import eigenvectors_of
from pbb_cli.runtime.randomness import Stream

WIDEST_IN_FULL = 1024  # a wider side gets only its leading axes
LEADING_AXES = 256
_MEASUREMENTS, _LAST_MEASUREMENT = 7, 0.6  # as a share of training, which leaves the scales time to settle
_EXAMPLES, _PASSES, _EXAMPLES_PER_DRAW = 4000, 4, 250  # a small set gets a few passes
_MOST_ROWS, _MOST_VALUES = 16_384, 1 << 25  # that are kept of one side of a layer


def measuring_epochs(epochs: int) -> frozenset[int]:
    """They crowd at the start, where the network changes fastest."""
    shares = (_LAST_MEASUREMENT * (index / (_MEASUREMENTS - 1)) ** 2 for index in range(_MEASUREMENTS))
    return frozenset(math.ceil(share * epochs) for share in shares if math.ceil(share * epochs) < epochs)


def _as_axes(numbers: Tensor) -> Axes:
    return Columns(numbers) if len(numbers) == numbers.shape[1] else Reflections(numbers)


class MovingAxes:
    """`tensors` is its whole state. Until they are first measured, they turn nothing but signs."""

    def __init__(self, network: Network, *, turns_logits: bool) -> None:
        self._network = network
        owners = {name: network.module.get_submodule(name.rpartition(".")[0]) for name in network.shapes}
        self._layers = {name: layer for name, layer in owners.items() if _can_turn(name, layer)}
        self.tensors: dict[str, Tensor] = {}
        for name in self._layers:
            matrix = network.matrix(name)
            self.tensors[f"inputs.{name}"] = self._unturned(matrix.columns)
            if turns_logits or name != network.last_matrix():
                self.tensors[f"outputs.{name}"] = self._unturned(matrix.rows)

    def _unturned(self, width: int) -> Tensor:
        return torch.eye(
            width, width if width <= WIDEST_IN_FULL else LEADING_AXES, device=self._network.device
        )

    def basis(self) -> Basis:
        axes = {key: _as_axes(numbers.clone()) for key, numbers in self.tensors.items()}
        layers = {
            name: LayerAxes(axes[f"inputs.{name}"], axes.get(f"outputs.{name}")) for name in self._layers
        }
        return Basis.of(self._network, layers)

    def measure(
        self,
        examples: Examples,
        draw_weights: Callable[[], Tensor],
        loss: Callable[[Tensor, Tensor], Tensor],
        stream: Stream,
    ) -> None:
        """On random examples, under several draws of the weights."""
        network = self._network
        batches = stream.integers(len(examples), min(_EXAMPLES, _PASSES * len(examples))).split(
            min(_EXAMPLES_PER_DRAW, network.chunker.size)
        )
        samples = {key: _Sample(len(numbers), len(batches), stream) for key, numbers in self.tensors.items()}
        with self._recording(samples):
            for batch in map(examples.take, batches):
                views = network.unflatten(draw_weights())
                leaves = {name: view.detach().requires_grad_() for name, view in views.items()}
                total = loss(network.call(leaves, batch.inputs), batch.labels).sum()
                with network.differentiating():
                    total.backward()
        for key, numbers in self.tensors.items():
            if samples[key].rows:  # a module may use a layer's weights without calling the layer
                numbers.copy_(_principal_axes(torch.cat(samples[key].rows), numbers.shape[1]))

    @contextmanager
    def _recording(self, samples: dict[str, "_Sample"]) -> Iterator[None]:
        def record(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> None:
            if inputs and inputs[0].numel():
                samples[f"inputs.{name}"].add(self._input_vectors(layer, inputs[0].detach()))
            if (sample := samples.get(f"outputs.{name}")) and outputs.requires_grad:
                channels = -3 if isinstance(layer, nn.Conv2d) else -1
                outputs.register_hook(lambda gradient: sample.add(gradient.movedim(channels, -1)))

        hooks = [layer.register_forward_hook(partial(record, name)) for name, layer in self._layers.items()]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def _input_vectors(self, layer: nn.Module, inputs: Tensor) -> Tensor:
        """What each row of the layer's matrix is multiplied by, in the order of the flat vector."""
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


def _can_turn(name: str, layer: nn.Module) -> bool:
    """A subclass may do anything with its weights."""
    is_whole_convolution = type(layer) is nn.Conv2d and layer.groups == 1
    return name.rpartition(".")[2] == "weight" and (is_whole_convolution or type(layer) is nn.Linear)


class _Sample:
    """Vectors of one width, a few from each batch."""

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
    """The `numbers` of `count` axes, with the strongest first."""
    rows = rows / rows.abs().max().clamp_min(1e-30)
    if count == rows.shape[1]:
        return eigenvectors_of((rows.T @ rows).double()).flip(1).float()
    rows = functional.pad(rows, (0, 0, 0, max(0, count - len(rows))))
    return Reflections.starting_with(torch.svd_lowrank(rows, count, niter=1)[2]).numbers


def carry_scales_(log_ratio: Tensor, old: Basis, new: Basis) -> None:
    """Restates ln(scale / prior scale) for new axes, in place.

    What a direction's precision has gained over the prior's is the curvature of the risk along it. A new axis gets
    that of the old ones, in proportion to its squared overlap with each.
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
