"""The learners. Each takes a sample that is not constant, and returns members, of which the blend keeps one.

Their work is budgeted by the sample's size and never by the clock, so that a run can be repeated. A member is stored
and exported, so it may hold no training row (V14).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from pbb_cli.data.table.columns import FEWEST_UNITS
from pbb_cli.methods.auto.model import FLOAT, INDEX, Tensors
from pbb_cli.methods.auto.network import fit_network
from pbb_cli.methods.auto.sample import Array, Sample, two_columns
from pbb_cli.methods.auto.trees import fit_boosting, fit_forest
from pbb_cli.standalone import TEXT_LENGTH, similarities

_POINTS = 1000  # of a kernel machine. Embeddings get twice as many.
_POINT_NOISE = 0.5  # times the deviation within a cluster
_POINT_STEPS = 16  # the grid that they are rounded to, in one unit of a scaled input
_LINEAR_VALUES = 5_000_000  # rows × inputs × outputs
_KERNEL_ROWS, _JITTER = 4000, 1e-6
_FEWEST_LINEAR_ROWS, _ROWS_OF_TEXT = 4000, 20_000  # a model of text still gains from many more rows
_RIDGES = (1.0, 0.05)
_FEWEST_FLAGS, _ROWS_PER_FLAG = 100, 5


def fit_linear(sample: Sample, seed: int) -> list[Tensors]:
    # Half the weight is the same as C=0.5, a parameter that scikit-learn is renaming.
    model, scale = (LogisticRegression(max_iter=200), 0.5) if sample.goal.has_classes else (Ridge(), 1.0)
    if sample.ngrams is None:
        most = _ROWS_OF_TEXT if sample.has_texts else _FEWEST_LINEAR_ROWS
        sample = sample.at_most(max(most, _LINEAR_VALUES // (sample.width * sample.outputs)))
        inputs = sample.vectors.astype(np.float64)
    else:  # on n-grams, a support vector machine does as well as logistic regression, in a fifth of the time
        inputs = sparse.csr_matrix(
            sparse.hstack([sparse.csr_array(sample.vectors), sample.ngrams]), dtype=np.float64
        )
        scale = 1 / TEXT_LENGTH**2
        model = LinearSVC(tol=0.05, dual=False) if sample.goal.has_classes else model
    model.fit(inputs, sample.targets, sample_weight=scale * sample.relative_weights)
    weight, bias = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    if sample.outputs == 2:
        weight, bias = two_columns(weight[0]).T, two_columns(bias[0])
    return [{"weight": weight.astype(FLOAT), "bias": bias.astype(FLOAT)}]


def fit_kernel(sample: Sample, seed: int) -> list[Tensors]:
    """Return a kernel ridge regression for each ridge, on one-hot classes or on the values, by Nyström's method."""
    sample = sample.at_most(_ROWS_OF_TEXT if sample.embedded else _KERNEL_ROWS)
    rows, targets = sample.vectors.astype(np.float64), sample.target_columns
    gamma, bias = np.array(0.5 / max(rows.var(0).sum(), 1e-3)), targets.mean(0)
    points, roots = kernel_points(sample, seed).astype(np.float64), np.sqrt(sample.relative_weights)[:, None]
    design = similarities(rows, points, gamma)
    design *= roots
    normal, moments = design.T @ design, design.T @ (roots * (targets - bias))
    penalty = similarities(points, points, gamma) + _JITTER * np.eye(len(points))
    shared = {"points": points.astype(FLOAT), "bias": bias, "gamma": gamma}
    return [
        shared | {"coefficients": np.linalg.solve(normal + ridge * penalty, moments)} for ridge in _RIDGES
    ]


def kernel_points(sample: Sample, seed: int) -> Array:
    """Return points that are scattered at random around the means of clusters, each of ten units or more.

    The clusters share no unit, so no row can be solved for.
    """
    starts = np.flatnonzero(np.diff(sample.units, prepend=-1))
    vectors, generator = sample.vectors[starts].astype(np.float64), np.random.default_rng(seed)
    clusters = _clusters(vectors, np.arange(len(vectors)), generator) if len(vectors) >= FEWEST_UNITS else []
    means = np.array([vectors[cluster].mean(0) for cluster in clusters] or [np.zeros(sample.width)])
    variances = [vectors[cluster].var(0) for cluster in clusters] or [np.ones(sample.width)]
    spread = np.sqrt(np.mean(variances, axis=0))
    wanted = 2 * _POINTS if sample.embedded else _POINTS
    points = means.repeat(min(FEWEST_UNITS, math.ceil(wanted / len(means))), axis=0)
    points += _POINT_NOISE * spread * generator.normal(size=points.shape)
    return (np.round(points * _POINT_STEPS) / _POINT_STEPS).astype(np.float32)


def _clusters(vectors: Array, members: Array, generator: np.random.Generator) -> list[Array]:
    """Return clusters, by halving the members along their widest direction until the halves would be too small."""
    if len(members) < 2 * FEWEST_UNITS:
        return [members]
    centred = vectors[members]
    centred -= centred.mean(0)
    places = generator.normal(size=len(members))
    for _ in range(4):  # steps of the power method
        places = centred @ (places @ centred)
        places /= np.abs(places).max() or 1
    del centred  # or every level of the recursion would hold its own
    order, cut = members[np.argsort(places, kind="stable")], len(members) // (2 * FEWEST_UNITS) * FEWEST_UNITS
    return _clusters(vectors, order[:cut], generator) + _clusters(vectors, order[cut:], generator)


def telling_inputs(sample: Sample) -> Array:
    """Return the positions of all the numbers, and of the flags that are most correlated with the target.

    A flag is an input that is 0 or 1, as each category's is. Among thousands of them, trees and a network are slow, and
    learn mostly noise. The linear model and the kernel machine keep them all, in case each tells a little.
    """
    vectors, most = sample.vectors, max(_FEWEST_FLAGS, len(sample) // _ROWS_PER_FLAG)
    is_flag = ((vectors == 0) | (vectors == 1)).all(0)
    if is_flag.sum() <= most:
        return np.arange(sample.width)
    weights, targets = sample.weights / sample.weights.sum(), sample.target_columns
    covariances = (weights[:, None] * (targets - weights @ targets)).T.astype(FLOAT) @ vectors
    shares = weights.astype(FLOAT) @ vectors
    explained = (covariances**2).sum(0) / np.maximum(shares * (1 - shares), 1e-6)
    explained[vectors.sum(0) < FEWEST_UNITS] = -1  # no leaf may be that small
    flags = np.flatnonzero(is_flag)
    return np.union1d(np.flatnonzero(~is_flag), flags[np.argsort(-explained[flags], kind="stable")[:most]])


def on_telling_inputs(fit: Callable[[Sample, int], Tensors]) -> Callable[[Sample, int], list[Tensors]]:
    """Return a learner that is fitted to `telling_inputs`, and whose member takes all the inputs."""

    def fit_screened(sample: Sample, seed: int) -> list[Tensors]:
        kept = telling_inputs(sample)
        if len(kept) == sample.width:
            return [fit(sample, seed)]
        member = fit(replace(sample, vectors=sample.vectors.take(kept, 1)), seed)
        if "features" in member:
            return [member | {"features": kept[member["features"]].astype(INDEX)}]
        weight = np.zeros((len(member["weight1"]), sample.width + sample.buckets), FLOAT)
        weight[:, np.append(kept, sample.width + np.arange(sample.buckets))] = member["weight1"]
        return [member | {"weight1": weight}]

    return fit_screened


@dataclass(frozen=True)
class Recipe:
    title: str
    fit: Callable[[Sample, int], list[Tensors]]  # the second argument is a seed
    variants: int = 1  # the number of members that it returns
    takes_ngrams: bool = False
    takes_embeddings: bool = True

    def has_inputs(self, sample: Sample) -> bool:
        width = sample.width - (0 if self.takes_embeddings else sample.embedded)
        return width > 0 or (self.takes_ngrams and sample.ngrams is not None)

    def members(self, sample: Sample, seed: int) -> list[Tensors]:
        return self.fit(sample if self.takes_embeddings else sample.without_embeddings(), seed)


LEARNERS = {
    "linear": Recipe("a linear model", fit_linear, takes_ngrams=True),
    "kernel": Recipe("a kernel machine", fit_kernel, variants=len(_RIDGES)),
    "boosting": Recipe("boosted trees", on_telling_inputs(fit_boosting), takes_embeddings=False),
    "forest": Recipe("a forest", on_telling_inputs(fit_forest), takes_embeddings=False),
    "network": Recipe("a network", on_telling_inputs(fit_network), takes_ngrams=True),
}
