"""Cross-validates the learners inside the prior set, blends those that help, and measures their learning curve.

Whatever is chosen here, the bound set is still unseen. A poor estimate can loosen a certificate, but not falsify it.
"""

import logging
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from pbb_cli import standalone
from pbb_cli.errors import InputError
from pbb_cli.methods.auto.learners import LEARNERS, telling_inputs
from pbb_cli.methods.auto.model import Blend
from pbb_cli.methods.auto.sample import FOLDS, Array, Prepared, Sample
from pbb_cli.runtime.threads import in_parallel

log = logging.getLogger(__name__)

_PULL_ON_BIAS = 1.0  # nats for a squared unit of bias
_ROUNDING = 0.02  # the width of the corner in the absolute error, which would have no gradient
_MOST_VALUES = 5_000_000  # rows × telling inputs that are cross-validated
_MOST_ROWS, _WIDTH_OF_NGRAMS = 150_000, 500  # n-grams cost about as much as so many inputs
_PULL_ALONE, _PULL_TOGETHER = 0.01, 4.0
_SMALLEST_SHARE = 0.08  # a learner with less is left out
_TIE_BREAK = 1e-4  # between the logits of neighbouring classes
_SMALLER = 1 / 3  # the share of its rows that a learner gets for the curve's second point
_POWER = 0.4  # the curve's exponent, which two points are too few to estimate
_BY_TIME = ("boosting", "kernel", "forest", "network", "linear")  # the usual order, which changes no result

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Weighing:
    weights: Array  # one for each learner; none is negative
    bias: Array
    scores: Array  # the blend's scores for the held-out rows
    misfit: float  # the negative log-likelihood, in nats

    @property
    def shares(self) -> Array:
        return self.weights / max(self.weights.sum(), 1e-12)


def weigh(scores: Sequence[Array], held_out: Sample, *, pull: float) -> Weighing:
    """Return the blend of the learners' held-out scores that has the greatest penalised likelihood.

    For classes, that also calibrates the scores. `pull` is the penalty, in nats, on the squared distance from equal
    weights. It steadies the weights of a small sample.
    """
    stacked, count = np.stack(scores).astype(np.float64), len(scores)
    outputs, equal = stacked.shape[2], np.full(count, 1 / count)

    def combined(parameters: Array) -> Array:
        return np.einsum("l,lro->ro", parameters[:count], stacked) + parameters[count:]

    def objective(parameters: Array) -> tuple[float, Array]:
        misfit, slopes = _misfit(combined(parameters), held_out)
        step, bias = parameters[:count] - equal, parameters[count:]
        by_weights = np.einsum("lro,ro->l", stacked, slopes) + 2 * pull * step
        by_bias = slopes.sum(0) + 2 * _PULL_ON_BIAS * bias
        value = misfit + pull * step @ step + _PULL_ON_BIAS * bias @ bias
        return value, np.concatenate([by_weights, by_bias])

    start, limits = np.concatenate([equal, np.zeros(outputs)]), [(0, None)] * count + [(None, None)] * outputs
    best = minimize(objective, start, jac=True, bounds=limits, method="L-BFGS-B", options={"maxiter": 100}).x
    return Weighing(best[:count], best[count:], combined(best), _misfit(combined(best), held_out)[0])


def _misfit(scores: Array, sample: Sample) -> tuple[float, Array]:
    """Return the negative log-likelihood, and its gradient with respect to the scores."""
    weights, units = sample.weights[:, None], sample.weights.sum()
    if sample.goal.has_classes:
        # As in Platt's scaling, one unit is spread over the classes, so that a faultless learner's weight is finite.
        classes = scores.shape[1]
        targets = (units * sample.one_hot(classes) + 1 / classes) / (units + 1)
        log_chances = log_softmax(scores, axis=1)
        return -(weights * targets * log_chances).sum(), weights * (np.exp(log_chances) - targets)
    # The errors are taken as normal or Laplace noise, of the likeliest scale.
    errors = scores - sample.target_columns
    squares = errors**2 + _ROUNDING**2
    power = 2 if sample.goal.metric == "squared_error" else 1
    mean = (weights * squares ** (power / 2)).sum() / units
    return units * np.log(mean) / power, weights * errors * squares ** (power / 2 - 1) / mean


def certified_losses(scores: Array, sample: Sample) -> Array:
    """Return each row's loss in [0, 1], as the certificate will count it."""
    if sample.goal.has_classes:
        return (scores.argmax(1) != sample.targets).astype(np.float64)
    errors = np.abs(scores[:, 0] - sample.targets) / sample.goal.cap
    if sample.goal.metric == "within":
        return (errors > 1).astype(np.float64)
    return np.minimum(errors, 1) ** (2 if sample.goal.metric == "squared_error" else 1)


def risk_of(scores: Array, sample: Sample) -> float:
    return float(np.average(certified_losses(scores, sample), weights=sample.weights))


def smooth_risk_of(scores: Array, sample: Sample) -> float:
    """Return a score that moves with the risk, and is less noisy. For classes it is the Brier score."""
    if not sample.goal.has_classes:
        return risk_of(scores, sample)
    misses = softmax(scores, axis=1) - sample.one_hot(scores.shape[1])
    return float(np.average((misses**2).sum(1), weights=sample.weights))


@dataclass(frozen=True)
class Candidate:
    """A learner, with its held-out scores at the scale that suits them best."""

    name: str
    variant: int  # which of the members that it returns
    alone: Weighing


@dataclass(frozen=True)
class Selection:
    sample: Sample  # the rows that were cross-validated
    held_out: Sample  # those of them that were scored, fold after fold
    candidates: Sequence[Candidate]  # one for each learner that was tried
    chosen: Sequence[Candidate]
    together: Weighing  # the blend of the chosen ones' `alone.scores`

    @property
    def risk(self) -> float:
        return risk_of(self.together.scores, self.held_out)


def _fit_in_parallel(work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> dict[Job, Outcome]:
    # An unfinished fit is still a predictor, and its held-out scores show how good it is. Filters alone would not
    # hide the warning, since scikit-learn resets them in one thread while another warns.
    with warnings.catch_warnings(record=True, action="ignore"):
        return dict(zip(jobs, in_parallel(work, jobs), strict=True))


def _slowest_first(names: Collection[str]) -> list[str]:
    return [name for name in _BY_TIME if name in names]


def held_out_scores(
    names: Collection[str], sample: Sample, seed: int, *, share: float = 1.0
) -> dict[str, Array]:
    """Return each learner's scores as variants × rows × outputs, with the rows fold after fold.

    A fold is scored by members that learnt from the first `share` of the other rows.
    """
    folds = sample.folds()

    def score(job: tuple[str, int]) -> Array:
        name, fold = job[0], folds[job[1]]
        vectors, others = sample.all_inputs(fold), np.flatnonzero(~fold)
        training, present = sample.take(others[: round(share * len(others))]).renumbered()
        scores = np.zeros((LEARNERS[name].variants, len(vectors), sample.outputs))
        if training.is_constant:
            return scores
        for variant, member in enumerate(LEARNERS[name].members(training, seed)):
            own = standalone.in_pieces(standalone.MEMBERS[name](member), vectors)
            scores[variant] = own.min(1, keepdims=True)  # for a class that the other rows lack
            scores[variant][:, present] = own
        return scores

    numbers = range(len(folds))
    found = _fit_in_parallel(score, [(name, fold) for name in _slowest_first(names) for fold in numbers])
    return {name: np.concatenate([found[name, fold] for fold in numbers], axis=1) for name in names}


def calibrated(scores: Array, held_out: Sample) -> Weighing:
    return weigh([scores], held_out, pull=_PULL_ALONE)


def blended(learners: Sequence[Weighing], held_out: Sample) -> Weighing:
    return weigh([each.scores for each in learners], held_out, pull=_PULL_TOGETHER)


def rows_to_compare_on(sample: Sample) -> int:
    width = len(telling_inputs(sample)) + (0 if sample.ngrams is None else _WIDTH_OF_NGRAMS)
    return min(len(sample), int(np.clip(_MOST_VALUES // width, 2000, _MOST_ROWS)))


def choose(sample: Sample, names: Collection[str], seed: int) -> Selection:
    sample = sample.at_most(rows_to_compare_on(sample))
    names = [name for name, recipe in LEARNERS.items() if name in names and recipe.has_inputs(sample)]
    if not names:
        raise InputError(
            "None of method.learners can read text, and the table has nothing else. Add linear or network."
        )
    held_out = sample.take(np.concatenate([np.flatnonzero(fold) for fold in sample.folds()]))
    log.info("Cross-validating on %d rows: %s", len(sample), ", ".join(names))
    candidates = []
    for name, scores in held_out_scores(names, sample, seed).items():
        variants = [Candidate(name, number, calibrated(each, held_out)) for number, each in enumerate(scores)]
        candidates.append(min(variants, key=lambda variant: variant.alone.misfit))
    chosen = list(candidates)
    while True:
        together = blended([each.alone for each in chosen], held_out)
        if len(chosen) == 1 or together.shares.min() >= _SMALLEST_SHARE:
            return Selection(sample, held_out, candidates, chosen, together)
        del chosen[together.weights.argmin()]


def train_blend(selection: Selection, prepared: Prepared, seed: int) -> Blend:
    """Return the blend, after training the chosen learners again on the whole sample."""
    chosen, together = selection.chosen, selection.together
    names = _slowest_first([each.name for each in chosen])
    variants = _fit_in_parallel(lambda name: LEARNERS[name].members(prepared.sample, seed), names)
    members = {each.name: variants[each.name][each.variant] for each in chosen}
    weights = together.weights * [each.alone.weights[0] for each in chosen]
    bias = together.bias + together.weights @ [each.alone.bias for each in chosen]
    # Two runtimes may break an exact tie differently, and an export counts that as an error.
    bias, scale = bias - _TIE_BREAK * np.arange(len(bias)), prepared.sample.goal.scale
    return prepared.blend_of(members, weights * scale, bias * scale)


def constant_blend(prepared: Prepared) -> Blend:
    """Return a blend with no members, for a sample with one class or one value, or with no rows."""
    sample = prepared.sample
    value = sample.targets[0] if len(sample) and not sample.goal.has_classes else 0.0
    return prepared.blend_of({}, np.zeros(0), np.array([value], np.float64) * sample.goal.scale)


@dataclass(frozen=True)
class LearningCurve:
    """After learning from m units, the risk is floor + excess · (units/m)^0.4."""

    units: float
    floor: float
    excess: float
    variance: float  # the variance of a loss, divided by the risk

    def risk(self, prior_units: int) -> float:
        return self.floor + self.excess * (self.units / prior_units) ** _POWER

    def expected_limit(self, *, prior_units: int, bound_units: int, delta: float) -> float:
        """Return a normal approximation of the hold-out bound, with the term that remains when there are no errors."""
        risk, deviations = self.risk(prior_units), max(0.0, -NormalDist().inv_cdf(min(delta, 0.5)))
        slack = deviations * math.sqrt(self.variance * risk / bound_units)
        return risk + slack - math.log(delta) / (2 * bound_units)

    def best_size(self, *, least: int, most: int, units: int, delta: float) -> int:
        sizes = np.linspace(least, max(least, most), 100).astype(int).tolist()
        return min(
            sizes,
            key=lambda size: self.expected_limit(prior_units=size, bound_units=units - size, delta=delta),
        )


def measure_curve(selection: Selection, seed: int, *, rows_in_unit: float) -> LearningCurve:
    """Return the curve through the chosen learners' risk, and their risk when cross-validated with fewer rows."""
    sample, held_out = selection.sample, selection.held_out
    scores = held_out_scores([each.name for each in selection.chosen], sample, seed, share=_SMALLER)
    alone = [calibrated(scores[each.name][each.variant], held_out) for each in selection.chosen]
    weaker = blended(alone, held_out)
    now, before = (smooth_risk_of(blend.scores, held_out) for blend in (selection.together, weaker))
    excess_share = float(np.clip((before / max(now, 1e-12) - 1) / (_SMALLER**-_POWER - 1), 0, 1))
    # One worst loss is added, since a few faultless rows do not show that the risk is 0.
    losses = np.append(certified_losses(selection.together.scores, held_out), 1.0)
    risk = float(losses.mean())
    return LearningCurve(
        units=len(sample) * (1 - 1 / FOLDS) / rows_in_unit,
        floor=risk * (1 - excess_share),
        excess=risk * excess_share,
        variance=float(losses.var()) / risk,
    )
