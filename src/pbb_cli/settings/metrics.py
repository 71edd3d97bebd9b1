"""The metrics that can be certified, and the requirements that a user can put on them."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Literal

from pbb_cli.errors import InputError


@dataclass(frozen=True)
class Metric:
    """Every certificate is an upper limit on the mean of a loss. A metric is that mean, or one minus it."""

    name: str
    loss: str  # the name of that loss, which is the certificate's key in a result
    needs: Literal["classes", "a positive class", "numbers"]
    higher_is_better: bool = False
    is_share: bool = True  # as opposed to an amount in the user's own units

    @property
    def sign(self) -> str:
        return ">=" if self.higher_is_better else "<="


METRICS = {
    metric.name: metric
    for metric in (
        Metric("error", "zero_one", "classes"),
        Metric("recall", "miss", "a positive class", higher_is_better=True),
        Metric("specificity", "false_alarm", "a positive class", higher_is_better=True),
        Metric("precision", "false_discovery", "a positive class", higher_is_better=True),
        Metric("cost", "cost", "classes", is_share=False),
        Metric("coverage", "abstention", "classes", higher_is_better=True),
        Metric("absolute_error", "absolute_error", "numbers", is_share=False),
        Metric("squared_error", "squared_error", "numbers", is_share=False),
        Metric("within", "beyond_tolerance", "numbers", higher_is_better=True),
    )
}
CAPPED_METRICS = ("absolute_error", "squared_error")  # each has a loss of the same name


def find_metric(name: str) -> Metric:
    if name not in METRICS:
        raise InputError(f"There is no metric {name!r:.40}. Choose from {', '.join(METRICS)}.")
    return METRICS[name]


@dataclass(frozen=True)
class Requirement:
    metric: Metric
    value: float

    def __str__(self) -> str:
        return f"{self.metric.name}{self.metric.sign}{self.value:.15g}"

    def is_met_by(self, limit: float | None) -> bool:
        """A metric that has no limit meets nothing."""
        if limit is None:
            return False
        return limit >= self.value if self.metric.higher_is_better else limit <= self.value


def parse_requirement(text: str) -> Requirement:
    parts = re.fullmatch(r"\s*(\w+)\s*(<=|>=)\s*([^\s%]+)\s*(%?)\s*", text)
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
    if value < 0 or (metric.is_share and value > 1):
        allowed = "a share from 0 to 1, or a percentage such as 80%" if metric.is_share else "at least 0"
        raise InputError(f"The requirement {text!r:.60} is out of range. Its number must be {allowed}.")
    return Requirement(metric, value)
