"""Everything that pbb knows about the folders of earlier releases. Version 0.1 wrote format 1, and 0.2 wrote format 2.

A folder is brought up to date in memory, and its files stay as they are. Each step looks at what a record holds, and
not at its format number, because `pbb resume` and `pbb certify` carry old settings and weights into new files.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors

from pbb_cli.bounds.certificate import confidence_after
from pbb_cli.data.profile import Profile
from pbb_cli.errors import InputError, Notice, RunError, Setting
from pbb_cli.statement import Population
from pbb_cli.store.tensors import read_note

if TYPE_CHECKING:
    from pbb_cli.data.dataset import Dataset
    from pbb_cli.data.schema import Column, DataSchema
    from pbb_cli.data.split import Split
    from pbb_cli.settings.schema import Config
    from pbb_cli.store.export_folder import Export
    from pbb_cli.store.result import Result
    from pbb_cli.store.run_folder import RunFolder
    from pbb_cli.store.weights_file import WeightsHeader

log = logging.getLogger(__name__)

# What a run did before each of these keys existed, where today's default is something else.
_BEFORE_THE_KEY: dict[str, dict[str, object]] = {
    "train": {"kernels": "plain", "keep": "last", "kl_warm_up": 0.0},
    "prior": {"largest_batch": 2048, "calibrate": False},
    "architecture": {"outputs": "logits"},
}
# The keys whose defaults have changed since format 2, for every network or for those of one recipe.
_RETUNED = {
    "architecture": ("stochastic",),
    "certify": ("per_class",),
    "dataset": ("text",),
    "optimizer": ("damping",),
    "prior": ("epochs", "lr", "schedule", "dropout", "label_smoothing", "scale_grid", "calibrate"),
    "train": ("epochs", "keep", "kl_warm_up", "largest_batch", "last_scale"),
}
# The mean of P/Q is at most 1, so at most one honest draw in 10,000 has a lower ln(Q/P).
_LEAST_HONEST_LOG_RATIO = math.log(1e-4)
_FEWEST_TO_SHARE_A_VALUE = 10
_SPREADS, _MOST_UNITS, _MOST_CATEGORIES = 10, 20_000, 200


def settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Return stored settings with today's keys. Format 2 had `dataset.reading`, which chose among the table readers."""
    values = dict(stored)
    for section, added in _BEFORE_THE_KEY.items():
        if isinstance(own := values.get(section), dict):
            values[section] = added | own
    if isinstance(dataset := values.get("dataset"), dict):
        added = {} if dataset.get("score") is None else {"direction": "higher"}
        added |= {"exact_match": False} if dataset.get("name") == "predictions" else {}
        added |= {"text": []} if dataset.get("name") == "table" else {}  # columns of text were dropped
        values["dataset"] = {key: value for key, value in (added | dataset).items() if key != "reading"}
    return values


def retuned_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Return an earlier release's values of the keys that have other defaults today, by their dotted names.

    A run keeps its stored settings, but a search composes them again from its arguments.
    """
    with suppress(KeyError, TypeError):
        if "most_epochs" not in stored["train"]:
            values = settings(stored)
            return {
                f"{part}.{name}": values[part][name]
                for part, names in _RETUNED.items()
                for name in names
                if name in values[part]
            }
    return {}


def result(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a `result.json` as they are today. Anything that is damaged is left for its reader."""
    stored = dict(stored)
    with suppress(KeyError, TypeError, AttributeError, ValueError):
        stored["config"] = settings(stored["config"])
        certify = stored["config"]["certify"]
        confidence = confidence_after(certify["delta"], certify["delta_mc"])
        scoring = stored.get("scoring") or {"metrics": ["error"], "confidence": confidence}
        # A subgroup's certificate is under LOSS@SUBGROUP, and a class's under zero_one/CLASS.
        subgroups = (key.partition("@")[2] for key in stored["certificate"] if "@" in key.partition("/")[0])
        stored["scoring"] = {"subgroups": list(dict.fromkeys(subgroups))} | scoring
        stored.setdefault("assumption_ids", _ids_of(stored["assumptions"]))
        if stored["method"] == "assess":  # which had a weights file with no tensors
            stored |= {"weights_sha256": stored["data"]["sha256"], "trained_with": {}}
    return stored


def _ids_of(assumptions: list[str]) -> list[str]:
    return ["not_picked" if text.startswith("This run was not picked") else "" for text in assumptions]


def export(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an `export.json` as they are today. The error rate alone used to have no `scoring`."""
    if "created" not in stored:  # format 1 did not say what wrote it
        stored = {"environment": {"pbb": "0.1.0"}} | stored
    with suppress(KeyError, TypeError, AttributeError):
        stored = {"assumption_ids": _ids_of(stored["assumptions"])} | stored
    if stored.get("scoring") or not isinstance(certificate := stored.get("certificate"), dict):
        return stored
    scoring = {"metrics": ["error"], "confidence": certificate.get("confidence")}
    return stored | {"scoring": scoring, "metrics": {"zero_one": certificate}}


def is_bare(export: Export, run: Result) -> bool:
    """Return whether format 1 wrote an export, which then has no page, script, examples or limits for classes."""
    return not (export.created or export.companions or run.created)


def population_of(export: Export) -> Population:
    """Return what is known of the data of an export that holds no copy of its run, as those of format 1 do not."""
    return Population(
        classes=export.form.classes,
        class_names={},
        is_grouped="new groups" in export.claim,
        is_binary_task="of the classes" in export.claim,
    )


def _is_before_format_3(environment: object) -> bool:
    return isinstance(environment, dict) and environment.get("pbb") in (None, "0.2.0")


def trained_before_format_3(header: WeightsHeader) -> bool:
    return _is_before_format_3(header.trained_with)


def _older_checkpoints(folder: RunFolder) -> list[Path]:
    return [
        path
        for path in folder.checkpoints.glob("*.safetensors")
        if _is_before_format_3(read_note(path, remedy="Delete it.").get("environment") or {})
    ]


def dataset(load: Callable[[Any], Dataset], settings: Any, folder: RunFolder | None) -> Dataset:
    """Return a run's data set. An earlier release guessed at some things that pbb now asks about.

    So a run that has a hash of its table gets the answers that it took. The hash shows whether they are right.
    """
    try:
        return load(settings)
    except InputError as error:
        advice = [part for remedy in error.remedies for part in remedy.parts if isinstance(part, Setting)]
        if not (
            folder and (folder.has_begun or folder.read_source()) and (taken := _guessed(advice, folder))
        ):
            raise
        if getattr(settings, key := taken.key.removeprefix("dataset.")) not in (None, "auto"):
            raise
    return dataset(load, replace(settings, **{key: taken.value}), folder)


def _guessed(advice: list[Setting], folder: RunFolder) -> Setting | None:
    """Return which of two answers an earlier release took, unless it had doubts of its own (V11)."""
    match advice:
        case [Setting("dataset.encoding", "cp1252") as western, _]:
            return western
        case [_, Setting("dataset.skip_rows" | "dataset.skip_footer", int()) as skipping]:
            return skipping  # what stands above the upper of two headers, or a line of totals
        case [Setting("dataset.header", True) as header, _] if folder.finished:
            return None if "could be an example" in str(folder.read_result().warnings) else header
    return None


def form_to_reuse(header: WeightsHeader) -> DataSchema | None:
    """Return the weights' own columns and target scale, if they were chosen by rules that pbb no longer has.

    Those rules kept rare categories and rounded nothing, and format 1 read no dates.
    """
    return (
        header.form if trained_before_format_3(header) and (header.form.table or header.form.target) else None
    )


def with_stored_hash(split: Split, folder: RunFolder, split_sha256: str | None) -> Split:
    """Return the split under the hash that format 1 gave it, if the folder's weights or checkpoints have that one.

    That hash covered the test set too. A finished run is read without its test file, so its result stands in for it.
    """
    from pbb_cli.store.checkpoints import checkpoints_of  # which imports torch

    older = split.hashed_with(folder.read_result().data.sha256 if folder.finished else split.data_sha256)
    if split_sha256:
        return older if older.sha256 == split_sha256 else split
    return older if checkpoints_of(folder, older.sha256).holds_own() else split


def set_aside_older_checkpoints(folder: RunFolder, split: Split) -> None:
    """Set aside an earlier release's checkpoints of a table, if they do not fit the split.

    They do not hold their columns, so they can be neither continued nor compared with the data.
    """
    from pbb_cli.store.checkpoints import checkpoints_of

    if split.schema.table and not checkpoints_of(folder, split.sha256).holds_own():
        for path in _older_checkpoints(folder):
            log.warning(
                "The stage %s starts again: its table has changed, or is now read in another way", path.stem
            )
            path.rename(path.with_suffix(".older"))


def compare_with_the_only_hash(
    folder: RunFolder, split: Split, hash_with_test_file: Callable[[], str]
) -> tuple[bool, list[str]]:
    """Return whether the split's data is that of a result with no `train_sha256`, and what that leaves open.

    Format 1 has one hash for the training file and the test file together.
    """
    from pbb_cli.store.lineage import read_fingerprints

    stored = folder.read_result()
    if not stored.config["dataset"].get("test_path"):
        return split.data_sha256 == stored.data.sha256, []
    with suppress(InputError):
        if hash_with_test_file() == stored.data.sha256:
            return True, []
    if not folder.fingerprints.exists():  # an export holds none (V14)
        raise InputError(
            "This run has one hash for its training and its test file together. Set dataset.test_path too."
        )
    seen = read_fingerprints(folder, stored.fingerprints_sha256)
    return bool(np.isin(split.prints, seen).all()), [
        "The labels are, row for row, those that the run was trained on. Its inputs and its class counts are. This "
        "run has one hash for its training and its test file together, and that test file is not at hand."
    ]


def why_the_same_file_may_differ(stored: Result, examples: int) -> list[str]:
    """Return any innocent reason why data with this many examples does not have the result's hash."""
    if stored.environment.get("pbb") not in ("0.1.0", "0.2.0"):
        return []
    version, lost = stored.environment["pbb"], examples - stored.data.n_train
    if lost > 0 and stored.created is None:  # it took sparse rows at the top of a table for titles
        return [
            f"If it is the same file, pbb {version} left out {lost:,} labelled row(s), so this certificate may be too "
            "low. Train again."
        ]
    return [
        f"If it is the same file, pbb {version} read it in another way. Check it with that version, or train again."
    ]


def caution_about(stored: Result) -> list[str]:
    caution = "The version that made this run could lose rows of a sorted table. `pbb verify` checks."
    return [caution] if stored.created is None and stored.data.name == "table" else []


def assumptions_about_noise(header: WeightsHeader, log_ratio: float) -> list[Notice]:
    """Return what a draw from supplied starting weights must assume, or refuse one that is known to be unsound.

    Format 1 took a draw's noise from the run's seed alone, so an earlier export may have had the same noise (V7).
    """
    if header.has_own_noise:
        return []
    if log_ratio < _LEAST_HONEST_LOG_RATIO:
        raise RunError(_same_noise("This run's one draw", log_ratio))
    return [
        Notice(
            "own_noise",
            "The supplied starting weights do not come from an export of a run with the same seed.",
        )
    ]


def flaw_of(export: Export) -> str | None:
    """Return the reason why an export's certificate does not hold, if format 1 wrote it from such a draw."""
    log_ratio = export.certificate.parameters.get("log_ratio", 0.0)
    is_flawed = export.created is None and log_ratio < _LEAST_HONEST_LOG_RATIO
    return _same_noise("This export", log_ratio) if is_flawed else None


def _same_noise(whose: str, log_ratio: float) -> str:
    return (
        f"{whose} has ln(Q/P) = {log_ratio:.1f}, which shows that its starting weights hold the same noise, as an "
        "export with the same seed does. Its certificate is too low. Train again."
    )


def overlap_is_still_to_check(header: WeightsHeader, config: Config) -> bool:
    """Return whether starting weights are at hand that the run never compared with its bound set (V2)."""
    weights = None if config.prior.IS_INHERITED else config.architecture.weights
    return trained_before_format_3(header) and weights is not None and Path(weights).is_file()


def require_no_examples(weights: Path, split: Split) -> None:
    """Refuse to export a model that holds training rows or rare values, which cannot be taken out of it (V14)."""
    from pbb_cli.store.weights_file import read_header, read_weights_file

    if not trained_before_format_3(read_header(weights)):
        return
    stored = read_weights_file(weights)
    holding_rows = {
        "kernel": "its kernel machine holds training rows",
        "forest": "its forest has leaves of one row",
    }
    faults = [
        fault
        for learner, fault in holding_rows.items()
        if any(name.startswith(f"fixed.blend.members.{learner}.") for name in stored.tensors)
    ]
    units = split.train.unit_of_each_row().numpy()
    for index, column in enumerate(split.schema.table.features if split.schema.table else ()):
        values = split.train.inputs[:, index].numpy()
        named = (code for code, text in zip(column.codes, column.categories, strict=True) if text)
        if rare := sum(len(np.unique(units[values == code])) < _FEWEST_TO_SHARE_A_VALUE for code in named):
            faults.append(
                f"it lists {rare:,} value(s) of column {column.name} that fewer than {_FEWEST_TO_SHARE_A_VALUE} "
                f"{split.train.noun} share"
            )
    if faults:
        raise InputError(
            f"This run cannot be exported, since {faults[0]}. Train it again with this version of pbb, and export that."
        )


def rough_profile(weights: Path, schema: DataSchema, n_prior: int) -> Profile | None:
    """Return a profile for a table of format 1, which stored none, from the scaling and categories of its prior set.

    By Markov's inequality, a tenth of the values at most lie over ten mean distances from the median. By Good and
    Turing's estimate, unseen categories are no commoner than the seen ones are numerous.
    """
    with safetensors.safe_open(weights, framework="np") as file:
        names = (name for name in sorted(file.keys()) if name.endswith(("input.centre", "input.spread")))
        scaling = [file.get_tensor(name).tolist() for name in names]
    if not schema.table or len(scaling) != 2:
        return None
    columns, scales, n = schema.table.features, zip(*scaling, strict=True), min(max(1, n_prior), _MOST_UNITS)
    scaled = [next(scales) if column.kind == "number" else (0.0, 0.0) for column in columns]

    def unseen_share(column: Column) -> float:
        is_cut_short = len(column.categories) >= _MOST_CATEGORIES
        return 1.0 if is_cut_short else min(1.0, len(column.categories) / n)

    return Profile(
        n=n,
        low=tuple(centre - _SPREADS * spread for centre, spread in scaled),
        high=tuple(centre + _SPREADS * spread for centre, spread in scaled),
        has_zeros=(False,) * len(columns),
        small=(0.0,) * len(columns),
        tiny=(0.0,) * len(columns),
        strange=tuple(unseen_share(column) if column.categories else 1 / _SPREADS for column in columns),
        missing=tuple(float(column.has_gaps or "" in column.categories) for column in columns),
    )
