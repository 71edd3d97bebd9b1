"""PAC-Bayes with backprop (Pérez-Ortiz, Rivasplata, Shawe-Taylor and Szepesvári, 2021)."""

from dataclasses import replace

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificate import certify, overhead
from pbb_cli.certify.classes import certify_classes
from pbb_cli.config.schema import Config
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.split import Split
from pbb_cli.history import Epoch
from pbb_cli.methods._posterior import fit_posterior, objective_class
from pbb_cli.methods._prior import prior_fraction
from pbb_cli.methods._stochastic_run import Setting, train_and_certify
from pbb_cli.methods._trained_network import TrainedNetwork
from pbb_cli.stochastic.model import Model
from pbb_cli.stochastic.weights import WeightDistribution
from pbb_cli.store.result import Findings, Validation
from pbb_cli.store.workspace import Workspace

__all__ = ["open_trained", "prior_fraction", "run"]

open_trained = TrainedNetwork


def run(config: Config, split: Split, workspace: Workspace) -> Findings:
    return train_and_certify(config, split, workspace, _learn, _certify)


def _learn(setting: Setting, prior: WeightDistribution) -> tuple[list[WeightDistribution], list[Epoch]]:
    config, split, front = setting.config, setting.split, setting.front
    if config.train.epochs == 0:
        return [prior, replace(prior, mean=prior.mean.clone(), scale=prior.scale.clone())], []
    kind = objective_class(config)
    examples = front.features(split.bound_set) if kind.ON_BOUND_SET else front.training_features(split)
    objective = kind(
        n=examples.n,
        kl_penalty=config.objective.kl_penalty,
        delta=config.certify.delta,
        overhead=overhead(config.certify, n=split.bound_set.n) + setting.log_union,
    )
    fit = fit_posterior(
        config,
        front.tail,
        prior,
        examples,
        objective,
        setting.monitor,
        classes=len(split.form.classes),
        on_grid=config.prior.scale_grid,
    )
    return [fit.prior, fit.posterior], fit.history


def _certify(
    setting: Setting, model: Model, bound_set: BoundSet, validation: Validation | None
) -> tuple[dict[str, Certificate], float]:
    config = setting.config
    forecast = validation.mean if validation else None
    seed, monitor = setting.draw_seed, setting.monitor
    certificates, seconds = certify(
        model, bound_set, config.certify, seed=seed, monitor=monitor, forecast=forecast
    )
    if config.certify.per_class:
        classes = setting.split.form.classes
        by_class, more = certify_classes(
            model, bound_set, classes, config.certify, seed=seed, monitor=monitor
        )
        certificates, seconds = certificates | by_class, seconds + more
    return certificates, seconds
