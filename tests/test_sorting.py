"""The fast ways to sort and to number values, against the plain ones."""

import numpy as np
import pytest

from pbb_cli.data.independence.rows import first_rows
from pbb_cli.data.labels import distinct_labels
from pbb_cli.sorting import stable_order

DRAWS = np.random.default_rng(0).integers(-40, 40, 5000)
TEXTS = np.array(["", "a", "ab", "a\0b", "a\0c", "é", "猫"])[DRAWS % 7]


@pytest.mark.parametrize(
    "values",
    [DRAWS, DRAWS.astype(np.uint64), np.copysign(DRAWS // 9, DRAWS % 2 - 0.5), np.zeros(99), DRAWS[:0]],
)
def test_equal_values_keep_their_order(values):
    assert np.array_equal(stable_order(values), np.argsort(values, kind="stable"))


@pytest.mark.parametrize("labels", [TEXTS, TEXTS[::-2], TEXTS[:0], DRAWS, DRAWS.astype(np.uint8)])
def test_labels_are_numbered_in_order_of_first_appearance(labels):
    distinct, numbers = distinct_labels(labels)
    assert distinct.tolist() == list(dict.fromkeys(labels.tolist()))
    assert np.array_equal(distinct[numbers], labels)
    assert np.array_equal(first_rows(numbers), np.unique(numbers, return_index=True)[1])
