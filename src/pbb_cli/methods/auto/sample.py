"""The rows that the learners learn from, and how they are made of the prior set, which is their only source (V2)."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pbb_cli import standalone
from pbb_cli.arrays import as_numpy
from pbb_cli.data.examples import PriorSet
from pbb_cli.data.scales import Scales, measure_scales, scaled_shape
from pbb_cli.data.schema import UNLISTED, DataSchema
from pbb_cli.methods.auto.model import FLOAT, INDEX, Blend, Tensors, input_kind, under
from pbb_cli.settings.schema import Config
from pbb_cli.store.context import RunContext

Array = NDArray[Any]

FOLDS = 5
_ENOUGH_HELD_OUT = 1500  # rows; once this many have been held out, the other folds are skipped
_MOST_VALUES = 1 << 25  # rows × (scaled inputs + outputs); further rows of the prior set are not used
_BUCKETS_PER_NGRAM = 50  # roughly, in a short text. Only the buckets that are filled take memory.


@dataclass(frozen=True)
class Goal:
    """The metric that the certificate will limit, with its constants."""

    metric: str  # error, absolute_error, squared_error or within
    cap: float = 1.0  # or the tolerance of `within`, in the units of a sample's targets
    scale: float = 1.0  # from those units to the standardised target, which the model must give

    @property
    def has_classes(self) -> bool:
        return self.metric == "error"


@dataclass(frozen=True)
class Sample:
    """Rows to learn from. They are in the split's random order, so the first few are a random subset."""

    vectors: Array  # scaled inputs, in float32
    targets: Array  # classes that are numbered from 0 without a gap, or values whose mean size is 1
    weights: Array  # each row's part in its unit
    units: Array  # the number of each row's unit, in rising order
    goal: Goal
    ngrams: Any = None  # the scaled inputs that follow `vectors`, as a sparse matrix, if there are any
    embedded: int = 0  # how many of the last of `vectors` are embeddings

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    @property
    def has_texts(self) -> bool:
        return self.ngrams is not None or self.embedded > 0

    @property
    def buckets(self) -> int:
        return 0 if self.ngrams is None else self.ngrams.shape[1]

    def all_inputs(self, rows: Array) -> Array:
        """Return these rows with any n-grams, as a member takes them."""
        if self.ngrams is None:
            return self.vectors[rows]
        return np.hstack([self.vectors[rows], self.ngrams[rows].toarray()])

    def without_embeddings(self) -> Self:
        if not self.embedded:
            return self
        return replace(self, vectors=self.vectors[:, : -self.embedded].copy(), embedded=0)

    @property
    def outputs(self) -> int:
        return int(self.targets.max(initial=0)) + 1 if self.goal.has_classes else 1

    @property
    def is_constant(self) -> bool:
        return not len(self) or self.targets.min() == self.targets.max()

    @property
    def can_be_cross_validated(self) -> bool:
        return not self.is_constant and self.units[0] != self.units[-1]

    @property
    def relative_weights(self) -> Array:
        return self.weights / self.weights.mean()

    @property
    def target_columns(self) -> Array:
        """Return a column for each output: one-hot classes, or the values."""
        if self.goal.has_classes:
            return self.one_hot(self.outputs).astype(np.float64)
        return self.targets[:, None]

    def one_hot(self, classes: int) -> Array:
        """Return the classes as columns. Their number is given, since held-out rows may lack some that were scored."""
        return self.targets[:, None] == np.arange(classes)

    def take(self, rows: Array | slice) -> Self:
        return replace(
            self,
            vectors=self.vectors[rows],
            targets=self.targets[rows],
            weights=self.weights[rows],
            units=self.units[rows],
            ngrams=None if self.ngrams is None else self.ngrams[rows],
        )

    def renumbered(self) -> tuple[Self, Array]:
        """Return the sample without the gaps that absent classes leave, and the former number of each output."""
        if not (self.goal.has_classes and len(self)):
            return self, np.zeros(1, np.int64)
        present, targets = np.unique(self.targets, return_inverse=True)
        return replace(self, targets=targets), present

    def at_most(self, count: int) -> Self:
        """Return about `count` rows, spread evenly over the units, with at least one of every class."""
        if len(self) <= count:
            return self
        rows = np.arange(count) * len(self) // count
        if self.goal.has_classes:
            rows = np.union1d(rows, np.unique(self.targets, return_index=True)[1])
        return self.take(rows)

    def folds(self) -> list[Array]:
        """Return, for each fold, which rows it holds out. No unit is cut in two."""
        fold_of_row = np.unique(self.units, return_inverse=True)[1] % FOLDS
        needed = (fold for fold in np.unique(fold_of_row) if (fold_of_row < fold).sum() < _ENOUGH_HELD_OUT)
        return [fold_of_row == fold for fold in needed]


def two_columns(scores: Array) -> Array:
    """Return two logits from the one column that scikit-learn keeps for two classes: the log-odds of the second."""
    return np.stack([-scores / 2, scores / 2], axis=-1)


@dataclass(frozen=True)
class Prepared:
    scales: Scales  # that scaled the sample
    sample: Sample
    columns: Array  # as in `standalone.blend`
    most_rows: int  # the most that a sample may have
    schema: DataSchema

    def blend_of(self, members: dict[str, Tensors], weights: Array, bias: Array) -> Blend:
        """Return the whole model, from members that were fitted to the sample."""
        own = {"weights": weights.astype(FLOAT), "bias": bias.astype(FLOAT), "columns": self.columns}
        for name, member in members.items():
            own |= under(f"members.{name}", member)
        return Blend(under("input", self.scales) | under("blend", own), self.schema)


def prepare(context: RunContext, prior_set: PriorSet) -> Prepared:
    config, schema = context.config, context.schema
    scales = measure_scales(config, schema, prior_set)
    sample = Sample(
        vectors=as_numpy(prior_set.inputs),
        targets=as_numpy(prior_set.labels),
        weights=as_numpy(prior_set.row_weights()),
        units=as_numpy(prior_set.unit_of_each_row()),
        goal=Goal("error"),
    )
    if schema.target:
        sample = _for_regression(sample, config, schema)
    else:
        is_listed = sample.targets != UNLISTED  # no model can get another label right, so it teaches nothing
        sample = sample.take(is_listed)
    ngrams = scales["idf"].size if "idf" in scales else 0
    width = math.prod(scaled_shape(schema)) - ngrams
    most_rows = max(1000, _MOST_VALUES // (width + ngrams // _BUCKETS_PER_NGRAM + schema.outputs))
    sample, present = sample.at_most(most_rows).renumbered()
    columns = np.full(schema.outputs, sample.outputs, INDEX)
    columns[present] = np.arange(len(present))
    if len(sample):
        scale = standalone.chained({"input": input_kind(schema)}, under("input", scales))
        edges = range(standalone.ROWS_PER_PIECE, len(sample), standalone.ROWS_PER_PIECE)
        pieces = (
            standalone.tamed(scale(rows.astype(np.float32))) for rows in np.split(sample.vectors, edges)
        )
        parts = [(each[:, :width].copy(), sparse.csr_array(each[:, width:])) for each in pieces]
        sample = replace(
            sample,
            vectors=np.concatenate([dense for dense, _ in parts]),
            ngrams=sparse.vstack([rest for _, rest in parts], format="csr") if ngrams else None,
            embedded=len(scales.get("text_centre", ())),
        )
    return Prepared(scales, sample, columns, most_rows, schema)


def _for_regression(sample: Sample, config: Config, schema: DataSchema) -> Sample:
    """Return the sample with scaled targets. One that lies more than the cap beyond nearly all others is pulled in."""
    assert schema.target
    metric, certify = config.stated_metrics[0], config.certify
    cap = certify.cap or schema.target.cap
    values = sample.targets - schema.target.centre
    low, high = np.quantile(values, [0.01, 0.99])
    values = values.clip(low - cap, high + cap)
    size = float(np.abs(values).mean()) or 1.0
    if metric == "within":
        cap = certify.tolerance or cap
    goal = Goal(metric, cap=cap / size, scale=size / schema.target.spread)
    return replace(sample, targets=values / size, goal=goal)
