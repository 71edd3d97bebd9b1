"""One posterior, fitted from one prior."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from pbb_cli import components
from pbb_cli.bounds.pac_bayes import confidence_cost
from pbb_cli.data.examples import Examples
from pbb_cli.networks.stochastic.basis import NO_BASIS
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.scale_grid import ScaleGrid
from pbb_cli.networks.stochastic.weights import WeightDistribution, kl_divergence, within_kl
from pbb_cli.networks.training import principal
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.class_weights import for_training
from pbb_cli.networks.training.loop import Trainer, TrainingPlan, diverged
from pbb_cli.networks.training.objectives import Objective
from pbb_cli.networks.training.posterior import PosteriorLearner
from pbb_cli.networks.training.regression import regression_loss
from pbb_cli.runtime.history import Epoch
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import Config
from pbb_cli.store.context import RunContext


@dataclass(frozen=True)
class Fit:
    # The prior, with the scales that were picked if they came from a grid, and each distribution learnt from it.
    chain: list[WeightDistribution]
    history: list[Epoch]

    @property
    def posterior(self) -> WeightDistribution:
        return self.chain[-1]


@dataclass(frozen=True)
class Start:
    """Where training begins, if not at the prior."""

    offset: Tensor
    log_factor: float


def make_objective(
    config: Config, *, n: int, grid_price: float = 0.0, delta: float | None = None, kl_weight: float = 1.0
) -> Objective:
    """For n examples. `delta` is the share that their term gets, if that is not all of δ."""
    settings, delta = config.objective, delta or config.certify.delta
    nats = -math.log(delta) if config.certify.bound == "catoni" else confidence_cost(n=n, delta=delta)
    return components.load("objective", settings.name).build(
        n=n,
        kl_penalty=settings.kl_penalty * kl_weight,
        delta=delta,
        overhead=nats + grid_price,
        target=settings.target,
    )


def posterior_plan(config: Config, stage: str = "posterior", *, remedy: str = "") -> TrainingPlan:
    return TrainingPlan(
        stage=stage,
        epochs=config.train.epochs,
        batch_size=config.train.batch_size,
        largest_batch=config.train.largest_batch,
        schedule=config.train.schedule,
        optimizer=config.optimizer,
        remedy=f"Try a lower optimizer.lr than {config.optimizer.lr:g}{remedy}.",
    )


def fit_posterior(
    context: RunContext,
    network: Network,
    prior: WeightDistribution,
    examples: Examples,
    objective: Objective,
    *,
    grid: ScaleGrid | None = None,
    stage: str = "posterior",
    start: Start | None = None,
) -> Fit:
    config, monitor = context.config, context.monitor
    turned, basis = prior, NO_BASIS
    examples = for_training(examples, config.train.class_weights, len(context.schema.classes))
    if config.train.basis == "principal":
        basis, turned, examples = principal.along_axes(network, prior, examples, monitor.checkpoints)
    loss = regression_loss(config, context.schema, is_capped=True) or config.objective.loss
    learner = PosteriorLearner(
        network, turned, objective, config.train, loss=loss, grid=grid, examples=examples
    )
    if start:
        learner.start_at(start.offset, start.log_factor)
    plan = posterior_plan(config, stage, remedy=", or a prior.sigma nearer 0.02")
    plan = replace(plan, arithmetic=Arithmetic.of(config.train), fresh_starts=learner.turning_epochs)
    history = Trainer(learner, examples, plan, Stream(config.seed, stage, network.device)).fit(monitor)
    prior, posterior = replace(prior, scale=learner.prior().scale), learner.posterior()
    if basis:
        posterior = principal.turned_back(basis, prior.mean, learner.offset(), posterior)
    if not math.isfinite(kl_divergence(posterior, prior)):
        raise diverged(plan, len(history))
    if config.train.max_kl:
        posterior = within_kl(posterior, prior, config.train.max_kl)
    return Fit([prior, posterior], history)
