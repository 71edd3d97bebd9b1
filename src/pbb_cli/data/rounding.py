"""Rounding: that of float32, which inputs must survive, and that which keeps one example's value out of a model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_blurred(values: NDArray[np.float64], *, share: float) -> NDArray[Any]:
    """For each column, whether rounding would move its values by more than this share of their spread.

    float32 cannot tell large and close numbers apart, such as the seconds of Unix time.
    """
    rounding = np.abs(values - values.astype(np.float32)).mean(0)
    spread = np.abs(values - np.median(values, axis=0)).mean(0)
    return (rounding > share * spread) & (spread > 0)


def coarse(value: float, scale: float, direction: Callable[[float], int] = round) -> float:
    """Return the value as a multiple of the largest power of ten that is not above `scale`.

    A median or a quantile is some example's own value, and an export must not hold that (V14).
    """
    if not (0 < scale < math.inf and math.isfinite(value / scale)):
        return value
    exponent = math.floor(math.log10(scale))
    return float(f"{direction(round(value / 10.0**exponent, 4))}e{exponent}")


def centre_and_spread(centre: float, spread: float) -> tuple[float, float]:
    """Return both, to the second digit of the spread."""
    return coarse(centre, spread / 10), coarse(spread, spread / 10)


def outer_range(low: float, high: float) -> tuple[float, float]:
    """Return a range of round numbers around this one. An end that is near 0 keeps its first digit."""
    step = (high - low or abs(high)) / 4
    return coarse(low, min(step, abs(low)), math.floor), coarse(high, min(step, abs(high)), math.ceil)
