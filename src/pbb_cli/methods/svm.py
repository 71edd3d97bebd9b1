"""PAC-Bayes bounds for SVMs (Langford and Shawe-Taylor; Ambroladze, Parrado-Hernández and Shawe-Taylor).

The posterior is N(m, I) in the kernel's feature space, with m along the SVM's weight vector. On an example of
length 1 it says +1 with probability Φ(m·φ(x)), so the empirical risk is exact. The bound picks the kernel's width, C
and the prior from fixed grids.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, final

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.svm import SVC
from torch import Tensor

from pbb_cli.bounds.pac_bayes import KlBound, StabilityBound, kl_bound, stability_bound
from pbb_cli.certify.claims import Claim, Evidence, Function, simple_claim
from pbb_cli.data.examples import BoundSet, Examples
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.shared.vectors import VectorMethod, VectorModel, VectorPrior, signs_of, two_logits
from pbb_cli.settings.methods import SvmConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

Array = NDArray[Any]

MAX_EXAMPLES = 15_000  # the kernel matrices take 24n² bytes
# Every grid is fixed here, before any data is seen.
WIDTHS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)  # times √features
COSTS: tuple[float, ...] = (0.1, 1.0, 10.0, 100.0)
STABLE_COSTS = (0.001, 0.01, 0.1)
ETAS = tuple(4.0 * step for step in range(32))
NOISES = tuple(2 ** (step / 2) for step in range(-16, 2))  # σ, in units of β√n
_LARGE = 1e3  # above this, the fast formula for distances loses digits, and so would the KL
_LENGTHS = np.geomspace(0.5, 400, 90)
_FREE = 400.0  # the variance along the prior's direction that leaves the η-prior SVM's η as good as free
_STEPS_PER_EXAMPLE = 200  # of libsvm


def solve(gram: Array, signs: Array, costs: tuple[float, ...], *, tolerance: float = 1e-2) -> list[Array]:
    """Return, for each C, the α in [0, C] for which w = Σ αᵢyᵢφ(xᵢ) minimises ½‖w‖² + CΣ max(0, 1 − yᵢw·φ(xᵢ)).

    libsvm always fits a bias. So every yᵢφ(xᵢ) is made a positive example, and the origin the one negative
    example, too heavy to be given up. That pins the bias at −1, and leaves this problem with a margin of 2.
    """
    n = len(signs)
    most_steps = _STEPS_PER_EXAMPLE * (n + 500)
    signed = np.zeros((n + 1, n + 1))
    np.multiply(gram, signs, out=signed[:n, :n])
    signed[:n, :n] *= signs[:, None]
    labels, weights, solutions = np.r_[np.ones(n), -1], np.r_[np.ones(n), n + 1], []
    for cost in costs:
        machine = SVC(C=2 * cost, kernel="precomputed", tol=tolerance, max_iter=most_steps)
        with warnings.catch_warnings(action="ignore"):  # stopping early is safe: the bounds hold for any w
            machine.fit(signed, labels, sample_weight=weights)
        alphas = np.zeros(n + 1)
        alphas[machine.support_] = np.abs(machine.dual_coef_[0]) / 2
        solutions.append(alphas[:n].clip(0, cost))
    return solutions


def duality_gap(margins: Array, alphas: Array, cost: float) -> float:
    """Return the duality gap, from the margins yᵢw·φ(xᵢ). The exact minimiser is within √(2·gap) of w."""
    return max(0.0, float(alphas @ margins + cost * np.maximum(0, 1 - margins).sum() - alphas.sum()))


def widths(settings: SvmConfig) -> tuple[float, ...]:
    return WIDTHS if settings.kernel == "rbf" else (1.0,)


def kernel(settings: SvmConfig, width: int, first: Array, second: Array) -> Array:
    """Return the kernel matrix. Both kernels give every example a length of 1, or 0 at the linear kernel's origin."""
    if settings.kernel == "linear":
        return cosine_similarity(first, second)
    gamma = 1 / (2 * WIDTHS[width] ** 2 * first.shape[1])
    if max(np.abs(first).max(), np.abs(second).max()) > _LARGE:
        return np.exp(-gamma * cdist(first, second, "sqeuclidean"))
    return rbf_kernel(first, second, gamma=gamma)


def union_bound_nats(settings: SvmConfig) -> float:
    """Return ln of the number of choices that change the prior (V9). Under `pac`, C changes only the posterior."""
    others = {"pac": 1, "stability": len(STABLE_COSTS) * len(NOISES)}
    return math.log(len(widths(settings)) * others.get(settings.bound, len(COSTS) * len(ETAS)))


def divergence(settings: SvmConfig, *, squared_length: Any, along: Any, eta: Any) -> Any:
    """Return KL(N(m, I) ‖ N(η·u, I + (τ² − 1)uuᵀ)), from ‖m‖² and m·u for a unit vector u."""
    variance = settings.tau**2 if settings.bound == "tau_prpac" else 1.0
    in_direction = math.log(variance) + 1 / variance - 1 + (along - eta) ** 2 / variance
    return (in_direction + np.maximum(0, squared_length - along**2)) / 2


def noise(cost: float, n: int, index: int) -> tuple[float, float]:
    """Return β and σ. Replacing an example of length at most 1 moves the minimiser by at most 2C."""
    return 2 * cost, 2 * cost * math.sqrt(n) * NOISES[index]


@dataclass(frozen=True)
class _GridPoint:
    value: float  # its bound, or its cross-validated error
    choice: tuple[int, int, int]  # places in the grids: of the width, of C, and of η or σ
    direction: Array  # of the prior, as coefficients on the prior set
    mean: Array  # of the posterior, as coefficients on all the vectors


@dataclass(frozen=True)
class _GridSearch:
    """Each of its searches takes one width, with its kernel matrix, and yields the points of the other grids."""

    settings: SvmConfig
    signs: Array  # of the prior set, if a prior is learnt, and then of the bound set; 0 for an unlisted label
    first: int  # where the bound set starts
    shares: Array  # each of its rows' weight in the empirical risk
    n: int
    delta: float

    def by_kl(self, gram: Array, width: int) -> Iterator[_GridPoint]:
        settings, signs, first = self.settings, self.signs, self.first
        frees_eta = settings.bound in ("eta_prpac", "tau_prpac")  # the posterior is the η-prior SVM
        priors = solve(gram[:first, :first], signs[:first], COSTS) if first else [np.zeros(0)] * len(COSTS)
        plain = [] if frees_eta else solve(gram, signs, COSTS)
        etas, lengths = np.array(ETAS if first else (0.0,)), _LENGTHS[:, None]
        for cost, alphas in enumerate(priors):
            direction = alphas * signs[:first]
            direction /= math.sqrt(max(direction @ gram[:first, :first] @ direction, 1e-300))
            along = gram[:, :first] @ direction
            if frees_eta:  # the prior's output joins as a feature that is hardly regularised
                stretched = gram[first:, first:] + _FREE * np.outer(along[first:], along[first:])
                own = solve(stretched, signs[first:], (COSTS[cost],))[0] * signs[first:]
                mean = np.r_[_FREE * (own @ along[first:]) * direction, own]
            else:
                mean = plain[cost] * signs
            scores = gram @ mean
            scales = _LENGTHS / math.sqrt(max(mean @ scores, 1e-300))
            kls = divergence(
                settings, squared_length=lengths**2, along=scales[:, None] * (mean @ along), eta=etas
            )
            for scale, risk, row in zip(scales, self._risks(scores, scales), kls, strict=True):
                nats = row.min() + union_bound_nats(settings)
                value = kl_bound(empirical_risk=risk, kl_divergence=nats, n=self.n, delta=self.delta)
                yield _GridPoint(value, (width, cost, int(row.argmin())), direction, scale * mean)

    def by_stability(self, gram: Array, width: int) -> Iterator[_GridPoint]:
        n, delta = self.n, self.delta / math.exp(union_bound_nats(self.settings))
        for cost, alphas in enumerate(solve(gram, self.signs, STABLE_COSTS, tolerance=1e-6)):
            mean = alphas * self.signs
            noises = [noise(STABLE_COSTS[cost], n, index) for index in range(len(NOISES))]
            risks = self._risks(gram @ mean, 1 / np.array([sigma for _, sigma in noises]))
            for index, (beta, sigma) in enumerate(noises):
                value = stability_bound(empirical_risk=risks[index], n=n, delta=delta, beta=beta, sigma=sigma)
                yield _GridPoint(value, (width, cost, index), np.zeros(0), mean / sigma)

    def by_cross_validation(self, gram: Array, width: int) -> Iterator[_GridPoint]:
        """Yield the ordinary SVM with the C of fewest held-out errors. The rows are shuffled already."""
        signs, wrong = self.signs, np.zeros(len(COSTS))
        for held in np.array_split(np.arange(len(signs)), self.settings.folds):
            kept = np.setdiff1d(np.arange(len(signs)), held)
            solutions = np.array(solve(gram[np.ix_(kept, kept)], signs[kept], COSTS)) * signs[kept]
            wrong += (solutions @ gram[np.ix_(kept, held)] * signs[held] <= 0).sum(1)
        cost = int(wrong.argmin())
        (alphas,) = solve(gram, signs, (COSTS[cost],))
        yield _GridPoint(wrong[cost] / len(signs), (width, cost, 0), np.zeros(0), alphas * signs)

    def _risks(self, scores: Array, scales: Array) -> Array:
        """Return the empirical risk of the posterior whose mean has these scores, at each of these scales."""
        signs = self.signs[self.first :]
        chances = np.where(signs == 0, 1.0, ndtr(-np.outer(scales, signs * scores[self.first :])))
        return (chances @ self.shares).clip(0, 1)


def _signs(examples: Examples) -> Array:
    return signs_of(examples.labels).double().numpy()


@final
class GaussianSvm(VectorModel):
    settings: SvmConfig

    def __init__(self, context: RunContext, tensors: dict[str, Tensor]) -> None:
        super().__init__(context, tensors)
        settings, choice = self.settings, tensors["prior.choice"].tolist()
        self._width_index, cost, self._eta_or_noise_index = choice
        costs, last = COSTS, ETAS if settings.learns_prior else (0,)
        if settings.bound == "stability":
            costs, last = STABLE_COSTS, NOISES
        grids = (widths(settings), costs, last)
        if not all(place in range(len(grid)) for place, grid in zip(choice, grids, strict=True)):
            raise ValueError("the choice is outside the grids that the union bound covers")
        if len(tensors["prior.direction.rows"]) and not settings.learns_prior:
            raise ValueError("a data-free prior has no direction")
        self._cost = costs[cost]
        self.names = {
            "architecture": f"{settings.kernel} svm",
            "prior": "learnt" if settings.learns_prior else "data-free",
            "objective": settings.bound,
        }
        chosen = f"The bound chose {self._in_words(self._width_index, self._cost)}."
        if (rival := tensors.get("posterior.rival.choice")) is not None:
            chosen += f" Cross-validation chose {self._in_words(int(rival[0]), COSTS[int(rival[1])])}."
        self.remarks = (f"{chosen} The SVM itself errs at most twice as often as the certificate.",)

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        """The bound set picked the prior from its grid, so the prior gets no hold-out bound."""
        scaled = self.scaling.of(bound_set)
        evidence = Evidence(self.evaluation(scaled), log_union=union_bound_nats(self.settings))
        if self.settings.bound == "stability":  # its prior is unknown, and the bound itself limits the KL
            return [simple_claim(ZERO_ONE, evidence, self._stability(scaled))]
        return [simple_claim(ZERO_ONE, replace(evidence, kl=self.kl()), KlBound())]

    def _scores(self, role: str, vectors: Tensor, width: int | None = None) -> Tensor:
        """Return the inner product of a stored vector with each φ(x)."""
        points = self.tensors[f"{role}.points"].double().numpy()
        coefficients = self.tensors[f"{role}.coefficients"].double()
        scores = torch.zeros(len(vectors), dtype=torch.float64)
        width = self._width_index if width is None else width
        for start in range(0, len(vectors) if len(points) else 0, self.rows_at_once):
            rows = vectors[start : start + self.rows_at_once].double().nan_to_num(0, 0, 0).numpy()
            gram = torch.from_numpy(kernel(self.settings, width, rows, points))
            scores[start : start + len(rows)] = gram @ coefficients
        return torch.where(vectors.isfinite().all(1), scores, torch.nan)

    def _product(self, first: str, second: str) -> float:
        scores = self._scores(first, self.tensors[f"{second}.points"])
        return float(scores @ self.tensors[f"{second}.coefficients"].double())

    def chances(self, vectors: Tensor) -> Tensor:
        return torch.special.ndtr(two_logits(self._scores("posterior.mean", vectors)))

    def kl(self) -> float:
        length = math.sqrt(max(0.0, self._product("prior.direction", "prior.direction")))
        along = self._product("posterior.mean", "prior.direction") / length if length else 0.0
        squared, eta = self._product("posterior.mean", "posterior.mean"), ETAS[self._eta_or_noise_index]
        return float(divergence(self.settings, squared_length=squared, along=along, eta=eta))

    def _stability(self, bound_set: BoundSet) -> StabilityBound:
        """Return the stability bound, after checking that the stored SVM is near the learner's own output."""
        foreign = InputError("The stored SVM is not made of this bound set. Train the run again.")
        beta, sigma = noise(self._cost, bound_set.n, self._eta_or_noise_index)
        rows = self.tensors["posterior.mean.rows"].numpy()
        signs = _signs(bound_set)
        alphas = np.zeros(bound_set.n)
        if len(rows) and not (0 <= rows.min() <= rows.max() < bound_set.n and len(set(rows)) == len(rows)):
            raise foreign
        alphas[rows] = sigma * self.tensors["posterior.mean.coefficients"].numpy() * signs[rows]
        if not (0 <= alphas.min() <= alphas.max() <= self._cost * (1 + 1e-12) and signs[rows].all()):
            raise foreign
        points = self.tensors["posterior.mean.points"]
        if not torch.allclose(bound_set.inputs[rows], points, rtol=1e-6, atol=1e-6):
            raise foreign
        # The solver is not exact, and the duality gap limits how far it can be from the minimiser.
        margins, listed = sigma * self._scores("posterior.mean", bound_set.inputs).numpy() * signs, signs != 0
        gap = duality_gap(margins[listed], alphas[listed], self._cost)
        # That distance is at most √(2·gap). It is rounded up to a hundredth of σ, so that all processors agree.
        off_by = math.ceil(math.sqrt(2 * gap) / sigma * 100 + 1e-6) / 100 * sigma
        return StabilityBound(beta=beta, sigma=sigma, off_by=off_by)

    def rivals(self) -> Mapping[str, Function]:
        if (choice := self.tensors.get("posterior.rival.choice")) is None:
            return {}
        width, _, _ = choice.tolist()
        return {"cross_validated": lambda rows: two_logits(self._scores("posterior.rival", rows, width))}

    def _in_words(self, width: int, cost: float) -> str:
        if self.settings.kernel == "linear":
            return f"C = {cost:g}"
        return f"C = {cost:g} and a width of {WIDTHS[width]:g}·√features"


@final
class Svm(VectorMethod):
    """Each point of the grid has a prior of its own, which the search makes from the prior set's rows alone."""

    settings: SvmConfig
    model = GaussianSvm

    def check(self, split: Split) -> None:
        settings = self.settings
        self.require_two_classes()
        if len(split.train) > MAX_EXAMPLES:
            raise InputError(
                f"method=svm takes at most {MAX_EXAMPLES:,} examples, and has {len(split.train):,}. Set dataset.limit."
            )
        if settings.bound == "stability" and split.train.groups is not None:
            raise InputError(
                "method.bound=stability needs independent rows. With groups, use method.bound=pac."
            )
        if settings.folds == 1 or settings.folds > split.bound_set.n:
            raise InputError("method.folds must be 0, or from 2 up to the number of examples.")

    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact:
        settings = self.settings
        parts = [prior.prior_set, bound_set] if settings.learns_prior else [bound_set]
        points = torch.cat([part.inputs for part in parts])
        vectors, signs = points.double().numpy(), np.concatenate([_signs(part) for part in parts])
        first, shares = len(points) - len(bound_set), bound_set.row_weights().numpy() / bound_set.n
        search = _GridSearch(settings, signs, first, shares, bound_set.n, self.context.config.certify.delta)

        def best(task: str, for_width: Callable[[Array, int], Iterator[_GridPoint]]) -> _GridPoint:
            found, by_value = [], attrgetter("value")
            with self.context.monitor.progress.task(task) as show:
                for width in range(count := len(widths(settings))):
                    show(width / count)
                    found.append(
                        min(for_width(kernel(settings, width, vectors, vectors), width), key=by_value)
                    )
            return min(found, key=by_value)

        def stored(role: str, coefficients: Array) -> dict[str, Tensor]:
            rows = torch.from_numpy(np.flatnonzero(coefficients))
            named = {"rows": rows, "points": points[rows], "coefficients": torch.tensor(coefficients)[rows]}
            return {f"{role}.{name}": tensor for name, tensor in named.items()}

        found = best("svm", search.by_stability if settings.bound == "stability" else search.by_kl)
        tensors = stored("prior.direction", found.direction) | stored("posterior.mean", found.mean)
        tensors["prior.choice"] = torch.tensor(found.choice)
        if settings.folds:
            rival = best("cross-validation", search.by_cross_validation)
            tensors |= stored("posterior.rival", rival.mean)
            tensors["posterior.rival.choice"] = torch.tensor(rival.choice)
        return Artifact(tensors)


build = Svm
