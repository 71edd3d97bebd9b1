"""Pentina and Lampert's (2014) lifelong learners, with ridge regression on targets of ±1 as the base learner.

With no hidden layer it transfers a prior mean. With one, it transfers the subspace that the layer spans. A task's
weights minimise ‖W − W_P‖² + (C/m)·‖Y − XW‖², and so are A·W_P + B in closed form.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import final

import torch
from torch import Tensor

from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.shared.tasks import TaskMethod
from pbb_cli.networks.posterior import Fit
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.networks.training.axes import eigenvectors_of
from pbb_cli.settings.methods import LifelongConfig
from pbb_cli.store.context import RunContext

Task = tuple[Tensor, Tensor]  # the matrices X and Y

MAX_MOMENTS = 200_000_000
_SUBSPACE_SCALE = 0.1  # times prior.sigma: the subspace is shared, so a task needs no room to move it
_SUBSPACE_STEPS = 100


def _moments(tasks: Sequence[Task]) -> tuple[Tensor, Tensor, float]:
    """Return XᵀX/m and XᵀY/m for each task, and the harmonic mean of the m."""
    grams = torch.stack([(x.T @ x).double() / len(x) for x, _ in tasks])
    crosses = torch.stack([(x.T @ y).double() / len(x) for x, y in tasks])
    return grams, crosses, len(tasks) / sum(1 / len(x) for x, _ in tasks)


def _affine(grams: Tensor, crosses: Tensor, cost: float) -> tuple[Tensor, Tensor]:
    """Return A and B for each task."""
    keep = torch.linalg.inv(torch.eye(grams.shape[-1], device=grams.device) + cost * grams)
    return keep, cost * keep @ crosses


def ridge_towards(prior_mean: Tensor, task: Task, cost: float) -> Tensor:
    keep, own = _affine(*_moments([task])[:2], cost)
    return (keep[0] @ prior_mean.double() + own[0]).float()


def learn_mean(tasks: Sequence[Task], shares: Tensor, cost: float, *, kappa_prior: float) -> Tensor:
    """Return the W_P that minimises Pentina and Lampert's bound, which is quadratic in it.

    The bound is the tasks' squared errors, plus ‖Wᵢ − W_P‖²/(2√m) for each task, plus ‖W_P‖²·(√(nm) + 1)/(2κ²n√m).
    """
    grams, crosses, m = _moments(tasks)
    keep, own = _affine(grams, crosses, cost)
    identity, shares = torch.eye(grams.shape[-1], device=grams.device), shares.double()[:, None, None]
    move, pull = keep - identity, 1 / (2 * math.sqrt(m))
    curvature = (shares * (keep.mT @ grams @ keep + pull * move.mT @ move)).sum(0)
    slope = (shares * (keep.mT @ (crosses - grams @ own) - pull * move.mT @ own)).sum(0)
    shrink = (math.sqrt(len(tasks) * m) + 1) * pull / (kappa_prior**2 * len(tasks))
    return torch.linalg.solve(curvature + shrink * identity, slope).float()


def learn_subspace(tasks: Sequence[Task], shares: Tensor, cost: float, dimension: int) -> Tensor:
    """Return orthonormal columns B such that ridge regression on XB has a small error and small weights.

    It starts from the leading directions of the tasks' own weights, and descends from there.
    """
    grams, crosses, m = _moments(tasks)
    shares = shares.double()[:, None, None]
    alone = _affine(grams, crosses, cost)[1]
    free = eigenvectors_of((shares * alone @ alone.mT).sum(0))[:, -dimension:].contiguous().requires_grad_()
    optimizer = torch.optim.LBFGS([free], max_iter=_SUBSPACE_STEPS, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        basis = torch.linalg.qr(free).Q
        gram, cross = basis.T @ grams @ basis, basis.T @ crosses
        weights = _affine(gram, cross, cost)[1]
        value = (shares * weights * (gram @ weights - 2 * cross + weights / (2 * math.sqrt(m)))).sum()
        (gradient,) = torch.autograd.grad(value, [free])
        free.grad = gradient.contiguous()
        return value.detach()

    optimizer.step(objective)
    return torch.linalg.qr(free.detach()).Q.float()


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
        problems = [self._as_task(network, None, tasks.rows_of(index)) for index in range(tasks.n)]
        features = next(iter(network.shapes.values()))[1]
        if tasks.n * features**2 > MAX_MOMENTS or max(widths, default=0) > features:
            raise InputError(
                f"method=lifelong needs tasks × features² ≤ {MAX_MOMENTS:,}, and a subspace within the features."
            )
        centre = WeightDistribution(first.family, first.mean.clone(), first.scale.clone())
        layers = network.unflatten(centre.mean)
        if (basis := layers.get("dense1.weight")) is not None:
            basis.copy_(learn_subspace(problems, shares, settings.cost, len(basis)).T)
        else:
            mean = learn_mean(problems, shares, settings.cost, kappa_prior=settings.kappa_prior)
            layers["output.weight"].copy_(mean.T)
        return Fit([first, centre], [])

    def learn_task(
        self, context: RunContext, network: Network, prior: WeightDistribution, task: Examples
    ) -> WeightDistribution:
        mean, cost = prior.mean.clone(), self.settings.cost
        output = network.unflatten(mean)["output.weight"]
        output.copy_(ridge_towards(output.T, self._as_task(network, mean, task), cost).T)
        return replace(prior, mean=mean)

    def _as_task(self, network: Network, weights: Tensor | None, examples: Examples) -> Task:
        """Return X and Y. X is the input of the last layer under `weights`, or of the first layer without them."""
        inputs = network.module.get_submodule("input")(examples.inputs).flatten(1)
        if weights is not None and (basis := network.unflatten(weights).get("dense1.weight")) is not None:
            inputs = inputs @ basis.T
        classes = torch.arange(len(self.context.schema.classes), device=inputs.device)
        return inputs, 2.0 * (examples.labels[:, None] == classes) - 1


build = Lifelong
