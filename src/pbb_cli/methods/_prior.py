"""A network and its prior. Everything here is handed the prior set and nothing else (V2)."""

import math
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from pbb_cli import __version__, components
from pbb_cli.config.schema import Config, OptimizerConfig
from pbb_cli.data.examples import Examples, PriorSet
from pbb_cli.data.scaling import Standardise
from pbb_cli.errors import InputError
from pbb_cli.history import Epoch
from pbb_cli.monitor import State
from pbb_cli.stochastic.freeze import stochastic_names
from pbb_cli.stochastic.network import Network, hash_tensors
from pbb_cli.store.checkpoints import fingerprint
from pbb_cli.store.workspace import Workspace
from pbb_cli.training.augment import Augmentation
from pbb_cli.training.priors import Recipe, WeightNoise

_VALUES_TO_MEASURE = 1 << 22


def is_learnt(config: Config) -> bool:
    return bool(components.load("prior", config.prior.name).USES_DATA)


def prior_fraction(config: Config) -> float | None:
    """The share of the training data that the prior depends on, or None if it needs none."""
    if is_learnt(config):
        return config.prior.fraction
    return config.dataset.reserve if config.architecture.whiten else None


def hold_back(prior_set: PriorSet, config: Config) -> tuple[PriorSet, Examples | None]:
    """What the prior trains on, and the validation slice.

    The slice is the start of the shuffled data, which a smaller `prior.fraction` keeps in the prior set too.
    """
    if not (config.prior.validation and is_learnt(config)):
        return prior_set, None
    held = min(len(prior_set) - 1, math.ceil(config.prior.validation * len(prior_set)))
    return PriorSet(prior_set.inputs[held:], prior_set.labels[held:]), prior_set.take(slice(held))


def build_network(config: Config, prior_set: PriorSet, *, classes: int, unit: float) -> Network:
    shape, device = tuple(prior_set.inputs.shape[1:]), prior_set.inputs.device
    architecture = components.load("architecture", config.architecture.name)
    layers: nn.Sequential = architecture.build(config.architecture, shape, classes, config.prior.dropout)
    scaling = Standardise(shape).to(device)
    if config.dataset.mean is None or config.dataset.std is None:
        scaling.measure(prior_set)
    else:
        scaling.use_constants(mean=config.dataset.mean * unit, std=config.dataset.std * unit)
    first: Any = next(part for part in layers.to(device).modules() if not list(part.children()))
    if hasattr(first, "measure"):
        first.measure(scaling(prior_set.inputs[: max(1, _VALUES_TO_MEASURE // math.prod(shape))]))
    return Network(scaling.before(layers), shape, device)


def prior_mean(
    config: Config, network: Network, prior_set: PriorSet, workspace: Workspace
) -> tuple[Tensor, list[Epoch]]:
    """Jobs of a sweep that need the same mean share it."""
    checkpoints = workspace.monitor.checkpoints
    if done := checkpoints.load("finished_prior"):
        network.set_fixed_tensors(done.tensors)
        return done.tensors["mean"].to(network.device), [Epoch(**row) for row in done.values["history"]]
    recipe = _recipe(config, network)
    key = fingerprint(
        asdict(recipe),
        repr(network.module),  # the layers, their sizes and the dropout rate
        hash_tensors(prior_set.inputs, prior_set.labels, *network.fixed_tensors().values()),
        [network.device.type, config.deterministic, __version__, torch.__version__],
    )
    with workspace.shared(key) as monitor:
        mean, history = components.load("prior", recipe.name).build(network, prior_set, recipe, monitor)
    rows = [asdict(epoch) for epoch in history]
    checkpoints.save("finished_prior", State({"mean": mean} | network.fixed_tensors(), {"history": rows}))
    return mean, history


def _recipe(config: Config, network: Network) -> Recipe:
    settings = config.prior
    augmentation = Augmentation(settings.flip, settings.shift, settings.warp, settings.erase)
    if augmentation.is_active and len(network.input_shape) != 3:
        raise InputError(
            "prior.flip, shift, warp and erase need images, and this data is a table. Remove them."
        )
    scale = settings.sigma if settings.noise is True else settings.noise
    noisy = tuple(stochastic_names(network, config.architecture.stochastic))
    return Recipe(
        name=settings.name,
        seed=config.seed,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        schedule=settings.schedule,
        optimizer=OptimizerConfig(settings.optimizer, settings.lr, settings.momentum),
        precision=config.train.precision,
        weight_decay=settings.weight_decay,
        label_smoothing=settings.label_smoothing,
        augmentation=augmentation,
        noise=WeightNoise(config.distribution.name, float(scale), noisy) if scale else None,
    )
