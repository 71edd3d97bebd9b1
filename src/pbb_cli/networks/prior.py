"""The prior. Everything here is handed the prior set and nothing else (V2)."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from pbb_cli import __version__, components
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.certify.checks import Frozen
from pbb_cli.data.examples import PriorSet, hash_tensors
from pbb_cli.data.schema import DataSchema
from pbb_cli.errors import InputError
from pbb_cli.networks.build import build_network, family_of, open_model
from pbb_cli.networks.kernels import Arithmetic
from pbb_cli.networks.own_prior import own_prior, with_own_scales
from pbb_cli.networks.posterior import make_objective
from pbb_cli.networks.stochastic.network import Network, freeze_others, stochastic_names
from pbb_cli.networks.stochastic.predictor import one_draw_of
from pbb_cli.networks.stochastic.prefix import FrozenPrefix, architecture_key
from pbb_cli.networks.stochastic.prior_scales import choose_scale, scales_for
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.networks.supplied.checks import rehearse_gradient
from pbb_cli.networks.training.augment import Augmentation
from pbb_cli.networks.training.axes import check_first_layer
from pbb_cli.networks.training.calibrate import calibrate_
from pbb_cli.networks.training.initialise import initial_weights, with_supplied
from pbb_cli.networks.training.loop import TrainingPlan
from pbb_cli.networks.training.losses import (
    check_class_weights,
    check_output_layer,
    regression_loss,
    with_class_weights,
)
from pbb_cli.networks.training.point_estimate import WeightNoise
from pbb_cli.networks.training.priors import PriorTraining
from pbb_cli.networks.training.priors.from_run import inherit_prior
from pbb_cli.runtime.monitor import Epoch, Monitor, State
from pbb_cli.settings.schema import Config
from pbb_cli.store.checkpoints import fingerprint
from pbb_cli.store.context import RunContext
from pbb_cli.store.weights_file import Artifact

log = logging.getLogger(__name__)

_FINISHED = "finished_prior"  # the name of its checkpoint


@dataclass(frozen=True)
class NetworkPrior:
    network: Network  # its parameters are the stochastic ones
    distribution: WeightDistribution
    history: Sequence[Epoch] = ()
    sigma: float = 0.0  # its scale if every weight has the same one, and otherwise 0
    remarks: tuple[str, ...] = ()

    @property
    def frozen(self) -> Frozen:
        return one_draw_of(self.network, self.distribution)


def hold_back(prior_set: PriorSet, config: Config) -> tuple[PriorSet, PriorSet | None]:
    """Return what the prior trains on, and the validation slice.

    The slice is the start of the shuffled data, which a smaller `prior.fraction` keeps in the prior set too.
    """
    if not (config.prior.validation and config.prior.IS_LEARNT):
        return prior_set, None
    held = min(prior_set.n - 1, math.ceil(config.prior.validation * prior_set.n))
    return prior_set.units(held), prior_set.units(0, held)


def make_prior(context: RunContext, whole_set: PriorSet) -> NetworkPrior:
    config, family = context.config, family_of(context.config)
    if context.prior_from:
        return _stored_prior(context, context.prior_from, whole_set)
    if config.prior.IS_INHERITED:
        network, distribution = inherit_prior(context)
        _check_options(config, network, list(network.shapes), context.schema)
        return NetworkPrior(network, distribution)

    prior_set, validation_set = hold_back(whole_set, config)
    network = build_network(context, prior_set)
    stochastic = stochastic_names(network, config.architecture.stochastic)
    _check_options(config, network, stochastic, context.schema)
    if config.architecture.is_foreign and config.prior.IS_LEARNT and config.train.epochs:
        rehearse_gradient(network, stochastic, prior_set)
    training = _prior_training(config, stochastic, context.schema)
    if config.prior.trains == "stochastic" and len(stochastic) < len(network.shapes):
        network, _ = freeze_others(network, initial_weights(network, config.seed), stochastic)

    trained, is_built_in = network, not config.prior.code()
    if config.prior.IS_LEARNT and is_built_in:
        held_back = validation_set
        if not training.plan.augmentation.is_active and (prefix := FrozenPrefix(network, context)).is_cut:
            trained = prefix.tail
            prior_set, held_back = hold_back(prefix.features(whole_set), config)
        prior_set = with_class_weights(prior_set, config.train.class_weights, len(context.schema.classes))
        training = replace(training, validation_set=held_back)
    numbers, history = _prior_numbers(context, training, trained, prior_set)
    mean = numbers["mean"].to(network.device)
    calibrates = is_built_in and config.prior.calibrate and "calibrate" in config.prior.applying
    remarks = calibrate_(context, network, mean) if calibrates else ()
    network, mean = freeze_others(network, mean, stochastic)

    sigma = config.prior.sigma
    if sigma == "auto":
        assert validation_set is not None
        prefix = FrozenPrefix(network, context, even_if_cheap=config.train.basis == "principal")
        sigma = choose_scale(prefix.tail, family, mean, prefix.features(validation_set), config.seed)
    scale = scales_for(network, sigma)
    if (own := with_own_scales(config, network, scale, numbers)) is not None:
        return NetworkPrior(network, WeightDistribution(family, mean, own))
    distribution = WeightDistribution(family, mean, scale)
    return NetworkPrior(network, distribution, history, 0.0 if sigma == "fan_in" else sigma, remarks)


def _stored_prior(context: RunContext, stored: Artifact, whole_set: PriorSet) -> NetworkPrior:
    """Return an earlier run's prior, as it was before that run's bound set picked its scales from any grid (V9)."""
    config, model = context.config, open_model(context, stored)
    network, prior = model.network, model.prior
    _check_options(config, network, list(network.shapes), context.schema)
    may_have_own_scales = config.prior.IS_INHERITED or config.prior.target
    if config.prior.scale_grid and may_have_own_scales:
        afresh = replace(context, prior_from=None, monitor=Monitor(context.monitor.progress))
        prior = replace(prior, scale=make_prior(afresh, whole_set).distribution.scale)
    elif config.prior.scale_grid:
        prior = replace(prior, scale=scales_for(network, stored.header.sigma or config.prior.sigma))
    history = [epoch for epoch in stored.history if epoch.stage != "posterior"]
    for epoch in history:
        context.monitor.on_epoch(epoch)
    return NetworkPrior(network, prior, history, stored.header.sigma, stored.header.prior_remarks)


def _check_options(config: Config, network: Network, stochastic: list[str], schema: DataSchema) -> None:
    """Refuse, before the prior is trained, what could only fail after it."""
    if config.prior.sigma == "auto" and not config.prior.IS_LEARNT:
        raise InputError(
            "prior.sigma=auto needs a learnt prior. Give prior.sigma a number; prior.scale_grid=true then adapts it."
        )
    check_augmentation(config, schema)
    if config.objective.loss == "zero_one" and not schema.target:
        check_output_layer(network, stochastic)
    if config.train.basis == "principal":
        check_first_layer(network, stochastic, family_of(config))
    if config.train.basis == "all" and not family_of(config).SUMS_ARE_GAUSSIAN:
        raise InputError(
            "train.basis=all needs Gaussian weights. Use distribution=gaussian or train.basis=weights."
        )
    if config.train.basis == "all" and config.prior.IS_INHERITED:
        raise InputError(
            "train.basis=all needs a prior with one scale for each layer, and prior=from_run has one for each weight. "
            "Use train.basis=weights."
        )
    if config.train.basis == "principal" and config.prior.IS_INHERITED:
        log.warning(
            "Warning: train.basis=principal trains as if the layer's prior had one scale, and prior=from_run has one "
            "for each weight. The certificate is valid, but train.basis=weights may give a lower one."
        )
    check_class_weights(config.train.class_weights, schema.classes)
    if (
        "args" in config.objective.applying
        and config.train.epochs
        and config.is_read_by_method("objective.args")
    ):
        make_objective(config, n=MIN_EXAMPLES).rehearse(len(schema.classes))


def _prior_numbers(
    context: RunContext, training: PriorTraining, network: Network, prior_set: PriorSet
) -> tuple[dict[str, Tensor], list[Epoch]]:
    """Return the prior's numbers, named as `own_prior` names them, and its learning curve.

    The network is left with the fixed ones. Jobs of a sweep that need the same numbers share them.
    """
    config, code = context.config, context.config.prior.code()
    if done := context.monitor.checkpoints.load(_FINISHED):
        for row in done.values["history"]:
            context.monitor.on_epoch(Epoch(**row))
    else:
        with context.shared(_key_of(config, training, network, prior_set)) as monitor:
            if code is None:  # its training has checkpoints of its own
                mean, history = components.load("prior", training.name).build(
                    network, prior_set, training, monitor
                )
                done = State(
                    {"mean": mean} | network.fixed_tensors(), {"history": list(map(asdict, history))}
                )
            elif not (done := monitor.checkpoints.load(_FINISHED)):
                done = State(own_prior(code, context, network, prior_set), {"history": []})
                monitor.checkpoints.save(_FINISHED, done)
        context.monitor.checkpoints.save(_FINISHED, done)
    network.set_fixed_tensors(done.tensors)
    return done.tensors, [Epoch(**row) for row in done.values["history"]]


def _key_of(config: Config, training: PriorTraining, network: Network, prior_set: PriorSet) -> str:
    """Return a hash of all that decides the prior's numbers."""
    code, settings = config.prior.code(), asdict(replace(training, validation_set=None))
    supplied = with_supplied(network, torch.zeros(network.size, device=network.device))
    parts = [prior_set, training.validation_set] if training.validation_set else [prior_set]
    seen = (tensor for part in parts for tensor in vars(part).values() if tensor is not None)
    return fingerprint(
        [code.target, code.args, training.name, training.seed] if code else settings,
        [repr(network.module), list(network.shapes), architecture_key(config)],  # with the dropout rate
        hash_tensors(*seen, *network.fixed_tensors().values(), supplied),
        [network.device.type, config.deterministic, __version__, torch.__version__],
    )


def _augmentation(config: Config) -> Augmentation:
    return Augmentation(config.prior.flip, config.prior.shift, config.prior.warp, config.prior.erase)


def check_augmentation(config: Config, schema: DataSchema) -> None:
    if config.prior.IS_LEARNT and _augmentation(config).is_active and len(schema.input_shape) != 3:
        raise InputError(
            "prior.flip, shift, warp and erase need images, and this data is a table. Remove them."
        )


def prior_plan(config: Config) -> TrainingPlan:
    settings = config.prior
    return TrainingPlan(
        stage="prior",
        epochs=settings.planned_epochs,
        may_stop_early=settings.epochs == "auto",
        batch_size=settings.batch_size,
        largest_batch=settings.largest_batch,
        schedule=settings.schedule,
        optimizer=settings.optimizer_config,
        weight_decay=settings.weight_decay,
        augmentation=_augmentation(config),
        arithmetic=Arithmetic.of(config.train),
        remedy=f"Try a lower prior.lr than {settings.lr:g}.",
    )


def _prior_training(config: Config, stochastic: list[str], schema: DataSchema) -> PriorTraining:
    settings = config.prior
    scale = settings.sigma if settings.noise is True else settings.noise
    return PriorTraining(
        name=settings.name,
        seed=config.seed,
        plan=prior_plan(config),
        label_smoothing=settings.label_smoothing,
        noise=WeightNoise(config.distribution.name, float(scale), tuple(stochastic)) if scale else None,
        regression=regression_loss(config, schema, is_capped=False),
    )
