"""`prior=from_run`: an earlier run's network, with its posterior, or a draw from its hyper-posterior, as the prior."""

from dataclasses import replace

import torch

from pbb_cli.errors import InputError
from pbb_cli.networks.build import build_network, family_of, open_model, with_stochastic_part
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.prior_scales import scales_for
from pbb_cli.networks.stochastic.weights import WeightDistribution, draw_prior
from pbb_cli.networks.training.initialise import initial_weights
from pbb_cli.runtime.randomness import Stream
from pbb_cli.store.context import RunContext
from pbb_cli.store.lineage import earlier_run
from pbb_cli.store.weights_file import read_weights_file


def inherit_prior(context: RunContext) -> tuple[Network, WeightDistribution]:
    config, parent = context.config, earlier_run(context.config.prior)
    stored = read_weights_file(parent.weights)
    if not stored.header.signature or stored.header.form.input_shape != context.schema.input_shape:
        raise InputError(
            f"{parent.path} is not a stochastic network on inputs of this shape. Name another prior.path."
        )
    # It is opened with this run's architecture and code, but under its own seed and reading of the outputs.
    made_with = parent.read_config()
    earlier_settings = made_with.architecture
    architecture = replace(
        config.architecture, outputs=earlier_settings.outputs, weights=earlier_settings.weights
    )
    made_with = replace(made_with, architecture=architecture)
    earlier = open_model(RunContext(made_with, stored.header.form, context.device), stored)
    posterior = earlier.posterior
    if stored.header.kappa:
        posterior = draw_prior(posterior, stored.header.kappa, Stream(config.seed, "inherit", context.device))
    posterior = posterior.independent()  # a prior has no axes

    network = build_network(context, None)
    network, mean = with_stochastic_part(config, network, initial_weights(network, config.seed))
    prior = WeightDistribution(family_of(config), mean, scales_for(network, config.prior.sigma).clone())
    # A last layer for another number of classes starts afresh.
    for own, theirs in ((prior.mean, posterior.mean), (prior.scale, posterior.scale)):
        _copy_what_fits(network.unflatten(own), earlier.network.unflatten(theirs))
    _copy_what_fits(dict(network.module.named_buffers()), earlier.network.fixed_tensors())
    return network, prior


def _copy_what_fits(targets: dict[str, torch.Tensor], sources: dict[str, torch.Tensor]) -> None:
    for name, target in targets.items():
        if target.shape == sources[name].shape:
            target.copy_(sources[name])
