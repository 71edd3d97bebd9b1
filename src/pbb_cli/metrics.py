"""The metrics that can be certified. Each is one entry of `METRICS`, with its loss and its words.

Every certificate is an upper limit on the mean of a loss in [0, 1]. A metric is that mean, scaled to its own units, or
one minus it. A loss judges *decisions*: the number of a class, `ABSTAINS`, or a predicted value.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Literal

from pbb_cli.arrays import AnyArray, as_type, device_of, library_of, on_device
from pbb_cli.errors import InputError

ABSTAINS = -1  # the decision to name no class


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How a predictor's outputs become decisions, and which metrics judge them. A limit means nothing without it."""

    metrics: tuple[str, ...]
    confidence: float  # that all of their limits hold together
    positive: str | None = None
    threshold: float | None = None  # the least score, or probability, at which a case is called positive
    abstain: float | None = None  # the least probability of the likeliest class, for an answer
    costs: tuple[tuple[float, ...], ...] | None = None
    cap: float | None = None
    tolerance: float | None = None
    is_reversed: bool = False  # the threshold is the greatest score at which a case is called positive
    subgroups: tuple[str, ...] = ()  # that have limits of their own
    perturbation: str | None = None  # what changes each input at random before it is predicted, in words
    baseline: str | None = None  # the column of the model that `error_increase` compares with
    # In a log of answers, which has no classes, how they were told to be right or wrong.
    grading: Literal["column", "exact_match"] | None = None

    def __post_init__(self) -> None:
        if not (self.metrics and set(self.metrics) <= METRICS.keys() and 0 < self.confidence < 1):
            raise ValueError("it names an unknown metric, or its confidence is out of range")
        has_constants = all(getattr(self, metric.constant) for metric in self.stated if metric.constant)
        if not (has_constants and all(self.costs or ())):
            raise ValueError("a metric lacks its costs, its cap, its tolerance or its baseline")

    @property
    def stated(self) -> list[Metric]:
        """Its metrics. If the model may abstain, its error rate is that among its answers."""
        named = METRICS | ({"error": ANSWERED_ERROR} if "coverage" in self.metrics else {})
        return [named[name] for name in self.metrics]

    @property
    def is_plain(self) -> bool:
        """Whether it is the error rate alone, of naming the likeliest class."""
        return self.metrics == ("error",) and self.threshold is None

    def check_fits(self, classes: tuple[str, ...], *, has_raw_scores: bool) -> None:
        """Raise ValueError if this stored record could not be applied to a model with these classes."""
        needs = {metric.needs for metric in self.stated}
        if (needs == {"numbers"}) == bool(classes) or (classes and "numbers" in needs):
            raise ValueError("its metrics are for another kind of target")
        if ("a positive class" in needs or self.threshold is not None) and self.positive not in classes:
            raise ValueError("its positive class is none of the classes")
        if self.threshold is not None and not (has_raw_scores or 0 < self.threshold < 1):
            raise ValueError("its threshold is no probability")
        if self.costs and not fit_classes(self.costs, len(classes)):
            raise ValueError("its costs do not fit the classes")


def fit_classes(costs: tuple[tuple[float, ...], ...], count: int) -> bool:
    """Return whether a matrix is for so many classes. Each row may have one more column, for abstaining."""
    return len(costs) == count and {len(row) for row in costs} in ({count}, {count + 1})


@dataclass(frozen=True)
class Cases:
    """What a metric's loss is computed from."""

    decisions: AnyArray  # one column and, if there is a baseline, a second that is 1 where that is wrong
    truth: AnyArray
    scoring: Scoring
    classes: tuple[str, ...]

    @property
    def decided(self) -> AnyArray:
        return self.decisions[..., 0]

    @property
    def positive(self) -> int:
        return self.classes.index(self.scoring.positive or "")

    @property
    def distance(self) -> AnyArray:
        return abs(as_type(self.decided, "float64") - self.truth)


def _is_wrong(cases: Cases) -> AnyArray:
    return cases.decided != cases.truth


def _paired_loss(cases: Cases) -> AnyArray:
    """Return 1 where only the model is wrong, 0 where only the baseline is, and ½ where both are or neither is."""
    return (1 + _is_wrong(cases) - cases.decisions[..., 1]) / 2


def _cost(cases: Cases) -> AnyArray:
    """The last column is the cost of abstaining, which is the worst unless the matrix gives it."""
    rows = [(*row, _worst_cost(cases.scoring))[: len(cases.classes) + 1] for row in cases.scoring.costs or ()]
    library = library_of(cases.decided)
    costs = on_device(library.asarray(rows, dtype=library.float64), device_of(cases.decided))
    return costs[cases.truth, as_type(library.nan_to_num(cases.decided), "int64")]


def _worst_cost(scoring: Scoring) -> float:
    return max(map(max, scoring.costs or ()))


@dataclass(frozen=True, kw_only=True, eq=False)
class Metric:
    name: str
    title: str  # for a reader who does not know the name
    phrase: str  # what the model does, with a place for the limit
    loss_name: str  # the key of its certificate in a result
    loss: Callable[[Cases], AnyArray]
    needs: Literal["classes", "a positive class", "numbers"] = "classes"
    higher_is_better: bool = False
    # The mean is over the cases that this keeps, if it is given.
    among: Callable[[Cases], AnyArray] | None = None
    is_among_decisions: bool = False  # whether the predictor, and not the labels alone, picks those cases
    # The field of `Scoring` that it needs.
    constant: Literal["costs", "cap", "tolerance", "baseline"] | None = None
    # For an amount in the user's own units, the largest that one case can count for. Any other metric is a share.
    worst: Callable[[Scoring], float] | None = None

    @property
    def is_share(self) -> bool:
        return self.worst is None

    @property
    def is_paired(self) -> bool:
        """Whether it is a difference from a baseline. Its loss from 0 to 1 then stands for −1 to 1."""
        return self.constant == "baseline"

    @property
    def sign(self) -> str:
        return ">=" if self.higher_is_better else "<="

    def scale(self, scoring: Scoring) -> float:
        """Return what a loss of 1 stands for, in the metric's own units."""
        return self.worst(scoring) if self.worst else 1.0

    def in_own_units(self, loss: float, scoring: Scoring) -> float:
        """Return a loss as the metric's value. The complement is taken in decimal, so 0.1 gives exactly 0.9."""
        if self.is_paired:
            return float(2 * Decimal(repr(loss)) - 1)
        return float(1 - Decimal(repr(loss))) if self.higher_is_better else loss * self.scale(scoring)


ERROR = Metric(
    name="error",
    title="Error rate",
    phrase="is wrong at most {} of the time",
    loss_name="zero_one",
    loss=_is_wrong,
)
ANSWERED_ERROR = replace(
    ERROR,
    title="Error rate among answers",
    phrase="is wrong about at most {} of the cases that it answers",
    loss_name="answered_error",
    among=lambda cases: cases.decided != ABSTAINS,
    is_among_decisions=True,
)
_OTHERS = (
    Metric(
        name="error_increase",
        title="Error rate minus the baseline's",
        phrase="has an error rate {} the baseline's",
        loss_name="paired",
        loss=_paired_loss,
        constant="baseline",
    ),
    Metric(
        name="recall",
        title="Positives found (recall)",
        phrase="finds at least {} of the positives",
        loss_name="miss",
        loss=_is_wrong,
        among=lambda cases: cases.truth == cases.positive,
        needs="a positive class",
        higher_is_better=True,
    ),
    Metric(
        name="specificity",
        title="Negatives cleared (specificity)",
        phrase="clears at least {} of the negatives",
        loss_name="false_alarm",
        loss=lambda cases: (cases.decided == cases.positive) | (cases.decided == ABSTAINS),
        among=lambda cases: cases.truth != cases.positive,
        needs="a positive class",
        higher_is_better=True,
    ),
    Metric(
        name="precision",
        title="Positive calls that are right (precision)",
        phrase="is right about at least {} of the cases that it calls positive",
        loss_name="false_discovery",
        loss=_is_wrong,
        # A decision that is not a number is kept, and scores the worst loss (V5).
        among=lambda cases: (
            (cases.decided == cases.positive) | library_of(cases.decided).isnan(cases.decided)
        ),
        is_among_decisions=True,
        needs="a positive class",
        higher_is_better=True,
    ),
    Metric(
        name="cost",
        title="Mean cost",
        phrase="has a mean cost of at most {} a case",
        loss_name="cost",
        loss=_cost,
        constant="costs",
        worst=_worst_cost,
    ),
    Metric(
        name="coverage",
        title="Cases answered (coverage)",
        phrase="answers at least {} of the cases",
        loss_name="abstention",
        loss=lambda cases: cases.decided == ABSTAINS,
        higher_is_better=True,
    ),
    Metric(
        name="absolute_error",
        title="Mean size of error",
        phrase="is off by at most {} on average",
        loss_name="absolute_error",
        loss=lambda cases: cases.distance,
        needs="numbers",
        constant="cap",
        worst=lambda scoring: scoring.cap or 1.0,
    ),
    Metric(
        name="squared_error",
        title="Mean squared error",
        phrase="has a mean squared error of at most {}",
        loss_name="squared_error",
        loss=lambda cases: cases.distance**2,
        needs="numbers",
        constant="cap",
        worst=lambda scoring: (scoring.cap or 1.0) ** 2,
    ),
    Metric(
        name="within",
        title="Cases within the tolerance",
        phrase="is within {tolerance} of the truth at least {} of the time",
        loss_name="beyond_tolerance",
        loss=lambda cases: cases.distance > (cases.scoring.tolerance or 0.0),
        needs="numbers",
        constant="tolerance",
        higher_is_better=True,
    ),
)
METRICS = {metric.name: metric for metric in (ERROR, *_OTHERS)}
AIMS = ("cost", "error", "error_increase")  # an automatic threshold lowers the first of these that is listed


def find_metric(name: str) -> Metric:
    if name not in METRICS:
        raise InputError(f"There is no metric {name!r:.40}. Choose from {', '.join(METRICS)}.")
    return METRICS[name]


@dataclass(frozen=True)
class Requirement:
    metric: Metric
    value: float
    is_for_each: bool = False  # it is about every subgroup, and not about the whole

    def __str__(self) -> str:
        return f"{'each ' * self.is_for_each}{self.metric.name}{self.metric.sign}{self.value:.15g}"

    def is_met_by(self, limit: float | None) -> bool:
        """Return whether a limit meets the requirement. None meets nothing."""
        if limit is None:
            return False
        return limit >= self.value if self.metric.higher_is_better else limit <= self.value


def parse_requirement(text: str) -> Requirement:
    """Return the requirement that a text such as `recall>=0.8` or `each error<=5%` states."""
    rest = text.strip().removeprefix("each ")
    parts = re.fullmatch(r"\s*(\w+)\s*(<=|>=)\s*([^\s%]+)\s*(%?)", rest)
    try:
        value = float(Decimal(parts[3]) / (100 if parts[4] else 1)) if parts else math.nan
    except (InvalidOperation, ArithmeticError):
        value = math.nan
    if not (parts and math.isfinite(value)):
        raise InputError(
            f"Cannot read the requirement {text!r:.60}. Write it as 'error<=0.1' or 'recall>=0.8', with the quotes."
        )
    metric = find_metric(parts[1])
    if parts[2] != metric.sign:
        side = "below" if metric.higher_is_better else "above"
        raise InputError(
            f"A certificate limits {metric.name} from {side}. Write '{metric.name}{metric.sign}{parts[3]}{parts[4]}'."
        )
    least = -1 if metric.is_paired else 0
    if value < least or (metric.is_share and value > 1):
        allowed = (
            f"a share from {least} to 1, or a percentage such as 80%" if metric.is_share else "at least 0"
        )
        raise InputError(f"The requirement {text!r:.60} is out of range. Its number must be {allowed}.")
    return Requirement(metric, value, is_for_each=rest != text.strip())


def for_each_subgroup(text: str) -> Requirement:
    return replace(parse_requirement(text), is_for_each=True)
