"""One posterior, fitted from one prior."""

import math
from dataclasses import dataclass, replace

from pbb_cli import components
from pbb_cli.config.schema import Config
from pbb_cli.data.examples import Examples
from pbb_cli.history import Epoch
from pbb_cli.monitor import Monitor
from pbb_cli.randomness import Stream
from pbb_cli.stochastic.network import Network
from pbb_cli.stochastic.weights import WeightDistribution, kl_divergence
from pbb_cli.training import principal
from pbb_cli.training.class_weights import for_training
from pbb_cli.training.loop import Regimen, Trainer, diverged
from pbb_cli.training.objectives import Objective
from pbb_cli.training.posterior import PosteriorLearner


@dataclass(frozen=True)
class Fit:
    prior: WeightDistribution  # with the scales that were picked, if they came from a grid
    posterior: WeightDistribution
    history: list[Epoch]


def objective_class(config: Config) -> type[Objective]:
    return components.load("objective", config.objective.name).build


def fit_posterior(
    config: Config,
    network: Network,
    prior: WeightDistribution,
    examples: Examples,
    objective: Objective,
    monitor: Monitor,
    *,
    classes: int,
    on_grid: bool,
    stage: str = "posterior",
) -> Fit:
    start, basis = prior, None
    examples = for_training(examples, config.train.class_weights, classes)
    if config.train.basis == "principal":
        rows = next(iter(network.shapes.values()))[0]
        basis = principal.principal_basis(examples.inputs, rows, monitor.checkpoints)
        start, examples = principal.along_axes(basis, prior, examples)
    learner = PosteriorLearner(
        network, start, objective, config.train, loss=config.objective.loss, on_grid=on_grid
    )
    regimen = Regimen(
        stage=stage,
        epochs=config.train.epochs,
        batch_size=config.train.batch_size,
        schedule=config.train.schedule,
        optimizer=config.optimizer,
        remedy=f"Try a lower optimizer.lr than {config.optimizer.lr:g}, or a prior.sigma nearer 0.02.",
    )
    history = Trainer(learner, examples, regimen, Stream(config.seed, stage, network.device)).fit(monitor)
    prior, posterior = replace(prior, scale=learner.prior().scale), learner.posterior()
    if basis:
        posterior = principal.turned_back(basis, prior.mean, learner.tensors["offset"].detach(), posterior)
    if not math.isfinite(kl_divergence(posterior, prior)):
        raise diverged(regimen, len(history))
    return Fit(prior, posterior, history)
