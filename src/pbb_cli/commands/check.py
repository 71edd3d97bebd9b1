"""Bets against a certificate on newly labelled data. `log_wealth_against` says why it may be looked at every day."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from pbb_cli.bounds.betting import log_wealth_against
from pbb_cli.certify.decision import as_decisions
from pbb_cli.certify.metrics import MetricLoss
from pbb_cli.commands.labelled import Labelled, read_labelled
from pbb_cli.commands.predict import Deployed, deploy_export, deploy_run, open_fitted
from pbb_cli.commands.stored import StoredExport, StoredRun
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.fingerprints import count_reused
from pbb_cli.data.schema import UNLISTED, DataSchema
from pbb_cli.data.table.meaning import positions_in
from pbb_cli.errors import InputError, RunError, SignError
from pbb_cli.methods.assess import decisions_from_column
from pbb_cli.metrics import Scoring
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.statement import Limit, Statement
from pbb_cli.store.lineage import read_fingerprints

_ROWS_PER_DRAW = 256
_ASSUMPTIONS = (
    "The new examples are independent draws, and which of them got a label does not depend on the model's errors.",
    "Between checks the file only grows: new rows, or whole new groups, are added at its end.",
)


@dataclass(frozen=True, kw_only=True)
class Finding:
    limit: Limit
    n: int
    measured: float | None
    log_wealth: float
    is_contradicted: bool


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


def check(
    stored: StoredRun | StoredExport, path: Path, overrides: Sequence[str], progress: Progress
) -> Check:
    """The limits share the certificate's own δ equally."""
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
        raise InputError(
            f"{certified.folder} proves no limit, so there is nothing to check. Certify it first."
        )

    decided, schema, warnings = _decide(stored, scoring, path, overrides, progress)
    needed = math.log(len(limited) / (1 - scoring.confidence))
    return Check(
        certified=certified,
        confidence=scoring.confidence,
        findings=[bet_against(each, decided, schema, needed) for each in limited],
        assumptions=_ASSUMPTIONS,
        warnings=warnings,
    )


def _decide(
    stored: StoredRun | StoredExport,
    scoring: Scoring,
    path: Path,
    overrides: Sequence[str],
    progress: Progress,
) -> tuple[BoundSet, DataSchema, tuple[str, ...]]:
    """The new examples, with the model's decisions in place of their inputs."""
    if isinstance(stored, StoredRun) and stored.config.dataset.HOLDS_PREDICTIONS:
        schema = stored.result.data.form or DataSchema((1,), stored.result.data.classes)
        new = read_labelled(path, stored.config.dataset, schema, overrides, progress)
        _require_new(new, stored, path)
        examples, known = new.judged, len(schema.classes)
        _require_same_scale(new.inputs, stored, path)
        decisions = decisions_from_column(new.inputs, scoring, new.schema)[new.order]
        if not scoring.costs:
            return replace(examples, inputs=decisions), new.schema, new.warnings
        # The matrix has no place for a class that is new, so that gets the worst cost.
        labels = examples.labels.masked_fill(examples.labels >= known, UNLISTED)
        decisions = decisions.masked_fill(decisions >= known, torch.nan)
        return replace(examples, inputs=decisions, labels=labels), schema, new.warnings
    if isinstance(stored, StoredExport):
        deployed = deploy_export(stored)
    else:
        deployed = deploy_run(
            stored, open_fitted(stored, CPU), None, seed=int(stored.result.weights_sha256, 16)
        )
    new = read_labelled(path, stored.config.dataset, deployed.schema, overrides, progress)
    _require_new(new, stored, path)
    decisions = _in_whole_batches(deployed, new.inputs, progress)[new.order]
    return replace(new.judged, inputs=decisions), deployed.schema, new.warnings


def _require_new(new: Labelled, stored: StoredRun | StoredExport, path: Path) -> None:
    """The run's own examples would pass any check. An export has no fingerprints, but its run may be at hand."""
    run = stored if isinstance(stored, StoredRun) else stored.run
    assert run
    data, reused = run.result.data, 0
    folders = [run.folder] if isinstance(stored, StoredRun) else stored.folder.runs_of(stored.record)
    if data.repeated is not None and (
        folder := next((each for each in folders if each.fingerprints.exists()), None)
    ):
        seen = read_fingerprints(folder, folder.read_result().fingerprints_sha256)
        reused = count_reused(new.prints, seen, by_chance=data.repeated)
    if reused or new.sha256 == data.train_sha256:
        raise SignError(
            f"{reused or len(new.prints):,} of the {len(new.prints):,} examples in {path} are those that the "
            "certificate was made from, so they cannot test it. Give only examples that are new."
        )


def _require_same_scale(column: Tensor, run: StoredRun, path: Path) -> None:
    usual = run.result.profile
    were_probabilities = (
        run.config.dataset.holds_scores and usual and usual.low[0] >= 0 and usual.high[0] <= 1
    )
    if were_probabilities and ((column < 0) | (column > 1)).double().mean() > 0.5:
        raise InputError(
            f"The certified scores lay between 0 and 1, and most of those in {path} do not. Rescale them."
        )


def _in_whole_batches(deployed: Deployed, inputs: Tensor, progress: Progress) -> Tensor:
    """The last batch is filled up, so that a stochastic predictor gives a row the same draw when the file has grown.

    With new draws every day, the checks would be separate tries, and one would fail in the end.
    """
    parts, batches = [], inputs.split(_ROWS_PER_DRAW)
    with exact_float32(CPU), progress.task("check") as show:
        for done, batch in enumerate(batches):
            show(done / len(batches))
            outputs = deployed.last_layer(deployed.logits(batch[torch.arange(_ROWS_PER_DRAW) % len(batch)]))
            parts.append(as_decisions(outputs, deployed.schema)[: len(batch)])
    return torch.cat(parts)


def bet_against(limit: Limit, decided: BoundSet, schema: DataSchema, needed: float) -> Finding:
    own = MetricLoss(limit.metric, limit.scoring, schema.classes)
    rows = torch.ones(len(decided), dtype=torch.bool)
    if limit.subgroup is not None:
        (position,) = positions_in(list(decided.subgroups), [limit.subgroup])
        rows = list(decided.subgroups.values())[position] if position >= 0 else ~rows
    counted = rows & own.counted(decided.inputs, decided.labels)
    if not counted.any():
        return Finding(limit=limit, n=0, measured=None, log_wealth=0.0, is_contradicted=False)
    # A ratio weighs a case by its part in its whole group. Any other limit is a mean over the cases that count.
    kept = rows if limit.certificate.bound == "ratio" else counted
    examples, weights = decided.where(kept), counted[kept].double()
    losses = examples.unit_means(weights * own(examples.inputs, examples.labels))
    shares = examples.unit_means(weights)
    log_wealth = log_wealth_against((losses / limit.certificate.value - shares).numpy())
    return Finding(
        limit=limit,
        n=int(shares.count_nonzero()),
        measured=limit.metric.in_own_units(float(losses.sum() / shares.sum()), limit.scoring),
        log_wealth=log_wealth,
        is_contradicted=log_wealth >= needed,
    )
