"""`pbb_cli.api` does what the commands do, and writes the same folders.

`settings` is always a dictionary with the keys of the command line, such as `{"objective": "kl", "prior.sigma": 0.01}`.
Progress is reported to the logger named `pbb_cli`. Every call restores Python's, NumPy's and torch's random generators,
and torch's flags. torch is imported only to export, to verify, or to run what may be a network.
"""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.catalogue import BOUNDS, Comparison, Facts, compare
from pbb_cli.bounds.holdout import clopper_pearson
from pbb_cli.bounds.pac_bayes import catoni_bound, general_bound, kl_bound
from pbb_cli.commands.assess import ARGUMENTS, TABLE, Outputs, Rule, as_table, from_scores, outputs_of
from pbb_cli.commands.check import Check, check
from pbb_cli.commands.deployed import (
    Deployed,
    deploy_export,
    deploy_run,
    open_fitted,
    runs_in_numpy,
)
from pbb_cli.commands.predict import Predictions, predict
from pbb_cli.commands.stored import StoredExport, StoredRun, open_export, open_run
from pbb_cli.commands.verdict import Verdict
from pbb_cli.config.assessment import plan_assessment
from pbb_cli.config.compose import plan
from pbb_cli.config.overrides import spell
from pbb_cli.data import inputs
from pbb_cli.data.labels import as_read
from pbb_cli.errors import InputError, PbbError, RunError, SignError
from pbb_cli.fitting import device_for
from pbb_cli.methods.base import Exported, Fitted
from pbb_cli.metrics import ERROR, for_each_subgroup
from pbb_cli.pipeline import execute
from pbb_cli.report.summary import summarise, summarise_export
from pbb_cli.runtime.atomic import atomic_file
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.validate import to_plain
from pbb_cli.statement import Statement
from pbb_cli.store.export_folder import DEFAULT_NAME, Export
from pbb_cli.store.folders import locked
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.user_code import GIVEN, giving

if TYPE_CHECKING:
    from torch import Tensor, nn

__all__ = [
    "BOUNDS",
    "Check",
    "Comparison",
    "Export",
    "ExportedModel",
    "Facts",
    "InputError",
    "PbbError",
    "Predictions",
    "Result",
    "Run",
    "RunError",
    "SignError",
    "Verdict",
    "assess",
    "catoni_bound",
    "clopper_pearson",
    "compare",
    "general_bound",
    "kl_bound",
    "kl_inverse",
    "load",
    "load_export",
    "train",
    "train_on",
]

StrPath = str | os.PathLike[str]
Settings = Mapping[str, Any]
Array: TypeAlias = "Tensor | np.ndarray[Any, Any]"


class _Opened:
    """What a run and an export have in common."""

    def __init__(self, stored: StoredRun | StoredExport, module: nn.Module | None) -> None:
        self._opened, self._module = stored, module
        self.folder: Path = stored.folder.path

    @property
    def _statement(self) -> Statement:
        if isinstance(self._opened, StoredExport) and self._opened.record.flaw:
            raise RunError(self._opened.record.flaw)
        return self._opened.statement

    @property
    def certificate(self) -> float | None:
        """The limit on the certified predictor's error rate, or None if it has no such certificate."""
        limit = self._statement.overall.get("error")
        return limit.certificate.value if limit and limit.metric is ERROR else None

    @property
    def limits(self) -> dict[str, float | None]:
        """The limit on each metric, which is None where nothing is proved."""
        return {name: limit.value for name, limit in self._statement.overall.items()}

    def check(self, path: StrPath) -> Check:
        """Test the certificate against a file of newly labelled examples, as `pbb check` does."""
        with _calling(self._module, with_torch=self._runs_a_network):
            return check(self._opened, Path(path), (), Progress(), takes=())

    @property
    def _runs_a_network(self) -> bool:
        """Whether predicting takes torch."""
        opened = self._opened
        if isinstance(opened, StoredExport):
            return not runs_in_numpy(opened.config, opened.record.layers)
        return opened.config.needs_torch

    def _predict(self, deployed: Deployed, data: object) -> Predictions:
        reading = inputs.input_settings(self._opened.config.dataset)
        with inputs.taking_only(()).wording_errors():
            return predict(deployed, inputs.read_any(data, deployed.schema, reading), Progress())


class Run(_Opened):
    """A finished run, with the path of its `folder` and its `result`. `str(run)` is what `pbb train` prints."""

    def __init__(self, stored: StoredRun, module: nn.Module | None) -> None:
        super().__init__(stored, module)
        self._stored = stored
        self._fitted: Fitted | None = None
        self.result: Result = stored.result

    def __str__(self) -> str:
        return summarise(self.result)

    @property
    def threshold(self) -> float | None:
        """The threshold at which the limits hold, if there is one."""
        return self.result.scoring.threshold

    @property
    def passed(self) -> bool:
        """Whether the limits meet the requirements that the run was made with."""
        return self._statement.passed

    def predict(
        self,
        data: Array | pd.DataFrame | list[str] | StrPath,
        *,
        predictor: str | None = None,
        seed: int | None = None,
    ) -> Predictions:
        """Predict a tensor, an array, a DataFrame, a list of texts or a file, by default with the certified predictor.

        No other, such as `"ensemble"`, is certified. A `seed` repeats the draws, and the certificate needs new ones, so
        do not reuse one across calls.
        """
        with _calling(self._module, with_torch=self._runs_a_network):
            self._fitted = self._fitted or open_fitted(self._stored, device_for(self._stored.config))
            return self._predict(deploy_run(self._stored, self._fitted, predictor, seed=seed), data)

    def verify(self, *, full: bool = False, draws: int | None = None) -> Verdict:
        """Check the certificate against the weights and the data, as `pbb verify` does."""
        from pbb_cli.commands.verify import verify

        with _calling(self._module):
            return verify(self._stored, full=full, draws=draws, progress=Progress())

    def export(
        self, out: StrPath | None = None, *, predictor: Exported | None = None, onnx: bool = False
    ) -> Export:
        """Write one fixed network with its own certificate, as `pbb export` does."""
        if predictor not in (None, "draw", "prior"):
            raise InputError(f"Cannot export {predictor!r}. Choose draw or prior.")
        from pbb_cli.commands.export import export

        with _calling(self._module):
            folder = Path(out or self.folder / DEFAULT_NAME)
            return export(self._stored, predictor, folder, as_onnx=onnx, progress=Progress())


class ExportedModel(_Opened):
    """An export, with the path of its `folder` and its `record`."""

    def __init__(self, stored: StoredExport, module: nn.Module | None) -> None:
        super().__init__(stored, module)
        self._stored = stored
        self._deployed: Deployed | None = None
        self.record: Export = stored.record

    def __str__(self) -> str:
        return self.record.flaw or summarise_export(self._statement)

    def predict(self, data: Array | pd.DataFrame | list[str] | StrPath) -> Predictions:
        """Predict a tensor, an array, a DataFrame, a list of texts or a file."""
        with _calling(self._module, with_torch=self._runs_a_network):
            self._deployed = self._deployed or deploy_export(self._stored)
            return self._predict(self._deployed, data)

    def verify(self, *, full: bool = False) -> Verdict:
        """Check the certificate against the network and the data, as `pbb verify` does."""
        from pbb_cli.commands.verify import verify_export

        with _calling(self._module):
            return verify_export(self._stored, full=full, progress=Progress())


def load_export(
    folder: StrPath,
    settings: Settings | None = None,
    *,
    module: nn.Module | None = None,
    allow_code: bool = False,
) -> ExportedModel:
    """Open an export. The arguments are those of `load`."""
    return ExportedModel(
        open_export(Path(folder), _overrides(settings), allow_code=allow_code), _own_copy(module)
    )


def load(
    folder: StrPath,
    settings: Settings | None = None,
    *,
    module: nn.Module | None = None,
    allow_code: bool = False,
) -> Run:
    """Open a finished run. `settings` may give the device and the paths of the data.

    A run that was made from a `module` needs it again, and one that names a `target` needs `allow_code=True`.
    """
    return Run(open_run(Path(folder), _overrides(settings), allow_code=allow_code), _own_copy(module))


def train(settings: Settings | None = None, *, folder: StrPath | None = None) -> Run:
    """Train and certify, as `pbb train` does. The default folder is `runs/DATE/TIME`."""
    return _finish(_launch(settings, folder), None)


def train_on(
    x: Array,
    y: Array,
    settings: Settings | None = None,
    *,
    module: nn.Module | None = None,
    folder: StrPath | None = None,
) -> Run:
    """Train on tensors or arrays, which are saved in the folder as `data.npz`.

    The prior starts from a copy of `module`, which must not have seen these examples. With no module, the
    `architecture` setting applies.
    """
    own = {"architecture": "custom", "architecture.target": GIVEN} if module is not None else {}
    examples, labels = inputs.as_array(x), inputs.as_array(y)
    fixed = {"dataset": "arrays", "dataset.path": "data.npz", **own}
    if clashes := [key for key, value in fixed.items() if (settings or {}).get(key, value) != value]:
        raise InputError(f"train_on sets {clashes[0]} from its arguments. Remove that setting, or use train.")
    launched = _launch({**fixed, **(settings or {})}, folder)
    path = _keep_data_in(launched, "data.npz")
    with atomic_file(path, is_private=True) as file:
        np.savez(file, x=examples, y=labels.astype(str) if labels.dtype == object else labels)
    return _finish(launched, module, own_data=path)


@ARGUMENTS.wording_errors()
def assess(
    y: Any = None,
    predictions: Any = None,
    *,
    scores: Any = None,
    model: Any = None,
    x: Any = None,
    correct: Any = None,
    baseline: Any = None,
    metrics: str | Sequence[str] | None = None,
    require: str | Sequence[str] = (),
    require_each: str | Sequence[str] = (),
    positive: object = None,
    direction: Literal["higher", "lower"] | None = None,
    threshold: float | Literal["auto"] | None = None,
    abstain: float | None = None,
    costs: Any = None,
    cap: float | None = None,
    tolerance: float | None = None,
    groups: Any = None,
    by: Any = None,
    dates: Any = None,
    merge_copies: bool = False,
    block: int | None = None,
    independent: bool = False,
    classes: Sequence[object] | None = None,
    exact_match: bool | Literal["auto"] = "auto",
    weak_baseline: bool = False,
    model_name: str | None = None,
    model_file: StrPath | None = None,
    confidence: float | None = None,
    folder: StrPath | None = None,
) -> Run:
    """Certify any model on examples that it has never seen, as `pbb assess` does.

    Give the labels `y`, and one of `predictions`, `scores`, or a `model` with its inputs `x`. An array may be a list or
    a Series, and a masked cell is an empty one. Scores may have a column for each class, in sorted order or named in a
    DataFrame. `abstain` then goes by the likeliest class. Or give only `correct`, which says whether each answer was
    right.

    With a `threshold` or `abstain`, an estimator's scores come from `predict_proba`, or else `decision_function`, and
    otherwise `predict` is called. If its one margin is for the other class, a case is positive at or below the
    threshold, as the claim says. A function or a torch module must then return scores. Any module that is called runs
    in eval mode, and gets its own mode back.

    `baseline`, `groups`, `by` and `dates` are arrays. The other arguments are as the command's flags and `dataset`
    keys. All the arrays are saved in the folder as `predictions.parquet`, under the names `label`, `prediction` or
    `score`, `probability`, `correct`, `baseline`, `group`, `subgroup` and `date`. A requirement that is not met raises
    nothing, so look at `passed`.
    """
    outputs_given = sum(each is not None for each in (predictions, scores, model, correct))
    if outputs_given != 1 or (model is None) != (x is None) or (y is None) == (correct is None):
        raise InputError(
            "Give one of predictions, scores, or a model together with its inputs x, beside the labels y. Or give "
            "correct alone."
        )
    positive = None if positive is None else as_read(str(positive))
    rule, outputs = Rule(positive, threshold is not None, abstain is not None), Outputs(predictions)
    if model is not None:
        with _calling(None, with_torch=False):
            outputs = outputs_of(model, x, y, rule)
    elif scores is not None:
        outputs = from_scores(scores, y, rule)
    given = {"prediction": outputs.prediction, "probability": outputs.probability, "score": outputs.score}
    given |= {"correct": correct, "baseline": baseline}
    table = as_table({"label": y, **given, "group": groups, "subgroup": by, "date": dates}, x)
    roles = {"label": "label", "group": "group", "subgroup": "by", **{name: name for name in given}}
    asked: dict[str, Any] = {
        **{role: column for column, role in roles.items() if column in table},
        "direction": direction or outputs.direction,
        "positive": positive,
        "threshold": threshold,
        "metrics": metrics,
        "require": [*_listed(require), *map(for_each_subgroup, _listed(require_each))],
        "model_name": model_name,
        "model_file": model_file,
        "abstain": abstain,
        "costs": None if costs is None else [list(row) for row in costs],
        "cap": cap,
        "tolerance": tolerance,
        "confidence": confidence,
    }
    # A class may be called NA, and an array says for itself what is missing.
    settings = {"missing": ["nan"], "header": True, "merge_copies": merge_copies, "block": block}
    settings |= {"exact_match": exact_match} | ({"weak_baseline": True} if weak_baseline else {})
    settings |= {"independent": independent, "classes": None if classes is None else list(map(str, classes))}
    overrides = [spell(f"dataset.{key}", value) for key, value in settings.items()]
    config = plan_assessment(Path(TABLE), asked, overrides).jobs[0].config
    launched = RunFolder.create(config, None if folder is None else Path(folder).absolute())
    with atomic_file(path := _keep_data_in(launched, TABLE), is_private=True) as file:
        table.to_parquet(file, index=False)
    return _finish(launched, None, own_data=path)


def _listed(texts: str | Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _keep_data_in(folder: RunFolder, name: str) -> Path:
    config, path = folder.read_config(), folder.path.absolute() / name
    folder.write_config(to_plain(replace(config, dataset=replace(config.dataset, path=str(path)))))
    return path


def _overrides(settings: Settings | None) -> list[str]:
    return [spell(key, value) for key, value in (settings or {}).items()]


def _launch(settings: Settings | None, folder: StrPath | None) -> RunFolder:
    planned = plan(_overrides(settings))
    planned.require_obeyed()
    return RunFolder.create(
        planned.jobs[0].config, planned.folder if folder is None else Path(folder).absolute()
    )


def _finish(folder: RunFolder, module: nn.Module | None, *, own_data: Path | None = None) -> Run:
    """Return the finished run. If it is refused before any work is done, free its folder and delete `own_data`."""
    try:
        with locked(folder.path), _calling(module, with_torch=folder.read_config().needs_torch):
            execute(folder, Progress())
    except InputError:
        if not folder.checkpoints.exists():
            if own_data:
                own_data.unlink()
            folder.discard()
        raise
    return load(folder.path, module=module, allow_code=True)


def _own_copy(module: nn.Module | None) -> nn.Module | None:
    if module is None:
        return None
    from pbb_cli.networks.supplied.layer import copy_of

    return copy_of(module)


@contextmanager
def _calling(module: nn.Module | None, *, with_torch: bool = True) -> Iterator[None]:
    """Hand the caller's `module` to the work, and afterwards restore the random generators and torch's flags."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if with_torch or "torch" in sys.modules:
            from pbb_cli.runtime.devices import restoring_torch

            stack.enter_context(restoring_torch())
        stack.enter_context(giving(None if module is None else lambda: module))
        yield
