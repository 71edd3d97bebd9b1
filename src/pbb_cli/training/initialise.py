"""Random starting weights."""

import math

import torch
from torch import Tensor

from pbb_cli.randomness import Stream
from pbb_cli.stochastic.network import Network


def initial_weights(network: Network, seed: int, *, gain: float = 1.0) -> Tensor:
    """Normal with deviation gain/√fan_in, cut at two deviations. Vectors, such as biases, start at zero."""
    stream = Stream(seed, "initialise")  # on the CPU, so that every device starts from the same network
    parameters = {}
    for name, shape in network.shapes.items():
        values = torch.zeros(math.prod(shape))
        if len(shape) > 1:
            redraw = torch.arange(len(values))
            while len(redraw):
                values[redraw] = stream.normal(len(redraw))
                redraw = redraw[values[redraw].abs() > 2]
            values *= gain / math.sqrt(math.prod(shape[1:]))
        parameters[name] = values.view(shape)
    return network.flatten(parameters)
