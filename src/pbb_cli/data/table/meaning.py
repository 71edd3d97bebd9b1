"""Matches text by what it means, since each program that saves a table spells its values in its own way."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal

from pbb_cli.data.table import dates

# A comma before three digits may separate thousands, so such a number is matched by its spelling alone.
_NUMBER = re.compile(r"([-+]?(?:\d+(?:\.\d*|,(?!\d{3}\b)\d+)?|\.\d+)(?:e[-+]?\d{1,3})?) ?(%?)", re.ASCII)
_TIME = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.0+)?)?", re.ASCII)
_LONGEST_NUMBER = 28  # Decimal rounds to this many digits


@functools.lru_cache(maxsize=1 << 16)
def meaning(text: str) -> str:
    """One spelling for all of 0.50 and 50%, or Köln and KÖLN, or 1 May 2024 and 2024-05-01 00:00:00."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")  # as İ folds
    text = " ".join(unicodedata.normalize("NFKC", folded).split()).rstrip(".")
    if len(text) <= _LONGEST_NUMBER and (number := _NUMBER.fullmatch(text)):
        value = Decimal(number[1].replace(",", ".")) / (100 if number[2] else 1)
        return str(value.normalize() + 0)
    if time := _TIME.fullmatch(text):
        return f"{time[1]:0>2}:{time[2]}:{time[3] or '00'}"
    return dates.iso_spelling(text.upper()) or text


def positions_in(known: Sequence[str], texts: Iterable[str]) -> list[int]:
    """Of each text itself, or else of the only one that means the same, or else −1."""
    exact = {text: position for position, text in enumerate(known)}
    counts = Counter(map(meaning, known))
    alike = {meaning(text): position for text, position in exact.items() if counts[meaning(text)] == 1}
    return [exact[text] if text in exact else alike.get(meaning(text), -1) for text in texts]


def respelt(known: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Each text as `known` spells it, or else as it was."""
    found = zip(texts, positions_in(known, texts), strict=True)
    return [known[position] if position >= 0 else text for text, position in found]
