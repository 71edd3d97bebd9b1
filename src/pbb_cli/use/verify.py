"""Checks a stored certificate, by certifying the same weights again with draws that its author never saw."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from pbb_cli import devices
from pbb_cli.config.schema import Config
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, PbbError
from pbb_cli.monitor import Progress
from pbb_cli.report.numbers import rounded_up
from pbb_cli.report.warnings import warnings_about
from pbb_cli.runner import assumptions_of, find_out, load_split, summarise_data
from pbb_cli.store.result import Findings
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.tensors import read_state
from pbb_cli.use import comparison
from pbb_cli.use.export import GRAPH, MANIFEST, faults_in_export
from pbb_cli.use.stored import StoredRun

# A folder cannot lower the fewest, or it could blind the check.
_FEWEST_DRAWS, _MOST_DRAWS, _FEWEST_TRIALS = 150_000, 1_000_000, 200


@dataclass
class Verdict:
    established: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)
    tolerance: float = 1.0  # an empirical 0-1 risk understated by more than this would have been caught

    @property
    def passed(self) -> bool:
        return not self.failures

    def check(self, fact: str, faults: Iterable[str]) -> bool:
        found = list(dict.fromkeys(faults))
        self.failures.extend(found)
        self.established.extend([] if found else [fact])
        return not found


def verify(run: StoredRun, *, full: bool, draws: int | None, progress: Progress) -> Verdict:
    result, verdict = run.result, Verdict()
    if not result.certificate:
        raise InputError(f"{run.folder.path} has no certificate to check. Run `pbb certify` first.")
    altered = run.folder.weights_sha256() != result.weights_sha256
    if not verdict.check(
        "The weights file has its recorded hash.",
        ["The weights file does not have its recorded hash."] * altered,
    ):
        return verdict
    verdict.check("The result has the settings that the run was launched with.", run.changed_settings())
    verdict.check(
        "Each certificate follows from its own parts.",
        (
            f"{key}: {fault}."
            for key, entry in result.certificate.items()
            for fault in comparison.faults_in_parts(entry)
        ),
    )
    config = replace(run.config, dataset=replace(run.config.dataset, test_limit=0))
    device = devices.resolve_device(config.device)
    devices.prepare(device, deterministic=config.deterministic)
    split = load_split(config, device, progress, run.folder)
    if not verdict.check(
        "The data and its split have their recorded hashes and sizes.", _changed_data(run, split)
    ):
        return verdict

    certify = replace(
        config.certify,
        enabled=True,
        method="auto",
        block_size=None,
        draws=draws or min(max(config.certify.draws, _FEWEST_DRAWS), _MOST_DRAWS),
    )
    is_vacuous = result.certificate["zero_one"].value >= 1
    trials = draws or max(config.method.draws, 1 if is_vacuous else _FEWEST_TRIALS)  # runs of a base learner
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(run.folder.weights, RunFolder(Path(scratch)).weights)
        try:
            fresh = find_out(
                replace(config, certify=certify, method=replace(config.method, draws=trials)),
                split,
                RunFolder(Path(scratch)),
                progress,
                fresh_seed=secrets.randbits(128),
            )
        except PbbError as error:
            verdict.failures.append(f"The weights cannot be certified again. {error}")
            return verdict
    _compare(run.result, fresh, verdict)
    # By their number, since a later release may word them differently.
    due = len(split.warnings) + len(warnings_about(result))
    if len(result.assumptions) < len(assumptions_of(config, split)) or len(result.warnings) < due:
        verdict.failures.append("The result leaves out an assumption or a warning that applies to this run.")
    if verdict.passed and (exported := run.folder.path / "export" / MANIFEST).exists():
        verdict.check(
            "The exported safetensors and their certificate follow from the run.",
            faults_in_export(run, exported.parent, progress),
        )
        verdict.open_questions.extend(
            ["model.onnx is the same network."] * (exported.parent / GRAPH).exists()
        )
    if full:
        verdict.check(
            "Training again gave the same prior, so the bound set did not shape it.",
            _changed_prior(run, config, split, progress),
        )
    else:
        verdict.open_questions.append("The prior was made from the prior set alone. --full trains it again.")
    verdict.open_questions.append(
        "The test errors, the history, the timings and any unverified bound are as stated."
    )
    verdict.open_questions.extend(
        (*assumptions_of(config, split), *(f"Warning: {text}" for text in split.warnings))
    )
    return verdict


def _changed_data(run: StoredRun, split: Split) -> Iterator[str]:
    stored, found = run.result.data, summarise_data(run.config, split)
    if stored.sha256 != found.sha256:
        yield "The data does not have its recorded hash: it was altered, or it is another file."
        return
    for name in ("split_sha256", "classes", "n_train", "n_prior", "n_bound", "class_counts", "rows", "form"):
        if getattr(stored, name) != getattr(found, name):
            yield f"The result's data.{name} is not what the data and the settings give."
    if run.result.method != run.config.method.name or stored.name != found.name:
        yield "The result names another method or data set than its settings do."


def _compare(stored: Findings, fresh: Findings, verdict: Verdict) -> None:
    def each(faults: Callable[[str], Iterable[str | None]]) -> Iterator[str]:
        return (f"{key}: {fault}." for key in stored.certificate for fault in faults(key) if fault)

    if stored.certificate.keys() != fresh.certificate.keys():
        verdict.failures.append(
            f"The settings give certificates for {', '.join(fresh.certificate)}, and no others."
        )
        return
    agrees = verdict.check(
        "The KL, n, δ and the bounds' parameters are those that the weights, the data and the settings give.",
        each(lambda key: comparison.faults_against(stored.certificate[key], fresh.certificate[key])),
    )
    if agrees:
        pairs = {
            key: list(zip(entry.terms, fresh.certificate[key].terms, strict=True))
            for key, entry in stored.certificate.items()
        }
        verdict.tolerance = max(comparison.tolerance(*pair) for pair in pairs["zero_one"])
        tolerances = ", ".join(
            f"{key} {rounded_up(max(comparison.tolerance(*pair) for pair in terms))}"
            for key, terms in pairs.items()
        )
        verdict.check(
            f"Fresh draws show no empirical risk to be understated by more than its tolerance: {tolerances}.",
            each(lambda key: (comparison.understatement(*pair) for pair in pairs[key])),
        )
    if stored.holdout or fresh.holdout:
        faults = comparison.faults_in_holdout(stored.holdout, fresh.holdout)
        verdict.check(
            "The hold-out bound counts the prior's errors.",
            (f"The hold-out bound: {fault}." for fault in faults),
        )


def _changed_prior(run: StoredRun, config: Config, split: Split, progress: Progress) -> Iterator[str]:
    """The posterior is trained too, since a grid's choice or a stage's prior may come from that step."""
    threads, stated = torch.get_num_threads(), run.result.environment.get("threads")
    # The order of a sum follows the number of threads.
    torch.set_num_threads(stated if isinstance(stated, int) and 0 < stated <= 256 else threads)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            again = RunFolder(Path(scratch))
            find_out(replace(config, certify=replace(config.certify, enabled=False)), split, again, progress)
            stored, found = (read_state(folder.weights, remedy="").tensors for folder in (run.folder, again))
    finally:
        torch.set_num_threads(threads)
    for name in sorted(name for name in stored.keys() | found.keys() if not name.startswith("posterior.")):
        if name not in stored or name not in found or not torch.equal(stored[name], found[name]):
            made_on = ", ".join(f"{key} {value}" for key, value in run.result.environment.items())
            yield (
                f"Training again gave another {name}. The prior was altered, or this machine rounds differently "
                f"from the run's ({made_on}), and training magnifies that."
            )
            return
