"""Finds the empirical risks of an evaluation.

Here n is counted (V4), and outputs are computed in plain float32 (V5). `monte_carlo.py` makes any draws.
"""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from pbb_cli.arrays import AnyArray, Device, as_numpy, device_of, library_of
from pbb_cli.bounds.certificate import Measurement
from pbb_cli.bounds.holdout import histogram_of
from pbb_cli.certify.claims import Evaluation, Exact, Mixture
from pbb_cli.data.examples import Examples
from pbb_cli.losses import LOSSES, Loss, Risks
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.settings.schema import CertifyConfig

_ROUNDING = 1e-12  # more than a sum of fractions can lose (V8)

Measurements = dict[str, Measurement]  # by the name of the loss


def measure(
    evaluation: Evaluation, config: CertifyConfig, seed: int, monitor: Monitor
) -> tuple[Measurements, float]:
    """Return the empirical risk of each loss, and the seconds that finding them took."""
    started = time.perf_counter()
    with plain_arithmetic(device_of(evaluation.examples.labels)):
        match evaluation:
            case Exact():
                risks = _exactly(evaluation)
            case Mixture():
                risks = _of_mixture(evaluation)
            case _:
                from pbb_cli.certify.monte_carlo import estimate  # which imports torch

                return estimate(evaluation, config, seed, monitor)
    return risks, time.perf_counter() - started


def plain_arithmetic(device: Device) -> AbstractContextManager[object]:
    """Return the context for computing losses (V5). NumPy need not warn of a NaN, which scores the worst loss."""
    if device is None:
        return np.errstate(over="ignore", invalid="ignore")
    from pbb_cli.runtime.devices import exact_float32  # which imports torch

    return exact_float32(device)


def mean_loss(loss: Loss, outputs: AnyArray, examples: Examples) -> float:
    return float(examples.total(loss(outputs, examples.labels))) / examples.n


def risks_of(outputs: AnyArray, examples: Examples, losses: Sequence[Loss] = LOSSES) -> Risks:
    """Return the mean of each loss on test or validation examples. These are estimates, and not certificates."""
    return {loss.name: mean_loss(loss, outputs, examples) for loss in losses}


def _exactly(evaluation: Exact) -> Measurements:
    examples, risks = evaluation.examples, {}
    outputs = evaluation.function(examples.inputs)
    for loss in evaluation.losses:
        losses, margin = loss(outputs, examples.labels), 0.0 if loss.is_binary else _ROUNDING
        mean, histogram = min(1.0, float(examples.total(losses)) / examples.n + margin), None
        if examples.groups is not None or not loss.is_binary:
            histogram = histogram_of(as_numpy(examples.unit_means(losses)))
        risks[loss.name] = Measurement.of_risk(examples.n, mean, histogram=histogram)
    return risks


def risks_of_members(mixture: Mixture, loss: Loss) -> AnyArray:
    """Return the empirical risk of each member, on the units that it was not made from."""
    examples, risks, library = mixture.examples, [], library_of(mixture.made_from)
    for member, own in zip(mixture.members, mixture.made_from, strict=True):
        is_unseen = ~library.isin(examples.unit_of_each_row(), own)
        total = examples.total(loss(member(examples.inputs), examples.labels) * is_unseen)
        risks.append(total / (examples.n - len(own.unique())))
    return library.stack(risks)


def _of_mixture(mixture: Mixture) -> Measurements:
    n = mixture.examples.n - mixture.made_from.shape[1]
    risks = {loss.name: float(mixture.weights @ risks_of_members(mixture, loss)) for loss in mixture.losses}
    return {name: Measurement.of_risk(n, min(1.0, risk + _ROUNDING)) for name, risk in risks.items()}
