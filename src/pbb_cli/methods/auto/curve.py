"""Chooses the prior set's size from a learning curve that is measured inside the prior set so far.

Whatever it chooses, the other examples are still unseen. A poor estimate can loosen a certificate, but not falsify it.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from pbb_cli.methods.auto.sample import FOLDS
from pbb_cli.methods.auto.selection import Choice, blended, calibrated, held_out_scores
from pbb_cli.methods.auto.weighing import certified_losses, smooth_risk_of

LARGEST_SHARE = 0.85
_SMALLER = 1 / 3  # the share of its rows that a learner gets for the curve's second point
_POWER = 0.4  # two points cannot show it too


@dataclass(frozen=True)
class LearningCurve:
    """After learning from m units, the risk is floor + excess · (units/m)^0.4."""

    units: float
    floor: float
    excess: float
    variance: float  # of a loss, for each unit of risk

    def risk(self, prior_units: int) -> float:
        return self.floor + self.excess * (self.units / prior_units) ** _POWER

    def expected_limit(self, *, prior_units: int, bound_units: int, delta: float) -> float:
        """A normal approximation, with the term that remains when there are no errors."""
        risk, deviations = self.risk(prior_units), max(0.0, -NormalDist().inv_cdf(min(delta, 0.5)))
        slack = deviations * math.sqrt(self.variance * risk / bound_units)
        return risk + slack - math.log(delta) / (2 * bound_units)

    def best_size(self, *, least: int, most: int, units: int, delta: float) -> int:
        sizes = np.linspace(least, max(least, most), 100).astype(int).tolist()
        return min(
            sizes,
            key=lambda size: self.expected_limit(prior_units=size, bound_units=units - size, delta=delta),
        )


def measure_curve(choice: Choice, seed: int, *, rows_in_unit: float) -> LearningCurve:
    """The chosen learners are cross-validated again with fewer rows, and scored on the same held-out rows."""
    sample, held_out = choice.sample, choice.held_out
    scores = [held_out_scores(each.fit, sample, seed, share=_SMALLER) for each in choice.chosen]
    weaker = blended([calibrated(each, held_out) for each in scores], held_out)
    now, before = (smooth_risk_of(blend.scores, held_out) for blend in (choice.together, weaker))
    excess_share = float(np.clip((before / max(now, 1e-12) - 1) / (_SMALLER**-_POWER - 1), 0, 1))
    # One worst loss is added, since a few faultless rows do not show that the risk is 0.
    losses = np.append(certified_losses(choice.together.scores, held_out), 1.0)
    risk = float(losses.mean())
    return LearningCurve(
        units=len(sample) * (1 - 1 / FOLDS) / rows_in_unit,
        floor=risk * (1 - excess_share),
        excess=risk * excess_share,
        variance=float(losses.var()) / risk,
    )
