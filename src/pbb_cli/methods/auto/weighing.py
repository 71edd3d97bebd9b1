"""Weighs the learners' held-out scores, by penalised maximum likelihood. For classes, that also calibrates them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from pbb_cli.methods.auto.sample import Array, Sample

_PULL_ON_BIAS = 1.0  # nats for a squared unit of bias
_ROUNDING = 0.02  # of the corner in the absolute error, which has no gradient


@dataclass(frozen=True)
class Weighing:
    weights: Array  # one for each learner; none is negative
    bias: Array
    scores: Array  # of the blend, for the held-out rows
    misfit: float  # the negative log-likelihood, in nats


def weigh(scores: Sequence[Array], held_out: Sample, *, pull: float) -> Weighing:
    """`pull` is the price, in nats, of a squared step from equal weights. It steadies a small sample's weights."""
    stacked, count = np.stack(scores).astype(np.float64), len(scores)
    outputs, equal = stacked.shape[2], np.full(count, 1 / count)

    def blended(parameters: Array) -> Array:
        return np.einsum("l,lro->ro", parameters[:count], stacked) + parameters[count:]

    def objective(parameters: Array) -> tuple[float, Array]:
        misfit, slopes = _misfit(blended(parameters), held_out)
        step, bias = parameters[:count] - equal, parameters[count:]
        by_weights = np.einsum("lro,ro->l", stacked, slopes) + 2 * pull * step
        by_bias = slopes.sum(0) + 2 * _PULL_ON_BIAS * bias
        return misfit + pull * step @ step + _PULL_ON_BIAS * bias @ bias, np.concatenate(
            [by_weights, by_bias]
        )

    start, limits = np.concatenate([equal, np.zeros(outputs)]), [(0, None)] * count + [(None, None)] * outputs
    best = minimize(objective, start, jac=True, bounds=limits, method="L-BFGS-B", options={"maxiter": 100}).x
    return Weighing(best[:count], best[count:], blended(best), _misfit(blended(best), held_out)[0])


def _misfit(scores: Array, sample: Sample) -> tuple[float, Array]:
    """The negative log-likelihood, and its gradient with respect to the scores."""
    weights, units = sample.weights[:, None], sample.weights.sum()
    if sample.goal.has_classes:
        # As in Platt's scaling, one unit is spread over the classes, so that a faultless learner's weight is finite.
        classes = scores.shape[1]
        targets = (units * sample.one_hot(classes) + 1 / classes) / (units + 1)
        log_chances = log_softmax(scores, axis=1)
        return -(weights * targets * log_chances).sum(), weights * (np.exp(log_chances) - targets)
    # Normal or Laplace noise, of the likeliest scale.
    errors = scores - sample.target_columns
    squares = errors**2 + _ROUNDING**2
    power = 2 if sample.goal.metric == "squared_error" else 1
    mean = (weights * squares ** (power / 2)).sum() / units
    return units * np.log(mean) / power, weights * errors * squares ** (power / 2 - 1) / mean


def certified_losses(scores: Array, sample: Sample) -> Array:
    """Each row's loss in [0, 1], as the certificate will count it."""
    if sample.goal.has_classes:
        return (scores.argmax(1) != sample.targets).astype(np.float64)
    errors = np.abs(scores[:, 0] - sample.targets) / sample.goal.cap
    if sample.goal.metric == "within":
        return (errors > 1).astype(np.float64)
    return np.minimum(errors, 1) ** (2 if sample.goal.metric == "squared_error" else 1)


def risk_of(scores: Array, sample: Sample) -> float:
    return float(np.average(certified_losses(scores, sample), weights=sample.weights))


def smooth_risk_of(scores: Array, sample: Sample) -> float:
    """It moves with the risk, and is less noisy. For classes it is the Brier score."""
    if not sample.goal.has_classes:
        return risk_of(scores, sample)
    misses = softmax(scores, axis=1) - sample.one_hot(scores.shape[1])
    return float(np.average((misses**2).sum(1), weights=sample.weights))
