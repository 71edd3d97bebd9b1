"""The loss behind each metric. It judges *decisions*: one column, with a class's number or a predicted value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pbb_cli.data.schema import ABSTAINS
from pbb_cli.losses.base import ExampleLoss
from pbb_cli.losses.scoring import Scoring

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class MetricLoss:
    """The metric is about the mean of `loss` among the cases that both filters keep."""

    loss: ExampleLoss
    by_label: Callable[[Tensor], Tensor] | None = None
    # A decision that is not a number is kept, and scores the worst loss (V5).
    by_decision: Callable[[Tensor], Tensor] | None = None

    def counted(self, decisions: Tensor, labels: Tensor) -> Tensor:
        kept = labels.new_ones(len(labels)).bool()
        if self.by_label:
            kept &= self.by_label(labels)
        if self.by_decision:
            kept &= self.by_decision(decisions[..., 0])
        return kept


def loss_of(metric: str, scoring: Scoring, classes: tuple[str, ...]) -> MetricLoss:
    positive = (
        0 if scoring.positive is None else classes.index(scoring.positive)
    )  # a metric that needs one has one

    def loss(formula: Callable[[Tensor, Tensor], Tensor], *, is_binary: bool = True) -> ExampleLoss:
        return ExampleLoss(
            name=scoring.loss_name(metric),
            title=metric,
            formula=lambda decisions, labels: formula(decisions[..., 0], labels),
            scale=scoring.scale(metric),
            is_binary=is_binary,
        )

    def is_wrong(decided: Tensor, labels: Tensor) -> Tensor:
        return decided != labels

    def is_not_cleared(decided: Tensor, labels: Tensor) -> Tensor:
        return (decided == positive) | (decided == ABSTAINS)

    def cost(decided: Tensor, labels: Tensor) -> Tensor:
        """The last column is the cost of abstaining, which is the worst unless the matrix gives it."""
        rows = [(*row, scoring.scale(metric))[: len(classes) + 1] for row in scoring.costs or ()]
        return decided.double().new_tensor(rows)[labels, decided.nan_to_num(0).long()]

    def distance(predicted: Tensor, targets: Tensor) -> Tensor:
        return (predicted.double() - targets).abs()

    match metric:
        case "error" if scoring.may_abstain:
            return MetricLoss(loss(is_wrong), by_decision=lambda decided: decided != ABSTAINS)
        case "error":
            return MetricLoss(loss(is_wrong))
        case "recall":
            return MetricLoss(loss(is_wrong), by_label=lambda labels: labels == positive)
        case "specificity":
            return MetricLoss(loss(is_not_cleared), by_label=lambda labels: labels != positive)
        case "precision":
            return MetricLoss(
                loss(is_wrong), by_decision=lambda decided: (decided == positive) | decided.isnan()
            )
        case "coverage":
            return MetricLoss(loss(lambda decided, labels: decided == ABSTAINS))
        case "cost":
            return MetricLoss(loss(cost, is_binary=False))
        case "absolute_error":
            return MetricLoss(loss(distance, is_binary=False))
        case "squared_error":
            return MetricLoss(loss(lambda *pair: distance(*pair).square(), is_binary=False))
        case "within":
            return MetricLoss(loss(lambda *pair: distance(*pair) > (scoring.tolerance or 0.0)))
    raise ValueError(f"there is no metric {metric!r}")
