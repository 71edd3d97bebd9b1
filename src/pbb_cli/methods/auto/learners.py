"""The learners. Each takes a sample that is not constant, and returns a member for the blend.

Their work is budgeted by the sample's size and never by the clock, so that a run can be repeated. A member is stored
and exported, so it may hold no training row (V14).
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn
import torch
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]
from torch import Tensor, nn

from pbb_cli.data.examples import Examples
from pbb_cli.data.table.columns import FEWEST_UNITS
from pbb_cli.errors import RunError
from pbb_cli.methods.auto.layers import (
    DEEPEST,
    DOUBLE,
    FLOAT,
    INDEX,
    DenseNetwork,
    Forest,
    KernelMachine,
    LinearModel,
    Member,
    Trees,
)
from pbb_cli.methods.auto.sample import Array, Sample
from pbb_cli.networks.architectures import dense_layers
from pbb_cli.networks.kernels import Arithmetic
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.training.initialise import initial_weights
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.networks.training.losses import RegressionLoss
from pbb_cli.networks.training.point_estimate import OrdinaryLearner
from pbb_cli.runtime.devices import using_threads
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.settings.schema import ArchitectureConfig, OptimizerConfig

Fitter = Callable[[Sample, int], Member]  # the second argument is a seed

_POINTS = 1000  # of a kernel machine
_POINT_NOISE = 0.5  # times the deviation within a cluster
_POINT_STEPS, _THRESHOLD_STEPS = 16, 256  # the grids that they are rounded to, in one unit of a scaled input
_ROWS_TO_CHECK = 64
_ARCHITECTURE = ArchitectureConfig(name="fcn", widths=(100, 100))
_DROPOUT = 0.1
_LINEAR_VALUES = 5_000_000  # rows × inputs × outputs
_KERNEL_ROWS, _JITTER = 4000, 1e-6
_FOREST_TREES = 100
_FOREST_VALUES = 400_000  # rows × inputs
_FOREST_LEAF_VALUES = 1_000_000  # trees × leaves × outputs
_BOOSTING_WORK = 6e9  # rows × inputs × trees
_ROWS_TO_STOP_EARLY = 5000


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Use one thread. The libraries' threads spin while they wait, which makes a busy machine several times slower."""
    with using_threads(1), threadpool_limits(1):
        yield


def two_columns(scores: Array) -> Array:
    """Return two logits from the one column that scikit-learn keeps for two classes: the log-odds of the second."""
    return np.stack([-scores / 2, scores / 2], axis=-1)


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
    """Return a kernel ridge regression, on one-hot classes or on the values, by Nyström's method."""
    sample = sample.at_most(_KERNEL_ROWS)
    rows, targets, weights = sample.vectors.astype(np.float64), sample.target_columns, sample.relative_weights
    gamma, bias = 0.5 / max(rows.var(0).sum(), 1e-3), targets.mean(0)
    points = kernel_points(sample, seed)
    similarities = rbf_kernel(rows, points.astype(np.float64), gamma=gamma)
    between = rbf_kernel(points.astype(np.float64), points.astype(np.float64), gamma=gamma)
    weighted = similarities.T * weights
    system = weighted @ similarities + ridge * (between + _JITTER * np.eye(len(points)))
    coefficients = np.linalg.solve(system, weighted @ (targets - bias))
    doubles = {"coefficients": coefficients, "bias": bias, "gamma": gamma}
    tensors = {name: torch.tensor(array, dtype=DOUBLE) for name, array in doubles.items()}
    return KernelMachine(tensors | {"points": torch.tensor(points)})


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
    points = means.repeat(min(FEWEST_UNITS, math.ceil(_POINTS / len(means))), axis=0)
    points += _POINT_NOISE * spread * generator.normal(size=points.shape)
    return (np.round(points * _POINT_STEPS) / _POINT_STEPS).astype(np.float32)


def _clusters(vectors: Array, members: Array, generator: np.random.Generator) -> list[Array]:
    """Return clusters, by halving the members along their widest direction until the halves would be too small."""
    if len(members) < 2 * FEWEST_UNITS:
        return [members]
    centred = vectors[members] - vectors[members].mean(0)
    places = generator.normal(size=len(members))
    for _ in range(4):  # steps of the power method
        places = centred @ (places @ centred)
        places /= np.abs(places).max() or 1
    order, cut = members[np.argsort(places, kind="stable")], len(members) // (2 * FEWEST_UNITS) * FEWEST_UNITS
    return _clusters(vectors, order[:cut], generator) + _clusters(vectors, order[cut:], generator)


def fit_network(sample: Sample, seed: int) -> DenseNetwork:
    """Return `architecture=fcn` with two hidden layers. More rows get larger batches and less weight decay."""
    plan = TrainingPlan(
        stage="network",
        epochs=20,
        batch_size=min(math.ceil(2 * math.sqrt(len(sample))), 1024),
        schedule="cosine",
        optimizer=OptimizerConfig(name="adam", lr=0.01, momentum=0.9),
        weight_decay=min(2.0, 2000 / len(sample)),
        remedy="Leave network out of method.learners.",
    )
    stream, regression = Stream(seed, "network"), None
    if not sample.goal.has_classes:
        regression = RegressionLoss(centre=0.0, spread=1.0, is_squared=sample.goal.metric == "squared_error")
    examples = Examples(
        torch.from_numpy(sample.vectors),
        torch.from_numpy(sample.targets),
        weights=torch.from_numpy(sample.relative_weights).float(),
    )
    with stream.driving_torch(), torch.enable_grad():
        layers = dense_layers(_ARCHITECTURE, sample.width, sample.outputs, _DROPOUT, output_bias=True)
        network = Network(nn.Sequential(OrderedDict(layers)), (sample.width,), CPU)
        start, arithmetic = initial_weights(network, seed), Arithmetic(fast_kernels=True)
        learner = OrdinaryLearner(network, start, arithmetic, regression=regression)
        trainer = Trainer(learner, examples, plan, stream)
        network.module.train()
        # `Trainer.fit` would log and checkpoint each epoch, and a run trains many of these networks.
        batches = (rows for _ in range(plan.epochs) for rows in trainer.begin_epoch())
        for step, rows in enumerate(batches):
            trainer.step(rows, step)
    parameters = network.unflatten(learner.weights.detach()).values()
    return DenseNetwork(
        {name: tensor.clone() for name, tensor in zip(DenseNetwork.TENSORS, parameters, strict=True)}
    )


def fit_boosting(sample: Sample, seed: int) -> Member:
    rows, trees_in_round = len(sample), sample.outputs if sample.outputs > 2 else 1
    wanted = min(3 * math.sqrt(rows) / trees_in_round**0.6, 600 / math.sqrt(trees_in_round))
    # If those rounds are too much work, up to two in three are dropped and the steps grow. Then rows are dropped.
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
    """Return extremely randomised trees. No leaf is small enough to give a row away (V14)."""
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
class _Tree:
    """A tree, as arrays with an entry for each node. The root comes first."""

    is_leaf: Array
    features: Array
    thresholds: Array
    left: Array
    right: Array
    values: Array
    depth: int


def from_forest(forest: Any, vectors: Array) -> Forest:
    """Return the forest as a layer, after checking that the two predict alike."""
    has_classes, trees = hasattr(forest, "classes_"), []
    for estimator in forest.estimators_:
        tree = estimator.tree_
        values = tree.value[:, 0]
        if has_classes:
            values = values / values.sum(1, keepdims=True)
        trees.append(
            _Tree(
                is_leaf=tree.children_left < 0,
                features=tree.feature,
                thresholds=tree.threshold,
                left=tree.children_left,
                right=tree.children_right,
                values=values / len(forest.estimators_),
                depth=tree.max_depth,
            )
        )
    layer = Forest(_joined(trees, bias=np.zeros(trees[0].values.shape[1])))
    probes = vectors[:_ROWS_TO_CHECK]
    votes = forest.predict_proba(probes) if has_classes else forest.predict(probes)[:, None]
    _require_same("forest", layer(torch.from_numpy(probes)), layer.scores_of(torch.from_numpy(votes)))
    _round(layer)
    return layer


def from_boosting(boosting: Any, vectors: Array) -> Trees:
    """Return the boosted trees as a layer. scikit-learn has no public view of them, so the layer is checked."""
    probes = vectors[:_ROWS_TO_CHECK]
    has_classes = hasattr(boosting, "classes_")
    expected = boosting.decision_function(probes) if has_classes else boosting.predict(probes)
    is_binary = has_classes and len(boosting.classes_) == 2
    try:
        trees = [
            _Tree(
                is_leaf=nodes["is_leaf"].astype(bool),
                features=nodes["feature_idx"],
                thresholds=nodes["num_threshold"],
                left=nodes["left"],
                right=nodes["right"],
                values=two_columns(nodes["value"]) if is_binary else nodes["value"][:, None],
                depth=int(nodes["depth"].max()),
            )
            for nodes in (predictor.nodes for stage in boosting._predictors for predictor in stage)
        ]
        bias = np.ravel(boosting._baseline_prediction)
        layer = Trees(_joined(trees, bias=two_columns(bias[0]) if is_binary else bias))
    except (AttributeError, KeyError, IndexError, TypeError, ValueError):
        raise _unreadable("boosting") from None
    expected = two_columns(expected) if is_binary else expected.reshape(len(probes), -1)
    _require_same("boosting", layer(torch.from_numpy(probes)), torch.from_numpy(expected))
    _round(layer)
    return layer


def _joined(trees: Sequence[_Tree], *, bias: Array) -> dict[str, Tensor]:
    sizes = [len(tree.is_leaf) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    starts, own_numbers = np.repeat(roots, sizes), np.arange(sum(sizes))
    is_leaf, features, thresholds, left, right, values = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("is_leaf", "features", "thresholds", "left", "right", "values")
    )
    indices = {
        "roots": roots,
        "features": np.where(is_leaf, 0, features),
        "left": np.where(is_leaf, own_numbers, left + starts),
        "right": np.where(is_leaf, own_numbers, right + starts),
        "depth": max(tree.depth for tree in trees),
    }
    numbers = {"thresholds": _rounded_down(np.where(is_leaf, 0, thresholds)), "values": values, "bias": bias}
    tensors = {name: torch.tensor(array, dtype=INDEX) for name, array in indices.items()}
    return tensors | {name: torch.tensor(array, dtype=FLOAT) for name, array in numbers.items()}


def _rounded_down(thresholds: Array) -> Array:
    """Return the thresholds rounded down to float32, so that every float32 input stays on its side."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _round(layer: Trees) -> None:
    """Round the trees, since a threshold may be one row's input, and a leaf or the bias one row's target (V14).

    Thresholds move up to a grid that avoids 0 and 1, so no runtime's rounding takes a common input across one.
    """
    layer.thresholds = ((layer.thresholds * _THRESHOLD_STEPS + 0.5).floor() + 0.5) / _THRESHOLD_STEPS
    layer.values, layer.bias = (each.bfloat16().float() for each in (layer.values, layer.bias))


def _require_same(learner: str, scores: Tensor, expected: Tensor) -> None:
    if scores.shape != expected.shape or not torch.allclose(scores, expected.float(), rtol=1e-3, atol=1e-3):
        raise _unreadable(learner)


def _unreadable(learner: str) -> RunError:
    return RunError(
        f"pbb cannot read the trees of scikit-learn {sklearn.__version__}. "
        f"Install another version of it, or leave {learner} out of method.learners."
    )


@dataclass(frozen=True)
class Recipe:
    title: str
    variants: Sequence[Fitter]  # cross-validation keeps one


LEARNERS = {
    "linear": Recipe("a linear model", [fit_linear]),
    "kernel": Recipe("a kernel machine", [partial(fit_kernel, ridge=ridge) for ridge in (1.0, 0.05)]),
    "boosting": Recipe("boosted trees", [fit_boosting]),
    "forest": Recipe("a forest", [fit_forest]),
    "network": Recipe("a network", [fit_network]),
}
