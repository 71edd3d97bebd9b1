"""Fits one posterior from one prior, as a config describes."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from pbb_cli.bounds.pac_bayes import confidence_cost
from pbb_cli.data.examples import Examples
from pbb_cli.networks.build import open_model
from pbb_cli.networks.kernels import Arithmetic
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.prior_scales import ScaleGrid
from pbb_cli.networks.stochastic.weights import WeightDistribution, kl_divergence, within_kl
from pbb_cli.networks.training.axes import PrincipalAxes, measuring_epochs
from pbb_cli.networks.training.estimate import Aim, BoundEstimator
from pbb_cli.networks.training.loop import Trainer, TrainingPlan, diverged
from pbb_cli.networks.training.losses import RegressionLoss, regression_loss, with_class_weights
from pbb_cli.networks.training.objective import Objective
from pbb_cli.networks.training.posterior import PosteriorLearner
from pbb_cli.runtime.monitor import Epoch
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import Config
from pbb_cli.store.context import RunContext


@dataclass(frozen=True)
class Fit:
    # The prior, with the scales that were picked if they came from a grid, and each distribution learnt from it.
    chain: list[WeightDistribution]
    history: list[Epoch]
    remarks: tuple[str, ...] = ()  # on which epoch's posterior it is, and what its objective learnt

    @property
    def posterior(self) -> WeightDistribution:
        return self.chain[-1]


@dataclass(frozen=True)
class Start:
    """Where training begins, if not at the prior: the mean less the prior's, and ln of the factor on its scale."""

    offset: Tensor
    log_factor: float


def make_objective(
    config: Config,
    *,
    n: int,
    union_bound_nats: float = 0.0,
    delta: float | None = None,
    kl_weight: float = 1.0,
) -> Objective:
    """Return the objective for n examples. `delta` is their term's share of δ, if that is not all of it."""
    settings = replace(config.objective, kl_penalty=config.objective.kl_penalty * kl_weight)
    delta = delta or config.certify.delta
    nats = -math.log(delta) if config.certify.bound == "catoni" else confidence_cost(n=n, delta=delta)
    return Objective(settings, n=n, delta=delta, overhead=nats + union_bound_nats)


def posterior_plan(config: Config, stage: str = "posterior", *, remedy: str = "") -> TrainingPlan:
    return TrainingPlan(
        stage=stage,
        epochs=config.train.planned_epochs,
        may_stop_early=config.train.epochs == "auto",
        warm_up_epochs=config.train.warm_up_epochs,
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
    aim: Aim | None = None,
) -> Fit:
    """Return the posterior. Only one that no later stage takes as its prior may have an `aim` (V2)."""
    config, monitor = context.config, context.monitor
    examples = with_class_weights(examples, config.train.class_weights, len(context.schema.classes))
    loss = regression_loss(config, context.schema, is_capped=True) or config.objective.loss
    if isinstance(loss, RegressionLoss) and config.objective.code("loss"):
        loss = replace(loss, own=objective.loss)
    axes = PrincipalAxes(network, {})
    if config.train.basis == "principal":
        axes = PrincipalAxes.of_first_inputs(network, examples.inputs, monitor.checkpoints)
    elif config.train.basis == "all":  # the chance of an error is worked out for independent logits
        epochs = measuring_epochs(config.train.planned_epochs)
        axes = PrincipalAxes.of_every_layer(network, examples, epochs, turns_logits=loss != "zero_one")
    learner = PosteriorLearner(network, prior, objective, config.train, loss=loss, grid=grid, axes=axes)
    if start:
        learner.parametrisation.start_at(start.offset, start.log_factor)
    done = []
    if stored := context.posterior_from:
        earlier, done = open_model(context, stored), [each for each in stored.history if each.stage == stage]
        axes.take_over(earlier.posterior.basis)
        learner.parametrisation.start_from(earlier.prior, earlier.posterior, axes.basis())
    plan = posterior_plan(config, stage, remedy=", or a prior.sigma nearer 0.02")
    plan = replace(plan, arithmetic=Arithmetic.of(config.train), fresh_starts=axes.epochs)
    stream = Stream(config.seed, stage, network.device)

    def distributions() -> tuple[WeightDistribution, WeightDistribution]:
        chosen, posterior = learner.parametrisation.prior(), learner.posterior()
        if config.train.max_kl and math.isfinite(kl_divergence(posterior, chosen)):
            posterior = within_kl(posterior, chosen, config.train.max_kl)
        return chosen, posterior

    estimator = None
    if aim and context.schema.classes:
        estimator = BoundEstimator(config, network, aim, learner, distributions, len(examples))
        if done:  # the posterior that it starts from may stay the best
            estimator.measure(len(done))
    history = Trainer(learner, axes.turned(examples), plan, stream, estimator).fit(monitor, done)
    remarks = []
    if estimator and (kept := estimator.go_back_to_best(len(history))):
        which = "that of the earlier run" if kept == len(done) else f"that of epoch {kept} of {len(history)}"
        remarks.append(f"The posterior is {which}, whose estimated bound was the lowest.")
    prior, posterior = distributions()
    if not math.isfinite(kl_divergence(posterior, prior)):
        raise diverged(plan, len(history))
    return Fit([prior, posterior], history, (*remarks, *objective.remarks()))
