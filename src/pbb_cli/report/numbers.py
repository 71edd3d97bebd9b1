"""Printing numbers so that a claim is never stronger on paper than it was in memory (V8).

Nor is a small figure ever printed as zero.
"""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

_MOST_PLACES = 8  # a figure that needs more gets an exponent


def figure(value: float, places: int = 4) -> str:
    """A measurement, with `places` decimals, or with more if two significant digits need them."""
    if not math.isfinite(value):
        return str(value)
    number = Decimal(value)
    if number:
        places = max(places, 1 - Context(2).create_decimal(number).adjusted())
    return f"{value:.1e}" if places > _MOST_PLACES else f"{value:,.{places}f}"


def percent(share: float, places: int = 2) -> str:
    """A measured share. It is 0% or 100% only if it is exactly that."""
    while share < 1 and round(100 * share, places) == 100 and places < _MOST_PLACES:
        places += 1
    return f"{figure(100 * share, places)}%"


def rounded_up(value: float, places: int = 4) -> str:
    return f"{Decimal(repr(value)).quantize(Decimal(10) ** -places, ROUND_CEILING):f}"


def percent_up(value: float) -> str:
    return f"{Decimal(rounded_up(value)).scaleb(2):f}%"


def rounded_down(value: float, places: int = 4) -> str:
    return f"{Decimal(repr(value)).quantize(Decimal(10) ** -places, ROUND_FLOOR):f}"


def percent_down(value: float) -> str:
    number = Decimal(repr(value)).scaleb(2)
    if 0 < number < Decimal("0.01"):
        return f"{amount(float(number), digits=2, rounding=ROUND_FLOOR)}%"
    return f"{Decimal(rounded_down(value)).scaleb(2):f}%"


def amount(value: float, *, digits: int = 4, rounding: str = ROUND_HALF_EVEN) -> str:
    """In the user's own units, which may be of any size."""
    rounded = Context(digits, rounding).create_decimal(repr(value))
    return f"{rounded:,f}" if not rounded or -6 <= rounded.adjusted() <= 12 else f"{rounded:e}"


def amount_up(value: float, digits: int = 4) -> str:
    return amount(value, digits=digits, rounding=ROUND_CEILING)


def confidence_percent(confidence: float) -> str:
    """Rounded down, with as many places as it takes to show how far it is from 100%."""
    number = Decimal(repr(confidence)) * 100
    places = max(2, 2 - (100 - number).adjusted())
    return f"{number.quantize(Decimal(10) ** -places, ROUND_FLOOR).normalize():f}%"
