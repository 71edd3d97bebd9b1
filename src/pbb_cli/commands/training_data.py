"""Reads a finished run's training data again, and checks that it is the same. Most need no test file for that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from pbb_cli.commands.stored import StoredRun
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, Notice, RunError
from pbb_cli.loading import load_split, summarise_data
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import TEST_INPUTS, Config
from pbb_cli.settings.validate import without_test
from pbb_cli.store import migrate
from pbb_cli.store.result import DataSummary, Result

_ALTERED = "The data does not have its recorded hash: it was altered, or it is another file."
# The other reasons to leave a row out concern a file's layout, which a copy in another format need not share.
_REASONS_IN_ANY_COPY = ("unlabelled", "other_class", "no_task", "limit")


@dataclass(frozen=True)
class TrainingData:
    config: Config  # with which it was read
    split: Split
    changes: list[str]  # how it differs from what the run recorded
    open_questions: list[str]
    unstated: list[str]  # what the data gives, and the result has no value for


def reread(run: StoredRun, device: torch.device, progress: Progress) -> TrainingData:
    stored, certify, dataset = run.result, run.config.certify, run.config.dataset
    needs_test = certify.by_disagreement and certify.unlabelled == TEST_INPUTS
    config = run.config if needs_test else without_test(run.config)
    try:
        split = load_split(config, device, progress, run.folder)
    except InputError as error:
        reasons = migrate.why_the_same_file_may_differ(stored, examples=0)
        if type(error) is InputError and reasons and Path(dataset.path or "").is_file():
            raise RunError(error.cause, *reasons) from None
        raise
    is_same, doubts = split.train_sha256 == stored.data.train_sha256, list[str]()
    if stored.data.train_sha256 is None:
        with_test = replace(config, dataset=replace(dataset, test_limit=0))
        is_same, doubts = migrate.compare_with_the_only_hash(
            run.folder, split, lambda: load_split(with_test, device, progress, run.folder).data_sha256
        )
    found = summarise_data(run.config, split)
    unstated = ["period"] if found.period and not stored.data.period else []
    if not stored.data.left_out and found.left_out.keys() & _REASONS_IN_ANY_COPY:
        unstated.append("left_out")
    changes = list(_changes(run, found)) if is_same else [_ALTERED]
    if changes:
        changes[0] = " ".join([changes[0], *migrate.why_the_same_file_may_differ(stored, split.train.n)])
    split, new = _without_new_notices(split, stored)
    doubts += [f"Of this copy of the data: {each}" for each in new]
    return TrainingData(config, split, changes, doubts, unstated)


def _without_new_notices(split: Split, result: Result) -> tuple[Split, list[Notice]]:
    """Take out the notices on this copy's layout that the result lacks. The hash covers the cells, not their layout."""
    caveats = split.caveats
    stated = {*result.assumptions, *result.warnings, *result.assumption_ids, *result.warning_ids}
    new = [each for each in caveats.of_layout if not {each.id, str(each)} & stated]
    assumptions = tuple(each for each in caveats.assumptions if each not in new)
    warnings = tuple(each for each in caveats.warnings if each not in new)
    return replace(split, caveats=replace(caveats, assumptions=assumptions, warnings=warnings)), new


def _changes(run: StoredRun, found: DataSummary) -> Iterator[str]:
    stored = run.result.data
    sizes = ("n_train", "n_prior", "n_bound", "class_counts", "rows")
    for name in ("split_sha256", "classes", "class_names", *sizes, "form"):
        if getattr(stored, name) != getattr(found, name):
            yield f"The result's data.{name} is not what the data and the settings give."
    if stored.left_out and any(
        stored.left_out.get(key) != found.left_out.get(key) for key in _REASONS_IN_ANY_COPY
    ):
        yield "The result's data.left_out is not what the data and the settings give."
    if stored.period and stored.period != found.period:
        yield "The result's data.period is not what the data gives."
    if run.result.method != run.config.method.name or stored.name != found.name:
        yield "The result names another method or data set than its settings do."
