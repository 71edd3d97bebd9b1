"""How a predictor's outputs become decisions, and by which metrics those are judged."""

from dataclasses import dataclass

from pbb_cli.settings.metrics import METRICS

ANSWERED_ERROR = "answered_error"  # stands in for the 0-1 loss if the model may abstain


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """A result holds this beside its certificates, which mean nothing without it."""

    metrics: tuple[str, ...]
    confidence: float  # that all of their limits hold together
    positive: str | None = None
    threshold: float | None = None  # the least score, or probability, at which a case is called positive
    abstain: float | None = None  # the least probability of the likeliest class, for an answer
    costs: tuple[tuple[float, ...], ...] | None = None
    cap: float | None = None
    tolerance: float | None = None
    is_reversed: bool = False  # the threshold is the greatest score at which a case is called positive

    def __post_init__(self) -> None:
        if not (self.metrics and set(self.metrics) <= METRICS.keys() and 0 < self.confidence < 1):
            raise ValueError("it names an unknown metric, or its confidence is out of range")
        has_costs = bool(self.costs and all(self.costs))
        needs = {
            "cost": has_costs,
            "absolute_error": self.cap,
            "squared_error": self.cap,
            "within": self.tolerance,
        }
        if not all(needs.get(name, True) for name in self.metrics):
            raise ValueError("a metric lacks its costs, its cap or its tolerance")

    def check_fits(self, classes: tuple[str, ...], *, has_raw_scores: bool) -> None:
        """For a stored record. Raises ValueError if it could not be applied to a model with these classes."""
        needs = {METRICS[name].needs for name in self.metrics}
        if (needs == {"numbers"}) == bool(classes) or (classes and "numbers" in needs):
            raise ValueError("its metrics are for another kind of target")
        if ("a positive class" in needs or self.threshold is not None) and self.positive not in classes:
            raise ValueError("its positive class is none of the classes")
        if self.threshold is not None and not (has_raw_scores or 0 < self.threshold < 1):
            raise ValueError("its threshold is no probability")
        if self.costs and not fit_classes(self.costs, len(classes)):
            raise ValueError("its costs do not fit the classes")

    @property
    def may_abstain(self) -> bool:
        return "coverage" in self.metrics

    def loss_name(self, metric: str) -> str:
        return ANSWERED_ERROR if metric == "error" and self.may_abstain else METRICS[metric].loss

    def scale(self, metric: str) -> float:
        """What a loss of 1 stands for, in the metric's own units."""
        if metric == "cost" and self.costs:
            return max(map(max, self.costs))
        if metric == "absolute_error" and self.cap:
            return self.cap
        if metric == "squared_error" and self.cap:
            return self.cap**2
        return 1.0


def fit_classes(costs: tuple[tuple[float, ...], ...], count: int) -> bool:
    """Each row may have one more column, for abstaining."""
    return len(costs) == count and {len(row) for row in costs} in ({count}, {count + 1})


def subgroup_key(loss: str, subgroup: str) -> str:
    """Where a result keeps a subgroup's certificate. No loss has an @ in its name."""
    return f"{loss}@{subgroup}"
