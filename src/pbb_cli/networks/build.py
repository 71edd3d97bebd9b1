"""Builds the network that a config describes, and opens a stored one."""

import math
import re
from dataclasses import replace

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pbb_cli import components
from pbb_cli.certify.checks import are_same_outputs
from pbb_cli.data.examples import PriorSet, hash_tensors
from pbb_cli.data.scales import measure_scales
from pbb_cli.data.scaling import InputLayer, input_layer
from pbb_cli.errors import InputError
from pbb_cli.networks import adapters
from pbb_cli.networks.architectures import compact, pretrained
from pbb_cli.networks.kernels import for_prediction
from pbb_cli.networks.stochastic.model import Model
from pbb_cli.networks.stochastic.network import Network, freeze_others, stochastic_names
from pbb_cli.networks.stochastic.weights import Family
from pbb_cli.networks.supplied.checks import disturbed, rehearse_certifying, require_no_stale_weights
from pbb_cli.networks.supplied.probing import probe_inputs
from pbb_cli.networks.text_encoder import TEXT_LAYER
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.networks import PretrainedConfig
from pbb_cli.settings.schema import CertifiedConfig, Config
from pbb_cli.store.context import RunContext
from pbb_cli.store.weights_file import Artifact

_VALUES_TO_MEASURE = 1 << 22
_TEXTS_TO_MEASURE = 512
_OUTPUTS_TO_SIGN = 8


def family_of(config: Config) -> Family:
    return components.load("distribution", config.distribution.name)


def require_known(config: Config) -> None:
    """Refuse, before any data is read, a backbone or an adapter that is not to be had."""
    if config.has_adapters:
        adapters.require_extra()
    if isinstance(config.architecture, PretrainedConfig):
        pretrained.timm_name(config.architecture)


def _new_module(
    context: RunContext, dropout: float, *, supplies: bool
) -> tuple[InputLayer, nn.Sequential, nn.Sequential]:
    """Return the scaling, the architecture's layers, and the whole module."""
    config, schema, device = context.config, context.schema, context.device
    settings, architecture = config.architecture, components.load("architecture", config.architecture.name)
    scaling = input_layer(schema)
    # A module may draw constants, and must draw them again.
    with Stream(config.seed, "build", device).driving_torch():
        layers = architecture.build(settings, scaling.output_shape, schema.outputs, dropout).to(device)
        if settings.is_foreign:
            architecture.examine(layers, settings, scaling.output_shape, schema.outputs)
        if supplies and settings.is_supplied:
            architecture.supply(layers, settings)
        module = scaling.before(layers)
        if config.has_adapters:
            module = adapters.with_adapters(module, config, schema)
    return scaling, layers, module.to(device)


def build_network(
    context: RunContext, prior_set: PriorSet | None, *, dropout: float | None = None
) -> Network:
    """Return a new network. With no `prior_set`, nothing is measured or supplied: stored tensors will fill it."""
    config, schema, device = context.config, context.schema, context.device
    settings, dropout = config.architecture, config.prior.dropout if dropout is None else dropout
    scaling, layers, module = _new_module(context, dropout, supplies=prior_set is not None)
    if prior_set is not None and TEXT_LAYER in module._modules:
        some = prior_set.take(slice(_TEXTS_TO_MEASURE))
        with exact_float32(device), for_prediction(device):
            prior_set = PriorSet(module[0](some.inputs), some.labels)
    if prior_set is not None:
        scaling.use(measure_scales(config, schema, prior_set))
        first = next(part for part in layers.modules() if not list(part.children()))
        if isinstance(first, compact.Whiten):
            rows = slice(max(1, _VALUES_TO_MEASURE // math.prod(schema.input_shape)))
            first.measure(scaling(prior_set.take(rows).inputs))
        if settings.is_foreign and isinstance(config.method, CertifiedConfig):
            rehearse_certifying(module, schema.input_shape, prior_set)
    network = Network(module, schema.input_shape, device)
    trainable = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    network = freeze_others(network, network.own_weights(), trainable)[0]
    if config.has_adapters:
        adapters.require_trained(config, stochastic_names(network, settings.stochastic))
    if prior_set is not None and settings.is_foreign:  # so as not to find out only after training
        require_no_stale_weights(
            network, disturbed(network.own_weights()), raw_probes(context, network), config.seed
        )
    return network


def with_stochastic_part(config: Config, network: Network, weights: Tensor) -> tuple[Network, Tensor]:
    """Return the network and its weights, with all frozen but the parameters that `architecture.stochastic` names."""
    return freeze_others(network, weights, stochastic_names(network, config.architecture.stochastic))


def raw_probes(context: RunContext, network: Network, count: int = 4, purpose: str = "signature") -> Tensor:
    """Return artificial inputs in the data's own units. By default, their outputs are the network's signature."""
    bits = probe_inputs(network.module, count, context.schema.input_shape, purpose)
    return bits * (1.0 if context.config.architecture.inputs == "integers" else float(context.schema.unit))


def signature(context: RunContext, network: Network, weights: Tensor) -> tuple[float, ...]:
    """Return some outputs, which show later whether a network is still the same function of its tensors."""
    inputs = raw_probes(context, network)
    network.module.eval()
    with exact_float32(network.device):
        return tuple(
            network.outputs(weights, inputs)[:, :_OUTPUTS_TO_SIGN].nan_to_num(0, 0, 0).flatten().tolist()
        )


def without_backbone(context: RunContext, learnt: Artifact) -> Artifact:
    """Return what a run stores. The matrices that are still a pretrained network's own are only named and hashed."""
    if not (context.config.has_adapters or isinstance(context.config.architecture, PretrainedConfig)):
        return learnt
    try:
        originals = _pretrained_matrices(context)
    except InputError:  # the source is out of reach, so the run's copy may be the only one
        return learnt
    names = [
        name
        for name, tensor in sorted(learnt.tensors.items())
        if (original := originals.get(name.partition(".")[2])) is not None
        and original.equal(tensor.to(original.device))
    ]
    digest = hash_tensors(*(learnt.tensors[name] for name in names))
    tensors = {name: tensor for name, tensor in learnt.tensors.items() if name not in names}
    return replace(
        learnt, tensors=tensors, header=replace(learnt.header, borrowed=tuple(names), borrowed_sha256=digest)
    )


def with_backbone(context: RunContext, stored: Artifact) -> dict[str, Tensor]:
    """Return the stored tensors, and those that `without_backbone` left out."""
    if not stored.header.borrowed:
        return stored.tensors
    originals = load_file(context.backbone) if context.backbone else _pretrained_matrices(context)
    borrowed = {
        name: originals.get(name.partition(".")[2], torch.empty(0)) for name in stored.header.borrowed
    }
    if hash_tensors(*borrowed.values()) != stored.header.borrowed_sha256:
        raise InputError(
            "The pretrained weights are not those that the run was trained with, and it holds no copy of them. "
            "Restore them, or train again."
        )
    return stored.tensors | borrowed


def _pretrained_matrices(context: RunContext) -> dict[str, Tensor]:
    """Return the matrices that the source holds as they are. Positions may be resampled, which rounds unrepeatably."""
    module = _new_module(context, 0.0, supplies=True)[2]
    return {
        name: parameter.detach()
        for name, parameter in module.named_parameters()
        if parameter.dim() > 1 and ".net." in name and not re.search("lora_|pos_|position_bias", name)
    }


def open_model(context: RunContext, stored: Artifact) -> Model:
    """Return the stored model in a newly built network, so that nothing that training left in a module lasts (V3)."""
    network = build_network(context, None)
    network, _ = with_stochastic_part(context.config, network, network.own_weights())
    model = Model.from_tensors(network, family_of(context.config), with_backbone(context, stored))
    outputs = signature(context, network, model.prior.mean)
    if not are_same_outputs(torch.tensor(stored.header.signature), torch.tensor(outputs)):
        raise InputError(
            "The network no longer gives the outputs that were stored with its weights. Its code or its prior has "
            "changed, or it draws constants outside torch. Restore the code, or make those constants buffers."
        )
    if network.supplied:
        require_no_stale_weights(
            network, model.posterior.mean, raw_probes(context, network), context.config.seed
        )
    return model
