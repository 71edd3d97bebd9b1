"""Copies of a run's curves, settings and certificate, for experiment trackers.

`logger=NAME` is the module `NAME.py`, whose `build` takes the run's folder and returns a `Tracker`. Nothing that a
tracker holds is ever read into a run, and no run stores a tracker's address.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from pbb_cli.losses import CROSS_ENTROPY
from pbb_cli.store.result import Result

Settings = Mapping[str, bool | int | float | str]  # by their dotted keys
Step = tuple[str, int]  # the name of a curve, such as "posterior/kl", and an epoch
Ending = Literal["finished", "failed", "interrupted"]


class Tracker(Protocol):
    """One tracked run. Building it must leave no trace, since the run may yet be refused."""

    def begin(self, name: str, settings: Settings) -> set[Step]:
        """Start the tracker's run, or continue the folder's earlier one, and return the steps that it holds."""

    def add(self, points: Mapping[Step, float]) -> None: ...

    def conclude(self, result: Result) -> None:
        """Show the figures of a finished run, together with its claim and its conditions (V12)."""

    def end(self, ending: Ending) -> None: ...


class Figures(NamedTuple):
    """A run's figures by name. A tracker that keeps fewer digits must round each limit to its safe side (V8)."""

    upper_limits: dict[str, float]
    lower_limits: dict[str, float]  # confidences are among them
    measurements: dict[str, float]


def figures_of(result: Result) -> Figures:
    """Return the figures without those of classes and subgroups, whose names a tracker might not accept."""
    upper, lower, measured = figures = Figures({}, {}, {})
    for name, limit in result.statement().overall.items():
        if limit.value is not None and limit.metric.higher_is_better:
            lower[f"certificate/{name}_at_least"] = limit.value
        elif limit.value is not None:
            upper[f"certificate/{name}_at_most"] = limit.value
        if limit.measured is not None:
            measured[f"bound_set/{name}"] = limit.measured
    if result.certificate:
        lower["certificate/confidence"] = result.scoring.confidence
        measured |= {
            "bound_set/n": result.data.n_bound,
            "certificate/kl": result.main_certificate.main_term.kl,
        }
    if result.holdout:
        upper["holdout/error_at_most"] = result.holdout.value
        lower["holdout/confidence"] = result.holdout.confidence
    if entry := result.certificate.get(CROSS_ENTROPY.name):
        upper[f"certificate/{CROSS_ENTROPY.name}_at_most"] = entry.value
    risks = {f"test/{predictor}": each for predictor, each in (result.test or {}).items()}
    if validation := result.validation:
        risks |= {"validation/mean": validation.mean, "validation/stochastic": validation.stochastic}
    measured |= {f"{where}/{loss}": value for where, each in risks.items() for loss, value in each.items()}
    return figures
