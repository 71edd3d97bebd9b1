"""Picks an SVM's kernel width, its C and its prior, by the bound or by cross-validation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel

from pbb_cli.bounds.pac_bayes import kl_bound
from pbb_cli.bounds.stability import stability_bound
from pbb_cli.methods.svm.solver import solve
from pbb_cli.settings.methods import SvmConfig

Array = NDArray[Any]

# Every grid is fixed here, before any data is seen.
WIDTHS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)  # times √features
COSTS: tuple[float, ...] = (0.1, 1.0, 10.0, 100.0)
STABLE_COSTS = (0.001, 0.01, 0.1)
ETAS = tuple(4.0 * step for step in range(32))
NOISES = tuple(2 ** (step / 2) for step in range(-16, 2))  # σ, in units of β√n
_LARGE = 1e3  # above this, the fast formula for distances loses digits, and so would the KL
_LENGTHS = np.geomspace(0.5, 400, 90)
_FREE = 400.0  # the variance along the prior's direction that leaves the η-prior SVM's η as good as free


@dataclass(frozen=True)
class Problem:
    vectors: Array  # the prior set's, if a prior is learnt, and then the bound set's
    signs: Array  # 0 for an unlisted label
    first: int  # where the bound set starts
    shares: Array  # of each of its rows in the empirical risk
    n: int
    delta: float


@dataclass(frozen=True)
class Candidate:
    value: float
    choice: tuple[int, int, int]  # places in the grids: of the width, of C, and of η or σ
    direction: Array  # of the prior, as coefficients on the prior set
    mean: Array  # of the posterior, as coefficients on all the vectors


def widths(settings: SvmConfig) -> tuple[float, ...]:
    return WIDTHS if settings.kernel == "rbf" else (1.0,)


def kernel(settings: SvmConfig, width: int, first: Array, second: Array) -> Array:
    """Both kinds give every example a length of 1, or 0 at the linear kernel's origin."""
    if settings.kernel == "linear":
        return cosine_similarity(first, second)
    gamma = 1 / (2 * WIDTHS[width] ** 2 * first.shape[1])
    if max(np.abs(first).max(), np.abs(second).max()) > _LARGE:
        return np.exp(-gamma * cdist(first, second, "sqeuclidean"))
    return rbf_kernel(first, second, gamma=gamma)


def grid_price(settings: SvmConfig) -> float:
    """For every choice that changes the prior. C changes only the posterior of `pac`."""
    more = {"pac": 1, "stability": len(STABLE_COSTS) * len(NOISES)}.get(
        settings.bound, len(COSTS) * len(ETAS)
    )
    return math.log(len(widths(settings)) * more)


def divergence(settings: SvmConfig, *, squared_length: Any, along: Any, eta: Any) -> Any:
    """KL(N(m, I) ‖ N(η·u, I + (τ² − 1)uuᵀ)), from ‖m‖² and m·u for a unit vector u."""
    variance = settings.tau**2 if settings.bound == "tau_prpac" else 1.0
    return (
        math.log(variance)
        + 1 / variance
        - 1
        + (along - eta) ** 2 / variance
        + np.maximum(0, squared_length - along**2)
    ) / 2


def noise(cost: float, n: int, index: int) -> tuple[float, float]:
    """β and σ. Replacing an example of length at most 1 moves the minimiser by at most 2C."""
    return 2 * cost, 2 * cost * math.sqrt(n) * NOISES[index]


def _risks(problem: Problem, scores: Array, scales: Array) -> Array:
    signs = problem.signs[problem.first :]
    return (
        np.where(signs == 0, 1.0, ndtr(-np.outer(scales, signs * scores[problem.first :]))) @ problem.shares
    ).clip(0, 1)


def _by_kl(settings: SvmConfig, problem: Problem, gram: Array, width: int) -> Iterator[Candidate]:
    signs, first = problem.signs, problem.first
    frees_eta = settings.bound in ("eta_prpac", "tau_prpac")  # the posterior is the η-prior SVM
    priors = solve(gram[:first, :first], signs[:first], COSTS) if first else [np.zeros(0)] * len(COSTS)
    plain = [] if frees_eta else solve(gram, signs, COSTS)
    etas = np.array(ETAS if first else (0.0,))
    for cost, alphas in enumerate(priors):
        direction = alphas * signs[:first]
        direction /= math.sqrt(max(direction @ gram[:first, :first] @ direction, 1e-300))
        along = gram[:, :first] @ direction
        if frees_eta:  # the prior's output joins as a feature that costs next to nothing
            stretched = gram[first:, first:] + _FREE * np.outer(along[first:], along[first:])
            own = solve(stretched, signs[first:], (COSTS[cost],))[0] * signs[first:]
            mean = np.r_[_FREE * (own @ along[first:]) * direction, own]
        else:
            mean = plain[cost] * signs
        scores = gram @ mean
        scales = _LENGTHS / math.sqrt(max(mean @ scores, 1e-300))
        kls = divergence(
            settings, squared_length=_LENGTHS[:, None] ** 2, along=scales[:, None] * (mean @ along), eta=etas
        )
        for scale, risk, row in zip(scales, _risks(problem, scores, scales), kls, strict=True):
            value = kl_bound(
                empirical_risk=risk,
                kl_divergence=row.min() + grid_price(settings),
                n=problem.n,
                delta=problem.delta,
            )
            yield Candidate(value, (width, cost, int(row.argmin())), direction, scale * mean)


def _by_stability(settings: SvmConfig, problem: Problem, gram: Array, width: int) -> Iterator[Candidate]:
    delta = problem.delta / math.exp(grid_price(settings))
    for cost, alphas in enumerate(solve(gram, problem.signs, STABLE_COSTS, tolerance=1e-6)):
        mean = alphas * problem.signs
        betas, sigmas = zip(
            *(noise(STABLE_COSTS[cost], problem.n, index) for index in range(len(NOISES))), strict=True
        )
        for index, risk in enumerate(_risks(problem, gram @ mean, 1 / np.array(sigmas))):
            value = stability_bound(
                empirical_risk=risk, n=problem.n, delta=delta, beta=betas[index], sigma=sigmas[index]
            )
            yield Candidate(value, (width, cost, index), np.zeros(0), mean / sigmas[index])


def best_for_width(settings: SvmConfig, problem: Problem, width: int) -> Candidate:
    search = _by_stability if settings.bound == "stability" else _by_kl
    gram = kernel(settings, width, problem.vectors, problem.vectors)
    return min(search(settings, problem, gram, width), key=lambda candidate: candidate.value)


def cross_validated(settings: SvmConfig, problem: Problem, width: int) -> Candidate:
    """The ordinary SVM with the C of fewest held-out errors, which are its `value`. The rows are shuffled already."""
    gram, signs = kernel(settings, width, problem.vectors, problem.vectors), problem.signs
    wrong = np.zeros(len(COSTS))
    for held in np.array_split(np.arange(len(signs)), settings.folds):
        kept = np.setdiff1d(np.arange(len(signs)), held)
        solutions = np.array(solve(gram[np.ix_(kept, kept)], signs[kept], COSTS)) * signs[kept]
        wrong += (solutions @ gram[np.ix_(kept, held)] * signs[held] <= 0).sum(1)
    cost = int(wrong.argmin())
    return Candidate(
        wrong[cost] / len(signs), (width, cost, 0), np.zeros(0), solve(gram, signs, (COSTS[cost],))[0] * signs
    )
