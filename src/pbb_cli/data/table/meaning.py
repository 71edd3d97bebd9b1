"""Matches text by what it means, since each program that saves a table spells its values in its own way."""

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


def meanings(texts: Iterable[str]) -> list[str]:
    """Return one spelling for all of 0.50 and 50%, or Köln and KÖLN, or 1 May 2024 and 2024-05-01 00:00:00."""
    plain = list(map(_plainly, texts))
    days = dates.iso_spellings([text for text in plain if not text.isalnum()])
    return [days.get(text, text) for text in plain]


def _plainly(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")  # as İ folds
    text = " ".join(unicodedata.normalize("NFKC", folded).split()).rstrip(".")
    if len(text) <= _LONGEST_NUMBER and (number := _NUMBER.fullmatch(text)):
        value = Decimal(number[1].replace(",", ".")) / (100 if number[2] else 1)
        return str(value.normalize() + 0)
    if time := _TIME.fullmatch(text):
        return f"{time[1]:0>2}:{time[2]}:{time[3] or '00'}"
    return text


def positions_in(known: Sequence[str], texts: Sequence[str]) -> list[int]:
    """Return the position of each text itself, or else of the only one that means the same, or else −1."""
    found = {text: position for position, text in enumerate(known)}
    if others := [text for text in texts if text not in found]:
        counts = Counter(spelt := meanings(known))
        alike = {text: position for position, text in enumerate(spelt) if counts[text] == 1}
        found |= {
            text: alike.get(meaning, -1) for text, meaning in zip(others, meanings(others), strict=True)
        }
    return [found[text] for text in texts]


def respelt(known: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Return each text as `known` spells it, or else as it was."""
    found = zip(texts, positions_in(known, texts), strict=True)
    return [known[position] if position >= 0 else text for text, position in found]
