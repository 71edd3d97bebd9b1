"""The model that an assessment compares with. Its errors flatter the new model, so its column must be plausible."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from pbb_cli.errors import Notice, SignError, say
from pbb_cli.settings.datasets import PredictionsConfig

_NEAR = 0.9  # a rate above this share of what chance gives is no better than chance
_OFTEN = 1 / 3  # a rate of errors


@dataclass(frozen=True)
class Baseline:
    name: str
    is_wrong: NDArray[Any]
    by_chance: float = 0.0  # the error rate of its predictions in a random order, if they are classes
    warnings: Sequence[Notice] = ()


def assumption_about(
    baseline: Baseline, own_errors: NDArray[Any] | None, config: PredictionsConfig
) -> Notice:
    """Return the assumption about the baseline, or stop if its column seems to hold something else (V13).

    Grades that are read as classes do no better than chance. Classes that are read as grades are often wrong, with no
    regard to the model's `own_errors`.
    """
    rate, kind = baseline.is_wrong.mean(), "grades" if config.correct is not None else "predictions"
    if own_errors is None:
        is_weak, evidence = rate > _NEAR * baseline.by_chance, "is hardly better than chance"
    else:
        own = own_errors.mean()
        differing, by_chance = (baseline.is_wrong != own_errors).mean(), rate + own - 2 * rate * own
        is_weak = rate > max(own, _OFTEN) and differing > _NEAR * by_chance
        evidence = "errs with no regard to where the model does"
    if is_weak and not config.weak_baseline:
        raise SignError(
            f"the baseline in column {baseline.name} is wrong on {rate:.1%} of the rows, and {evidence}. The column "
            f"must hold the other model's {kind}, in the form of this one's.",
            say("If it does, set {dataset.weak_baseline=true}."),
        )
    text = f"Column {baseline.name} holds the baseline's own {kind}, by which it is wrong on {rate:.2%} of the rows."
    return Notice("baseline", f"{text} The user vouched for that." if is_weak else text)
