"""A majority vote of draws. A stored vote keeps its draws, so it is one network with no randomness."""

import copy
import functools
from collections import OrderedDict
from typing import cast

import torch
from torch import Tensor, nn

from pbb_cli.errors import InputError
from pbb_cli.networks.architectures import MAX_WEIGHTS
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.runtime.randomness import Stream

_NO_VOTES = 1e-9  # as a share of all the votes. The logarithm of 0 would count as an error.


def ballots(logits: Tensor) -> Tensor:
    """Return 1 for the class that each row names, and 0 for the others. A row that is not finite casts no vote."""
    is_named = torch.arange(logits.shape[-1], device=logits.device) == logits.argmax(-1, keepdim=True)
    return (is_named & logits.isfinite().all(-1, keepdim=True)).to(logits.dtype)


def as_logits(votes: Tensor) -> Tensor:
    return (votes + _NO_VOTES * votes.sum(-1, keepdim=True)).log()


class Vote(nn.ModuleList):
    """The logarithm of each class's votes among its networks."""

    def forward(self, inputs: Tensor) -> Tensor:
        return as_logits(functools.reduce(torch.add, (ballots(voter(inputs)) for voter in self)))

    def __repr__(self) -> str:
        return f"Vote({len(self)} × {self[0]!r})"


def vote_of(network: Network, distribution: WeightDistribution, count: int, stream: Stream) -> nn.Module:
    """Return the vote of so many draws. The layers before the first stochastic one are run once for them all."""
    layers = cast(nn.Sequential, network.module).eval()
    cut = next(index for index, layer in enumerate(layers) if list(layer.parameters()))
    if count * network.size > MAX_WEIGHTS:
        raise InputError(f"A vote may have at most {MAX_WEIGHTS:,} weights in all. Lower certify.voters.")
    voters = Vote()
    for _ in range(count):
        network.filled_with(distribution.sample(stream)[0])
        voters.append(copy.deepcopy(layers[cut:]))
    return nn.Sequential(OrderedDict(**layers[:cut]._modules, vote=voters)).requires_grad_(False).eval()
