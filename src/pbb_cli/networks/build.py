"""Builds the network that a config describes, and opens a stored one."""

import math

import torch
from torch import Tensor

from pbb_cli import components
from pbb_cli.certify.checks import are_same_outputs
from pbb_cli.data.examples import PriorSet
from pbb_cli.data.scales import measure_scales
from pbb_cli.data.scaling import input_layer
from pbb_cli.errors import InputError
from pbb_cli.networks.architectures import MeasuredLayer
from pbb_cli.networks.stochastic.model import Model
from pbb_cli.networks.stochastic.network import Network, freeze_others, stochastic_names
from pbb_cli.networks.stochastic.weights import Family
from pbb_cli.networks.supplied.checks import disturbed, rehearse_certifying, require_no_stale_weights
from pbb_cli.networks.supplied.probing import probe_inputs
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import CertifiedConfig, Config
from pbb_cli.store.context import RunContext
from pbb_cli.store.weights_file import Artifact

_VALUES_TO_MEASURE = 1 << 22
_OUTPUTS_TO_SIGN = 8


def family_of(config: Config) -> Family:
    return components.load("distribution", config.distribution.name)


def build_network(
    context: RunContext, prior_set: PriorSet | None, *, dropout: float | None = None
) -> Network:
    """Return a new network. With no `prior_set`, nothing is measured or downloaded: stored tensors will fill it."""
    config, schema, device = context.config, context.schema, context.device
    settings, architecture = config.architecture, components.load("architecture", config.architecture.name)
    scaling, dropout = input_layer(schema), config.prior.dropout if dropout is None else dropout
    # A module may draw constants, and must draw them again.
    with Stream(config.seed, "build", device).driving_torch():
        layers = architecture.build(settings, scaling.output_shape, schema.outputs, dropout).to(device)
        if settings.is_foreign:
            architecture.examine(layers, settings, scaling.output_shape, schema.outputs)
        if prior_set is not None and settings.is_supplied:
            architecture.supply(layers, settings)
    module = scaling.before(layers).to(device)
    if prior_set is not None:
        scaling.use(measure_scales(config, schema, prior_set))
        first = next(part for part in layers.modules() if not list(part.children()))
        if isinstance(first, MeasuredLayer):
            rows = slice(max(1, _VALUES_TO_MEASURE // math.prod(schema.input_shape)))
            first.measure(scaling(prior_set.take(rows).inputs))
        if settings.is_foreign and isinstance(config.method, CertifiedConfig):
            rehearse_certifying(module, schema.input_shape, prior_set)
    network = Network(module, schema.input_shape, device)
    trainable = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    network = freeze_others(network, network.own_weights(), trainable)[0]
    if prior_set is not None and settings.is_foreign:  # so as not to find out only after training
        require_no_stale_weights(
            network, disturbed(network.own_weights()), _probes(context, network), config.seed
        )
    return network


def with_stochastic_part(config: Config, network: Network, weights: Tensor) -> tuple[Network, Tensor]:
    """Return the network and its weights, with all frozen but the parameters that `architecture.stochastic` names."""
    return freeze_others(network, weights, stochastic_names(network, config.architecture.stochastic))


def _probes(context: RunContext, network: Network) -> Tensor:
    """Return the raw inputs whose outputs are a network's signature."""
    bits = probe_inputs(network.module, 4, context.schema.input_shape, "signature")
    return bits * (1.0 if context.config.architecture.inputs == "integers" else float(context.schema.unit))


def signature(context: RunContext, network: Network, weights: Tensor) -> tuple[float, ...]:
    """Return some outputs, which show later whether a network is still the same function of its tensors."""
    inputs = _probes(context, network)
    network.module.eval()
    with exact_float32(network.device):
        return tuple(
            network.outputs(weights, inputs)[:, :_OUTPUTS_TO_SIGN].nan_to_num(0, 0, 0).flatten().tolist()
        )


def open_model(context: RunContext, stored: Artifact) -> Model:
    """Return the stored model in a newly built network, so that nothing that training left in a module lasts (V3)."""
    network = build_network(context, None)
    network, _ = with_stochastic_part(context.config, network, network.own_weights())
    model = Model.from_tensors(network, family_of(context.config), stored.tensors)
    outputs = signature(context, network, model.prior.mean)
    if not are_same_outputs(torch.tensor(stored.header.signature), torch.tensor(outputs)):
        raise InputError(
            "The network no longer gives the outputs that were stored with its weights. Its code or its prior has "
            "changed, or it draws constants outside torch. Restore the code, or make those constants buffers."
        )
    if network.supplied:
        require_no_stale_weights(
            network, model.posterior.mean, _probes(context, network), context.config.seed
        )
    return model
