"""Joins rows into units, as `dataset.block` and `dataset.merge_copies` ask, and lays rows out for the checks of V13."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.dataset import Dataset, Encoded, PriorRows, RawExamples
from pbb_cli.data.labels import encode
from pbb_cli.data.signs.copies import merged_units
from pbb_cli.data.signs.rows import Rows, joined, numbered
from pbb_cli.data.variables import columns_of
from pbb_cli.runtime.monitor import quietly
from pbb_cli.runtime.randomness import shuffled_rows
from pbb_cli.settings.schema import DatasetConfig


def with_units(dataset: Dataset, config: DatasetConfig) -> Dataset:
    """Return the data set with groups that keep together any group, any block and any copies, whatever the split."""
    if not (config.block or config.merge_copies):
        return dataset
    train, test = dataset.train, dataset.test
    if config.block:
        train, test = _in_blocks(train, config.block), test and _in_blocks(test, config.block)
    if config.merge_copies:
        rows = all_rows(replace(dataset, train=train), config)
        train = replace(train, groups=numbered(merged_units(rows)[np.argsort(rows.positions)]))
        if test and test.groups is None:  # a test error is no claim, so its copies are left as they are
            test = replace(test, groups=np.arange(len(test)))
    return replace(dataset, train=train, test=test)


def _in_blocks(examples: RawExamples, size: int) -> RawExamples:
    blocks = np.arange(len(examples)) // size
    return replace(examples, groups=blocks if examples.groups is None else joined(examples.groups, blocks))


def all_rows(dataset: Dataset, config: DatasetConfig) -> Rows:
    """Return all the training rows, read without regard to any split."""
    positions = shuffled_rows(len(dataset.train), 0, "all rows")
    inputs = dataset.train.inputs[positions]
    encoded = Encoded(inputs, None)
    if dataset.source:
        prior = PriorRows(inputs, np.arange(len(inputs)), len(inputs))
        with quietly():  # the run says how it reads them
            encoded = dataset.source.encode(inputs, None, prior=prior, like=None)
    return rows_of(dataset, encoded, positions, config)


def rows_of(dataset: Dataset, encoded: Encoded, positions: NDArray[Any], config: DatasetConfig) -> Rows:
    """`encoded` holds the training rows at these `positions`."""
    train, labels, errors = dataset.train, dataset.train.labels[positions], None
    variables = [*encoded.variables, *(variable.take(positions) for variable in dataset.variables)]
    if not variables:
        variables = columns_of(encoded.train, listed=vars(config).get("numeric", ()))
    if config.HOLDS_PREDICTIONS and dataset.classes and not config.holds_scores:
        errors = encoded.train[:, 0] != encode(labels, dataset.classes)
    return Rows(
        variables=variables,
        images=encoded.train if encoded.train.ndim > 2 else None,
        labels=labels if config.regression else numbered(labels),
        positions=positions,
        units=np.arange(len(positions)) if train.groups is None else numbered(train.groups[positions]),
        errors=errors,
    )
