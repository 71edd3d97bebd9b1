"""Inputs are float32, which cannot tell large and close numbers apart, such as the seconds of Unix time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_blurred(values: NDArray[np.float64], *, share: float) -> NDArray[Any]:
    """For each column, whether rounding would move its values by more than this share of their spread."""
    rounding = np.abs(values - values.astype(np.float32)).mean(0)
    spread = np.abs(values - np.median(values, axis=0)).mean(0)
    return (rounding > share * spread) & (spread > 0)
