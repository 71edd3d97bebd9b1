"""Lifelong learning with ridge regression (Pentina and Lampert, 2014). A task is a pair of matrices (X, Y).

A task's weights minimise ‖W − W_P‖² + (C/m)·‖Y − XW‖², and so are A·W_P + B in closed form.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pbb_cli.networks.training.eigenvectors import eigenvectors_of

Task = tuple[Tensor, Tensor]

_SUBSPACE_STEPS = 100


def _moments(tasks: Sequence[Task]) -> tuple[Tensor, Tensor, float]:
    """XᵀX/m and XᵀY/m for each task, and the harmonic mean of the m."""
    grams = torch.stack([(x.T @ x).double() / len(x) for x, _ in tasks])
    return (
        grams,
        torch.stack([(x.T @ y).double() / len(x) for x, y in tasks]),
        len(tasks) / sum(1 / len(x) for x, _ in tasks),
    )


def _affine(grams: Tensor, crosses: Tensor, cost: float) -> tuple[Tensor, Tensor]:
    keep = torch.linalg.inv(torch.eye(grams.shape[-1], device=grams.device) + cost * grams)
    return keep, cost * keep @ crosses


def ridge_towards(prior_mean: Tensor, task: Task, cost: float) -> Tensor:
    keep, own = _affine(*_moments([task])[:2], cost)
    return (keep[0] @ prior_mean.double() + own[0]).float()


def learn_mean(tasks: Sequence[Task], shares: Tensor, cost: float, *, kappa_prior: float) -> Tensor:
    """The W_P that minimises their bound, which is quadratic in it: the tasks' squared errors, plus
    ‖Wᵢ − W_P‖²/(2√m) for each task, plus ‖W_P‖²·(√(nm) + 1)/(2κ²n√m)."""
    grams, crosses, m = _moments(tasks)
    keep, own = _affine(grams, crosses, cost)
    identity, shares = torch.eye(grams.shape[-1], device=grams.device), shares.double()[:, None, None]
    move, pull = keep - identity, 1 / (2 * math.sqrt(m))
    curvature = (shares * (keep.mT @ grams @ keep + pull * move.mT @ move)).sum(0)
    slope = (shares * (keep.mT @ (crosses - grams @ own) - pull * move.mT @ own)).sum(0)
    shrink = (math.sqrt(len(tasks) * m) + 1) * pull / (kappa_prior**2 * len(tasks))
    return torch.linalg.solve(curvature + shrink * identity, slope).float()


def learn_subspace(tasks: Sequence[Task], shares: Tensor, cost: float, dimension: int) -> Tensor:
    """Orthonormal columns B such that ridge regression on XB has a small error and small weights.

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
