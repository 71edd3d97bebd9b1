"""The pipeline's first steps: from a run's settings to its split data, and checks that the data is the run's own."""

import functools
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from pbb_cli import components
from pbb_cli.arrays import Device, as_numpy
from pbb_cli.data.dataset import count_reused, fingerprints_of_inputs
from pbb_cli.data.encoder import same_encoder
from pbb_cli.data.examples import Examples
from pbb_cli.data.independence import all_rows, ask_about, with_units
from pbb_cli.data.independence.rows import units_per_key
from pbb_cli.data.independence.series import find_period
from pbb_cli.data.labels import define_task
from pbb_cli.data.perturbation import with_perturbed_copy
from pbb_cli.data.schema import GRADES
from pbb_cli.data.split import Split, split_dataset
from pbb_cli.data.table.columns import MAX_CATEGORIES
from pbb_cli.data.task_families import as_tasks
from pbb_cli.embedding import cached_embedder
from pbb_cli.errors import InputError, SignError, needing_memory
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.methods import AutoConfig, TaskMethodConfig
from pbb_cli.settings.schema import CertifiedConfig, Config, DatasetConfig, FixedModelConfig
from pbb_cli.store import migrate
from pbb_cli.store.lineage import earlier_run
from pbb_cli.store.result import DataSummary
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.tuning_folder import TuningFolder
from pbb_cli.store.weights_file import WeightsHeader, read_header

log = logging.getLogger(__name__)

_TEST_ROWS = 5000
_MOST_UNKNOWN, _FEWEST_TO_START_LARGER = 0.25, 100  # a share of a column's cells, and a number of units


def load_split(
    config: Config,
    device: Device,
    progress: Progress,
    folder: RunFolder | None = None,
    *,
    asks: bool = True,
) -> Split:
    """Return the run's data, unless it shows a sign that the settings do not answer (V13).

    `folder` may hold what the run has done so far. Only a caller that has asked about the same data already may turn
    `asks` off.
    """
    header = read_header(folder.weights) if folder and folder.weights.exists() else None
    inherited = None
    if config.prior.IS_INHERITED:  # once trained, a run no longer needs the earlier one
        inherited = (header or read_header(earlier_run(config.prior).weights)).form
    settings, is_fixed = config.dataset, isinstance(config.method, FixedModelConfig)
    if header and (encoder := header.form.encoder) and config.encoder:
        settings = config.with_encoder(same_encoder(config.encoder, encoder)).dataset
    if config.needs_torch and (config.has_adapters or config.architecture.is_supplied):
        from pbb_cli.networks.build import require_known  # which imports torch

        require_known(config)
    data = settings.path or f"dataset={settings.name}"
    with needing_memory(f"preparing {data}", "Fewer or smaller examples need less."):
        load = functools.partial(components.load("dataset", settings.name).load, progress=progress)
        dataset = with_units(define_task(migrate.dataset(load, settings, folder), settings), settings)
        own = migrate.form_to_reuse(header) if header else None
        split_at = functools.partial(
            split_dataset,
            as_tasks(dataset, settings),
            settings,
            needs_sample=config.architecture.whiten and not ignored_by(config, "architecture.whiten"),
            like=inherited,
            own=own,
            device=None if settings.HOLDS_PREDICTIONS else device,  # an assessment counts with NumPy
            fraction_key="method.fraction" if is_fixed else "prior.fraction",
        )
        split = split_at(prior_fraction=config.method.prior_fraction(config))
        may_start_larger = isinstance(config.method, AutoConfig) and not (config.method.fraction or own)
        if may_start_larger and (column := _column_of_rare_categories(split)):
            log.info(
                "Many categories of %s are too rare to keep, so the prior set starts twice as large", column
            )
            split = split_at(prior_fraction=2 * AutoConfig.FIRST_FRACTION)
        if settings.family and is_own_data(settings):  # the tasks of a family hide what their examples were
            split = replace(split, rows=all_rows(dataset, settings))
        has_begun = bool(folder and folder.has_begun)
        if folder and has_begun:
            # It has a hash of its cells, which shows whether they were read as before.
            split = migrate.with_stored_hash(split, folder, header.split_sha256 if header else None)
        elif asks and split.caveats.unread:
            raise SignError(f"Cannot use {settings.path}:", *split.caveats.unread)
        elif asks and any(each.id == "shares" for each in split.caveats.warnings):
            _require_shares(config)
        if asks and isinstance(config.method, CertifiedConfig) and is_own_data(settings):
            split = _with_answers(split, config, has_begun=has_begun)
        if folder and not header and (search := TuningFolder(folder.path)).exists:
            search.read().require_own_data(split.train_sha256)
        if folder and has_begun and not header:
            migrate.set_aside_older_checkpoints(folder, split)
        if split.schema.encoder and not config.has_adapters:
            split = split.embedded(cached_embedder(vars(settings)["encoder"], split.schema, device, progress))
        split = with_perturbed_copy(split, config.certify)
    return split.with_prior_set_of(header.prior_units) if header and is_fixed else split


def _column_of_rare_categories(split: Split) -> str | None:
    """Return a column in which the prior set itself has many unknown categories, of which more rows would keep more.

    A category needs ten units of the first prior set (V14). Only that set is looked at, so the choice is free (V2).
    """
    if not split.schema.table or split.train.n < _FEWEST_TO_START_LARGER:
        return None
    for column, codes in zip(split.schema.table.features, as_numpy(split.prior_set.inputs).T, strict=False):
        has_room = column.kind == "category" and len(column.categories) < MAX_CATEGORIES
        if has_room and (codes < 0).mean() > _MOST_UNKNOWN:
            return column.name
    return None


def _require_shares(config: Config) -> None:
    """Refuse an error of 1 or more for a target in per cent. It may be meant in points, but is read as a share."""
    certify = config.certify
    required = (each.value for each in certify.requirements if not each.metric.is_share)
    if (largest := max(certify.cap or 0, certify.tolerance or 0, *required)) >= 1:
        raise SignError(
            f"The target is in per cent, which is read as shares, so an error of {largest:g} would be "
            f"{100 * largest:g} percentage points. Give the cap, the tolerance and any requirement as shares below 1, "
            "or remove the per cent signs from the file."
        )


def is_own_data(dataset: DatasetConfig) -> bool:
    return "merge_copies" in dataset.applying  # built-in data needs no answer to a sign


def _with_answers(split: Split, config: Config, *, has_begun: bool) -> Split:
    """Return the split with the assumptions that answer its signs."""
    dataset = config.dataset
    are_tasks = isinstance(config.method, TaskMethodConfig) and dataset.group is not None
    assumptions = ask_about(
        split.rows, dataset, are_tasks=are_tasks, has_begun=has_begun, is_log=split.schema.classes == GRADES
    )
    if split.test is not None:
        prints = fingerprints_of_inputs(as_numpy(split.test.inputs[:_TEST_ROWS]))
        is_same_file = dataset.path and dataset.test_path and Path(dataset.path).samefile(dataset.test_path)
        reused = count_reused(prints, split.prints, by_chance=share_repeated(split))
        if is_same_file or reused or _has_the_same_rows(split.test, split):
            raise SignError(
                f"{reused or len(prints):,} of {len(prints):,} test examples that were compared are training examples "
                "too, so their error would flatter the model. Use other test data, or set dataset.test_limit=0."
            )
    caveats = replace(split.caveats, assumptions=(*split.caveats.assumptions, *assumptions))
    return replace(
        split, caveats=caveats, period=find_period(split.rows, or_by_name=dataset.HOLDS_PREDICTIONS)
    )


def _has_the_same_rows(test: Examples, split: Split) -> bool:
    if len(test) != len(split.train):
        return False
    return np.array_equal(np.sort(fingerprints_of_inputs(as_numpy(test.inputs))), np.sort(split.prints))


def share_repeated(split: Split) -> float:
    """Return the share of the training rows whose inputs another unit has too."""
    keys = np.unique(split.prints, return_inverse=True)[1]
    return float((units_per_key(keys, as_numpy(split.train.unit_of_each_row()))[keys] > 1).mean())


def require_own_split(header: WeightsHeader, split: Split) -> None:
    if (header.split_sha256, header.form) != (split.sha256, split.schema):
        raise InputError(
            "The stored weights were trained on other data, or on another split of it, so their prior may "
            "have seen this bound set. Use the original data, or train again."
        )


def summarise_data(config: Config, split: Split) -> DataSummary:
    counts: list[float] = []
    if split.schema.classes and not config.tunes_prior:  # such a run must show nothing of the bound set
        counts = split.bound_set.class_totals(len(split.schema.classes)).tolist()
    return DataSummary(
        name=config.dataset.name,
        sha256=split.data_sha256,
        split_sha256=split.sha256,
        classes=split.schema.classes,
        n_train=split.train.n,
        n_prior=split.prior_set.n,
        n_bound=split.bound_set.n,
        n_test=0 if split.test is None else split.test.n,
        class_counts=tuple(int(count) if count.is_integer() else round(count, 6) for count in counts),
        rows=None if split.train.groups is None else len(split.train),
        form=split.schema,
        train_sha256=split.train_sha256,
        left_out=split.caveats.left_out,
        repeated=round(share_repeated(split), 4),
        period=split.period,
        class_names=split.class_names,
    )
