"""The two learners of trees, and how scikit-learn's trees become the arrays that `standalone.trees` applies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn import ensemble

from pbb_cli import standalone
from pbb_cli.data.table.columns import FEWEST_UNITS
from pbb_cli.errors import RunError
from pbb_cli.methods.auto.model import DEEPEST, FLOAT, INDEX, Tensors
from pbb_cli.methods.auto.sample import Array, Sample, two_columns

_THRESHOLD_STEPS = 256  # the grid that thresholds are rounded to, in one unit of a scaled input
_ROWS_TO_CHECK = 64
_FOREST_TREES = 100
_FOREST_VALUES = 400_000  # rows × inputs
_FOREST_LEAF_VALUES = 1_000_000  # trees × leaves × outputs
_BOOSTING_WORK = 6e9  # rows × inputs × trees
_ROWS_TO_STOP_EARLY = 5000


def fit_boosting(sample: Sample, seed: int) -> Tensors:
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


def fit_forest(sample: Sample, seed: int) -> Tensors:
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


def from_forest(forest: Any, vectors: Array) -> Tensors:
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
    layer = _joined(trees, bias=np.zeros(trees[0].values.shape[1]))
    probes = vectors[:_ROWS_TO_CHECK]
    votes = forest.predict_proba(probes) if has_classes else forest.predict(probes)[:, None]
    _require_same("forest", standalone.trees(layer)(probes), votes)
    return _rounded(layer)


def from_boosting(boosting: Any, vectors: Array) -> Tensors:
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
        layer = _joined(trees, bias=two_columns(bias[0]) if is_binary else bias)
    except (AttributeError, KeyError, IndexError, TypeError, ValueError):
        raise _unreadable("boosting") from None
    expected = two_columns(expected) if is_binary else expected.reshape(len(probes), -1)
    _require_same("boosting", standalone.trees(layer)(probes), expected)
    return _rounded(layer)


def _joined(trees: Sequence[_Tree], *, bias: Array) -> Tensors:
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
    tensors = {name: np.asarray(array, INDEX) for name, array in indices.items()}
    return tensors | {name: np.asarray(array, FLOAT) for name, array in numbers.items()}


def _rounded_down(thresholds: Array) -> Array:
    """Return the thresholds rounded down to float32, so that every float32 input stays on its side."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _rounded(layer: Tensors) -> Tensors:
    """Return rounded trees, since a threshold may be one row's input, and a leaf or the bias one row's target (V14).

    Thresholds move up to a grid that avoids 0 and 1, so no runtime's rounding takes a common input across one.
    """
    thresholds = (np.floor(layer["thresholds"] * _THRESHOLD_STEPS + 0.5) + 0.5) / _THRESHOLD_STEPS
    coarse = {name: _to_eight_bits(layer[name]) for name in ("values", "bias")}
    return layer | coarse | {"thresholds": thresholds}


def _to_eight_bits(numbers: Array) -> Array:
    fractions, exponents = np.frexp(numbers)
    return np.ldexp(np.round(fractions * 256) / 256, exponents)


def _require_same(learner: str, scores: Array, expected: Array) -> None:
    if scores.shape != expected.shape or not np.allclose(scores, expected, rtol=1e-3, atol=1e-3):
        raise _unreadable(learner)


def _unreadable(learner: str) -> RunError:
    return RunError(
        f"pbb cannot read the trees of scikit-learn {sklearn.__version__}. "
        f"Install another version of it, or leave {learner} out of method.learners."
    )
