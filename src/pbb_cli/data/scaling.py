"""Input scaling. It is the network's first layer, so it is stored and checked with the weights."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from pbb_cli.data.examples import PriorSet
from pbb_cli.data.schema import TableSchema, centre_and_spread

_VALUES_PER_CHUNK = 1 << 18
_ROWS_FOR_MEDIANS = 100_000


class InputLayer(nn.Module):
    """Turns raw values into what an architecture takes."""

    output_shape: tuple[int, ...]

    def measure(self, prior_set: PriorSet) -> None:
        raise NotImplementedError

    def before(self, layers: nn.Sequential) -> nn.Sequential:
        """Return `layers`, under their own names, with this layer in front."""
        return nn.Sequential(OrderedDict([("input", self), *layers.named_children()]))


class Standardise(InputLayer):
    """(x − mean) / std, for each channel of an image or each column of an array."""

    mean: Tensor
    std: Tensor

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.output_shape = input_shape
        shape = (input_shape[0], *[1] * (len(input_shape) - 1))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.to(torch.float32) - self.mean).div_(self.std)

    def use_constants(self, *, mean: float, std: float) -> None:
        self.mean.fill_(mean)
        self.std.fill_(std)

    def measure(self, prior_set: PriorSet) -> None:
        """Take the statistics from the prior set, in float64 and without a float copy of the whole set."""
        inputs = prior_set.inputs.reshape(len(prior_set), len(self.mean), -1)
        chunks = inputs.split(max(1, _VALUES_PER_CHUNK // inputs[0].numel()))
        count = inputs.shape[0] * inputs.shape[2]
        # Totals are kept in place. A list of small results would pin the memory freed between them.
        mean, variance = torch.zeros(2, len(self.mean), dtype=torch.float64, device=inputs.device)
        for chunk in chunks:
            mean += chunk.double().sum((0, 2))
        mean /= count
        for chunk in chunks:
            variance += (chunk - mean[:, None]).square_().sum((0, 2))
        std = (variance / count).sqrt().float()
        self.mean.copy_(mean.view_as(self.mean))
        self.std.copy_(torch.where(std > 0, std, 1.0).view_as(self.std))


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

    def __init__(self, table: TableSchema) -> None:
        super().__init__()
        columns = list(enumerate(table.features))
        hot = [(index, code) for index, column in columns for code in column.codes]
        positions = {
            "numbers": [index for index, column in columns if column.kind != "category"],
            "gaps": [index for index, column in columns if column.has_gaps],
            "owners": [index for index, _ in hot],
        }
        for name, indices in positions.items():
            self.register_buffer(name, torch.tensor(indices, dtype=torch.int64))
        self.register_buffer("codes", torch.tensor([code for _, code in hot], dtype=torch.float32))
        self.register_buffer("centre", torch.zeros(len(self.numbers)))
        self.register_buffer("spread", torch.ones(len(self.numbers)))
        self.output_shape = (sum(map(len, positions.values())),)

    def forward(self, inputs: Tensor) -> Tensor:
        numbers = ((inputs[:, self.numbers] - self.centre) / self.spread).clamp(-1e18, 1e18).asinh()
        flags = [inputs[:, self.gaps].isnan(), inputs[:, self.owners] == self.codes]
        return torch.cat(
            [torch.where(numbers.isnan(), 0.0, numbers), *(flag.float() for flag in flags)], dim=1
        )

    def measure(self, prior_set: PriorSet) -> None:
        """Take each median, and the mean distance from it, which is above zero even for a sparse column."""
        for index, position in enumerate(self.numbers.tolist()):
            values = prior_set.inputs[:_ROWS_FOR_MEDIANS, position].double()
            centre = float(values.nanmedian().nan_to_num(0))
            spread = float((values - centre).abs().nanmean().float())
            spread = spread if 0 < spread < torch.inf else 1.0
            self.centre[index], self.spread[index] = centre_and_spread(centre, spread)
