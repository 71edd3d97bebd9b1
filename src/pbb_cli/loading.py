"""The pipeline's first steps: from a run's settings to its split data, and checks that the data is the run's own."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from pbb_cli import components
from pbb_cli.data.labels import define_task
from pbb_cli.data.split import Split, split_dataset
from pbb_cli.data.task_families import as_tasks
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.schema import Config, DatasetConfig
from pbb_cli.store.checkpoints import checkpoints_of
from pbb_cli.store.lineage import add_fingerprints, earlier_run, read_fingerprints
from pbb_cli.store.result import DataSummary
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.tuning_folder import TuningFolder
from pbb_cli.store.weights_file import WeightsHeader, read_weights_file


def load_split(
    config: Config,
    device: torch.device,
    progress: Progress,
    folder: RunFolder | None = None,
    *,
    data_sha256: str | None = None,
) -> Split:
    """`folder` may hold what the run has done so far. `split_dataset` explains `data_sha256`."""
    inherited = None
    if config.prior.IS_INHERITED:  # once trained, a run no longer needs the earlier one
        source = folder if folder and folder.weights.exists() else earlier_run(config.prior)
        inherited = read_weights_file(source.weights).header.form

    # Format 1 set examples aside for whitening even where nothing was whitened.
    whitens = config.dataset.reads_as_format1 or not ignored_by(config, "architecture.whiten")

    def read(settings: DatasetConfig) -> Split:
        dataset = components.load("dataset", settings.name).load(settings, progress)
        return split_dataset(
            as_tasks(define_task(dataset, settings), settings),
            settings,
            prior_fraction=config.method.prior_fraction(config),
            counts_rows=config.method.LEARNS_FROM_TASKS,
            needs_sample=config.architecture.whiten and whitens,
            like=inherited,
            device=device,
            data_sha256=data_sha256,
            fraction_key="method.fraction" if config.method.IS_FIXED else "prior.fraction",
        )

    if folder and config.dataset.reading == "format1":
        return _read_as_format1_did(read, config.dataset, folder)
    split = read(config.dataset)
    if folder and not folder.weights.exists() and (search := TuningFolder(folder.path)).exists:
        search.read().require_own_data(split.train_sha256)
    if folder and config.method.IS_FIXED and folder.weights.exists():
        return split.with_prior_set_of(read_weights_file(folder.weights).header.prior_units)
    return split


def _read_as_format1_did(
    read: Callable[[DatasetConfig], Split], settings: DatasetConfig, folder: RunFolder
) -> Split:
    from pbb_cli.data.format1 import other_readings  # which loads the whole table reader

    with suppress(InputError):
        if _was_trained_on(split := read(settings), folder):
            return split
    logging.disable()  # each try would say again what it read
    try:
        for other in other_readings(settings):
            with suppress(InputError):
                if _was_trained_on(split := read(other), folder):
                    return split
        return read(settings)
    finally:
        logging.disable(logging.NOTSET)


def _was_trained_on(split: Split, folder: RunFolder) -> bool:
    if folder.weights.exists():
        return _is_own_split(read_weights_file(folder.weights).header, split)
    return checkpoints_of(folder, split.sha256).are_own()


def _is_own_split(header: WeightsHeader, split: Split) -> bool:
    return (header.split_sha256, header.form) == (split.sha256, split.schema)


def require_own_split(header: WeightsHeader, split: Split) -> None:
    if not _is_own_split(header, split):
        raise InputError(
            "The stored weights were trained on other data, or on another split of it, so their prior may "
            "have seen this bound set. Use the original data, or train again."
        )


def refuse_overlap(config: Config, split: Split, folder: RunFolder) -> None:
    """An inherited prior must not have seen the bound set (V2). What it has seen is handed on to this run."""
    parent, coincidences = earlier_run(config.prior), config.prior.coincidences
    seen = read_fingerprints(parent, parent.read_result().fingerprints_sha256)
    bound_rows = slice(len(split.prior_set), None)
    if split.owners is not None and not coincidences and np.isin(split.owners[bound_rows], seen).any():
        raise InputError(
            f"The bound set has groups of the same names as {parent.path} or its ancestors, so its prior has "
            "seen them. Use other groups. If only their names are alike, set prior.coincidences=names."
        )
    if coincidences is not True and (shared := np.isin(split.prints[bound_rows], seen).sum()):
        raise InputError(
            f"{shared:,} examples of the bound set were used by {parent.path} or its ancestors, so its prior "
            "has seen them. Use other examples. If they are only equal by chance, set prior.coincidences=true."
        )
    add_fingerprints(folder, seen)


def summarise_data(config: Config, split: Split) -> DataSummary:
    counts = []
    if split.schema.classes and not config.tunes_prior:  # such a run must show nothing of the bound set
        counts = split.bound_set.class_totals(len(split.schema.classes)).double().tolist()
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
    )
