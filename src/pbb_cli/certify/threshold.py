"""Chooses a threshold on the bound set, in such a way that the claims about it still hold (V9).

Each metric allows for the choice within its own share of δ, in one of three ways:

- For a fixed predictor, a required recall or specificity needs no correction. Both are monotone in the threshold, so
  if any threshold passes the test wrongly, the one at the edge of those that truly fail does too.
- For a fixed predictor, a required precision is tested down `GRID` by the fallback procedure (Wiens, 2003). Each
  threshold has a small part of δ, and one that passes hands all that it has to the next.
- Every other claim holds for all of `GRID` at once, by a union bound.

A threshold that is on no grid can give a class of n rows at most n counts of errors, and the limit for one count can be
false only as one order statistic allows. So the classes' claims take a union bound over n. Groups have no such
argument, and take one over every float64.

Whichever threshold is then taken, all the claims about it hold. So the pick itself is free to follow the data.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import AnyArray, as_numpy
from pbb_cli.bounds.certificate import Bound, Certificate, Measurement, total_delta
from pbb_cli.bounds.monte_carlo import chernoff_limit
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.claims import Sampled
from pbb_cli.certify.metrics import (
    USUAL_THRESHOLD,
    Choice,
    RequirementTest,
    Subject,
    metric_claims,
    whole_claims,
)
from pbb_cli.data.examples import BoundSet
from pbb_cli.errors import InputError
from pbb_cli.metrics import AIMS, Scoring
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.settings.schema import CertifyConfig
from pbb_cli.sorting import sorted_distinct
from pbb_cli.statement import Limit, is_met, limits_of

_MIDDLE = tuple(step / 100 for step in range(1, 100))
_LOW = tuple(step / scale for scale in (10_000, 1000) for step in range(1, 10))
_HIGH = tuple(round(1 - threshold, 4) for threshold in reversed(_LOW))
GRID = (*_LOW, *_MIDDLE, *_HIGH)
# Each threshold's own part of δ in the fallback procedure. They add up to 1. The lowest have only what is handed down.
_PARTS = dict.fromkeys(_MIDDLE, 0.01) | dict.fromkeys(_HIGH, 0.01 / len(_HIGH))
_MONOTONE = ("recall", "specificity")
_NO_PART = 700.0  # the nats for a threshold with no part of δ, which leave it almost nothing


def choose_threshold(
    subject: Subject,
    scoring: Scoring,
    config: CertifyConfig,
    seed: int,
    *,
    stored: float | None = None,
    preferred: float | None = None,
) -> Choice:
    """Return the threshold to certify at, with the union bound that its claims need.

    `stored` is a threshold that was chosen earlier, which is kept and needs the same union bound. `preferred` is taken
    if it meets the requirements. `seed` is for the pilot draws of a stochastic predictor.
    """
    if config.threshold != "auto":
        return Choice(scoring)
    search = _Search(subject, scoring, config, seed)
    if stored is not None:
        if not (search.needs_no_grid or stored in GRID):
            raise InputError(f"The threshold {stored:g} is not on the grid that the certificate covers.")
        return search.choice(stored)
    if preferred in GRID and preferred is not None and not search.unmet(preferred):
        return search.choice(preferred)
    return search.choice(search.among_scores() if search.needs_no_grid else search.on_grid())


class _Search:
    def __init__(self, subject: Subject, scoring: Scoring, config: CertifyConfig, seed: int) -> None:
        self._scoring, self._config, self._requirements = scoring, config, config.requirements
        self._subject, self._passes = subject.run_once(), 0
        if isinstance(subject.evaluation, Sampled):
            self._passes = math.ceil(subject.evaluation.draws / subject.examples.n)
            self._subject = _pilot(subject, self._passes, seed)
            self._config = replace(config, delta_mc=1e-12)  # δ′ is kept for the real draws
        # The grid runs from the threshold that calls the most cases positive, to the one that calls the fewest.
        self._grid = GRID[::-1] if scoring.is_reversed else GRID
        self._tests: dict[str, RequirementTest] = {}
        if not subject.bound_for:
            for each in sorted(self._requirements, key=lambda each: each.value):  # the strictest comes last
                if each.metric.name in (*_MONOTONE, "precision") and not each.is_for_each:
                    self._tests[each.metric.name] = RequirementTest(total_delta(1.0, -each.value))
        is_monotone = all(name in _MONOTONE and name in self._tests for name in scoring.metrics)
        self.needs_no_grid = subject.has_raw_scores and is_monotone and not subject.examples.subgroups
        if subject.has_raw_scores and not self.needs_no_grid:
            _require_probabilities(self._subject.examples.inputs[:, 0])
        self._precision_nats: dict[float, float] = {}
        self._limits: dict[float, tuple[Limit, ...]] = {}
        if "precision" in self._tests:
            self._test_precision_down_the_grid()

    def choice(self, threshold: float) -> Choice:
        tests = dict(self._tests)
        if "precision" in tests:
            tests["precision"] = replace(tests["precision"], log_union=self._precision_nats[threshold])
        examples = self._subject.examples
        off_grid = (
            math.log(len(examples) if examples.groups is None else 2**64) if self.needs_no_grid else None
        )
        return Choice(replace(self._scoring, threshold=threshold), math.log(len(GRID)), tests, off_grid)

    def limits(self, threshold: float) -> tuple[Limit, ...]:
        """Return the limits that matter. For a stochastic predictor they are forecasts, and new draws certify them."""
        if threshold not in self._limits:
            choice = self.choice(threshold)
            if any(each.is_for_each for each in self._requirements):
                claims, scoring = metric_claims(self._subject, choice, per_class=False), choice.scoring
            else:
                claims, scoring = whole_claims(self._subject, choice), replace(choice.scoring, subgroups=())
            if self._passes:
                claims = [replace(each, bound=_Forecast(each.bound, self._passes)) for each in claims]
            found, _ = certify(claims, self._config, seed=0, monitor=Monitor())
            self._limits[threshold] = limits_of(found, scoring, {})
        return self._limits[threshold]

    def overall(self, metric: str, threshold: float) -> float | None:
        return next(each.value for each in self.limits(threshold) if each.metric.name == metric)

    def unmet(self, threshold: float) -> list[str]:
        """Return the metrics whose requirements this threshold does not meet."""
        return [each.metric.name for each in self._requirements if not is_met(each, self.limits(threshold))]

    def _test_precision_down_the_grid(self) -> None:
        part = 0.0
        for threshold, in_grid in zip(reversed(self._grid), reversed(GRID), strict=True):
            part += _PARTS.get(in_grid, 0.0)
            self._precision_nats[threshold] = max(0.0, -math.log(part)) if part else _NO_PART
            if self.overall("precision", threshold) is None:
                part = 0.0

    def on_grid(self) -> float:
        """Return a threshold that meets the most requirements, with the lowest cost or error if one is listed."""
        fewest = min(len(self.unmet(threshold)) for threshold in GRID)
        if self._requirements and fewest == len(self._requirements):
            return USUAL_THRESHOLD
        best = [threshold for threshold in self._grid if len(self.unmet(threshold)) == fewest]
        if aim := next((name for name in AIMS if name in self._scoring.metrics), None):
            return min(best, key=lambda at: (self.overall(aim, at) or math.inf, abs(at - USUAL_THRESHOLD)))
        return self._most_useful(best)

    def among_scores(self) -> float:
        """Return a threshold from among the scores themselves, since any number will do for monotone metrics."""
        scores = as_numpy(self._subject.examples.inputs[:, 0])
        sign = -1 if self._scoring.is_reversed else 1
        scores = sorted_distinct(scores[np.isfinite(scores)])[::sign]
        start = bisect.bisect_left(scores, True, key=lambda at: "specificity" not in self.unmet(float(at)))
        stop = bisect.bisect_left(scores, True, key=lambda at: "recall" in self.unmet(float(at)))
        if start >= stop:
            return USUAL_THRESHOLD
        chosen, rising = sign * float(self._most_useful(scores[start:stop])), sign * scores
        return sign * _shortened(chosen, above=rising[rising < chosen].max(initial=-math.inf))

    def _most_useful(self, passing: Sequence[float] | NDArray[Any]) -> float:
        """Return the threshold with the fewest alarms if a recall is required, and else the most positives found."""
        required = {each.metric.name for each in self._requirements} - {"coverage"}
        if "recall" not in required:
            return passing[0]
        return passing[-1] if required == {"recall"} else passing[len(passing) // 2]


def _shortened(threshold: float, *, above: float) -> float:
    """Return the threshold cut to four digits, or to as many more as it takes to part the examples in the same way."""
    cuts = (Context(digits, ROUND_FLOOR).create_decimal(repr(threshold)) for digits in range(4, 18))
    return next(float(cut) for cut in cuts if float(cut) > above)


def _require_probabilities(scores: AnyArray) -> None:
    if ((scores < 0) | (scores > 1)).any():
        raise InputError(
            "To choose a threshold for these metrics, the scores must lie between 0 and 1. Give probabilities, or "
            "pass the scores through 1/(1 + exp(−x)). With only a required recall or specificity, any scale works."
        )


def _pilot(subject: Subject, passes: int, seed: int) -> Subject:
    """Return the subject on pilot draws. Each unit holds the outputs for its rows in every pass.

    These draws choose the threshold, so they certify nothing (V7).
    """
    examples = subject.examples
    outputs = subject.outputs(seed, "pilot", passes)
    labels = examples.labels.repeat_interleave(passes)
    return subject.with_outputs(BoundSet(outputs, labels, examples.unit_sizes() * passes))


@dataclass(frozen=True)
class _Forecast:
    """A bound with twice the pilot's Monte Carlo slack: once for the limit on the real draws, once for their luck."""

    bound: Bound
    passes: int

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        raised = []
        for each in measurements:
            upper = chernoff_limit(
                mean=each.empirical, draws=math.ceil(self.passes * each.n / 4), delta=delta
            )
            raised.append(replace(each, empirical=upper))
        return self.bound.certify(raised, delta=delta)
