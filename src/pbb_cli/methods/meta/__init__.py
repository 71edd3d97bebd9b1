"""Meta-learning by adjusting priors (Amit and Meir, 2018; Liu, Lu and Zhang, 2021).

The base learner is `method=backprop`, with this run's `objective`, `optimizer` and `train` settings.
"""

from typing import final

import torch
from torch import Tensor

from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.methods.meta.learner import EXAMPLES_PER_VISIT, MetaLearner
from pbb_cli.methods.shared.tasks import TaskMethod
from pbb_cli.networks.posterior import Fit, fit_posterior, make_objective
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import MetaConfig
from pbb_cli.settings.schema import OptimizerConfig
from pbb_cli.store.context import RunContext

_LAST_SCALE = 0.3


@final
class Meta(TaskMethod):
    settings: MetaConfig

    def learn_first_centre(self, network: Network, guess: WeightDistribution, tasks: PriorSet) -> Fit:
        # Tasks differ most in what their outputs mean, so the last layer starts undecided and wide.
        first = WeightDistribution(guess.family, guess.mean.clone(), guess.scale.clone())
        for name in [name for name, shape in network.shapes.items() if len(shape) > 1][-1:]:
            network.unflatten(first.mean)[name].zero_()
            network.unflatten(first.scale)[name].fill_(_LAST_SCALE)
        if self.context.config.prior.IS_LEARNT:
            return self._train(network, first, tasks, None, "prior")
        return Fit([first], [])

    def learn_centre(
        self, network: Network, first: WeightDistribution, tasks: BoundSet, shares: Tensor
    ) -> Fit:
        return self._train(network, first, tasks, shares, "posterior")

    def learn_task(
        self, context: RunContext, network: Network, prior: WeightDistribution, task: Examples
    ) -> WeightDistribution:
        if context.config.train.epochs == 0:
            return prior
        return fit_posterior(
            context, network, prior, task, make_objective(context.config, n=task.n)
        ).posterior

    def _train(
        self, network: Network, first: WeightDistribution, tasks: Examples, shares: Tensor | None, stage: str
    ) -> Fit:
        config, settings = self.context.config, self.settings
        learner = MetaLearner(network, first, tasks, settings, config.certify.delta)
        # An epoch visits each task often enough to see about as many examples as it has.
        visits_to_each = -(-len(tasks) // (tasks.n * EXAMPLES_PER_VISIT))
        visits = torch.arange(tasks.n, device=network.device).repeat(visits_to_each)
        weights = None if shares is None else (tasks.n * shares[visits]).float()
        plan = TrainingPlan(
            stage=stage,
            epochs=settings.epochs,
            batch_size=settings.tasks_per_step,
            schedule="cosine",
            optimizer=OptimizerConfig(name="adam", lr=settings.lr, momentum=0.9),
            remedy=f"Try a lower method.lr than {settings.lr:g}.",
        )
        stream = Stream(config.seed, f"meta {stage}", network.device)
        history = Trainer(learner, Examples(visits, visits, weights=weights), plan, stream).fit(
            self.context.monitor
        )
        return Fit([first, learner.centre()], history)


build = Meta
