"""Reads a finished run's training data again, and checks that it is the same. No test file is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from pbb_cli.commands.stored import StoredRun
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.loading import load_split, summarise_data
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import Config
from pbb_cli.store.lineage import read_fingerprints

_ALTERED = "The data does not have its recorded hash: it was altered, or it is another file."
# The other reasons to leave a row out concern a file's layout, which a copy in another format need not share.
_REASONS_IN_ANY_COPY = ("unlabelled", "other_class", "no_task", "limit")


@dataclass(frozen=True)
class TrainingData:
    config: Config  # that reads it
    split: Split
    changes: list[str]
    open_questions: list[str]


def reread(run: StoredRun, device: torch.device, progress: Progress) -> TrainingData:
    stored, dataset = run.result.data, replace(run.config.dataset, test_limit=0)
    config = replace(run.config, dataset=replace(dataset, test_path=None))
    if not run.needs_its_test_file():
        split = load_split(config, device, progress, run.folder)
        return _without_new_doubts(TrainingData(config, split, list(_changes(run, split)), []), run)

    try:
        split = load_split(replace(config, dataset=dataset), device, progress, run.folder)
        if split.data_sha256 == stored.sha256:
            return TrainingData(config, split, list(_changes(run, split)), [])
    except InputError:  # if the training file is at fault, it is again below
        pass
    if not run.folder.fingerprints.exists():  # an export holds none (V14)
        raise InputError(
            "This run has one hash for its training and its test file together. Set dataset.test_path too."
        )
    split = load_split(config, device, progress, run.folder, data_sha256=stored.sha256)
    seen = read_fingerprints(run.folder, run.result.fingerprints_sha256)
    changes = list(_changes(run, split)) if np.isin(split.prints, seen).all() else [_ALTERED]
    doubt = (
        "The labels are, row for row, those that the run was trained on. Its inputs and its class counts are. This "
        "run has one hash for its training and its test file together, and that test file is not at hand."
    )
    return TrainingData(config, split, changes, [doubt])


def _without_new_doubts(data: TrainingData, run: StoredRun) -> TrainingData:
    """The hash is of the cells, so a copy may be laid out in a way of which the run could not have warned."""
    stated = {*run.result.assumptions, *run.result.warnings}
    caveats = data.split.caveats
    new = [text for text in caveats.of_layout if text not in stated]
    assumptions = tuple(text for text in caveats.assumptions if text not in new)
    warnings = tuple(text for text in caveats.warnings if text not in new)
    split = replace(data.split, caveats=replace(caveats, assumptions=assumptions, warnings=warnings))
    return replace(data, split=split, open_questions=[f"Of this copy of the data: {text}" for text in new])


def _changes(run: StoredRun, split: Split) -> Iterator[str]:
    stored, found = run.result.data, summarise_data(run.config, split)
    hashed = "sha256" if run.config.dataset.reads_as_format1 else "train_sha256"
    if getattr(stored, hashed) != getattr(found, hashed):
        yield _ALTERED
        return
    for name in ("split_sha256", "classes", "n_train", "n_prior", "n_bound", "class_counts", "rows", "form"):
        if getattr(stored, name) != getattr(found, name):
            yield f"The result's data.{name} is not what the data and the settings give."
    if not run.is_format1 and any(
        stored.left_out.get(key) != found.left_out.get(key) for key in _REASONS_IN_ANY_COPY
    ):
        yield "The result's data.left_out is not what the data and the settings give."
    if stored.period != found.period and (stored.period or not run.config.dataset.reads_before_format3):
        yield "The result's data.period is not what the data gives."
    if run.result.method != run.config.method.name or stored.name != found.name:
        yield "The result names another method or data set than its settings do."
