"""Bets on a fixed predictor's losses (after Waudby-Smith and Ramdas). They adapt to the variance, and kl⁺ does not."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.bounds.certificate import Certificate, Measurement
from pbb_cli.bounds.monte_carlo import BETS, Histogram, least_mean_ruled_out

_RESOLUTION, _SIGNIFICANT_BITS = 1 << 24, 10


def histogram_of(losses: NDArray[Any]) -> Histogram:
    """Each loss is rounded up (V8), by at most one part in 500, so that a million of them take little room."""
    mantissas, exponents = np.frexp(losses.clip(0, 1))
    rounded = np.ldexp(np.ceil(np.ldexp(mantissas, _SIGNIFICANT_BITS)), exponents - _SIGNIFICANT_BITS)
    levels, counts = np.unique(np.ceil(rounded * _RESOLUTION).astype(np.int64), return_counts=True)
    return Histogram(_RESOLUTION, tuple(levels.tolist()), tuple(counts.tolist()))


class BettingBound:
    """An upper limit on the mean of a loss in [0, 1], with probability 1 − δ.

    Conditions: the n units are independent draws, and the predictor does not depend on them.
    """

    def certify(self, measurements: Sequence[Measurement], *, delta: float) -> Certificate:
        (measurement,) = measurements
        if measurement.histogram is None or measurement.histogram.draws != measurement.n:
            raise ValueError("the betting bound needs a histogram of all n losses")
        nats = measurement.log_union - math.log(delta)
        value = least_mean_ruled_out(measurement.histogram, BETS, nats)
        return Certificate.of(
            "betting", value, [replace(measurement.term(delta), histogram=measurement.histogram)]
        )


def log_wealth_against(excesses: NDArray[Any]) -> float:
    """ln of the mean over bets λ of Πᵢ (1 + λ·Zᵢ), where Zᵢ = (loss − limit)/limit is at least −1.

    If the units are independent and the risk is within the limit, that wealth is a non-negative supermartingale. By
    Ville's inequality, the chance that it ever reaches 1/α is at most α, however often it is looked at.
    """
    gains = [np.log1p(bet * excesses).sum() for bet in BETS]
    return float(np.logaddexp.reduce(gains)) - math.log(len(BETS))
