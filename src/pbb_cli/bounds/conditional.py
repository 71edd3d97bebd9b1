"""Limits for metrics that are about some of the cases, or that a threshold was chosen to meet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pbb_cli.bounds.betting import BettingBound
from pbb_cli.bounds.binary_kl import round_up
from pbb_cli.bounds.binomial import HoldoutBound
from pbb_cli.bounds.certificate import Bound, Certificate, Measurement
from pbb_cli.bounds.pac_bayes import KlBound, SingleDrawBound


def exact_bound(*, is_binary: bool) -> Bound:
    """For a fixed predictor that has not seen the examples. `is_binary` says that each unit's loss is 0 or 1."""
    return HoldoutBound(is_binary=True) if is_binary else BettingBound()


@dataclass(frozen=True)
class RatioBound:
    """For the share of errors among the cases that the predictor itself picks, such as those that it calls positive.

    If it has seen the examples, those cases are no independent sample. So two risks are limited on all the examples,
    each at δ/2: that a case is picked and wrong, and that it is not both picked and right.
    """

    log_ratio: float | None = None  # of one draw. Without it, the predictor is the stochastic one.

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        bound = KlBound() if self.log_ratio is None else SingleDrawBound(self.log_ratio)
        wrong, not_right = (bound.certify([each], delta=delta / 2) for each in measurements)
        value = round_up(wrong.value / (wrong.value + (1 - not_right.value)))
        return Certificate.of("ratio", value, [*wrong.terms, *not_right.terms], **wrong.parameters)


@dataclass(frozen=True)
class TestedBound:
    """For a threshold that was chosen by testing whether the risk is above `level`.

    Only `level` itself is then proved. The lower limit that the chosen threshold seems to have owes something to luck.
    """

    level: float
    is_binary: bool

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        test = exact_bound(is_binary=self.is_binary).certify(measurements, delta=delta)
        value = self.level if test.value <= self.level else 1.0
        return replace(test, value=value, bound="tested", parameters={"level": self.level})


class NoExamples:
    """For a metric with too few cases to measure it on. The limit is 1, which is always true."""

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        return Certificate.of("no_examples", 1.0, [each.term(delta) for each in measurements])
