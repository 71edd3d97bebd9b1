"""The stored model: plain arrays, which `standalone.py` applies, in a run just as in an export.

Nothing here knows scikit-learn, so a stored model does not depend on its version, and predicts without importing it.
A *member* of the blend maps scaled vectors to scores: a column for each class that the prior set had, or one column
for a regression.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, final

import numpy as np
from numpy.typing import NDArray

from pbb_cli import standalone
from pbb_cli.arrays import AnyArray, as_numpy, through_numpy
from pbb_cli.certify.answers import decider
from pbb_cli.certify.checks import FixedNumbers
from pbb_cli.certify.claims import Evaluation, Exact
from pbb_cli.certify.metrics import Subject
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.scales import blank_scales, scaled_shape
from pbb_cli.data.schema import DataSchema
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import Exportable, Exported, Fitted, FixedNetwork, Learner, Scorable
from pbb_cli.runtime.threads import network_of
from pbb_cli.statement import MODEL
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact, WeightsHeader

if TYPE_CHECKING:
    from torch import nn

    from pbb_cli.runtime.randomness import Stream

Tensors = dict[str, NDArray[Any]]

DEEPEST = 24  # splits from a tree's root to a leaf
FLOAT, DOUBLE, INDEX = np.float32, np.float64, np.int32

# Each tensor's type, and a name for each of its dimensions. Dimensions of one name have one size.
_Layout = Mapping[str, tuple[type, str]]
_BLEND: _Layout = {"weights": (FLOAT, "members"), "bias": (FLOAT, "scores"), "columns": (INDEX, "outputs")}
_TREES: _Layout = {
    "roots": (INDEX, "trees"),
    "features": (INDEX, "nodes"),
    "thresholds": (FLOAT, "nodes"),
    "left": (INDEX, "nodes"),
    "right": (INDEX, "nodes"),  # for a feature above the threshold
    "values": (FLOAT, "nodes values"),
    "bias": (FLOAT, "scores"),
    "depth": (INDEX, ""),
}
MEMBERS: dict[str, _Layout] = {
    "linear": {"weight": (FLOAT, "scores inputs"), "bias": (FLOAT, "scores")},
    "kernel": {
        "points": (FLOAT, "points inputs"),
        "coefficients": (DOUBLE, "points scores"),
        "bias": (DOUBLE, "scores"),
        "gamma": (DOUBLE, ""),
    },
    "boosting": _TREES,
    "forest": _TREES,
    "network": {
        "weight1": (FLOAT, "first inputs"),
        "bias1": (FLOAT, "first"),
        "weight2": (FLOAT, "second first"),
        "bias2": (FLOAT, "second"),
        "weight3": (FLOAT, "scores second"),
        "bias3": (FLOAT, "scores"),
    },
}


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": array for name, array in tensors.items()}


def input_kind(schema: DataSchema) -> str:
    """Return the name by which `standalone.py` knows the layer that scales the inputs."""
    return "TableInput" if schema.table else "Standardise"


@final
class Blend(FixedNumbers):
    """The whole model, from raw inputs to log-probabilities or a standardised target."""

    def __init__(self, tensors: Tensors, schema: DataSchema) -> None:
        """Raise ValueError unless the tensors fit together, since they may come from a damaged file."""
        scales, blank = standalone.within(tensors, "input"), blank_scales(schema)
        blend = standalone.within(tensors, "blend")
        _require(scales.keys() == blank.keys() and len(scales) + len(blend) == len(tensors))
        for name, array in scales.items():
            _require((array.shape, array.dtype) == (blank[name].shape, blank[name].dtype))
            _require(array.dtype.kind == "f" or np.array_equal(array, blank[name]))
        ngrams = blank["idf"].size if "idf" in blank else 0
        _require_a_blend(blend, inputs=math.prod(scaled_shape(schema)), ngrams=ngrams, outputs=schema.outputs)
        self._tensors = tensors
        self._network = through_numpy(network_of({"input": input_kind(schema), "blend": "Blend"}, tensors))

    def tensors(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in self._tensors.items()}

    def outputs(self, inputs: AnyArray) -> AnyArray:
        return self._network(inputs)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the model's tensors do not fit together")


def _sizes_of(tensors: Tensors, layout: _Layout, **sizes: int) -> dict[str, int]:
    """Return the size of each dimension, if the tensors are finite and have this layout and these `sizes`."""
    _require(tensors.keys() == layout.keys())
    for name, (dtype, dimensions) in layout.items():
        _require(tensors[name].dtype == dtype and bool(np.isfinite(tensors[name]).all()))
        for dimension, size in zip(dimensions.split(), tensors[name].shape, strict=True):
            _require(sizes.setdefault(dimension, size) == size)
    return sizes


def _require_indices(indices: NDArray[Any], count: int) -> None:
    _require(indices.size > 0 and 0 <= indices.min() <= indices.max() < count)


def _require_a_blend(tensors: Tensors, *, inputs: int, ngrams: int, outputs: int) -> None:
    members = {name: part for name in MEMBERS if (part := standalone.within(tensors, f"members.{name}"))}
    own = {name: array for name, array in tensors.items() if name in _BLEND}
    _require(len(own) + sum(map(len, members.values())) == len(tensors))
    scores = _sizes_of(own, _BLEND, members=len(members), outputs=outputs)["scores"]
    _require(scores == 1 or (scores > 1 and outputs > 1))
    _require_indices(own["columns"], scores + 1)
    for name, member in members.items():
        sizes = _sizes_of(
            member, MEMBERS[name], inputs=inputs - (ngrams if name == "kernel" else 0), scores=scores
        )
        if MEMBERS[name] is _TREES:
            _require(0 <= int(member["depth"]) <= DEEPEST and sizes["trees"] <= sizes["nodes"])
            _require(sizes["values"] == scores or (sizes["values"] == 1 and sizes["trees"] % scores == 0))
            _require_indices(member["features"], inputs)
            for nodes in ("roots", "left", "right"):
                _require_indices(member[nodes], sizes["nodes"])


@final
class BlendModel(Scorable, Exportable):
    frozen: Blend

    def __init__(
        self, context: RunContext, blend: Blend, names: Mapping[str, str], remarks: tuple[str, ...]
    ) -> None:
        self.context, self.frozen, self.names, self.remarks = context, blend, names, remarks
        self.deterministic = {MODEL: blend.outputs}
        self.predictors = {MODEL: lambda inputs, stream: blend.outputs(inputs)}

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        schema = self.context.schema
        return Subject(
            name=MODEL,
            schema=schema,
            evaluation=Exact(self.frozen.outputs, examples=examples),
            decider=lambda scoring: decider(scoring, schema),
        )

    def errors_on(self, examples: BoundSet, predictor: str) -> Evaluation:
        return Exact(self.frozen.outputs, examples=examples, losses=[ZERO_ONE])

    def as_module(self, predictor: str) -> nn.Module:
        from pbb_cli.methods.auto.graph import as_module  # which imports torch

        return as_module(self.frozen.tensors(), self.context.schema)

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        """Return the one model, whichever predictor is asked for."""
        return FixedNetwork(self.as_module(MODEL), self.subject(bound_set, None))


@dataclass(frozen=True)
class TrainedBlend:
    frozen: Blend
    remark: str


class BlendLearner(Learner[TrainedBlend]):
    """A method whose `build_prior` learns the whole model."""

    names: ClassVar[dict[str, str]]  # those of its predictor

    def fit(self, prior: TrainedBlend, split: Split) -> Artifact:
        """Return no tensors. The pipeline stores the frozen model, and the bound set adds nothing to it."""
        return Artifact({}, header=WeightsHeader(remarks=(prior.remark,)))

    def load(self, stored: Artifact) -> Fitted:
        try:
            tensors = {name.removeprefix("fixed."): as_numpy(each) for name, each in stored.tensors.items()}
            blend = Blend(tensors, self.context.schema)
        except (TypeError, ValueError):
            raise InputError(
                "The stored model is damaged, or does not fit the run's data. Train the run again."
            ) from None
        return BlendModel(self.context, blend, self.names, stored.header.remarks)
