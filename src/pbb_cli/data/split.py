"""The random split into a prior set and a bound set (V1)."""

import hashlib
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.config.schema import DatasetConfig
from pbb_cli.data.dataset import Dataset, RawExamples, hash_arrays
from pbb_cli.data.examples import UNLISTED, BoundSet, Examples, PriorSet
from pbb_cli.data.labels import classes_seen, encode
from pbb_cli.errors import InputError
from pbb_cli.randomness import seed_sequence

log = logging.getLogger(__name__)

_FEWEST_RESERVED = 20


@dataclass(frozen=True)
class Split:
    train: Examples  # the prior set followed by the bound set; the posterior may train on both
    prior_set: PriorSet
    bound_set: BoundSet
    test: Examples | None
    classes: tuple[str, ...]
    unit: float
    data_sha256: str
    sha256: str  # names the data, which rows went into which set, and the classes


def shuffled_rows(count: int, seed: int, purpose: str) -> NDArray[Any]:
    """A random order that never sees the data. It sorts raw bits, which no NumPy release may change."""
    return np.argsort(np.random.PCG64(seed_sequence(seed, purpose)).random_raw(count), kind="stable")


def split_dataset(
    dataset: Dataset, config: DatasetConfig, *, prior_fraction: float | None, device: torch.device
) -> Split:
    """`prior_fraction` is None when the prior is not learnt from data."""
    available = len(dataset.train)
    if config.limit is not None and config.limit > available:
        raise InputError(
            f"dataset.limit={config.limit} exceeds the {available:,} training examples. Lower it."
        )
    rows = shuffled_rows(available, config.split_seed, "split")[: config.limit]
    n_prior = _prior_set_size(len(rows), dataset, config, prior_fraction)
    shuffled = dataset.train.take(rows)
    classes = dataset.classes or classes_seen(shuffled.labels[:n_prior])

    def on_device(raw: RawExamples) -> Examples:
        inputs, labels = np.ascontiguousarray(raw.inputs), encode(raw.labels, classes)
        return Examples(torch.from_numpy(inputs).to(device), torch.from_numpy(labels).to(device))

    train, test = on_device(shuffled), None
    if unlisted := int((train.labels == UNLISTED).sum()):
        if unlisted == len(train):
            raise InputError(
                f"No example has a label in dataset.classes. List the data's labels, such as {shuffled.labels[0]}."
            )
        log.warning(
            "%d of %d examples have a label outside the classes, and count as errors", unlisted, len(train)
        )
    if dataset.test is not None and len(dataset.test) and config.test_limit != 0:
        test_rows = shuffled_rows(len(dataset.test), config.split_seed, "test")[: config.test_limit]
        test = on_device(dataset.test.take(test_rows))
    data_sha256 = dataset.sha256()
    identity = f"{data_sha256} {hash_arrays(rows[:n_prior], rows[n_prior:])} {classes}"
    return Split(
        train=train,
        prior_set=PriorSet(train.inputs[:n_prior], train.labels[:n_prior]),
        bound_set=BoundSet(train.inputs[n_prior:], train.labels[n_prior:]),
        test=test,
        classes=classes,
        unit=dataset.unit,
        data_sha256=data_sha256,
        sha256=hashlib.sha256(identity.encode()).hexdigest(),
    )


def _prior_set_size(count: int, dataset: Dataset, config: DatasetConfig, fraction: float | None) -> int:
    if fraction is not None:
        size = round(fraction * count)
    elif dataset.classes is None or config.mean is None:
        # The classes or the scaling must be read off some examples, and those cannot count in n (V2).
        size = max(round(config.reserve * count), min(_FEWEST_RESERVED, count // 2))
    else:
        size = 0
    if count - size < MIN_EXAMPLES:
        raise InputError(
            f"Too few examples: {count} leave {count - size} for the bound set, which needs {MIN_EXAMPLES}. "
            "Use more data, or a lower prior.fraction."
        )
    if fraction is not None and size < 2:
        raise InputError(
            f"prior.fraction={fraction} leaves {size} examples to learn the prior from. "
            "Raise it, or use prior=random."
        )
    return size
