"""An ordinary network, trained on the cross-entropy."""

from dataclasses import replace

from torch import Tensor

from pbb_cli.data.examples import Examples
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.class_weights import for_training
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.networks.training.priors.learnt import OrdinaryLearner
from pbb_cli.runtime.history import Epoch
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import OptimizerConfig
from pbb_cli.store.context import RunContext


def sgd_plan(epochs: int, lr: float) -> TrainingPlan:
    """For the network that a posterior is built around."""
    return TrainingPlan(
        stage="posterior_sgd",
        epochs=epochs,
        batch_size=100,
        schedule="constant",
        optimizer=OptimizerConfig(name="sgd", lr=lr, momentum=0.9),
        remedy=f"Try a lower method.sgd_lr than {lr:g}.",
    )


def train_ordinarily(
    context: RunContext, network: Network, start: Tensor, examples: Examples, plan: TrainingPlan
) -> tuple[Tensor, list[Epoch]]:
    """The module stays in eval mode, unless the caller has changed that: no dropout, and no batch statistics."""
    config = context.config
    plan = replace(plan, arithmetic=Arithmetic.of(config.train))
    learner = OrdinaryLearner(network, start, plan.arithmetic)
    examples = for_training(examples, config.train.class_weights, len(context.schema.classes))
    history = Trainer(learner, examples, plan, Stream(config.seed, plan.stage, network.device)).fit(
        context.monitor
    )
    return learner.weights.detach(), history
