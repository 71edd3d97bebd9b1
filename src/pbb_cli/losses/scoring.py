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


def subgroup_key(loss: str, subgroup: str) -> str:
    """Where a result keeps a subgroup's certificate. No loss has an @ in its name."""
    return f"{loss}@{subgroup}"
