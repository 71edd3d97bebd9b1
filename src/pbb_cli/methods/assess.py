"""Certifies a model from elsewhere, by the hold-out bound on a table of its predictions. Nothing is trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor, nn

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.checks import Frozen
from pbb_cli.certify.claims import Claim, Exact
from pbb_cli.certify.metrics import Subject, unchanged
from pbb_cli.data.examples import BoundSet, PriorSet
from pbb_cli.data.labels import find_positive
from pbb_cli.data.schema import ABSTAINS, DataSchema
from pbb_cli.data.sources.predictions import rest_of
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses.scoring import Scoring
from pbb_cli.methods.base import Description, Fitted, Method
from pbb_cli.settings.schema import CONFIDENCE_KEYS, METRIC_KEYS, MethodConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import MODEL, Validation
from pbb_cli.store.weights_file import Artifact

_NO_MODEL = Frozen(nn.Identity(), Tensor.float)


class Settings(MethodConfig):
    READS = (*CONFIDENCE_KEYS, *METRIC_KEYS)
    REFUSES = {
        "certify.per_class": False,
        "prior.path": None,
        "dataset.binary": False,
        "dataset.family": None,
    }
    WHY_IT_REFUSES = "it trains nothing, and takes the table as it is"
    ASSUMPTIONS = (
        "The model never saw these rows. They had no part in training it, tuning it, or choosing it or any threshold, "
        "cap or cost that was given.",
        "The table holds that model's own predictions, each made from its own row alone.",
    )
    CERTIFIES_METRICS = True
    REGRESSES = True
    IS_FIXED = True
    TAKES_PREDICTIONS = True


def decisions_from_column(column: Tensor, scoring: Scoring, schema: DataSchema) -> Tensor:
    """Scores come with a threshold, and predictions are decisions already. An empty cell is no answer."""
    if scoring.threshold is None:
        return column
    positive = schema.classes.index(scoring.positive or "")
    decisions = torch.where(column >= scoring.threshold, positive, 1 - positive).double()
    is_unsure = column.isnan()
    if scoring.abstain is not None:
        is_unsure |= torch.maximum(column, 1 - column) < scoring.abstain
    return decisions.masked_fill(is_unsure, ABSTAINS)


def _require_answers_to_be_labels(examples: BoundSet, classes: tuple[str, ...]) -> None:
    """A word such as None or unsure, if it were taken for a class, would raise the coverage."""
    decisions = examples.inputs[:, 0]
    strangers = decisions[(decisions >= 0) & ~torch.isin(decisions, examples.labels)]
    if len(strangers):
        word = classes[int(strangers[0])]
        raise InputError(
            f"{int((strangers == strangers[0]).sum()):,} rows have the prediction {word!r:.40}, which is no row's "
            "label, so coverage cannot tell whether it is an answer. If it means no answer, empty those cells. If it "
            "is a class, list dataset.classes."
        )


@dataclass(frozen=True)
class NoPrior:
    frozen: Frozen = _NO_MODEL


@final
class Assessed(Fitted):
    def __init__(self, context: RunContext) -> None:
        self.context, self.frozen, self.predictors = context, _NO_MODEL, {}

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        return []  # they all come from its `subject`

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        schema = self.context.schema
        return Subject(
            name=MODEL,
            schema=schema,
            evaluation=Exact(unchanged, examples=examples, losses=()),
            own_decider=lambda scoring: lambda column: decisions_from_column(column, scoring, schema),
            has_raw_scores=self.context.config.dataset.holds_scores,
        )

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        return Description({"architecture": "your model", "prior": "none", "objective": "none"})


@final
class Assess(Method[NoPrior]):
    def check(self, split: Split) -> None:
        config, column = self.context.config, split.bound_set.inputs
        dataset, certify = config.dataset, config.certify
        if not dataset.holds_scores:
            if "coverage" in config.stated_metrics and not (dataset.regression or dataset.classes):
                _require_answers_to_be_labels(split.bound_set, split.schema.classes)
            return
        own = find_positive(split.schema.classes, vars(dataset)["positive"])
        if own != find_positive(split.schema.classes, certify.positive):
            raise InputError(f"The scores are those of the class {own}. Leave certify.positive as it was.")
        if certify.costs and rest_of(own) in split.schema.classes:
            raise InputError(
                "The labels are not two classes, so certify.costs has no order to follow. Give every negative one "
                "label, or use dataset.prediction."
            )
        if column.isnan().any() and "coverage" not in config.stated_metrics:
            raise InputError(
                f"{int(column.isnan().sum()):,} rows have no number as their score. Fill them in or, if the model "
                "abstained there, add coverage to the metrics."
            )
        if ((column < 0) | (column > 1)).any():
            if certify.abstain is not None:
                raise InputError("certify.abstain needs scores between 0 and 1. Give probabilities.")
            if certify.threshold is None:
                raise InputError(
                    "The scores are not all between 0 and 1, so 0.5 may not suit. Set certify.threshold."
                )

    def build_prior(self, prior_set: PriorSet) -> NoPrior:
        return NoPrior()

    def fit(self, prior: NoPrior, split: Split) -> Artifact:
        """Its header holds the table's hash, which is all that names the model."""
        return Artifact({})

    def load(self, stored: Artifact) -> Fitted:
        return Assessed(self.context)


build = Assess
