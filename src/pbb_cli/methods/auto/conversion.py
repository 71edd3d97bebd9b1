"""Turns scikit-learn's fitted estimators into layers, and checks that each layer predicts as its estimator does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
import torch
from torch import Tensor

from pbb_cli.errors import RunError
from pbb_cli.methods.auto.layers import FLOAT, INDEX, Forest, Trees
from pbb_cli.methods.auto.sample import Array

_ROWS_TO_CHECK = 64
_STEPS = 256  # of a threshold, in one unit of a scaled input


@dataclass(frozen=True)
class _Tree:
    """Arrays with an entry for each node. The root comes first."""

    is_leaf: Array
    features: Array
    thresholds: Array
    left: Array
    right: Array
    values: Array
    depth: int


def two_columns(scores: Array) -> Array:
    """For two classes scikit-learn keeps one column, the log-odds of the second."""
    return np.stack([-scores / 2, scores / 2], axis=-1)


def from_forest(forest: Any, vectors: Array) -> Forest:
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
    """scikit-learn has no public view of these trees."""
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
    """To float32, so that every float32 input stays on its side."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _round(layer: Trees) -> None:
    """A threshold may be one row's input, and a leaf's value or the bias may be one row's target (V14).

    Thresholds move up to a grid that avoids 0 and 1, so no runtime's rounding takes a common input across one.
    """
    layer.thresholds = ((layer.thresholds * _STEPS + 0.5).floor() + 0.5) / _STEPS
    layer.values, layer.bias = (each.bfloat16().float() for each in (layer.values, layer.bias))


def _require_same(learner: str, scores: Tensor, expected: Tensor) -> None:
    if scores.shape != expected.shape or not torch.allclose(scores, expected.float(), rtol=1e-3, atol=1e-3):
        raise _unreadable(learner)


def _unreadable(learner: str) -> RunError:
    return RunError(
        f"pbb cannot read the trees of scikit-learn {sklearn.__version__}. "
        f"Install another version of it, or leave {learner} out of method.learners."
    )
