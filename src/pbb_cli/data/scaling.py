"""Input scaling. It is the network's first layer, so it is stored and checked with the weights."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from pbb_cli.data.scales import Scales, blank_scales, scaled_shape
from pbb_cli.data.schema import DataSchema


class InputLayer(nn.Module):
    """Turns raw values into what an architecture takes."""

    def __init__(self, schema: DataSchema) -> None:
        super().__init__()
        self.output_shape = scaled_shape(schema)
        for name, array in blank_scales(schema).items():
            self.register_buffer(name, torch.tensor(array))

    def use(self, scales: Scales) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in scales.items()})

    def before(self, layers: nn.Sequential) -> nn.Sequential:
        """Return `layers`, under their own names, with this layer in front."""
        return nn.Sequential(OrderedDict([("input", self), *layers.named_children()]))


class Standardise(InputLayer):
    """(x − mean) / std, for each channel of an image or each column of an array."""

    mean: Tensor
    std: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.to(torch.float32) - self.mean).div_(self.std)


class TableInput(InputLayer):
    """A raw row has a number or NaN for each column of numbers or dates, and a position or −1 for each other.

    A number becomes asinh((x − median) / spread), which tames long tails, and a missing one becomes 0.
    Categories become one-hot only here, since a table of them would take many times the memory.
    """

    centre: Tensor
    spread: Tensor
    numbers: Tensor
    gaps: Tensor
    owners: Tensor
    codes: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        numbers = ((inputs[:, self.numbers] - self.centre) / self.spread).clamp(-1e18, 1e18).asinh()
        flags = [inputs[:, self.gaps].isnan(), inputs[:, self.owners] == self.codes]
        return torch.cat(
            [torch.where(numbers.isnan(), 0.0, numbers), *(flag.float() for flag in flags)], dim=1
        )


def input_layer(schema: DataSchema) -> InputLayer:
    return TableInput(schema) if schema.table else Standardise(schema)
