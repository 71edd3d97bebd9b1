"""Bets against a certificate on newly labelled data. `bounds/stream.py` says why it may be looked at every day."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli import components
from pbb_cli.arrays import as_numpy, as_type, library_of
from pbb_cli.bounds.stream import evidence_in_any_order, evidence_in_order
from pbb_cli.certify.answers import decider
from pbb_cli.certify.measure import plain_arithmetic
from pbb_cli.certify.metrics import MetricLoss
from pbb_cli.commands.deployed import Deployed, deploy_export, deploy_run, open_fitted
from pbb_cli.commands.stored import StoredExport, StoredRun
from pbb_cli.config.amend import amend
from pbb_cli.data.dataset import Dataset, Variable, count_reused, fingerprints_of_inputs
from pbb_cli.data.examples import BoundSet, rows_of_each
from pbb_cli.data.images.folders import find_test_set
from pbb_cli.data.independence import with_units
from pbb_cli.data.inputs import input_settings, taking_only
from pbb_cli.data.labels import define_task, encode, numbered_by
from pbb_cli.data.order import has_errors_apart, is_sorted, sorting_column
from pbb_cli.data.schema import GRADES, UNLISTED, DataSchema
from pbb_cli.data.sources import predictions
from pbb_cli.data.sources.table import table_dataset
from pbb_cli.data.table.labelled import read_training_table
from pbb_cli.data.table.meaning import positions_in
from pbb_cli.data.table.targets import spelt_as
from pbb_cli.errors import InputError, Notice, RunError, SignError, blaming, say
from pbb_cli.fitting import device_for
from pbb_cli.methods.assess import decisions_from_column
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import CHECK_KEYS, PredictConfig
from pbb_cli.settings.keys import settings_class
from pbb_cli.settings.schema import DatasetConfig
from pbb_cli.settings.validate import parse
from pbb_cli.statement import Limit, Statement
from pbb_cli.store.lineage import read_fingerprints

_ROWS_PER_DRAW = 256
_VALUES_PER_BATCH = 1 << 20  # of a fixed model
_ASSUMPTIONS = (
    "The new examples are independent draws, and which of them got a label does not depend on the model's errors.",
    "The rows are in the order of their arrival, or in a random one. Between checks the file only grows: new rows, or "
    "whole new groups, are added at its end.",
)
_SORTED = (
    "The rows are sorted by {}, so they are judged as a whole, and a recent change may go unnoticed. To look for one, "
    "keep them in the order of their arrival."
)
_PERTURBED = "The new inputs have already been perturbed at random, by {}. The check adds nothing to them."


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """The consecutive cases that speak most against a limit. They are counted from 1, among those that it is about."""

    first: int
    last: int
    measured: float


@dataclass(frozen=True, kw_only=True)
class Finding:
    limit: Limit
    n: int = 0
    measured: float | None = None
    log_wealth: float = 0.0
    stretch: Stretch | None = None  # if the limit is contradicted
    is_sorted: bool = False  # whether its cases were plainly not in the order of their arrival

    @property
    def is_contradicted(self) -> bool:
        return self.stretch is not None


@dataclass(frozen=True, kw_only=True)
class Check:
    """What `check` found. `passed` says whether the certificate stands, and `findings` has an entry for each limit."""

    certified: Statement
    confidence: float  # that no check of this file ever fails, if the certificate is true
    findings: list[Finding]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not any(each.is_contradicted for each in self.findings)


@dataclass(frozen=True)
class _Labelled:
    """Newly labelled examples, read with the columns and classes that a run stored."""

    inputs: NDArray[Any]  # in the file's order
    order: NDArray[Any]  # of the rows, which brings each group together
    judged: BoundSet  # the labels, groups and subgroups in that order. Its inputs are left for the decisions.
    schema: DataSchema  # a table of predictions may bring new classes
    warnings: tuple[Notice, ...]
    sha256: str  # as a run's `train_sha256` is taken
    prints: NDArray[Any]
    sorted_by: str | None  # a column other than the labels, which has nothing to do with time


def check(
    stored: StoredRun | StoredExport,
    path: Path,
    overrides: Sequence[str],
    progress: Progress,
    *,
    takes: Collection[str] = CHECK_KEYS,
) -> Check:
    """Return what the file shows, with the certificate's δ shared equally among its limits.

    Errors and warnings advise only the settings that the caller `takes`.
    """
    if isinstance(stored, StoredExport):
        if stored.record.flaw:
            raise RunError(stored.record.flaw)
        if stored.run is None:
            raise InputError(
                f"{stored.folder.path} holds no copy of its run. Put the run's folder beside it."
            )
    certified = stored.statement
    scoring, limited = certified.scoring, [each for each in certified.limits if each.value is not None]
    if not limited:
        awaits = isinstance(stored, StoredRun) and stored.result.awaits_certificate
        remedy = "Certify it first" if awaits else "Name a run that has a certificate"
        raise InputError(f"{certified.folder} proves no limit, so there is nothing to check. {remedy}.")

    interface = taking_only(takes)
    with interface.wording_errors():
        decided, new = _decide(stored, path, overrides, progress)
    needed = math.log(len(limited) / (1 - scoring.confidence))
    if predictions.NO_BASELINE in new.warnings:
        limited = [each for each in limited if not each.metric.is_paired]
    if not limited:
        raise InputError(
            f"The limit is on a comparison, and {path} has no column {scoring.baseline}. Add it."
        )
    with plain_arithmetic(None):
        findings = [
            bet_against(each, decided, new.schema, needed, is_in_order=not new.sorted_by) for each in limited
        ]
    warnings = new.warnings
    if any(each.is_sorted for each in findings):
        by = f"column {new.sorted_by}" if new.sorted_by else "their labels or errors"
        warnings += (Notice("sorted", _SORTED.format(by)),)
    return Check(
        certified=certified,
        confidence=scoring.confidence,
        findings=findings,
        assumptions=(
            *_ASSUMPTIONS,
            *([_PERTURBED.format(scoring.perturbation)] if scoring.perturbation else []),
        ),
        warnings=tuple(map(interface.worded, warnings)),
    )


def _decide(
    stored: StoredRun | StoredExport, path: Path, overrides: Sequence[str], progress: Progress
) -> tuple[BoundSet, _Labelled]:
    """Return the new examples with the model's decisions in place of their inputs, and as they were read."""
    deployed, scoring = None, stored.statement.scoring
    if isinstance(stored, StoredExport):
        schema = (deployed := deploy_export(stored)).schema
    elif stored.config.dataset.HOLDS_PREDICTIONS:
        schema = stored.result.data.form or DataSchema((1,), stored.result.data.classes)
    else:
        seed = int(stored.result.weights_sha256, 16)
        fitted = open_fitted(stored, device_for(replace(stored.config, device="cpu")))
        schema = (deployed := deploy_run(stored, fitted, None, seed=seed)).schema
        if not deployed.has_certificate:
            raise InputError(
                "The limit is on an exact vote, which cannot be computed. Check the run it was made from."
            )
    run = stored if isinstance(stored, StoredRun) else stored.run
    assert run
    new = _read_labelled(path, replace(run, config=stored.config), schema, overrides, progress)
    _require_new(new, stored, path)
    if deployed:
        return replace(new.judged, inputs=_in_whole_batches(deployed, new.inputs, progress)[new.order]), new
    assert isinstance(stored, StoredRun)
    _require_same_scale(new.inputs, stored, path)
    decisions = decisions_from_column(new.inputs, scoring, new.schema)[new.order]
    if not scoring.costs:
        return replace(new.judged, inputs=decisions), new
    # The matrix has no place for a class that is new, so that gets the worst cost.
    labels = np.where(new.judged.labels >= len(schema.classes), UNLISTED, new.judged.labels)
    decisions = np.where(decisions >= len(schema.classes), np.nan, decisions)
    return replace(new.judged, inputs=decisions, labels=labels), replace(new, schema=schema)


def _require_new(new: _Labelled, stored: StoredRun | StoredExport, path: Path) -> None:
    """Refuse the run's own examples, which would pass any check. An export's run may have their fingerprints."""
    run = stored if isinstance(stored, StoredRun) else stored.run
    assert run
    data, reused = run.result.data, 0
    folders = [run.folder] if isinstance(stored, StoredRun) else stored.folder.runs_of(stored.record)
    folder = next((each for each in folders if each.fingerprints.exists()), None)
    if folder and data.repeated is not None:
        seen = read_fingerprints(folder, folder.read_result().fingerprints_sha256)
        reused = count_reused(new.prints, seen, by_chance=data.repeated)
    if reused or new.sha256 == data.train_sha256:
        raise SignError(
            f"{reused or len(new.prints):,} of the {len(new.prints):,} examples in {path} are those that the "
            "certificate was made from, so they cannot test it. Give only examples that are new."
        )


def _require_same_scale(column: NDArray[Any], run: StoredRun, path: Path) -> None:
    usual = run.result.profile
    are_outside = run.config.dataset.holds_scores and ((column < 0) | (column > 1))[:, 0].mean() > 0.5
    if are_outside and usual and usual.low[0] >= 0 and usual.high[0] <= 1:
        raise InputError(
            f"The certified scores lay between 0 and 1, and most of those in {path} do not. Rescale them."
        )


def _in_whole_batches(deployed: Deployed, inputs: NDArray[Any], progress: Progress) -> NDArray[Any]:
    """Return the decisions. A last batch of draws is filled up, so that a row keeps its draw when the file has grown.

    With new draws every day, the checks would be separate tries, and one would fail in the end.
    """
    size = _ROWS_PER_DRAW if deployed.is_stochastic else max(1, _VALUES_PER_BATCH // inputs[0].size)
    parts, decide = [], decider(deployed.scoring, deployed.schema)
    with progress.task("check") as show:
        for start in range(0, len(inputs), size):
            show(start / len(inputs))
            batch = inputs[start : start + size]
            rows = np.arange(size if deployed.is_stochastic else len(batch)) % len(batch)
            parts.append(decide(deployed.logits(batch[rows]))[: len(batch)])
    return np.concatenate(parts)


def bet_against(
    limit: Limit, decided: BoundSet, schema: DataSchema, needed: float, *, is_in_order: bool = True
) -> Finding:
    """Return what the examples show of one limit. To judge a sorted file as a whole can only lower the evidence."""
    own = MetricLoss(limit.metric, limit.scoring, schema.classes)
    rows = library_of(decided.labels).ones(len(decided), dtype=bool)
    if limit.subgroup is not None:
        (position,) = positions_in(list(decided.subgroups), [limit.subgroup])
        rows = list(decided.subgroups.values())[position] if position >= 0 else ~rows
    counted = rows & own.counted(decided.inputs, decided.labels)
    if not counted.any():
        return Finding(limit=limit)
    # A ratio weighs a case by its part in its whole group. Any other limit is a mean over the cases that count.
    kept = rows if limit.certificate.bound == "ratio" else counted
    examples, weights = decided.where(kept), as_type(counted[kept], "float64")
    losses = examples.unit_means(weights * own(examples.inputs, examples.labels))
    shares = examples.unit_means(weights)
    labels = as_numpy(examples.unit_means(as_type(examples.labels, "float64")))
    was_sorted = not is_in_order or has_errors_apart(as_numpy(losses)) or is_sorted(labels)
    evidence = evidence_in_any_order if was_sorted else evidence_in_order
    won = evidence(as_numpy(losses / limit.certificate.value - shares))

    def measured(units: slice) -> float:
        return limit.metric.in_own_units(float(losses[units].sum() / shares[units].sum()), limit.scoring)

    stretch = None
    if won.log_wealth >= needed:
        stretch = Stretch(first=won.stretch.start + 1, last=won.stretch.stop, measured=measured(won.stretch))
    return Finding(
        limit=limit,
        n=int((shares > 0).sum()),
        measured=measured(slice(None)),
        log_wealth=won.log_wealth,
        stretch=stretch,
        is_sorted=was_sorted,
    )


def _read_labelled(
    path: Path, run: StoredRun, schema: DataSchema, overrides: Sequence[str], progress: Progress
) -> _Labelled:
    if path.is_dir():  # it may hold the training set too
        path = find_test_set(path, schema.classes)
    settings = _settings_for(path, run.config.dataset, schema, overrides)
    if settings.HOLDS_PREDICTIONS:
        dataset = predictions.load(settings, progress, known=schema.classes)
        schema = replace(schema, classes=dataset.classes or ())
    elif schema.table:
        dataset = table_dataset(read_training_table(path, settings), None, settings, columns=schema.table)
    else:
        dataset = components.load("dataset", settings.name).load(settings, progress)
        names = run.result.data.class_names or run.config.dataset.CLASS_NAMES
        dataset = replace(dataset, train=numbered_by(names, dataset.train))
    if settings.binary:
        dataset = define_task(dataset, settings, is_new=True)
    dataset = with_units(dataset, settings)
    raw = dataset.train
    with blaming(path):
        if dataset.caveats.unread:
            raise InputError(*dataset.caveats.unread)
        if not len(raw):
            raise InputError("it has no examples of the model's classes. Check the file.")
        if settings.group is not None and raw.groups is None:
            raise InputError(
                "the certificate counts groups, and it names none. Give a table with their column."
            )
        labels = raw.labels
        if not schema.target:
            labels = encode(spelt_as(labels.astype(str), np.array(schema.classes)), schema.classes)
    (inputs, variables), warnings = _inputs(dataset, schema, path), dataset.caveats.warnings
    if not schema.target and (unlisted := int((labels == UNLISTED).sum())):
        text = f"{unlisted:,} examples have a label outside the classes. They are always wrong."
        warnings += (Notice("unlisted_labels", text),)

    order, sizes = np.arange(len(raw)), None
    if raw.groups is not None:
        _, firsts, groups = np.unique(raw.groups, return_index=True, return_inverse=True)
        order = np.argsort(firsts[groups], kind="stable")  # the groups keep the order of their first rows
        sizes = np.bincount(groups)[np.argsort(firsts)]
        variables = [each.take(np.sort(firsts)) for each in variables]
    subgroups = {} if raw.subgroups is None else rows_of_each(raw.subgroups[order], None)
    prints = fingerprints_of_inputs(inputs) if raw.prints is None else raw.prints
    judged = BoundSet(np.empty(0), labels[order], sizes, subgroups=subgroups)
    return _Labelled(
        inputs, order, judged, schema, warnings, dataset.train_sha256(), prints, sorting_column(variables)
    )


def _inputs(dataset: Dataset, schema: DataSchema, path: Path) -> tuple[NDArray[Any], Sequence[Variable]]:
    """Return the model's inputs, and the columns of a table but those that are only the model's decisions."""
    inputs = dataset.train.inputs
    variables = [each for place, each in enumerate(dataset.variables) if place or each.kind == "number"]
    if dataset.originals:
        encoded = dataset.originals.encode(inputs, None, prior=None, like=schema)
        inputs, variables = encoded.train, list(encoded.variables)
        if dataset.unit != schema.unit:  # images, for a model of a built-in data set
            inputs = (inputs * (schema.unit / dataset.unit)).astype(np.float32)
    if not schema.table and inputs.shape[1:] != schema.input_shape:
        raise InputError(
            f"The examples in {path} have the shape {inputs.shape[1:]}, and the model takes {schema.input_shape}. "
            "Reshape them."
        )
    return inputs, variables


def _settings_for(path: Path, trained_on: DatasetConfig, schema: DataSchema, overrides: Sequence[str]) -> Any:
    """Return the settings that read the file. How it was saved is guessed afresh, unless `overrides` say."""
    if trained_on.family is not None:
        raise InputError(
            say("This run's task was made by {dataset.family}, so no file can hold new examples of it.")
        )
    name = trained_on.name
    if not (schema.table or trained_on.HOLDS_PREDICTIONS):
        name = "arrays" if path.suffix.lower() == ".npz" or len(schema.input_shape) != 3 else "images"
    usual = asdict(PredictConfig(device="cpu", dataset=input_settings(trained_on)))
    keys = [key.removeprefix("dataset.") for key in CHECK_KEYS]
    layout = vars(parse(PredictConfig, amend(usual, overrides, allowed=CHECK_KEYS)).dataset)
    values = vars(trained_on) | {key: layout[key] for key in keys}
    values |= {"name": name, "path": str(path), "test_path": None}
    if not (trained_on.binary or schema.target or trained_on.HOLDS_PREDICTIONS):
        values["classes"] = schema.classes
    if trained_on.HOLDS_PREDICTIONS:
        values["exact_match"] = schema.classes == GRADES and trained_on.grading == "exact_match"
    if schema.table and schema.table.has_header:  # a column may have moved
        roles = {column.kind: column.name for column in schema.table.columns}
        # A name that the header has twice is still given by its position.
        numbered = [(column.name, f" ({at})") for at, column in enumerate(schema.table.columns, 1)]
        twins = {name.removesuffix(end) for name, end in numbered if name.endswith(end)}
        values |= {role: roles.get(role) for role in ("target", "group") if roles.get(role) not in twins}
    kind = settings_class("dataset", name)
    return kind(**{key: value for key, value in values.items() if key in kind.__dataclass_fields__})
