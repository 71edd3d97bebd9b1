"""`prior.calibrate`: does for a random network, with no data (V2), what ordinary training does in its first steps.

An untrained BatchNorm has the statistics 0 and 1, so in eval mode it normalises nothing, and the signal fades from
layer to layer. A position embedding starts near zero, and a posterior that made it grow would pay a nat or more for
each of its values. Both are set here, as parts of the prior. The layers stay as they were written (V15).
"""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pbb_cli.networks.build import raw_probes
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import Stream
from pbb_cli.store.context import RunContext

_INPUTS = 64


def idle_norms(network: Network) -> list[_BatchNorm]:
    """Return the BatchNorm layers that still have the statistics 0 and 1."""
    return [
        part
        for part in network.module.modules()
        if isinstance(part, _BatchNorm)
        and part.running_mean is not None
        and not part.running_mean.any()
        and bool(torch.as_tensor(part.running_var == 1).all())
    ]


def calibrate_(context: RunContext, network: Network, mean: Tensor) -> tuple[str, ...]:
    """Change the prior's mean and the network's statistics in place, and return sentences that say what was done.

    A supplied network with any trained matrix is left as it is, since that matrix was trained to suit the rest.
    """
    matrices = {name: values for name, values in network.unflatten(mean).items() if values.dim() > 1}
    if any(".net." in name and not network.is_untrained(name) for name in matrices):
        return ()
    stream, remarks = Stream(context.config.seed, "calibrate"), []
    for name, values in matrices.items():
        if _is_named_position(own_name := name.rpartition(".")[2]):
            values.copy_(stream.normal(values.numel()).view(values.shape))
            remarks.append(
                f"The prior draws the position embedding {own_name} afresh, with a deviation of 1."
            )
    if idle := idle_norms(network):
        _measure_norms(context, network, mean, idle, stream)
        if count := len(idle) - len(idle_norms(network)):
            remarks.append(
                f"The statistics of {count} BatchNorm layer(s) were measured on noise, and are frozen with the prior."
            )
    return tuple(dict.fromkeys(remarks))


def _is_named_position(name: str) -> bool:
    return any(word.startswith(("position", "posemb")) or word == "pos" for word in name.lower().split("_"))


def _measure_norms(
    context: RunContext, network: Network, mean: Tensor, norms: list[_BatchNorm], stream: Stream
) -> None:
    """Give each layer the statistics of its inputs, in one pass over noise in eval mode.

    Standardised inputs are replaced by standard normal values, and any others are random zeros and ones.
    """

    def measure(norm: _BatchNorm, arguments: tuple[Tensor, ...]) -> None:
        if not arguments or not arguments[0].isfinite().all():
            return
        variance, centre = torch.var_mean(arguments[0].transpose(0, 1).flatten(1), 1, correction=0)
        if variance.any():
            # A channel that the noise hardly moves may still respond to the data, so it must not be blown up.
            norm.get_buffer("running_var").copy_(variance.clamp_min(variance.mean() / 10))
            norm.get_buffer("running_mean").copy_(centre)

    def substitute(layer: nn.Module, arguments: object, scaled: Tensor) -> Tensor:
        return stream.normal(scaled.numel()).view(scaled.shape).to(scaled)

    with ExitStack() as hooks, exact_float32(network.device):
        for norm in norms:
            hooks.enter_context(norm.register_forward_pre_hook(measure))
        if context.config.architecture.inputs == "scaled":
            hooks.enter_context(network.module.get_submodule("input").register_forward_hook(substitute))
        network.call(network.unflatten(mean), raw_probes(context, network, _INPUTS, "probing"))
