"""PAC-Bayes with backprop (Pérez-Ortiz, Rivasplata, Shawe-Taylor and Szepesvári, 2021)."""

import math
from dataclasses import asdict
from typing import cast

import torch
from torch import Tensor

from pbb_cli import __version__, components
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificate import bound_by_holdout, certify
from pbb_cli.certify.evaluate import risks_of_prior, risks_on_test_set
from pbb_cli.config.schema import Config, OptimizerConfig
from pbb_cli.data.dataset import hash_arrays
from pbb_cli.data.examples import Examples, PriorSet
from pbb_cli.data.scaling import Standardise
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.history import Epoch
from pbb_cli.monitor import Monitor, State
from pbb_cli.randomness import Stream
from pbb_cli.stochastic.model import Model
from pbb_cli.stochastic.network import Network
from pbb_cli.stochastic.weights import Family, WeightDistribution, kl_divergence
from pbb_cli.store.checkpoints import fingerprint
from pbb_cli.store.result import Findings, Validation
from pbb_cli.store.tensors import read_state, sha256_of, write_state
from pbb_cli.store.workspace import Workspace
from pbb_cli.training.loop import Regimen, Trainer, diverged
from pbb_cli.training.posterior import PosteriorLearner
from pbb_cli.training.priors import Recipe


def prior_fraction(config: Config) -> float | None:
    """The share of the training data that the prior learns from, or None if it learns from none."""
    return config.prior.fraction if components.load("prior", config.prior.name).USES_DATA else None


def run(config: Config, split: Split, workspace: Workspace) -> Findings:
    folder, monitor = workspace.folder, workspace.monitor
    learns = prior_fraction(config) is not None
    prior_set, validation_set = _hold_back(split.prior_set, config.prior.validation if learns else None)
    network = _build_network(config, prior_set, classes=len(split.classes), unit=split.unit)
    family = cast(Family, components.load("distribution", config.distribution.name))

    if not folder.weights.exists():
        mean, history = _prior_mean(config, network, prior_set, workspace)
        prior = WeightDistribution(family, mean, mean.new_tensor(config.prior.sigma).expand_as(mean))
        fixed = network.fixed_tensors()
        posterior, more_history = _fit_posterior(config, network, prior, split.train, monitor)
        folder.write_history(history + more_history)
        tensors = Model(network, prior, posterior, fixed).tensors()
        write_state(folder.weights, State(tensors, {"split_sha256": split.sha256}))
        del mean, prior, posterior, tensors

    # From here on only the stored weights are used, so the certificate belongs to the file (V6).
    model = _stored_model(workspace, network, family, split)
    history = folder.read_history()
    seconds = {stage: sum(e.seconds for e in history if e.stage == stage) for stage in ("prior", "posterior")}
    certificates: dict[str, Certificate] = {}
    holdout, test, validation = None, None, None
    seconds["certify"] = 0.0
    if config.certify.enabled:
        certificates, seconds["certify"] = certify(
            model, split.bound_set, config.certify, seed=config.seed, monitor=monitor
        )
        if learns:
            holdout = bound_by_holdout(network, model.prior.mean, split.bound_set, config.certify)
    if validation_set is not None:
        validation = Validation(
            len(validation_set), **risks_of_prior(model, validation_set, seed=config.seed)
        )
    if split.test is not None and not config.tunes_prior:
        test = risks_on_test_set(
            model, split.test, ensemble=config.test.ensemble, seed=config.seed, progress=monitor.progress
        )
    return Findings(sha256_of(folder.weights), certificates, holdout, test, validation, seconds)


def _hold_back(prior_set: PriorSet, share: float | None) -> tuple[PriorSet, Examples | None]:
    """What the prior trains on, and the validation slice.

    The slice is the start of the shuffled data, which a smaller `prior.fraction` keeps in the prior set too.
    """
    if not share:
        return prior_set, None
    held = min(len(prior_set) - 1, math.ceil(share * len(prior_set)))
    return PriorSet(prior_set.inputs[held:], prior_set.labels[held:]), prior_set.take(slice(held))


def _build_network(config: Config, prior_set: PriorSet, *, classes: int, unit: float) -> Network:
    shape, device = tuple(prior_set.inputs.shape[1:]), prior_set.inputs.device
    architecture = components.load("architecture", config.architecture.name)
    layers = architecture.build(config.architecture, shape, classes, config.prior.dropout)
    scaling = Standardise(shape).to(device)
    if config.dataset.mean is None or config.dataset.std is None:
        scaling.measure(prior_set)
    else:
        scaling.use_constants(mean=config.dataset.mean * unit, std=config.dataset.std * unit)
    return Network(scaling.before(layers), shape, device)


def _prior_mean(
    config: Config, network: Network, prior_set: PriorSet, workspace: Workspace
) -> tuple[Tensor, list[Epoch]]:
    """Built from the prior set and nothing else (V2). Jobs of a sweep that need the same prior share it."""
    checkpoints = workspace.monitor.checkpoints
    if done := checkpoints.load("finished_prior"):
        network.set_fixed_tensors(done.tensors)
        return done.tensors["mean"].to(network.device), [Epoch(**row) for row in done.values["history"]]
    settings = config.prior
    recipe = Recipe(
        name=settings.name,
        seed=config.seed,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        schedule=settings.schedule,
        optimizer=OptimizerConfig(settings.optimizer, settings.lr, settings.momentum),
        precision=config.train.precision,
    )
    seen = (prior_set.inputs, prior_set.labels, *network.fixed_tensors().values())
    key = fingerprint(
        asdict(recipe),
        repr(network.module),  # the layers, their sizes and the dropout rate
        hash_arrays(*(tensor.cpu().numpy() for tensor in seen)),
        [network.device.type, config.deterministic, __version__, torch.__version__],
    )
    with workspace.shared(key) as monitor:
        mean, history = components.load("prior", settings.name).build(network, prior_set, recipe, monitor)
    rows = [asdict(epoch) for epoch in history]
    checkpoints.save("finished_prior", State({"mean": mean} | network.fixed_tensors(), {"history": rows}))
    return mean, history


def _fit_posterior(
    config: Config, network: Network, prior: WeightDistribution, train: Examples, monitor: Monitor
) -> tuple[WeightDistribution, list[Epoch]]:
    objective = components.load("objective", config.objective.name).build(
        n=len(train), kl_penalty=config.objective.kl_penalty, delta=config.certify.delta
    )
    learner = PosteriorLearner(network, prior, objective, config.train)
    regimen = Regimen(
        stage="posterior",
        epochs=config.train.epochs,
        batch_size=config.train.batch_size,
        schedule=config.train.schedule,
        optimizer=config.optimizer,
        remedy=f"Try a lower optimizer.lr than {config.optimizer.lr:g}, or a prior.sigma nearer 0.02.",
    )
    history = Trainer(learner, train, regimen, Stream(config.seed, "posterior", network.device)).fit(monitor)
    posterior = learner.posterior()
    if not math.isfinite(kl_divergence(posterior, prior)):
        raise diverged(regimen, len(history))
    return posterior, history


def _stored_model(workspace: Workspace, network: Network, family: Family, split: Split) -> Model:
    path = workspace.folder.weights
    stored = read_state(path, remedy="Restore it from a copy, or train again.")
    if stored.values.get("split_sha256") != split.sha256:
        raise InputError(
            "The stored weights were trained on other data, or on another split of it, so their prior may "
            "have seen this bound set. Use the original data, or train again."
        )
    return Model.from_tensors(network, family, stored.tensors)
