"""Checks of a supplied module.

The rehearsals refuse before training what would fail only after it. They run a copy, so the module keeps nothing of the
examples. Passing them proves nothing: the checks that a certificate rests on are in `certify/checks.py`, and run in any
case.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import torch
from torch import Tensor, nn

from pbb_cli.certify.checks import (
    NOT_REPEATABLE,
    Frozen,
    are_same_outputs,
    check_predictions_are_separate,
    is_repeatable,
)
from pbb_cli.data.examples import Examples, PriorSet
from pbb_cli.errors import InputError, ModelError
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.supplied.layer import Supplied, copy_of
from pbb_cli.networks.supplied.probing import probe_inputs, scramble
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import Stream

_EXAMPLES = 8
_NOISE = 0.05


def _rehearsal_inputs(module: nn.Module, input_shape: tuple[int, ...], prior_set: PriorSet) -> Tensor:
    """Return the first examples of the prior set (V2), or artificial inputs if it is too small."""
    if len(prior_set) >= _EXAMPLES:
        return prior_set.take(slice(_EXAMPLES)).inputs
    return probe_inputs(module, _EXAMPLES, input_shape)


def rehearse_certifying(module: nn.Module, input_shape: tuple[int, ...], prior_set: PriorSet) -> None:
    """Refuse a module that is random in eval mode, or whose prediction depends on the rest of its batch."""
    copied, inputs = copy_of(module), _rehearsal_inputs(module, input_shape, prior_set)
    frozen = Frozen(copied, copied)
    if not is_repeatable(frozen, inputs):
        raise InputError(NOT_REPEATABLE)
    check_predictions_are_separate(frozen, Examples(inputs, inputs.new_zeros(_EXAMPLES, dtype=torch.int64)))
    scramble(copied, 1, Stream(0, "scrambling"))
    with suppress(ModelError):  # it may refuse such weights
        if not is_repeatable(frozen, inputs):
            raise InputError(NOT_REPEATABLE)


def rehearse_gradient(network: Network, stochastic: Sequence[str], prior_set: PriorSet) -> None:
    """Take a gradient as the posterior's training will: in eval mode, and by the stochastic parameters alone."""
    copied = network.with_module(copy_of(network.module), network.input_shape)
    views = copied.unflatten(copied.own_weights())
    leaves = {name: view.detach().requires_grad_(name in stochastic) for name, view in views.items()}
    with torch.enable_grad():
        outputs = copied.call(leaves, _rehearsal_inputs(network.module, network.input_shape, prior_set)[:2])
        with copied.differentiating():
            outputs.sum().backward()


def disturbed(weights: Tensor) -> Tensor:
    return weights + _NOISE * Stream(0, "disturbing", weights.device).normal(len(weights))


def require_no_stale_weights(network: Network, weights: Tensor, inputs: Tensor, seed: int) -> None:
    """Refuse a module that caches something that it derives from its weights (V15).

    Monte Carlo would then measure one network, while the KL and the weights file describe another. The network is
    called with other weights and then with these, and compared with a new one that is loaded with these.
    """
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
    """Return a new module with these values. A frozen parameter is a buffer in `part`, and a parameter in the new
    one.
    """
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
