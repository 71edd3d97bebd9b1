"""The evidence against a limit in a stream of examples, which may be looked at after every one.

A gambler bets a share λ of its wealth that each loss will exceed the limit, so its wealth is multiplied by 1 + λ·Z,
where Z = (loss − limit)/limit is at least −1. A long good spell leaves it too poor to show a later change. So there is
a gambler for each λ and each example, who waits until that example, and all of them start with a wealth of 1 in total.

If the examples are independent and the risk is within the limit, their total is a non-negative supermartingale. By
Ville's inequality, the chance that it ever reaches 1/α is at most α.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.bounds.monte_carlo import BETS

_AT_ONCE = 0.5  # the share of the wealth that bets from the first example
_HALF_STARTED = 1000  # after this many examples, half of the rest is betting too


@dataclass(frozen=True)
class Winnings:
    log_wealth: float
    stretch: slice  # of the examples, on which the richest gambler won


def evidence_in_order(excesses: NDArray[Any]) -> Winnings:
    """Return the highest total wealth that these values of Z ever gave. They must be in the order of their arrival."""
    # The wealth that is still waiting after each example does not depend on how many will follow.
    waiting = (1 - _AT_ONCE) * _HALF_STARTED / (_HALF_STARTED + np.arange(len(excesses)))
    stakes = np.log(-np.diff(waiting, prepend=1.0) / len(BETS))
    total, richest, stretch = np.log(waiting), -math.inf, slice(0, 0)
    for bet in BETS:
        gains = np.log1p(bet * excesses)
        grown = gains.cumsum()
        # The wealth of a gambler who has started is exp(grown + its entry).
        entries = stakes - (grown - gains)
        wealth = grown + np.logaddexp.accumulate(entries)
        total = np.logaddexp(total, wealth)
        if wealth[last := int(wealth.argmax())] > richest:
            richest, stretch = wealth[last], slice(int(entries[: last + 1].argmax()), last + 1)
    return Winnings(float(total.max()), stretch)


def evidence_in_any_order(excesses: NDArray[Any]) -> Winnings:
    """Return the last wealth of the gamblers who bet from the first example, which no reordering changes."""
    gains = [np.log1p(bet * excesses).sum() for bet in BETS]
    log_wealth = float(np.logaddexp.reduce(gains)) + math.log(_AT_ONCE / len(BETS))
    return Winnings(log_wealth, slice(0, len(excesses)))
