"""Input scaling. It is the network's first layer, so it is stored and checked with the weights."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from pbb_cli.data.examples import PriorSet

_VALUES_PER_CHUNK = 1 << 18


class Standardise(nn.Module):
    """(x − mean) / std, for each channel of an image or each column of a table."""

    mean: Tensor
    std: Tensor

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        shape = (input_shape[0], *[1] * (len(input_shape) - 1))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.to(torch.float32) - self.mean).div_(self.std)

    def before(self, layers: nn.Sequential) -> nn.Sequential:
        """`layers`, under their own names, with this one in front."""
        return nn.Sequential(OrderedDict([("input", self), *layers.named_children()]))

    def use_constants(self, *, mean: float, std: float) -> None:
        self.mean.fill_(mean)
        self.std.fill_(std)

    def measure(self, prior_set: PriorSet) -> None:
        """Takes the statistics from the prior set, in float64 and without a float copy of the whole set."""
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
