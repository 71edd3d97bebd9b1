"""Checks that a supplied module computes with the weights that it is given, and with none that it has kept (V15).

A module may cache something that it derives from its weights. Monte Carlo would then measure one network, while the
KL and the weights file describe another.
"""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from pbb_cli.certify.checks import are_same_outputs
from pbb_cli.errors import InputError, ModelError
from pbb_cli.networks.architectures._supplied import Supplied
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import Stream

_NOISE = 0.05


def disturbed(weights: Tensor) -> Tensor:
    return weights + _NOISE * Stream(0, "disturbing", weights.device).normal(len(weights))


def require_no_stale_weights(network: Network, weights: Tensor, inputs: Tensor, seed: int) -> None:
    """Compares the network, after a call with other weights, with a new one that is loaded with these."""
    network.module.eval()
    with exact_float32(network.device), ExitStack() as afterwards:
        try:
            network.outputs(disturbed(weights), inputs)
            measured = network.outputs(weights, inputs)
        except ModelError:  # it may refuse such weights
            return
        parameters = network.unflatten(weights)
        for name, part in network.module.named_modules():
            if part in network.supplied:
                afterwards.callback(setattr, part, "net", part.net)
                part.net = _loaded_afresh(part, f"{name}.net.", parameters, seed).to(network.device)
        own = dict(network.module.named_parameters())
        others = {name: value for name, value in parameters.items() if ".net." not in name and name in own}
        expected = torch.func.functional_call(network.module, others, (inputs.to(network.device),))
    if not are_same_outputs(expected, measured):
        raise InputError(
            "Cannot certify: the model gives other outputs than a new one that is loaded with the same weights. It "
            "caches something that it computes from them. Make its forward compute that in every call."
        )


def _loaded_afresh(part: Supplied, prefix: str, parameters: dict[str, Tensor], seed: int) -> nn.Module:
    """A frozen parameter is a buffer of the network that is measured, and a parameter of the new one."""
    with Stream(seed, "build").driving_torch():
        fresh = part.remake().float()
    values = dict(part.net.named_buffers(remove_duplicate=False))
    first_names = {id(parameter): name for name, parameter in part.net.named_parameters()}
    for name, parameter in part.net.named_parameters(remove_duplicate=False):
        values[name] = parameters[prefix + first_names[id(parameter)]]
    fresh.load_state_dict(
        fresh.state_dict() | {name: values[name] for name in fresh.state_dict() if name in values}
    )
    for name, buffer in fresh.named_buffers():  # which includes those that are not saved
        buffer.copy_(values[name])
    return fresh.train().eval()
