"""The course of a run that trains a stochastic network: prior, posterior, stored weights, certificate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import torch

from pbb_cli import components
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificate import bound_by_holdout
from pbb_cli.certify.checks import check_model
from pbb_cli.certify.evaluate import risks_of_prior, risks_on_test_set
from pbb_cli.config.schema import Config
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.history import Epoch
from pbb_cli.methods._prior import build_network, hold_back, is_learnt, prior_mean
from pbb_cli.monitor import Monitor, State
from pbb_cli.stochastic import scale_grid
from pbb_cli.stochastic.freeze import freeze_others, stochastic_names
from pbb_cli.stochastic.front import Front
from pbb_cli.stochastic.model import Model
from pbb_cli.stochastic.network import Network
from pbb_cli.stochastic.weights import Family, WeightDistribution
from pbb_cli.store.result import Findings, Validation
from pbb_cli.store.tensors import read_state, sha256_of, write_state
from pbb_cli.store.workspace import Workspace
from pbb_cli.training.principal import check_first_layer
from pbb_cli.training.prior_scale import choose_scale
from pbb_cli.training.smooth_error import check_output_layer


@dataclass(frozen=True)
class Setting:
    """What a method's two steps work with."""

    config: Config
    split: Split
    front: Front
    monitor: Monitor
    log_union: float  # the price of the grid of prior scales


# The prior, as finally picked, then each distribution that was learnt from it. The last is the posterior.
Learn = Callable[[Setting, WeightDistribution], tuple[list[WeightDistribution], list[Epoch]]]
Certify = Callable[[Setting, Model, BoundSet, Validation | None], tuple[dict[str, Certificate], float]]


def train_and_certify(
    config: Config, split: Split, workspace: Workspace, learn: Learn, certify: Certify
) -> Findings:
    folder, monitor = workspace.folder, workspace.monitor
    prior_set, validation_set = hold_back(split.prior_set, config)
    network = build_network(config, prior_set, classes=len(split.classes), unit=split.unit)
    family = cast(Family, components.load("distribution", config.distribution.name))
    stochastic = stochastic_names(network, config.architecture.stochastic)
    _check_options(config, network, stochastic, family)

    trained = folder.weights.exists()
    mean, history = torch.zeros(network.size, device=network.device), list[Epoch]()
    if not trained:
        mean, history = prior_mean(config, network, prior_set, workspace)
    network, mean = freeze_others(network, mean, stochastic)
    front = Front(network, monitor.progress, even_if_cheap=config.train.basis == "principal")
    setting = Setting(config, split, front, monitor, scale_grid.price(network) * config.prior.scale_grid)
    if not trained:
        fixed, sigma = network.fixed_tensors(), config.prior.sigma
        if sigma == "auto":
            assert validation_set is not None
            sigma = choose_scale(front.tail, family, mean, front.features(validation_set), config.seed)
        chain, more_history = learn(setting, WeightDistribution.around(mean, family, sigma))
        folder.write_history(history + more_history)
        tensors = Model(network, chain[0], chain[-1], fixed, tuple(chain[1:-1])).tensors()
        notes = {"split_sha256": split.sha256, "sigma": sigma, "log_union": setting.log_union}
        write_state(folder.weights, State(tensors, notes))
        del chain, tensors

    # From here on only the stored weights are used, so the certificate belongs to the file (V6).
    whole, sigma = _stored_model(workspace, network, family, setting)
    model = front.shorten(whole)
    history = folder.read_history()
    seconds = {
        stage: sum(e.seconds for e in history if e.stage.startswith(stage))
        for stage in ("prior", "posterior")
    }
    certificates: dict[str, Certificate] = {}
    holdout, test, validation = None, None, None
    seconds["certify"] = 0.0
    if validation_set is not None:
        # Not `model.prior`, whose scales the bound set may have picked: these figures must be safe to tune on.
        prior = WeightDistribution.around(model.prior.mean, family, sigma)
        risks = risks_of_prior(model.network, prior, front.features(validation_set), seed=config.seed)
        validation = Validation(len(validation_set), sigma=sigma, **risks)
    if config.certify.enabled:
        check_model(whole, split.bound_set.inputs, seed=config.seed)
        bound_set = front.features(split.bound_set)
        certificates, seconds["certify"] = certify(setting, model, bound_set, validation)
        if is_learnt(config):
            holdout = bound_by_holdout(model.network, model.prior.mean, bound_set, config.certify)
    if split.test is not None and not config.tunes_prior:
        test = risks_on_test_set(
            model,
            front.features(split.test),
            ensemble=config.test.ensemble,
            seed=config.seed,
            progress=monitor.progress,
        )
    return Findings(sha256_of(folder.weights), certificates, holdout, test, validation, seconds)


def _check_options(config: Config, network: Network, stochastic: list[str], family: Family) -> None:
    """Refuses, before the prior is trained, what could only fail after it."""
    if config.prior.sigma == "auto" and not is_learnt(config):
        raise InputError(
            "prior.sigma=auto needs a learnt prior. Give prior.sigma a number; prior.scale_grid=true then adapts it."
        )
    if config.objective.loss == "zero_one":
        check_output_layer(network, stochastic)
    if config.train.basis == "principal":
        check_first_layer(network, stochastic, family)


def _stored_model(
    workspace: Workspace, network: Network, family: Family, setting: Setting
) -> tuple[Model, float]:
    """With the prior's scale as it was before the bound set was touched."""
    path = workspace.folder.weights
    stored = read_state(path, remedy="Restore it from a copy, or train again.")
    if stored.values.get("split_sha256") != setting.split.sha256:
        raise InputError(
            "The stored weights were trained on other data, or on another split of it, so their prior may "
            "have seen this bound set. Use the original data, or train again."
        )
    if stored.values.get("log_union", 0.0) != setting.log_union:
        raise InputError(
            "The stored weights were trained with another prior.scale_grid. Restore it, or train again."
        )
    model = replace(Model.from_tensors(network, family, stored.tensors), log_union=setting.log_union)
    return model, stored.values.get("sigma", setting.config.prior.sigma)
