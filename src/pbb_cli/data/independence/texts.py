"""Columns of text, as the tests for copies see them. Case and spacing make no difference."""

from collections.abc import Sequence

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Variable
from pbb_cli.data.independence.rows import Rows, first_rows, numbered
from pbb_cli.standalone import TEXTS_AT_ONCE, folded, ngram_bits

_SHORTEST_SENTENCE = 20  # bytes. Many people write "ok" or "thank you" of their own accord.
_COORDINATES, _RADIUS = 256, 500  # so that no squared distance is above 2²⁴


def text_variable(name: str, cells: Sequence[str]) -> Variable:
    texts = np.array(["\n".join(filter(None, map(folded, cell.splitlines()))) for cell in cells], object)
    codes = numbered(np.array(["".join(text.split()) or None for text in texts], object))
    return Variable(name, np.where(codes < 0, np.nan, codes), "text", texts=texts)


def _lengths(variable: Variable) -> Array:
    assert variable.texts is not None
    return np.fromiter((len(text.encode(errors="replace")) for text in variable.texts), np.int64)


def _main_text(rows: Rows) -> Variable:
    """Return the column with the most text, such as a message's body. Its subject may differ between copies."""
    return max(rows.texts, key=lambda variable: _lengths(variable).sum())


def are_short(rows: Rows) -> Array:
    return np.sum([_lengths(variable) for variable in rows.texts], axis=0) < _SHORTEST_SENTENCE


def with_sentences(rows: Rows, chosen: Array) -> Array:
    """Return the first of the chosen rows that has each main text, unless that is short."""
    main = _main_text(rows)
    chosen = chosen[_lengths(main)[chosen] >= _SHORTEST_SENTENCE]
    return chosen[first_rows(numbered(main.values[chosen]))]


def points_of(rows: Rows, chosen: Array) -> Array:
    """Return points on a sphere, which are the nearer the more n-grams the rows' main texts share.

    Each coordinate sums some buckets, with random signs, which keeps distances roughly as they were.
    """
    texts, parts = _main_text(rows).texts, []
    assert texts is not None
    for start in range(0, len(chosen), TEXTS_AT_ONCE):
        bits = ngram_bits(texts[chosen[start : start + TEXTS_AT_ONCE]].tolist())
        bits = bits.reshape(len(bits), -1, _COORDINATES)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), bits.shape[1:])
        parts.append((bits * signs).sum(1, dtype=np.int8))
    points = np.concatenate(parts).astype(np.float64)
    return (
        (_RADIUS * points / np.linalg.norm(points, axis=1, keepdims=True).clip(1)).round().astype(np.float32)
    )
