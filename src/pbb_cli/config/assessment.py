"""Turns what `pbb assess` and `api.assess` are asked into the settings of an ordinary run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pbb_cli.bounds.certificate import total_delta
from pbb_cli.config.compose import Plan, plan
from pbb_cli.config.overrides import key_of, spell
from pbb_cli.errors import InputError
from pbb_cli.metrics import find_metric, parse_requirement


def delta_of(confidence: float) -> float:
    if not 0 < confidence <= 1 - 1e-9:
        raise InputError(
            f"A confidence of {confidence:g} is out of range. Give one between 0 and 1, such as 0.95."
        )
    return total_delta(1.0, -float(confidence))


@dataclass(frozen=True, kw_only=True)
class Assessment:
    # Columns.
    label: str
    prediction: str | None
    score: str | None
    probability: str | None
    group: str | None
    by: str | None
    # What to certify.
    positive: str | None
    direction: str | None
    threshold: float | Literal["auto"] | None
    metrics: str | Sequence[str] | None  # with commas, or as a list
    require: Sequence[str]
    abstain: float | None
    costs: Sequence[Sequence[float]] | None
    cap: float | None
    tolerance: float | None
    confidence: float | None

    def plan(self, path: Path, overrides: Sequence[str] = ()) -> Plan:
        metrics = self.metrics
        if isinstance(metrics, str):
            metrics = [name.strip() for name in metrics.split(",")]
        named = [*map(find_metric, metrics or ()), *(parse_requirement(text).metric for text in self.require)]
        is_regression = self.cap is not None or self.tolerance is not None
        values: dict[str, Any] = {
            "dataset.path": path,
            "dataset.target": self.label,
            "dataset.prediction": self.prediction,
            "dataset.score": self.score,
            "dataset.probability": self.probability,
            "dataset.direction": self.direction,
            "dataset.group": self.group,
            "dataset.by": self.by,
            "dataset.regression": is_regression or any(metric.needs == "numbers" for metric in named) or None,
            "certify.positive": self.positive,
            "certify.threshold": self.threshold,
            "certify.metrics": metrics,
            "certify.require": list(self.require) or None,
            "certify.abstain": self.abstain,
            "certify.costs": self.costs,
            "certify.cap": self.cap,
            "certify.tolerance": self.tolerance,
        }
        if self.confidence is not None:  # nothing is drawn, so the bound gets both parts
            if any(key_of(each).startswith("certify.delta") for each in overrides):
                raise InputError(
                    "--confidence sets certify.delta and certify.delta_mc. Give one or the other."
                )
            values |= dict.fromkeys(("certify.delta", "certify.delta_mc"), delta_of(self.confidence) / 2)
        given = [spell(key, value) for key, value in values.items() if value is not None]
        for key in {*map(key_of, overrides)} & {"method", *map(key_of, given)}:
            raise InputError(f"{key} is given twice, once as a KEY=VALUE setting. Remove that setting.")
        planned = plan(["method=assess", *given, *overrides])
        planned.require_obeyed()
        return planned
