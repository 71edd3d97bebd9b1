"""Starting weights."""

import math

import torch
from torch import Tensor

from pbb_cli.networks.stochastic.network import Network
from pbb_cli.runtime.randomness import Stream

HE_GAIN = math.sqrt(2)  # which keeps the signal alive through the 15 ReLU layers of the deepest network


def with_supplied(network: Network, weights: Tensor) -> Tensor:
    """Return `weights`, with the values of modules that bring their own, such as a pretrained backbone, written in."""
    supplied = {id(parameter) for part in network.supplied for parameter in part.parameters()}
    views = network.unflatten(weights)
    for name, parameter in network.module.named_parameters():
        if id(parameter) in supplied:
            views[name].copy_(parameter.detach())
    return weights


def initial_weights(network: Network, seed: int, *, gain: float = 1.0) -> Tensor:
    """Return weights that are normal with deviation gain/√fan_in, cut at two deviations, unless they are supplied.

    Biases start at zero, and the gains of normalisation layers at one. A layer may ask for a smaller start with an
    attribute `initial_gain`.
    """
    stream = Stream(seed, "initialise")  # on the CPU, so that every device starts from the same network
    parameters = {}
    for name, shape in network.shapes.items():
        values = torch.full((math.prod(shape),), float(name.endswith("weight")))
        if len(shape) > 1:
            redraw = torch.arange(len(values))
            while len(redraw):
                values[redraw] = stream.normal(len(redraw))
                redraw = redraw[values[redraw].abs() > 2]
            layer = network.layer_of(name)
            values *= gain * getattr(layer, "initial_gain", 1.0) / math.sqrt(math.prod(shape[1:]))
        parameters[name] = values.view(shape)
    return with_supplied(network, network.flatten(parameters))
