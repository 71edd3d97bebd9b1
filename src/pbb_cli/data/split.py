"""The random split into a prior set and a bound set (V1)."""

import hashlib
import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import Device, as_numpy, device_of, on_device
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.data.dataset import (
    Caveats,
    Dataset,
    Encoded,
    PriorRows,
    RawExamples,
    fingerprints_of_inputs,
    hash_arrays,
)
from pbb_cli.data.examples import BoundSet, Examples, PriorSet, rows_of_each
from pbb_cli.data.independence import rows_of
from pbb_cli.data.independence.rows import Rows
from pbb_cli.data.labels import classes_seen, encode, target_seen
from pbb_cli.data.schema import UNLISTED, DataSchema, NumericTarget, Period
from pbb_cli.errors import InputError, Notice, Setting, say
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.schema import DatasetConfig
from pbb_cli.sorting import stable_order

log = logging.getLogger(__name__)

_FEWEST_RESERVED = 20


class SetAsideError(InputError):
    """The data and the settings cannot keep the examples that tuning saw out of the bound set."""


@dataclass(frozen=True)
class Split:
    train: Examples  # the prior set followed by the bound set; the posterior may train on both
    prior_set: PriorSet
    bound_set: BoundSet
    test: Examples | None
    schema: DataSchema
    data_sha256: str
    train_sha256: str
    arrangement: str  # which rows went into which set, the classes and the columns
    sha256: str  # of the training data and its arrangement
    caveats: Caveats
    prints: NDArray[Any]  # a fingerprint of each row of `train`
    owners: NDArray[Any] | None  # fingerprints of the name of each row's group
    rows: Rows  # of `train`, for the checks of V13
    set_aside_hash: str
    class_names: tuple[str, ...] = ()  # as in `Dataset`
    period: Period | None = None
    tokens: NDArray[Any] | None = None  # the raw rows of `train`, if embeddings have replaced their tokens
    first: "Split | None" = None  # the split that it began as, if a method has grown the prior set
    test_owners: NDArray[Any] | None = None
    perturbed: tuple[NDArray[Any], NDArray[Any] | None] | None = None  # other inputs for `train` and `test`

    def hashed_with(self, data_sha256: str) -> "Split":
        return replace(self, sha256=hashlib.sha256(f"{data_sha256} {self.arrangement}".encode()).hexdigest())

    def embedded(self, embed: Callable[[NDArray[Any]], NDArray[Any]]) -> "Split":
        """Return the split with what `embed` makes of its raw rows. Its hashes stay those of the tokens."""
        test = None if self.test is None else embed(as_numpy(self.test.inputs))
        changed = self._with_inputs(embed(as_numpy(self.train.inputs)), test)
        return replace(changed, schema=self.schema.embedded, tokens=as_numpy(self.train.inputs))

    @property
    def raw_schema(self) -> DataSchema:
        """The schema of the rows as they were read, before any embeddings replaced their tokens."""
        return self.schema if self.tokens is None else replace(self.schema, input_shape=self.tokens.shape[1:])

    @property
    def as_certified(self) -> "Split":
        """The split with the inputs that a claim is about, which are the perturbed ones if there are any."""
        return self._with_inputs(*self.perturbed) if self.perturbed else self

    def _with_inputs(self, train: NDArray[Any], test: NDArray[Any] | None) -> "Split":
        device, cut = device_of(self.train.inputs), len(self.prior_set)
        inputs = on_device(train, device)
        return replace(
            self,
            train=replace(self.train, inputs=inputs),
            prior_set=replace(self.prior_set, inputs=inputs[:cut]),
            bound_set=replace(self.bound_set, inputs=inputs[cut:]),
            test=self.test and replace(self.test, inputs=on_device(test, device)),
        )

    def with_prior_set_of(self, units: int) -> "Split":
        """Return the split with its prior set grown along the shuffled order. The columns and classes stay."""
        first = self.first or self
        if units <= first.prior_set.n:
            return first
        units = min(units, first.train.n - MIN_EXAMPLES)
        return replace(
            first,
            prior_set=PriorSet(**vars(first.train.units(0, units))),
            bound_set=BoundSet(**vars(first.train.units(units))),
            sha256=hashlib.sha256(f"{first.sha256} {units}".encode()).hexdigest(),
            first=first,
        )


@dataclass(frozen=True)
class _Order:
    """Rows in a random order of their units."""

    rows: NDArray[Any]
    sizes: NDArray[Any] | None  # of each group

    @property
    def n(self) -> int:
        return len(self.rows if self.sizes is None else self.sizes)

    def rows_in(self, units: int) -> int:
        return units if self.sizes is None else int(self.sizes[:units].sum())

    def units(self) -> NDArray[Any]:
        return np.repeat(np.arange(self.n), 1 if self.sizes is None else self.sizes)


def _shuffle(examples: RawExamples, seed: int, purpose: str, limit: int | None) -> _Order:
    if examples.groups is None:
        return _Order(shuffled_rows(len(examples), seed, purpose)[:limit], None)
    _, group_of_row, sizes = np.unique(examples.groups, return_inverse=True, return_counts=True)
    order = shuffled_rows(len(sizes), seed, purpose)
    rows = stable_order(np.argsort(order)[group_of_row])
    return _Order(rows[: sizes[order[:limit]].sum()], sizes[order[:limit]])


def split_dataset(
    dataset: Dataset,
    config: DatasetConfig,
    *,
    prior_fraction: float | None,
    needs_sample: bool,
    like: DataSchema | None,
    device: Device,
    own: DataSchema | None = None,
    fraction_key: str = "prior.fraction",
) -> Split:
    """Return the units in the random order of `dataset.split_seed`, cut into a prior set and a bound set.

    `prior_fraction` is None when the prior is not learnt. `needs_sample` says that it measures some data.
    `like` is an earlier run's schema, which settles the classes and the encoding without any examples.
    `own` is this run's stored schema, which settles its columns and its target's scale, and leaves the split as it was.
    `fraction_key` is the setting that `prior_fraction` came from, for advice.
    """
    lacks_groups = any(part and part.groups is None for part in (dataset.train, dataset.test))
    if config.group is not None and lacks_groups:
        raise InputError(
            say("{dataset.group} needs that column in a table or a list of images, and in any test file too.")
        )
    order = _shuffle(dataset.train, config.split_seed, "split", config.limit)
    noun = "examples" if order.sizes is None else "groups"
    if config.limit is not None and config.limit > order.n:
        limit = Setting("dataset.limit", config.limit)
        raise InputError(say("{} exceeds the {:,} training {}. Lower it.", limit, order.n, noun))
    # The classes, the columns or the scaling may have to be read off some examples, which cannot count in n (V2).
    reserves = needs_sample or dataset.classes is None or config.mean is None or dataset.originals is not None
    reserve = config.reserve if reserves and not like else None
    n_prior = _prior_set_size(order.n, noun, prior_fraction, reserve, fraction_key)
    if n_prior < config.set_aside:
        _check_room_to_set_aside(config.set_aside, order.n, noun, prior_fraction, fraction_key)
        n_prior = config.set_aside
    cut = order.rows_in(n_prior)
    raw, raw_test, test_order = dataset.train.take(order.rows), None, None
    if dataset.test is not None and len(dataset.test) and config.test_limit != 0:
        test_order = _shuffle(dataset.test, config.split_seed, "test", config.test_limit)
        raw_test = dataset.test.take(test_order.rows)
    set_aside_hash = _hash_set_aside(dataset, order, config)
    classes, target = _task(dataset, config, raw.labels[:cut], like or (own if config.regression else None))
    labels = raw.labels if target else encode(raw.labels, classes)
    unlisted = [] if target else _warn_of_unlisted(labels, raw)
    test_inputs = None if raw_test is None else raw_test.inputs
    encoded = Encoded(raw.inputs, test_inputs)
    if dataset.originals:
        prior = PriorRows(raw.inputs[:cut], order.units()[:cut], order.n)
        encoded = dataset.originals.encode(raw.inputs, test_inputs, prior, like or own)

    train, test = _examples(encoded.train, labels, order, device), None
    if raw_test and test_order and encoded.test is not None:
        test_labels = raw_test.labels if target else encode(raw_test.labels, classes)
        test = _examples(encoded.test, test_labels, test_order, device)
    prints = fingerprints_of_inputs(encoded.train) if raw.prints is None else raw.prints
    caveats = dataset.caveats.leaving_out(limit=len(dataset.train) - len(order.rows)).warning_of(*unlisted)
    arrangement = f"{hash_arrays(order.rows[:cut], order.rows[cut:])} {classes}"
    if dataset.originals:
        arrangement += f" {encoded.train.shape[1:]}"
    if like and (like.table, like.unit) != (encoded.table, dataset.unit):
        raise InputError(
            "The earlier run had another kind of data.", say("Give {prior.path} a run on this kind.")
        )
    if encoded.table:
        arrangement += f" {hash_arrays(encoded.train)}"  # a column read in another way makes other examples
        arrangement += f" {encoded.table.encoder.sha256}" if encoded.table.encoder else ""
    origins = None
    if raw.origins is not None:
        is_first_of_task = np.diff(order.units(), prepend=-1) > 0
        origins = raw.origins[is_first_of_task][n_prior:]
    subgroups = {} if raw.subgroups is None else rows_of_each(raw.subgroups[cut:], device)
    split = Split(
        train=train,
        prior_set=PriorSet(**vars(train.units(0, n_prior))),
        bound_set=BoundSet(**vars(train.units(n_prior)), origins=origins, subgroups=subgroups),
        test=test,
        schema=DataSchema(tuple(encoded.train.shape[1:]), classes, dataset.unit, encoded.table, target),
        data_sha256=dataset.sha256(),
        train_sha256=dataset.train_sha256(),
        arrangement=arrangement,
        sha256="",
        caveats=caveats,
        prints=prints,
        owners=raw.owners,
        test_owners=None if raw_test is None else raw_test.owners,
        rows=rows_of(dataset, encoded, order.rows, config, prints),
        set_aside_hash=set_aside_hash,
        class_names=dataset.class_names,
    )
    return split.hashed_with(split.train_sha256)


def _task(
    dataset: Dataset, config: DatasetConfig, prior_labels: NDArray[Any], like: DataSchema | None
) -> tuple[tuple[str, ...], NumericTarget | None]:
    """Return the classes, or else the scale of a numeric target."""
    if like and bool(like.target) != config.regression:
        raise InputError(
            "The earlier run had another kind of target.", say("Set {dataset.regression} as it had it.")
        )
    if config.regression:
        known = dataset.target or (like.target if like else None)
        return (), known or target_seen(prior_labels)
    return dataset.classes or (like.classes if like else None) or classes_seen(prior_labels), None


def _examples(inputs: NDArray[Any], labels: NDArray[Any], order: _Order, device: Device) -> Examples:
    values = np.ascontiguousarray(inputs)
    if device is None:
        return Examples(values, labels, order.sizes)
    import torch  # only a run with a network has a device

    # torch warns that a mapped file is read-only, but inputs are never written.
    with warnings.catch_warnings(action="ignore"):
        tensor = torch.from_numpy(values)
    # Large inputs stay where they are, and go to a GPU one batch at a time.
    fits = device.type != "cuda" or inputs.nbytes < torch.cuda.mem_get_info(device)[0] / 4
    groups = None if order.sizes is None else on_device(order.sizes, device)
    return Examples(tensor.to(device) if fits else tensor, on_device(labels, device), groups)


def _warn_of_unlisted(labels: NDArray[Any], raw: RawExamples) -> list[Notice]:
    unlisted = raw.labels[labels == UNLISTED]
    if len(unlisted) == len(labels):
        raise InputError(
            say("No example has a label in {dataset.classes}."),
            say("List the data's labels, such as {}, in {dataset.classes}.", raw.labels[0]),
        )
    if not len(unlisted):
        return []
    log.info("The label %s is not among the classes", unlisted[0])  # the warning travels with an export (V14)
    text = (
        f"{len(unlisted):,} of {len(labels):,} examples have a label outside the classes. They are always wrong, and "
        "have no certificate of their own."
    )
    return [Notice("unlisted_labels", text, say("To predict them, list {dataset.classes}."))]


def _prior_set_size(count: int, noun: str, fraction: float | None, reserve: float | None, key: str) -> int:
    if fraction is not None:
        size = round(fraction * count)
    elif reserve:
        size = max(round(reserve * count), min(_FEWEST_RESERVED, count // 2))
    else:
        size = 0
    if count - size < MIN_EXAMPLES:
        raise InputError(
            f"Too few {noun}: {count} leave {count - size} for the bound set, which needs {MIN_EXAMPLES}.",
            "Use more data." if fraction is None else say("Use more data, or a lower {}.", Setting(key)),
        )
    if fraction is not None and size < 2:
        raise InputError(
            say("{} leaves {} {} to learn from.", Setting(key, fraction), size, noun),
            say("Raise it, or use {prior=random}.") if key == "prior.fraction" else "Raise it.",
        )
    return size


def _hash_set_aside(dataset: Dataset, order: _Order, config: DatasetConfig) -> str:
    """Return a hash of where the examples that are set aside stand, and of what they hold.

    It starts with a letter, so that Hydra never takes it for a number.
    """
    rows = order.rows[: order.rows_in(config.set_aside)]
    examples, content = dataset.train.take(rows), ""
    if len(rows):
        content = (dataset.originals.rows_sha256 if dataset.originals else hash_arrays)(examples.inputs)
    identity = f"{rows.tolist()} {examples.labels.tolist()} {content}"
    name = f"h{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
    if config.set_aside_hash not in (None, name):
        raise SetAsideError(
            say("The examples of {dataset.set_aside} are not those that tuning saw."),
            say("Use the search's data, task, {dataset.split_seed} and {dataset.set_aside}, or tune again."),
        )
    return name


def _check_room_to_set_aside(units: int, count: int, noun: str, fraction: float | None, key: str) -> None:
    """Refuse to set these units aside if too few would be left, or if a learnt prior's share would have to grow."""
    aside = say("the {:,} {} of {dataset.set_aside}", units, noun)
    if count - units < MIN_EXAMPLES:
        raise SetAsideError(
            say("Setting apart {} leaves too few of the {:,} for the bound set.", aside, count),
            f"It needs {MIN_EXAMPLES}, so use all the data that the settings were tuned with.",
        )
    if fraction is not None:
        raise SetAsideError(
            say("{} would put some of {} into the bound set.", Setting(key, fraction), aside),
            f"Raise it to {math.ceil(1000 * units / count) / 1000}, or tune again with this share.",
        )
