"""KL-regularised boosting (Germain, Lacasse, Laviolette, Marchand and Shanian, 2009), for two classes.

The voters are n decision stumps and their negations, under a uniform prior. A stump and its negation together keep
their prior weight, 1/n, so the posterior is one number u in (−1, 1) for each stump. With M the vote's margin on an
example, it minimises C·Σζ(M/γ) + KL. That is convex, so L-BFGS finds what the paper's coordinate descent does.

A single stump errs almost half of the time, so the PAC-Bayes bound says nothing of the vote. The vote is therefore
learnt from the prior set alone, and gets the hold-out bound.
"""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, final

import numpy as np

from pbb_cli.data.examples import PriorSet
from pbb_cli.data.scales import scaled_shape
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.auto.model import FLOAT, INDEX, BlendLearner, Tensors, TrainedBlend
from pbb_cli.runtime.threads import in_parallel, on_one_thread
from pbb_cli.settings.methods import BoostingConfig

if TYPE_CHECKING:
    from pbb_cli.methods.auto.sample import Array, Sample

_MOST_VOTES = 100_000_000  # examples × stumps
_COSTS, _GAMMAS = (0.002, 0.02, 0.2, 500.0), (0.003, 0.01, 0.05)  # that are tried if none is given
_HELD_BACK = 4  # one unit in so many chooses among them
_MOST_STEPS = 300


def _thresholds(vectors: Array, count: int) -> Array:
    """Return thresholds that divide each feature's range evenly. Its ends are rounded, to hide their values (V14)."""
    low, high = vectors.min(0).round(), vectors.max(0).round()
    return np.linspace(low, high, count + 2, axis=1, dtype=FLOAT)[:, 1:-1]


class Stumps:
    """The matrix of examples × stumps, with 1 where a stump is right and −1 where it is wrong, which is never formed.

    A feature's stumps cut its range into bins, so their joint vote is one entry of a table. Most inputs lie in their
    feature's usual bin, and only the others are stored.
    """

    def __init__(self, vectors: Array, targets: Array, thresholds: Array) -> None:
        from scipy import sparse  # slow to import

        self.shape, self._signs = thresholds.shape, np.where(targets, 1.0, -1.0)
        bins = np.column_stack([np.searchsorted(*each) for each in zip(thresholds, vectors.T, strict=True)])
        self._usual = np.arange(len(thresholds)), np.median(bins, axis=0).astype(int)
        rows, features = np.nonzero(bins != self._usual[1])
        places, width = (
            features * (self.shape[1] + 1) + bins[rows, features],
            thresholds.size + len(thresholds),
        )
        self._by_row = sparse.csr_array((np.ones(len(rows)), (rows, places)), (len(bins), width))
        self._by_bin = self._by_row.T

    def margins(self, u: Array) -> Array:
        """Return the matrix times a number for each stump."""
        passed = np.insert(u.reshape(self.shape).cumsum(1), 0, 0, axis=1)
        votes = 2 * passed - passed[:, -1:]
        usual = votes[self._usual]
        return self._signs * (usual.sum() + self._by_row @ (votes - usual[:, None]).ravel())

    def agreement(self, weights: Array) -> Array:
        """Return a number for each example times the matrix."""
        signed = self._signs * weights
        in_bins = (self._by_bin @ signed).reshape(self.shape[0], -1)
        in_bins[self._usual] = signed.sum() - in_bins.sum(1)
        return (signed.sum() - 2 * in_bins.cumsum(1)[:, :-1]).ravel()


def fit_votes(stumps: Stumps, weights: Array, *, loss: str, cost: float, gamma: float) -> Array:
    """Return each stump's u."""
    from scipy.optimize import minimize  # slow to import

    count = math.prod(stumps.shape)

    def objective(u: Array) -> tuple[float, Array]:
        margins = stumps.margins(u) / (count * gamma)
        if loss == "exponential":
            losses = np.exp(-margins.clip(-600))
            slopes = -losses
        else:
            losses, slopes = (margins - 1) ** 2, 2 * (margins - 1)
        kl = ((1 + u) * np.log1p(u) + (1 - u) * np.log1p(-u)).mean() / 2
        total = cost * weights @ losses + kl
        gradient = (cost * stumps.agreement(weights * slopes) / gamma + np.arctanh(u)) / count
        return np.log(total), gradient / total  # the logarithm has the same minimum, and gentler slopes

    limits = [(-1 + 1e-9, 1 - 1e-9)] * count
    options = {"maxiter": _MOST_STEPS}
    return minimize(objective, np.zeros(count), jac=True, method="L-BFGS-B", bounds=limits, options=options).x


def _as_trees(thresholds: Array, votes: Array) -> Tensors:
    """Return the stumps as trees of depth 1. The roots come first, then the left leaves, and then the right ones."""
    count, stumps = thresholds.size, np.arange(thresholds.size)
    leaves, scores = np.arange(count, 3 * count), np.stack([-votes, votes], axis=1)
    return {
        "roots": stumps.astype(INDEX),
        "features": np.tile(stumps // thresholds.shape[1], 3).astype(INDEX),
        "thresholds": np.tile(thresholds.ravel(), 3),
        "left": np.append(stumps + count, leaves).astype(INDEX),
        "right": np.append(stumps + 2 * count, leaves).astype(INDEX),
        "values": np.vstack([0 * scores, -scores, scores]).astype(FLOAT),
        "bias": np.zeros(2, FLOAT),
        "depth": np.array(1, INDEX),
    }


@final
class Boosting(BlendLearner):
    settings: BoostingConfig
    names = {"architecture": "stumps", "prior": "uniform", "objective": "boosting"}

    def check(self, split: Split) -> None:
        self.require_two_classes()
        stumps = int(np.prod(scaled_shape(split.schema))) * self.settings.thresholds
        if len(split.prior_set) * stumps > _MOST_VOTES or (split.schema.table and split.schema.table.texts):
            raise InputError(
                f"method=boosting takes no text, and at most {_MOST_VOTES:,} examples × stumps. "
                "Lower method.thresholds, or use method=auto."
            )

    def build_prior(self, prior_set: PriorSet) -> TrainedBlend:
        import scipy.optimize  # noqa: F401 (its BLAS must be loaded before its threads can be limited)

        from pbb_cli.methods.auto.sample import prepare  # with SciPy, which `load` does without

        prepared = prepare(self.context, prior_set)
        if (sample := prepared.sample).outputs < 2:
            raise InputError("The prior set has only one class. Raise method.fraction, or use more data.")
        thresholds = _thresholds(sample.vectors, self.settings.thresholds)
        whole = Stumps(sample.vectors, sample.targets, thresholds)
        cost, gamma = self._constants(sample, thresholds)
        with on_one_thread():
            u = fit_votes(whole, sample.weights, loss=self.settings.loss, cost=cost, gamma=gamma)
        stumps = _as_trees(thresholds, u / (len(u) * gamma))
        return TrainedBlend(
            prepared.blend_of({"boosting": stumps}, weights=np.ones(1), bias=np.zeros(2)),
            f"It is a vote of {len(u):,} stumps, learnt from {prior_set.n:,} {prior_set.noun} with the "
            f"{self.settings.loss} loss, C = {cost:g} and γ = {gamma:g}.",
        )

    def _constants(self, sample: Sample, thresholds: Array) -> tuple[float, float]:
        """Return C and γ. One that is not given is chosen by the error on a part of the prior set."""
        settings, is_held = self.settings, sample.units % _HELD_BACK == _HELD_BACK - 1
        costs = [settings.cost] if settings.cost else _COSTS
        gammas = [settings.gamma] if settings.gamma else _GAMMAS
        candidates = list(itertools.product(costs, gammas))
        if len(candidates) == 1:
            return candidates[0]
        seen, held = (
            Stumps(sample.vectors[rows], sample.targets[rows], thresholds) for rows in (~is_held, is_held)
        )

        def errors(candidate: tuple[float, float]) -> float:
            cost, gamma = candidate
            u = fit_votes(seen, sample.weights[~is_held], loss=settings.loss, cost=cost, gamma=gamma)
            return sample.weights[is_held] @ (held.margins(u) <= 0)

        return candidates[np.argmin(in_parallel(errors, candidates))]


build = Boosting
