"""Any `nn.Module`, as a function of one flat vector that holds all of its parameters, and the freezing of some."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pbb_cli.certify.checks import copy_buffers
from pbb_cli.errors import InputError
from pbb_cli.networks.kernels import for_prediction
from pbb_cli.networks.supplied.layer import Supplied, without_wrappers
from pbb_cli.networks.supplied.probing import probe_inputs
from pbb_cli.user_code import blaming_model

T = TypeVar("T")

_CACHE_BYTES = 24 << 20
_FEWEST_ON_CPU = 100  # below this, reading the weights again costs more than the cache saves
_USUAL_BATCH = 128  # cutting one in two would add a sixth to a step of `compact`
_LARGEST_CHUNK = 8192
_FEWEST_ACTIVATIONS = 1 << 15  # in a batch. With fewer, swapping kernels costs more than it saves.
_PLAIN = nullcontext()


def _size_for_cache(bytes_per_example: int, fewest: int = _FEWEST_ON_CPU) -> int:
    fewest = min(fewest, (512 << 20) // bytes_per_example)
    return max(1, min(max(fewest, _CACHE_BYTES // bytes_per_example), _LARGEST_CHUNK))


class Chunker:
    """How many examples go through a network at once. The number is halved when the device runs out of memory.

    It affects speed and memory, and never a prediction's noise. Training may depend on it, through dropout,
    BatchNorm, or a loss that draws or standardises for each chunk.
    """

    def __init__(self, size: int, *, may_shrink: bool = True) -> None:
        self.size = size
        self._may_shrink = may_shrink

    @classmethod
    def for_device(cls, device: torch.device, bytes_per_example: int) -> "Chunker":
        """Return chunks that fit the cache of a CPU, or a quarter of the free memory of a GPU."""
        if device.type != "cuda":
            return cls(_size_for_cache(bytes_per_example))
        return cls(max(1, min(torch.cuda.mem_get_info(device)[0] // (4 * bytes_per_example), _LARGEST_CHUNK)))

    @classmethod
    def on_any_device(cls, bytes_per_example: int, *, fast: bool) -> "Chunker":
        """Return chunks for work whose result depends on them. They suit a CPU, and are never halved."""
        return cls(
            _size_for_cache(bytes_per_example, _USUAL_BATCH if fast else _FEWEST_ON_CPU), may_shrink=False
        )

    def run(self, count: int, work: Callable[[list[slice]], T], load: float = 1.0) -> T:
        """Return `work` of near-equal slices that cover `count` examples. It must be safe to repeat.

        `load` is the share that these examples take of the memory that one may take.
        """
        while True:
            pieces = math.ceil(count * load / self.size)
            edges = [count * piece // pieces for piece in range(pieces + 1)]
            try:
                return work([slice(edges[piece], edges[piece + 1]) for piece in range(pieces)])
            except torch.OutOfMemoryError:
                if min(self.size, count) == 1 or not self._may_shrink:
                    raise
                self.size = min(self.size, count) // 2
            torch.cuda.empty_cache()  # here, once the exception has let go of its tensors


@dataclass(frozen=True)
class Matrix:
    """Where a layer's weights lie in the flat vector. A row belongs to one output."""

    start: int
    rows: int
    columns: int

    @property
    def end(self) -> int:
        return self.start + self.rows * self.columns

    def within(self, weights: Tensor) -> Tensor:
        return weights.narrow(-1, self.start, self.rows * self.columns).unflatten(
            -1, (self.rows, self.columns)
        )


class LayerStack(nn.Sequential):
    """A base for our own containers, whose `forward` works with tensors in any memory format."""


class TakesPaddedRows(nn.Module):
    """A base for a first layer that skips its inputs' padding, so that most rows take far less than the longest."""

    def load_of(self, rows: Tensor) -> float:
        raise NotImplementedError


def _takes_any_format(part: nn.Module) -> bool:
    return type(part) is nn.Sequential or isinstance(part, LayerStack) or not list(part.children())


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Turn cuDNN off. Its recurrent layers have no gradient in eval mode, and move their weights into a buffer of
    their own, after which they would no longer be views of the flat vector.
    """
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


class Network:
    """A module that is run with given weights. Its own values are never used, so no weight can escape the KL (V3)."""

    def __init__(
        self,
        module: nn.Module,
        input_shape: tuple[int, ...],
        device: torch.device,
        *,
        channels_last: bool | None = None,
    ) -> None:
        self.module = module.to(device).eval()
        self.input_shape = input_shape
        self.device = device
        self.shapes = {name: parameter.shape for name, parameter in module.named_parameters()}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self.sizes)
        # Channels-last kernels are faster, but a hand-written forward may call .view() on their output.
        self.is_layer_stack = all(map(_takes_any_format, module.modules()))
        self.has_channels_last = self.is_layer_stack if channels_last is None else channels_last
        self.is_recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
        self._has_ties = len(list(module.named_parameters(remove_duplicate=False))) > len(self.shapes)
        self._batch_norms = [part for part in module.modules() if isinstance(part, _BatchNorm)]
        self.supplied = [part for part in module.modules() if isinstance(part, Supplied)]
        self._padded = [part.net for part in self.supplied if isinstance(part.net, TakesPaddedRows)]
        self.activations = self._count_activations()
        self.chunker = Chunker.for_device(device, 4 * self.activations)

    @property
    def remarks(self) -> tuple[str, ...]:
        """Sentences that say how a supplied module's outputs are read."""
        return tuple(remark for part in self.supplied for remark in part.remarks)

    def differentiating(self) -> AbstractContextManager[None]:
        """Return the context for a backward pass, in which a supplied module may fail though its `forward` did not."""
        if not self.supplied:
            return _PLAIN
        return blaming_model(
            "when its gradient is taken", "Make its outputs a differentiable function of its parameters."
        )

    def with_module(self, module: nn.Module, input_shape: tuple[int, ...]) -> "Network":
        """Return a part of this network, whose parameters lie in the flat vector as they do here."""
        return Network(module, input_shape, self.device, channels_last=self.has_channels_last)

    def training_chunker(self, *, fast: bool) -> Chunker:
        """Return the chunks for a step. BatchNorm takes its statistics from a chunk, so then all devices cut alike."""
        if any(layer.training for layer in self._batch_norms):
            return Chunker.on_any_device(4 * self.activations, fast=fast)
        return self.chunker

    def load_of(self, inputs: Tensor) -> float:
        """Return the `load` for a chunker, since `activations` are those of a row with no padding."""
        return self._padded[0].load_of(inputs) if self._padded else 1.0

    def layer_of(self, name: str) -> nn.Module:
        """Return the layer that holds the parameter of this name."""
        return self.module.get_submodule(name.rpartition(".")[0])

    def is_untrained(self, name: str) -> bool:
        """Return whether this parameter belongs to the user's module, which leaves it random or constant."""
        return any(name.partition(".net.")[2] in part.untrained for part in self.supplied)

    def matrix(self, name: str) -> Matrix:
        """Return where a parameter lies in the flat vector. A bias has one column."""
        shape, start = self.shapes[name], sum(self.sizes[: list(self.shapes).index(name)])
        return Matrix(start, shape[0], math.prod(shape[1:]))

    def hidden_matrices(self) -> list[Matrix]:
        """Return where the weights of the convolutions and dense layers lie, but for the last layer's."""
        return [self.matrix(name) for name, shape in self.shapes.items() if len(shape) > 1][:-1]

    def last_matrix(self) -> str | None:
        """Return the name of the last layer's weights, or None if they are frozen."""
        layers = [(name, getattr(layer, "weight", None)) for name, layer in self.module.named_modules()]
        names = [
            f"{name}.weight" for name, weight in layers if isinstance(weight, Tensor) and weight.dim() > 1
        ]
        return names[-1] if names and names[-1] in self.shapes else None

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        """Return views of `weights`, by parameter name. Leading dimensions are kept."""
        leading = weights.shape[:-1]
        pieces = weights.split(self.sizes, dim=-1)
        views = {}
        for (name, shape), piece in zip(self.shapes.items(), pieces, strict=False):
            if len(shape) == 4 and self.has_channels_last:
                views[name] = piece.view(*leading, shape[0], *shape[2:], shape[1]).movedim(-1, -3)
            else:
                views[name] = piece.view((*leading, *shape))
        return views

    def flatten(self, parameters: dict[str, Tensor]) -> Tensor:
        weights = torch.empty(self.size, device=self.device)
        for name, view in self.unflatten(weights).items():
            view.copy_(parameters[name])
        return weights

    def own_weights(self) -> Tensor:
        return self.flatten({name: parameter.detach() for name, parameter in self.module.named_parameters()})

    def filled_with(self, weights: Tensor) -> nn.Module:
        """Return the module as an ordinary one, with these weights as its own."""
        for name, value in self.unflatten(weights).items():
            self.module.get_parameter(name).detach().copy_(value)
        return self.module

    def call(
        self,
        parameters: dict[str, Tensor],
        inputs: Tensor,
        kernels: AbstractContextManager[object] = _PLAIN,
        *,
        at_any_size: bool = False,
    ) -> Tensor:
        """Return the outputs under these parameters. A small batch skips `kernels`, unless `at_any_size`."""
        inputs = inputs.to(self.device)
        if len(inputs) * self.activations < _FEWEST_ACTIVATIONS and not at_any_size:
            kernels = _PLAIN
        with _without_cudnn() if self.is_recurrent else _PLAIN, kernels:
            return torch.func.functional_call(self.module, parameters, (inputs,), tie_weights=self._has_ties)

    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Return the outputs of one fixed network, computed in chunks."""
        parameters, kernels = self.unflatten(weights), for_prediction(self.device)

        def work(chunks: list[slice]) -> Tensor:
            first = self.call(parameters, inputs[chunks[0]], kernels)
            if len(chunks) == 1:
                return first
            # Filled in place. A list of small results would pin the memory freed between them.
            outputs = first.new_empty((len(inputs), *first.shape[1:]))
            outputs[chunks[0]] = first
            for rows in chunks[1:]:
                outputs[rows] = self.call(parameters, inputs[rows], kernels)
            return outputs

        return self.chunker.run(len(inputs), work, self.load_of(inputs))

    def fixed_tensors(self) -> dict[str, Tensor]:
        """Return copies of the numbers in the predictor that are not weights."""
        return copy_buffers(self.module)

    def set_fixed_tensors(self, tensors: dict[str, Tensor]) -> None:
        for name, buffer in self.module.named_buffers():
            buffer.copy_(tensors[name])

    def _count_activations(self) -> int:
        """Return roughly how many numbers one example produces on its way through."""
        sizes = [math.prod(self.input_shape)]

        def record(module: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor):
                sizes.append(output.numel() // 2)

        with ExitStack() as hooks, torch.no_grad():
            for leaf in (part for part in self.module.modules() if not list(part.children())):
                hooks.enter_context(leaf.register_forward_hook(record))
            self.module(probe_inputs(self.module, 2, self.input_shape).to(self.device))
        return sum(sizes)


def stochastic_names(network: Network, patterns: Sequence[str | int] | None) -> list[str]:
    """Return the parameters that the patterns select: all for None, and the first and last layers' for `ends`.

    A pattern is a parameter's name or its layer's, and may hold `*`. It may leave out `….net`, under which a supplied
    module sits, and what `DataParallel` and `torch.compile` add to a name.
    """
    if patterns is None:
        return list(network.shapes)
    if patterns == "ends":
        layers = [name.rpartition(".")[0] for name in network.shapes]
        return [name for name in network.shapes if name.rpartition(".")[0] in (layers[0], layers[-1])]
    chosen: set[str] = set()
    for pattern in patterns:
        spellings = [f"{start}{pattern}{end}" for start in ("", "*.net.") for end in ("", ".*")]
        matches = {name for name in network.shapes if any(fnmatchcase(name, each) for each in spellings)}
        matches = matches or {
            name
            for name in network.shapes
            if any(fnmatchcase(without_wrappers(name), each) for each in spellings)
        }
        if not matches:
            layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in network.shapes))
            raise InputError(
                f"architecture.stochastic names {pattern}, which matches no parameter. "
                f"The {'last layers' if len(layers) > 12 else 'layers'} are {', '.join(layers[-12:])}."
            )
        chosen |= matches
    return [name for name in network.shapes if name in chosen]


def freeze_others(network: Network, weights: Tensor, stochastic: Sequence[str]) -> tuple[Network, Tensor]:
    """Return a network of the `stochastic` parameters alone, and their weights. `network` is of no use afterwards.

    The others are fixed at `weights` and become buffers, so they are stored and checked like every fixed number (V3).
    """
    if len(stochastic) == len(network.shapes):
        return network, weights
    values = network.unflatten(weights)
    frozen = {id(p): values[name] for name, p in network.module.named_parameters() if name not in stochastic}
    buffers = {key: value.detach().clone() for key, value in frozen.items()}
    for layer in network.module.modules():
        for name, parameter in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            if id(parameter) in buffers:  # by identity, so that tied weights stay tied
                delattr(layer, name)
                layer.register_buffer(name, buffers[id(parameter)])
    smaller = Network(network.module, network.input_shape, network.device)
    return smaller, smaller.flatten(values)
