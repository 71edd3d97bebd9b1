"""Certifies a model from elsewhere, by the hold-out bound on a table of its predictions. Nothing is trained."""

import math
from collections.abc import Mapping
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import as_numpy
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.claims import Exact
from pbb_cli.certify.metrics import Subject, unchanged
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.labels import find_positive
from pbb_cli.data.schema import GRADES, DataSchema, rest_of
from pbb_cli.data.split import Split
from pbb_cli.data.table.cells import looks_numeric
from pbb_cli.errors import InputError, Setting, SignError, say
from pbb_cli.methods.base import Description, Method, Scorable
from pbb_cli.metrics import ABSTAINS, Scoring
from pbb_cli.statement import MODEL
from pbb_cli.store.result import Validation

_FEWEST_STRANGERS, _DEVIATIONS = 5, 3.0
_FOR_A_LOG = ("error", "error_increase", "coverage")


def decisions_from_column(column: Any, scoring: Scoring, schema: DataSchema) -> NDArray[Any]:
    """Return the decisions in the inputs that `data/sources/predictions.py` reads, as `Cases` holds them."""
    decisions = _own_decisions(column[:, :1], column[:, 1:2], scoring, schema)
    return np.column_stack([decisions, column[:, -1]]) if scoring.baseline else decisions


def _own_decisions(column: Any, probabilities: Any, scoring: Scoring, schema: DataSchema) -> NDArray[Any]:
    """Return the decisions that scores make at a threshold, or that predictions are. An empty cell is no answer."""
    if scoring.threshold is None:
        return (
            column
            if scoring.abstain is None
            else np.where(probabilities >= scoring.abstain, column, ABSTAINS)
        )
    positive = schema.classes.index(scoring.positive or "")
    is_positive = column <= scoring.threshold if scoring.is_reversed else column >= scoring.threshold
    decisions = (is_positive if positive == 1 else ~is_positive).astype(np.float64)  # there are two classes
    is_unsure = np.isnan(column)
    if scoring.abstain is not None:
        is_unsure |= np.maximum(column, 1 - column) < scoring.abstain
    decisions[is_unsure] = ABSTAINS
    return decisions


def _require_answers_to_be_labels(examples: BoundSet, classes: tuple[str, ...]) -> None:
    """Refuse a prediction that is no label, such as None or unsure, which would raise the coverage as a class."""
    decisions = as_numpy(examples.inputs)[:, 0]
    strangers = decisions[(decisions >= 0) & ~np.isin(decisions, examples.labels)]
    if len(strangers):
        word = classes[int(strangers[0])]
        raise InputError(
            f"{int((strangers == strangers[0]).sum()):,} rows have the prediction {word!r:.40}, which is no row's "
            "label, so coverage cannot tell whether it is an answer. If it means no answer, empty those cells.",
            say("If it is a class, list {dataset.classes}."),
        )


def _require_the_same_numbering(examples: BoundSet, classes: tuple[str, ...]) -> None:
    """Refuse predictions that count from 0 beside labels that count from 1, and the like."""
    decisions, labels = as_numpy(examples.inputs)[:, 0], as_numpy(examples.labels)
    predicted, labelled = (
        np.bincount(each[each >= 0].astype(np.int64), minlength=len(classes)) for each in (decisions, labels)
    )
    strangers, missed = predicted * (labelled == 0), labelled * (predicted == 0)
    stranger, never = classes[int(strangers.argmax())], classes[int(missed.argmax())]
    if min(strangers.max(), missed.max()) >= _FEWEST_STRANGERS and all(map(looks_numeric, (stranger, never))):
        raise SignError(
            f"{stranger} is predicted for {int(strangers.max()):,} rows but is no label, and the label {never} is "
            "never predicted. Number the predictions as the labels are numbered.",
            say("If they are, set {}.", Setting("dataset.classes", list(classes))),
        )


def _require_rising_scores(examples: BoundSet, positive: str, classes: tuple[str, ...]) -> None:
    """Refuse scores that are significantly lower for the positive class, by the test of Mann and Whitney."""
    scores, is_positive = as_numpy(examples.inputs)[:, 0], examples.labels == classes.index(positive)
    ours, others = (np.sort(scores[rows & ~np.isnan(scores)]) for rows in (is_positive, ~is_positive))
    if not (pairs := len(ours) * len(others)):
        return
    ranks = (float(np.searchsorted(others, ours, side).sum()) for side in ("left", "right"))
    higher = sum(ranks) / 2 / pairs
    if higher < 0.5 - _DEVIATIONS * math.sqrt((len(ours) + len(others) + 1) / 12 / pairs):
        raise SignError(
            f"The scores run the other way: a case of the positive class, {positive}, scores higher than another in "
            f"only {higher:.0%} of the pairs.",
            say("If a low score speaks for that class, set {dataset.direction=lower}."),
            say("If the scores are another class's, name it with {certify.positive}."),
            say("To certify them as they are, set {dataset.direction=higher}."),
        )


@final
class Assess(Method, Scorable):
    """The table's column is the model's output, so there is nothing to train, store or load."""

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        schema, dataset = self.context.schema, self.context.config.dataset
        return Subject(
            name=MODEL,
            schema=schema,
            evaluation=Exact(unchanged, examples=examples, losses=()),
            decider=lambda scoring: lambda column: decisions_from_column(column, scoring, schema),
            has_raw_scores=dataset.holds_scores,
            lists_classes_seen=not (dataset.holds_scores or dataset.classes),
        )

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        return Description({"architecture": "your model", "prior": "none", "objective": "none"})

    def check(self, split: Split) -> None:
        config, column = self.context.config, split.bound_set.inputs[:, 0]
        dataset, certify = config.dataset, config.certify
        if split.schema.classes == GRADES:
            if certify.per_class or not {*config.stated_metrics} <= {*_FOR_A_LOG}:
                raise InputError(
                    f"Answers that are only right or wrong have no classes. Their metrics are {', '.join(_FOR_A_LOG)}.",
                    say("For limits on kinds of question, use {dataset.by}."),
                )
            return
        if not dataset.holds_scores:
            if not (dataset.regression or dataset.classes):
                _require_the_same_numbering(split.bound_set, split.schema.classes)
            if "coverage" in config.stated_metrics and not (dataset.regression or dataset.classes):
                _require_answers_to_be_labels(split.bound_set, split.schema.classes)
            return
        own = find_positive(split.schema.classes, vars(dataset)["positive"])
        if own != find_positive(split.schema.classes, certify.positive):
            raise InputError(
                f"The scores are those of the class {own}.", say("Leave {certify.positive} as it was.")
            )
        if certify.costs and rest_of(own) in split.schema.classes:
            raise InputError(
                say("The labels are not two classes, so {certify.costs} has no order to follow."),
                say("Give every negative one label, or use {dataset.prediction}."),
            )
        if np.isnan(column).any() and "coverage" not in config.stated_metrics:
            raise InputError(
                f"{int(np.isnan(column).sum()):,} rows have no number as their score. Fill them in or, if the model "
                "abstained there, add coverage to the metrics."
            )
        if vars(dataset)["direction"] == "auto":
            _require_rising_scores(split.bound_set, own, split.schema.classes)
        if ((column < 0) | (column > 1)).any():
            if certify.abstain is not None:
                raise InputError(say("{certify.abstain} needs scores between 0 and 1. Give probabilities."))
            if certify.threshold is None:
                raise InputError(
                    "The scores are not all between 0 and 1, so 0.5 may not suit.",
                    say("Set {certify.threshold}."),
                )


build = Assess
