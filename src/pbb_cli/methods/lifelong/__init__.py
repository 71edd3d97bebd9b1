"""Pentina and Lampert's (2014) lifelong learners, with ridge regression on targets of ±1 as the base learner.

With no hidden layer it transfers a prior mean. With one, it transfers the subspace that the layer spans.
"""

from dataclasses import replace
from typing import final

import torch
from torch import Tensor

from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.lifelong import ridge
from pbb_cli.methods.shared.tasks import TaskMethod
from pbb_cli.networks.posterior import Fit
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.settings.methods import LifelongConfig
from pbb_cli.store.context import RunContext

MAX_MOMENTS = 200_000_000
_SUBSPACE_SCALE = 0.1  # of prior.sigma: the subspace is shared, so a task needs no room to move it


@final
class Lifelong(TaskMethod):
    settings: LifelongConfig

    def check(self, split: Split) -> None:
        architecture = self.context.config.architecture
        if architecture.name != "linear" or len(architecture.widths) > 1 or architecture.stochastic:
            raise InputError(
                "method=lifelong needs architecture=linear, all stochastic, with at most one of architecture.widths."
            )
        super().check(split)

    def learn_first_centre(self, network: Network, guess: WeightDistribution, tasks: PriorSet) -> Fit:
        scale = guess.scale.clone()
        if (of_subspace := network.unflatten(scale).get("dense1.weight")) is not None:
            of_subspace.mul_(_SUBSPACE_SCALE)
        return Fit([WeightDistribution(guess.family, torch.zeros_like(guess.mean), scale)], [])

    def learn_centre(
        self, network: Network, first: WeightDistribution, tasks: BoundSet, shares: Tensor
    ) -> Fit:
        settings, widths = self.settings, self.context.config.architecture.widths
        problems = [self._as_problem(network, None, tasks.rows_of(index)) for index in range(tasks.n)]
        features = next(iter(network.shapes.values()))[1]
        if tasks.n * features**2 > MAX_MOMENTS or max(widths, default=0) > features:
            raise InputError(
                f"method=lifelong needs tasks × features² ≤ {MAX_MOMENTS:,}, and a subspace within the features."
            )
        centre = WeightDistribution(first.family, first.mean.clone(), first.scale.clone())
        layers = network.unflatten(centre.mean)
        if (basis := layers.get("dense1.weight")) is not None:
            basis.copy_(ridge.learn_subspace(problems, shares, settings.cost, len(basis)).T)
        else:
            mean = ridge.learn_mean(problems, shares, settings.cost, kappa_prior=settings.kappa_prior)
            layers["output.weight"].copy_(mean.T)
        return Fit([first, centre], [])

    def learn_task(
        self, context: RunContext, network: Network, prior: WeightDistribution, task: Examples
    ) -> WeightDistribution:
        mean, cost = prior.mean.clone(), self.settings.cost
        output = network.unflatten(mean)["output.weight"]
        output.copy_(ridge.ridge_towards(output.T, self._as_problem(network, mean, task), cost).T)
        return replace(prior, mean=mean)

    def _as_problem(self, network: Network, weights: Tensor | None, examples: Examples) -> ridge.Task:
        """The inputs of the last layer under `weights` or, with none, of the first."""
        inputs = network.module.get_submodule("input")(examples.inputs).flatten(1)
        if weights is not None and (basis := network.unflatten(weights).get("dense1.weight")) is not None:
            inputs = inputs @ basis.T
        classes = torch.arange(len(self.context.schema.classes), device=inputs.device)
        return inputs, 2.0 * (examples.labels[:, None] == classes) - 1


build = Lifelong
