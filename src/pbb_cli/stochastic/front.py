"""The layers before the first stochastic one. They are the same under every draw, so they are run once."""

from collections import OrderedDict
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from pbb_cli.data.examples import Examples
from pbb_cli.data.scaling import Standardise
from pbb_cli.data.split import Split
from pbb_cli.devices import exact_float32
from pbb_cli.monitor import Progress
from pbb_cli.stochastic.model import Model
from pbb_cli.stochastic.network import Network

SomeExamples = TypeVar("SomeExamples", bound=Examples)

_CHEAP = (Standardise, nn.Flatten, nn.Dropout)  # running these again costs less than storing their output
_EXAMPLES_PER_UPDATE = 1000


class Front:
    """`tail` on `features(examples)` is the network on `examples`, with the same flat weights.

    The network is cut only before a dense layer, whose inputs are few enough to keep. Otherwise the tail is
    the whole network, and the features are the examples themselves.
    """

    def __init__(self, network: Network, progress: Progress, *, even_if_cheap: bool = False) -> None:
        self.tail = network
        self._front: Network | None = None
        self._progress = progress
        self._known: list[tuple[Examples, Tensor]] = []
        self._known_under: dict[str, Tensor] = {}
        module = network.module
        if type(module) is not nn.Sequential:
            return
        cut = next(index for index, layer in enumerate(module) if list(layer.parameters()))
        if type(module[cut]) is not nn.Linear:
            return
        if not even_if_cheap and all(isinstance(layer, _CHEAP) for layer in module[:cut]):
            return
        front = Network(module[:cut], network.input_shape, network.device)
        with exact_float32(network.device):
            shape = front.call({}, torch.zeros(1, *network.input_shape, device=network.device)).shape[1:]
        if len(shape) == 1:
            # The Flatten does nothing, but it tells the predictor that each example is one vector.
            layers = OrderedDict([("flatten_features", nn.Flatten()), *list(module._modules.items())[cut:]])
            self._front, self.tail = front, network.with_module(nn.Sequential(layers), tuple(shape))

    @property
    def is_cut(self) -> bool:
        return self._front is not None

    def shorten(self, model: Model) -> Model:
        """The same model, as a function of the features."""
        return replace(
            model, network=self.tail, fixed={name: model.fixed[name] for name in self.tail.fixed_tensors()}
        )

    def features(self, examples: SomeExamples) -> SomeExamples:
        if self._front is None:
            return examples
        fixed = self._front.fixed_tensors()
        if not all(torch.equal(tensor, fixed[name]) for name, tensor in self._known_under.items()):
            self._known.clear()
        self._known_under = fixed
        values = next((values for seen, values in self._known if seen is examples), None)
        if values is None:
            values = self._compute(self._front, examples.inputs)
            self._known.append((examples, values))
        return replace(examples, inputs=values)

    def training_features(self, split: Split) -> Examples:
        """`features(split.train)`, without running the bound set twice."""
        if self._front is None:
            return split.train
        if not len(split.prior_set):
            return self.features(split.bound_set)
        parts = [self._compute(self._front, split.prior_set.inputs), self.features(split.bound_set).inputs]
        return Examples(torch.cat(parts), split.train.labels)

    def _compute(self, front: Network, inputs: Tensor) -> Tensor:
        front.module.eval()  # no dropout and no batch statistics (V5)
        values = torch.empty(len(inputs), *self.tail.input_shape, device=front.device)
        with exact_float32(front.device), self._progress.task("features") as show:
            for start in range(0, len(inputs), _EXAMPLES_PER_UPDATE):
                show(start / len(inputs))
                rows = slice(start, start + _EXAMPLES_PER_UPDATE)
                values[rows] = front.outputs(values.new_empty(0), inputs[rows])
        return values
