"""Any `nn.Module`, as a function of one flat vector that holds all of its parameters."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pbb_cli.certify.checks import copy_buffers
from pbb_cli.networks.architectures._supplied import Supplied
from pbb_cli.networks.kernels import for_prediction
from pbb_cli.runtime.chunking import Chunker
from pbb_cli.user_code import blaming_model

_PLAIN = nullcontext()
_FEWEST_ACTIVATIONS = 1 << 15  # in a batch. With fewer, swapping kernels costs more than it saves.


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


def _takes_any_format(part: nn.Module) -> bool:
    return type(part) is nn.Sequential or isinstance(part, LayerStack) or not list(part.children())


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """cuDNN's recurrent layers have no gradient in eval mode. They also move their weights into a buffer of their
    own, after which those would no longer be views of the flat vector.
    """
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


class Network:
    """The module's own parameter values are never run, so no weight can escape the KL (V3)."""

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
        self.activations = self._count_activations()
        self.chunker = Chunker.for_device(device, 4 * self.activations)

    @property
    def remarks(self) -> tuple[str, ...]:
        """On how a supplied module's outputs are read."""
        return tuple(remark for part in self.supplied for remark in part.remarks)

    def differentiating(self) -> AbstractContextManager[None]:
        """For a backward pass, in which a supplied module may fail though its `forward` did not."""
        if not self.supplied:
            return _PLAIN
        return blaming_model(
            "when its gradient is taken", "Make its outputs a differentiable function of its parameters."
        )

    def with_module(self, module: nn.Module, input_shape: tuple[int, ...]) -> "Network":
        """A part of this network, whose parameters lie in the flat vector as they do here."""
        return Network(module, input_shape, self.device, channels_last=self.has_channels_last)

    def training_chunker(self, *, fast: bool) -> Chunker:
        """BatchNorm takes its statistics from a chunk, so while it trains, every device must cut a batch alike."""
        if any(layer.training for layer in self._batch_norms):
            return Chunker.on_any_device(4 * self.activations, fast=fast)
        return self.chunker

    def matrix(self, name: str) -> Matrix:
        """A bias has one column."""
        shape, start = self.shapes[name], sum(self.sizes[: list(self.shapes).index(name)])
        return Matrix(start, shape[0], math.prod(shape[1:]))

    def hidden_matrices(self) -> list[Matrix]:
        """The weights of the convolutions and dense layers, but for the last."""
        return [self.matrix(name) for name, shape in self.shapes.items() if len(shape) > 1][:-1]

    def last_matrix(self) -> str | None:
        """The name of the last layer's weights, unless they are frozen."""
        layers = [(name, getattr(layer, "weight", None)) for name, layer in self.module.named_modules()]
        names = [
            f"{name}.weight" for name, weight in layers if isinstance(weight, Tensor) and weight.dim() > 1
        ]
        return names[-1] if names and names[-1] in self.shapes else None

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of `weights`, by parameter name. Leading dimensions are kept."""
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
        """The module as an ordinary one, with these weights as its own."""
        for name, value in self.unflatten(weights).items():
            self.module.get_parameter(name).detach().copy_(value)
        return self.module

    def call(
        self, parameters: dict[str, Tensor], inputs: Tensor, kernels: AbstractContextManager[object] = _PLAIN
    ) -> Tensor:
        inputs = inputs.to(self.device)
        if len(inputs) * self.activations < _FEWEST_ACTIVATIONS:
            kernels = _PLAIN
        with _without_cudnn() if self.is_recurrent else _PLAIN, kernels:
            return torch.func.functional_call(self.module, parameters, (inputs,), tie_weights=self._has_ties)

    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """The outputs of one fixed network, computed in chunks."""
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

        return self.chunker.run(len(inputs), work)

    def fixed_tensors(self) -> dict[str, Tensor]:
        """Copies of the numbers in the predictor that are not weights."""
        return copy_buffers(self.module)

    def set_fixed_tensors(self, tensors: dict[str, Tensor]) -> None:
        for name, buffer in self.module.named_buffers():
            buffer.copy_(tensors[name])

    def _count_activations(self) -> int:
        """Roughly how many numbers one example produces on its way through."""
        sizes = [math.prod(self.input_shape)]

        def record(module: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor):
                sizes.append(output.numel() // 2)

        leaves = [part for part in self.module.modules() if not list(part.children())]
        hooks = [leaf.register_forward_hook(record) for leaf in leaves]
        try:
            with torch.no_grad():
                self.module(torch.zeros(2, *self.input_shape, device=self.device))
        finally:
            for hook in hooks:
                hook.remove()
        return sum(sizes)
