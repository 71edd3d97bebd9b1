"""A prior centred on the origin. It suits a linear layer on fixed features."""

import torch
from torch import Tensor

from pbb_cli.data.examples import PriorSet
from pbb_cli.history import Epoch
from pbb_cli.monitor import Monitor
from pbb_cli.stochastic.network import Network
from pbb_cli.training.initialise import with_supplied
from pbb_cli.training.priors import Recipe

USES_DATA = False


def build(
    network: Network, prior_set: PriorSet, recipe: Recipe, monitor: Monitor
) -> tuple[Tensor, list[Epoch]]:
    return with_supplied(network, torch.zeros(network.size, device=network.device)), []
