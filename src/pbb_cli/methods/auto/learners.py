"""The learners. Each takes a sample that is not constant, and returns a member for the blend.

Their work is budgeted by the sample's size and never by the clock, so that a run can be repeated.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from pbb_cli.data.table.rare_values import FEWEST_UNITS
from pbb_cli.methods.auto.centres import kernel_points
from pbb_cli.methods.auto.conversion import from_boosting, from_forest, two_columns
from pbb_cli.methods.auto.layers import DEEPEST, DOUBLE, FLOAT, KernelMachine, LinearModel, Member
from pbb_cli.methods.auto.network import fit_network
from pbb_cli.methods.auto.sample import Sample
from pbb_cli.runtime.devices import using_threads

Fit = Callable[[Sample, int], Member]  # the second argument is a seed

_LINEAR_VALUES = 5_000_000  # rows × inputs × outputs
_KERNEL_ROWS, _JITTER = 4000, 1e-6
_FOREST_TREES = 100
_FOREST_VALUES = 400_000  # rows × inputs
_FOREST_LEAF_VALUES = 1_000_000  # trees × leaves × outputs
_BOOSTING_WORK = 6e9  # rows × inputs × trees
_ROWS_TO_STOP_EARLY = 5000


@contextmanager
def on_one_thread() -> Iterator[None]:
    """The libraries' threads spin while they wait for each other. That makes a busy machine several times slower."""
    with using_threads(1), threadpool_limits(1):
        yield


def fit_linear(sample: Sample, seed: int) -> Member:
    sample = sample.at_most(max(2000, _LINEAR_VALUES // (sample.width * sample.outputs)))
    # Half the weight is the same as C=0.5, a parameter that scikit-learn is renaming.
    model, scale = (LogisticRegression(max_iter=200), 0.5) if sample.goal.has_classes else (Ridge(), 1.0)
    weights = scale * sample.relative_weights
    model.fit(sample.vectors.astype(np.float64), sample.targets, sample_weight=weights)
    weight, bias = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    if sample.outputs == 2:
        weight, bias = two_columns(weight[0]).T, two_columns(bias[0])
    return LinearModel({"weight": torch.tensor(weight, dtype=FLOAT), "bias": torch.tensor(bias, dtype=FLOAT)})


def fit_kernel(sample: Sample, seed: int, *, ridge: float) -> Member:
    """Kernel ridge regression, on one-hot classes or on the values, by Nyström's method."""
    sample = sample.at_most(_KERNEL_ROWS)
    rows, targets, weights = sample.vectors.astype(np.float64), sample.target_columns, sample.relative_weights
    gamma, bias = 0.5 / max(rows.var(0).sum(), 1e-3), targets.mean(0)
    points = kernel_points(sample, seed)
    similarities, between = (
        rbf_kernel(each, points.astype(np.float64), gamma=gamma) for each in (rows, points.astype(np.float64))
    )
    weighted = similarities.T * weights
    system = weighted @ similarities + ridge * (between + _JITTER * np.eye(len(points)))
    coefficients = np.linalg.solve(system, weighted @ (targets - bias))
    doubles = {"coefficients": coefficients, "bias": bias, "gamma": gamma}
    tensors = {name: torch.tensor(array, dtype=DOUBLE) for name, array in doubles.items()}
    return KernelMachine(tensors | {"points": torch.tensor(points)})


def fit_boosting(sample: Sample, seed: int) -> Member:
    rows, trees_in_round = len(sample), sample.outputs if sample.outputs > 2 else 1
    wanted = min(3 * math.sqrt(rows) / trees_in_round**0.6, 600 / math.sqrt(trees_in_round))
    # Where those rounds cost too much, up to two in three give way to longer steps. After that, rows give way.
    rounds = float(np.clip(_BOOSTING_WORK / (sample.vectors.size * trees_in_round), wanted / 3, wanted))
    sample = sample.at_most(math.ceil(_BOOSTING_WORK / (sample.width * rounds * trees_in_round)))
    kind = ensemble.HistGradientBoostingClassifier
    stops_early = len(sample) >= _ROWS_TO_STOP_EARLY
    if sample.goal.has_classes:  # its validation rows are stratified, which needs a few of each class
        stops_early = stops_early and np.bincount(sample.targets).min() >= 10
    else:
        loss = "squared_error" if sample.goal.metric == "squared_error" else "absolute_error"
        kind = partial(ensemble.HistGradientBoostingRegressor, loss=loss)
    model = kind(
        max_iter=math.ceil(rounds),
        learning_rate=0.1 * math.sqrt(wanted / rounds),
        max_leaf_nodes=int(np.clip(math.sqrt(rows) / 3, 4, 63)),
        max_depth=10,
        min_samples_leaf=round(FEWEST_UNITS * len(sample) / len(np.unique(sample.units))),
        max_features=0.3 if sample.goal.has_classes else 0.5,
        l2_regularization=1.0,
        early_stopping=bool(stops_early),
        n_iter_no_change=20,
        random_state=seed,
    )
    is_even = sample.weights.min() == sample.weights.max()  # weights slow its binning and its medians
    model.fit(sample.vectors, sample.targets, sample_weight=None if is_even else sample.relative_weights)
    return from_boosting(model, sample.vectors)


def fit_forest(sample: Sample, seed: int) -> Member:
    """Extremely randomised trees. A leaf of one row would give that row away (V14)."""
    sample = sample.at_most(max(3000, _FOREST_VALUES // sample.width))
    kind = ensemble.ExtraTreesClassifier if sample.goal.has_classes else ensemble.ExtraTreesRegressor
    leaves = max(2 * sample.outputs, min(1500, _FOREST_LEAF_VALUES // (_FOREST_TREES * sample.outputs)))
    model = kind(
        n_estimators=int(np.clip(_FOREST_LEAF_VALUES // (leaves * sample.outputs), 1, _FOREST_TREES)),
        max_features=min(math.ceil(sample.width / 3), 2 * math.ceil(math.sqrt(sample.width))),
        max_leaf_nodes=leaves,
        max_depth=DEEPEST,
        min_weight_fraction_leaf=min(0.5, (FEWEST_UNITS - 0.01) / len(np.unique(sample.units))),
        random_state=seed,
    )
    model.fit(sample.vectors, sample.targets, sample_weight=sample.relative_weights)
    return from_forest(model, sample.vectors)


@dataclass(frozen=True)
class Learner:
    title: str
    variants: Sequence[Fit]  # cross-validation keeps one


LEARNERS = {
    "linear": Learner("a linear model", [fit_linear]),
    "kernel": Learner("a kernel machine", [partial(fit_kernel, ridge=ridge) for ridge in (1.0, 0.05)]),
    "boosting": Learner("boosted trees", [fit_boosting]),
    "forest": Learner("a forest", [fit_forest]),
    "network": Learner("a network", [fit_network]),
}
