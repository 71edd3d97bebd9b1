"""Numbers as text. A limit is rounded to its safe side (V8), and a small measurement is never printed as zero."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

_MOST_PLACES = 8  # a figure that needs more gets an exponent


def figure(value: float, places: int = 4) -> str:
    """Return a measurement with `places` decimals, or with more if two significant digits need them."""
    if not math.isfinite(value):
        return str(value)
    number = Decimal(value)
    if number:
        places = max(places, 1 - Context(2).create_decimal(number).adjusted())
    return f"{value:.1e}" if places > _MOST_PLACES or abs(value) >= 1e12 else f"{value:,.{places}f}"


def percent(share: float, places: int = 2) -> str:
    """Return a measured share, which reads 0% or 100% only if it is exactly that."""
    while share < 1 and round(100 * share, places) == 100 and places < _MOST_PLACES:
        places += 1
    return f"{figure(100 * share, places)}%"


def rounded(value: float, places: int, rounding: str) -> str:
    return f"{Decimal(repr(value)).quantize(Decimal(10) ** -places, rounding):f}"


def rounded_up(value: float, places: int = 4) -> str:
    return rounded(value, places, ROUND_CEILING)


def percent_up(value: float) -> str:
    return f"{Decimal(rounded_up(value)).scaleb(2):zf}%"


def percent_down(value: float) -> str:
    number = Decimal(repr(value)).scaleb(2)
    if 0 < number < Decimal("0.01"):
        return f"{amount(float(number), digits=2, rounding=ROUND_FLOOR)}%"
    return f"{Decimal(rounded(value, 4, ROUND_FLOOR)).scaleb(2):f}%"


def amount(value: float, *, digits: int = 4, rounding: str | None = None) -> str:
    """Return a value in the user's own units, which may be of any size, to `digits` significant digits."""
    number = Context(digits, rounding or ROUND_HALF_EVEN).create_decimal(repr(value))
    return f"{number:,f}" if not number or -6 <= number.adjusted() <= 12 else f"{number:e}"


def amount_up(value: float) -> str:
    return amount(value, rounding=ROUND_CEILING)


def confidence_percent(confidence: float) -> str:
    """Return a confidence, rounded down, with as many places as it takes to show how far it is from 100%."""
    number = Decimal(repr(confidence)) * 100
    places = max(2, 2 - (100 - number).adjusted())
    return f"{number.quantize(Decimal(10) ** -places, ROUND_FLOOR).normalize():f}%"
