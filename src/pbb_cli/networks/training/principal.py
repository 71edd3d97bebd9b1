"""`train.basis=principal`: training the first layer's noise along the principal axes of its inputs.

Neighbouring features move together, so a few directions carry most of the noise in the outputs. Along the
axes the posterior can be narrow in those few, and as wide as the prior in the rest, for little KL. The axes
are part of the posterior, and the KL accounts for them, so they may come from the bound set (V3).
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from pbb_cli.data.examples import Examples
from pbb_cli.errors import InputError
from pbb_cli.networks.stochastic.basis import Basis, Columns, LayerAxes
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import Family, WeightDistribution
from pbb_cli.networks.training.eigenvectors import eigenvectors_of
from pbb_cli.runtime.monitor import Checkpoints, State

MAX_INPUTS = 8192
_ROWS_PER_SUM = 2048


def check_first_layer(network: Network, stochastic: Sequence[str], family: Family) -> None:
    layer, _, part = stochastic[0].rpartition(".")
    is_dense = part == "weight" and type(dict(network.module.named_children()).get(layer)) is nn.Linear
    if not (is_dense and family.SUMS_ARE_GAUSSIAN):
        raise InputError(
            "train.basis=principal needs a built-in or pretrained network, whose first stochastic layer is dense and "
            "Gaussian. Use distribution=gaussian and 'architecture.stochastic=[output]', or train.basis=weights."
        )
    if (width := network.shapes[stochastic[0]][1]) > MAX_INPUTS:
        raise InputError(
            f"train.basis=principal takes at most {MAX_INPUTS:,} inputs, and the first stochastic layer has "
            f"{width:,}. Use train.basis=weights."
        )


def principal_axes(features: Tensor, checkpoints: Checkpoints) -> Tensor:
    """The eigenvectors of the features' second moments. They are kept, since their signs are arbitrary."""
    if state := checkpoints.load("basis"):
        return state.tensors["axes"].to(features.device)
    width = features.shape[1]
    moments = features.new_zeros((width, width), dtype=torch.float64)
    for chunk in features.split(_ROWS_PER_SUM):
        moments += (chunk.T @ chunk).nan_to_num_(0, 0, 0)
    axes = eigenvectors_of(moments).float().contiguous()
    checkpoints.save("basis", State({"axes": axes}, {}))
    return axes


def along_axes(
    network: Network, prior: WeightDistribution, examples: Examples, checkpoints: Checkpoints
) -> tuple[Basis, WeightDistribution, Examples]:
    """The same problem in turned coordinates. The layer's prior has one scale, which turning leaves alone."""
    axes = Columns(principal_axes(examples.inputs, checkpoints))
    basis = Basis.of(network, {next(iter(network.shapes)): LayerAxes(axes)})
    turned = replace(prior, mean=basis.along_(prior.mean.clone()))
    return basis, turned, replace(examples, inputs=axes.along(examples.inputs))


def turned_back(
    basis: Basis, prior_mean: Tensor, offset: Tensor, turned: WeightDistribution
) -> WeightDistribution:
    """The posterior over the network's own weights, from the `offset` that was learnt along the axes."""
    return WeightDistribution(turned.family, prior_mean + basis.back_(offset.clone()), turned.scale, basis)
