"""Fixes some of a network's parameters at the prior's mean, and leaves the rest stochastic."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import Tensor

from pbb_cli.errors import InputError
from pbb_cli.networks.copying import without_wrappers
from pbb_cli.networks.stochastic.network import Network


def stochastic_names(network: Network, patterns: Sequence[str | int] | None) -> list[str]:
    """A pattern is a parameter's name or its layer's, and may hold `*`. None selects every parameter.

    A supplied module sits under `….net`, which a pattern may leave out, as it may what `DataParallel` and
    `torch.compile` add to a name.
    """
    if patterns is None:
        return list(network.shapes)
    chosen: set[str] = set()
    for pattern in patterns:
        spellings = [f"{start}{pattern}{end}" for start in ("", "*.net.") for end in ("", ".*")]
        matches = {name for name in network.shapes if any(fnmatchcase(name, each) for each in spellings)}
        matches = matches or {
            name
            for name in network.shapes
            if any(fnmatchcase(without_wrappers(name), each) for each in spellings)
        }
        if not matches:
            layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in network.shapes))
            raise InputError(
                f"architecture.stochastic names {pattern}, which matches no parameter. "
                f"The {'last layers' if len(layers) > 12 else 'layers'} are {', '.join(layers[-12:])}."
            )
        chosen |= matches
    return [name for name in network.shapes if name in chosen]


def freeze_others(network: Network, weights: Tensor, stochastic: Sequence[str]) -> tuple[Network, Tensor]:
    """The smaller network, and what is left of `weights`. `network` is of no use afterwards.

    A frozen parameter becomes a buffer, so it is stored and checked like every fixed number (V3).
    """
    if len(stochastic) == len(network.shapes):
        return network, weights
    values = network.unflatten(weights)
    frozen = {id(p): values[name] for name, p in network.module.named_parameters() if name not in stochastic}
    buffers = {key: value.detach().clone() for key, value in frozen.items()}
    for layer in network.module.modules():
        for name, parameter in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            if id(parameter) in buffers:  # by identity, so that tied weights stay tied
                delattr(layer, name)
                layer.register_buffer(name, buffers[id(parameter)])
    smaller = Network(network.module, network.input_shape, network.device)
    return smaller, smaller.flatten(values)
