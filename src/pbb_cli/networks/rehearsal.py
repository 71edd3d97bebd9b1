"""Tries a copy of a user's model on made-up inputs, to refuse before training what would fail only after it.

Passing proves nothing. The checks that a certificate rests on are in `certify/checks.py`, and run in any case.
"""

from collections.abc import Sequence

import torch
from torch import nn

from pbb_cli.certify.checks import NOT_REPEATABLE, Frozen, check_predictions_are_separate, is_repeatable
from pbb_cli.data.examples import Examples
from pbb_cli.errors import InputError, ModelError
from pbb_cli.networks.architectures._probing import made_up_inputs, scramble
from pbb_cli.networks.copying import copy_of
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.runtime.randomness import Stream

_EXAMPLES = 8


def rehearse_certifying(layers: nn.Module, input_shape: tuple[int, ...]) -> None:
    copied, inputs = copy_of(layers), made_up_inputs(_EXAMPLES, input_shape)
    frozen = Frozen(copied, copied)
    if not is_repeatable(frozen, inputs):
        raise InputError(NOT_REPEATABLE)
    check_predictions_are_separate(frozen, Examples(inputs, torch.zeros(_EXAMPLES, dtype=torch.int64)))
    scramble(copied, 1, Stream(0, "scrambling"))
    try:
        if not is_repeatable(frozen, inputs):
            raise InputError(NOT_REPEATABLE)
    except ModelError:  # it may refuse such weights
        pass


def rehearse_gradient(network: Network, stochastic: Sequence[str]) -> None:
    """As the posterior's training takes it: in eval mode, and of the stochastic parameters alone."""
    copied = network.with_module(copy_of(network.module), network.input_shape)
    views = copied.unflatten(copied.own_weights())
    leaves = {name: view.detach().requires_grad_(name in stochastic) for name, view in views.items()}
    with torch.enable_grad():
        outputs = copied.call(leaves, made_up_inputs(2, network.input_shape))
        with copied.differentiating():
            outputs.sum().backward()
