"""Printing numbers so that a claim is never stronger on paper than it was in memory (V8)."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal


def rounded_up(value: float, places: int = 4) -> str:
    return f"{Decimal(repr(value)).quantize(Decimal(10) ** -places, ROUND_CEILING):f}"


def percent_up(value: float) -> str:
    return f"{Decimal(rounded_up(value)).scaleb(2):f}%"


def rounded_down(value: float, places: int = 4) -> str:
    return f"{Decimal(repr(value)).quantize(Decimal(10) ** -places, ROUND_FLOOR):f}"


def percent_down(value: float) -> str:
    return f"{Decimal(rounded_down(value)).scaleb(2):f}%"


def amount(value: float, *, digits: int = 4, rounding: str = ROUND_HALF_EVEN) -> str:
    """In the user's own units, which may be of any size."""
    rounded = Context(digits, rounding).create_decimal(repr(value))
    return f"{rounded:,f}" if not rounded or -6 <= rounded.adjusted() <= 12 else f"{rounded:e}"


def amount_up(value: float, digits: int = 4) -> str:
    return amount(value, digits=digits, rounding=ROUND_CEILING)


def confidence_percent(confidence: float) -> str:
    """Rounded down, with as many places as it takes to show how far it is from 100%."""
    percent = Decimal(repr(confidence)) * 100
    places = max(2, 2 - (100 - percent).adjusted())
    return f"{percent.quantize(Decimal(10) ** -places, ROUND_FLOOR).normalize():f}%"
