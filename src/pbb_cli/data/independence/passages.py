"""Texts that share a passage, as a thread's messages share a subject or a number, and a customer's a signature."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.independence.rows import MOST_POINTS, Rows, differences, linked, numbered
from pbb_cli.sorting import sorted_distinct
from pbb_cli.standalone import LONGEST_TEXT, mixed

_STOCK, _PASSAGE = 16, 40  # letters
_COMMON, _FEWEST_COMMON = 0.05, 20  # a run of letters in more of the texts is a stock phrase
_MOST_CHARACTERS = 10_000_000  # in the sample of a large file
_ROW_BITS = np.uint64(17)  # which a hash leaves for one of `MOST_POINTS` rows, so that one sort orders both
_FIRST_WIDE, _WIDTH = 0x2E80, 3  # from here on, as in Chinese, a character says as much as several letters
_REPLY = re.compile(r"\b(re|fwd?|aw|wg|sv) ?:")
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]*\w")
# A number such as a phone's or an order's, or a word with a digit in it.
_CODE = re.compile(r"\d(?:[ ()./-]{0,2}\d){6,}|\b(?=[^\W\d]*\d)\w{5,}")
_NO_LETTER = re.compile(r"[\W\d_]+")
_SOME_ROWS, _MUCH_OF_A_CLASS, _FEWEST_TIES, _DEVIATIONS = 0.05, 0.5, 20, 4
_LEAST_GAIN = 0.25  # of the disagreement between strangers. A category's usual effect is less.
_FEW_HOLDERS = (8, 32)  # what so few rows share is also judged apart, since commoner passages could hide it
_LARGEST_CASE = 0.1  # of the rows. Beyond it, stock phrases have chained cases together.


@dataclass(frozen=True)
class Ties:
    column: str
    share: float  # of the rows, each of which owes its label to an earlier one with the same passage
    rows: Array
    others: Array


def find_ties(rows: Rows) -> list[Ties]:
    """Return the columns whose texts share passages, and with those their labels, too often for independent rows.

    People who ask the same thing use the same words of their own accord, so a few such texts are no sign.
    """
    found, views = [], (rows, *rows.by_errors)
    for variable in rows.texts:
        assert variable.texts is not None
        texts = _sample(variable.texts)
        for later, earlier in _pairs(texts):
            apart = rows.units[later] != rows.units[earlier]
            if share := max(_share_tied(view, later[apart], earlier[apart], len(texts)) for view in views):
                found.append(Ties(variable.name, share, later, earlier))
    return found


def merged_units(rows: Rows) -> Array:
    units = rows.units
    for ties in find_ties(rows):
        merged = linked(units, ties.rows, ties.others)
        if np.bincount(merged).max() <= max(_LARGEST_CASE * len(rows), np.bincount(units).max()):
            units = merged
    return units


def _share_tied(rows: Rows, later: Array, earlier: Array, count: int) -> float:
    """Return the share of the rows that are tied, or 0 if it is small. The pairs are among the first `count`."""
    if len(later) < _FEWEST_TIES:
        return 0.0
    strangers = np.random.default_rng(0).integers(count, size=(20, len(later)))
    usual = np.mean([differences(rows.labels, later, each) for each in strangers], axis=0)
    gains, classes = usual - differences(rows.labels, later, earlier), rows.classes[later]
    if gains.sum() <= max(_DEVIATIONS * gains.std() * np.sqrt(len(gains)), _LEAST_GAIN * usual.sum()):
        return 0.0
    # A sample holds only a part of each row's relatives.
    ties = len(rows) / count * np.bincount(classes) * np.bincount(classes, gains)
    ties /= np.bincount(classes, usual).clip(1e-9)
    sizes = np.bincount(rows.classes[:count])[: len(ties)]
    fills_a_class = (ties >= np.maximum(_FEWEST_TIES, _MUCH_OF_A_CLASS * sizes)).any()
    share = min(ties.sum(), len(rows) / count * len(sorted_distinct(later)), count) / count
    is_sign = share >= _SOME_ROWS or fills_a_class
    return float(max(share, 0.01)) if is_sign else 0.0  # a message shows whole per cents


def _sample(texts: Array) -> list[str]:
    read = [text[:LONGEST_TEXT] for text in texts[:MOST_POINTS]]
    return read[: np.searchsorted(np.cumsum([*map(len, read)]), _MOST_CHARACTERS)]


def _pairs(texts: Sequence[str]) -> Iterator[tuple[Array, Array]]:
    """Yield pairs of a row and the last one before it that shares something, for each way in which they may."""
    by_line = [[_NO_LETTER.sub("", line) for line in _REPLY.sub("", text).split("\n")] for text in texts]
    letters = list(map("".join, by_line))
    lines = _holders(*_keyed([list(filter(None, each)) for each in by_line]))
    wholes = _keyed([[each] if each else [] for each in letters])
    addresses = _holders(*_keyed([_ADDRESS.findall(text) if "@" in text else [] for text in texts]))
    codes = _holders(*_keyed(list(map(_CODE.findall, texts))))
    commonest = max(_FEWEST_COMMON, _COMMON * len(texts))
    limits = [*(few for few in _FEW_HOLDERS if few < commonest), commonest]
    for most, passages in zip(limits, _passages(letters, limits), strict=True):
        wording = _holders(*map(np.concatenate, zip(wholes, passages, strict=True)))
        for keys, holders, counts in (addresses, codes, lines, wording):
            places = np.flatnonzero((keys[1:] == keys[:-1]) & (counts[1:] <= most))
            yield np.divmod(sorted_distinct(holders[places + 1] * len(texts) + holders[places]), len(texts))


def _keyed(found: Sequence[Sequence[str]]) -> tuple[Array, Array]:
    """Return a number for each string that was found, and its row."""
    keys = numbered(np.array([each for in_row in found for each in in_row], object))
    return keys.astype(np.uint64), np.arange(len(found)).repeat([*map(len, found)])


def _passages(letters: Sequence[str], limits: Sequence[float]) -> Iterator[tuple[Array, Array]]:
    """Yield hashes of passages and their rows, for each limit. What more texts than that have is taken out first."""
    codes = np.frombuffer("".join(letters).encode("utf-32-le", "replace"), "<u4")
    owners = np.arange(len(letters)).repeat([*map(len, letters)])
    widths = np.where(codes >= _FIRST_WIDE, _WIDTH, 1)
    codes, owners = codes.repeat(widths), owners.repeat(widths)
    starts, hashes = _runs(codes, owners, _STOCK)
    keys, _, counts = _holders(hashes, owners[starts])
    for most in limits:
        stock = starts[np.isin(hashes, keys[counts > most])]
        begun, ended = (np.bincount(stock + offset, minlength=len(codes) + 1) for offset in (0, _STOCK))
        is_own = (begun - ended).cumsum()[:-1] == 0
        places, passages = _runs(codes[is_own], owners[is_own], _PASSAGE)
        yield passages, owners[is_own][places]


def _runs(codes: Array, owners: Array, size: int) -> tuple[Array, Array]:
    """Return where each run of `size` letters within one text starts, and its hash."""
    hashes, length = mixed(codes.astype(np.uint64)), 1
    while step := min(length, size - length):
        hashes, length = mixed(hashes[:-step]) + hashes[step:], length + step
    starts = np.flatnonzero(owners[: len(hashes)] == owners[size - 1 :])
    return starts, hashes[starts] >> _ROW_BITS


def _holders(keys: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Return the distinct pairs of a key and a row in order, and for each the number of rows that have its key."""
    both = sorted_distinct(keys << _ROW_BITS | rows.astype(np.uint64))
    keys = both >> _ROW_BITS
    sizes = np.unique(keys, return_counts=True)[1]
    return keys, (both - (keys << _ROW_BITS)).astype(np.int64), sizes.repeat(sizes)
