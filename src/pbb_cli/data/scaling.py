"""Input scaling. It is the network's first layer, so it is stored and checked with the weights."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from pbb_cli.data.scales import Scales, blank_scales, scaled_shape
from pbb_cli.data.schema import DataSchema
from pbb_cli.standalone import BITS, TEXT_LENGTH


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
    Categories become one-hot only here, since a table of them would take many times the memory. So do the
    bits of a text's n-grams.
    """

    centre: Tensor
    spread: Tensor
    numbers: Tensor
    gaps: Tensor
    owners: Tensor
    codes: Tensor
    # A table with texts has either the first of these or, with an encoder, the other two.
    idf: Tensor
    text_centre: Tensor
    text_spread: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        numbers = ((inputs[:, self.numbers] - self.centre) / self.spread).clamp(-1e18, 1e18).asinh()
        flags = [inputs[:, self.gaps].isnan(), inputs[:, self.owners] == self.codes]
        parts = [torch.where(numbers.isnan(), 0.0, numbers), *(flag.float() for flag in flags)]
        if hasattr(self, "idf"):
            parts.append(self._weighted_ngrams(inputs[:, -self.idf.numel() // BITS :]))
        if hasattr(self, "text_centre"):
            parts.append((inputs[:, -len(self.text_centre) :] - self.text_centre) / self.text_spread)
        return torch.cat(parts, dim=1)

    def _weighted_ngrams(self, packed: Tensor) -> Tensor:
        masks = torch.tensor([1 << bit for bit in range(BITS)], dtype=torch.int32, device=packed.device)
        bits = (packed.to(torch.int32)[..., None] & masks) > 0
        values = bits.view(-1, *self.idf.shape) * self.idf
        return (values * (TEXT_LENGTH / 2**0.5 / values.norm(dim=2, keepdim=True).clamp_min(1))).flatten(1)


def input_layer(schema: DataSchema) -> InputLayer:
    return TableInput(schema) if schema.table else Standardise(schema)
