"""Checks a stored certificate, by certifying the same weights again with draws that its author never saw."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import torch

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.commands import comparison
from pbb_cli.commands.export_checks import check_export
from pbb_cli.commands.retrain import PRIOR_IS_HONEST, check_by_training_again
from pbb_cli.commands.stored import StoredExport, StoredRun
from pbb_cli.commands.training_data import TrainingData, reread
from pbb_cli.commands.verdict import Verdict
from pbb_cli.data.profile import Profile
from pbb_cli.data.profiling import measure_profile
from pbb_cli.data.split import SetAsideError
from pbb_cli.errors import InputError, PbbError, RunError, SignError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.overlap import refuse_overlap
from pbb_cli.pipeline import Recheck, run_method
from pbb_cli.report.assumptions import assumptions_of
from pbb_cli.report.numbers import rounded_up
from pbb_cli.report.warnings import require_agreement_with_the_test, warnings_about
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings.methods import AssessConfig, TaskMethodConfig
from pbb_cli.settings.schema import FixedModelConfig
from pbb_cli.store.advice import command_for
from pbb_cli.store.context import RunContext
from pbb_cli.store.export_folder import DEFAULT_NAME, ExportFolder
from pbb_cli.store.result import MODEL, Findings
from pbb_cli.store.run_folder import RunFolder

_FEWEST_DRAWS = 150_000  # a folder cannot lower this, or it could blind the check
_MOST_DRAWS = 1_000_000


def verify(run: StoredRun, *, full: bool, draws: int | None, progress: Progress) -> Verdict:
    result, verdict = run.result, Verdict()
    run.require_bound()
    if not result.certificate:
        certify = command_for("certify", run.folder.path, [result.config])
        raise InputError(f"{run.folder.path} has no certificate to check. Run `{certify}` first.")
    device = devices.resolve_device(run.config.device)
    if not (data := _check_sources(run, device, verdict, progress)):
        return verdict
    verdict.check(
        "Each certificate follows from its own parts.",
        (
            f"{key}: {fault}."
            for key, entry in result.certificates.items()
            for fault in comparison.faults_in_parts(entry)
        ),
    )
    try:
        fresh = _certify_afresh(run, data, draws, progress)
        _compare(result.certificates, fresh.certificates, verdict)
    except PbbError as error:
        verdict.failures.append(f"The weights cannot be certified again. {error}")
        return verdict
    verdict.failures += _faults_in_metrics(run, fresh)
    verdict.uncapped = fresh.uncapped
    if result.trained_with != fresh.trained_with:
        verdict.failures.append("The result's trained_with is not what the weights file says.")
    assumptions = assumptions_of(data.config, data.split)
    warnings = (*data.split.caveats.warnings, *warnings_about(result))
    if not {*assumptions, *warnings} <= {*result.assumptions, *result.warnings}:
        if run.is_format1:
            verdict.open_questions.append(
                "The result states all that it rests on. It lacks some of what follows."
            )
        else:
            verdict.found_different("The result's list of assumptions and warnings", result.environment)
    if verdict.passed and (exported := ExportFolder(run.folder.path / DEFAULT_NAME)).exists:
        split = data.split if device == CPU else reread(run, CPU, progress).split
        check_export(exported, run, split, verdict, progress)
    _check_prior(run, data, verdict, progress, full=full)
    verdict.open_questions.append(
        "The test errors, the history, the timings and any unverified bound are as stated."
    )
    # A stalled stage is told from the history, so that warning is taken as it is stated.
    if not run.is_format1:
        warnings = tuple(dict.fromkeys([*warnings, *result.warnings]))
    verdict.open_questions += [*assumptions, *(f"Warning: {text}" for text in warnings)]
    return verdict


def verify_export(export: StoredExport, *, full: bool, progress: Progress) -> Verdict:
    """Its certificate rests on no estimate, so the errors are simply counted again."""
    run, verdict = export.run, Verdict(tolerance=0.0)
    if run is None:
        raise InputError(
            f"{export.folder.path} holds no copy of its run, which the check needs. Put the run's folder beside it."
        )
    if not (data := _check_sources(run, CPU, verdict, progress)):
        return verdict
    if due := check_export(export.folder, run, data.split, verdict, progress):
        verdict.uncapped = due.uncapped
        _check_prior(run, data, verdict, progress, full=full)
        verdict.open_questions += [*due.assumptions, *(f"Warning: {text}" for text in due.warnings)]
    return verdict


def _check_sources(
    run: StoredRun, device: torch.device, verdict: Verdict, progress: Progress
) -> TrainingData | None:
    """None if the weights or the data are not the run's, so that nothing more can be checked."""
    if run.folder.weights_sha256() != run.result.weights_sha256:
        verdict.failures.append("The weights file does not have its recorded hash.")
        return None
    verdict.established.append("The weights file has its recorded hash.")
    verdict.check("The result has the settings that the run was launched with.", run.changed_settings())
    devices.prepare(device, deterministic=run.config.deterministic)
    try:
        data = reread(run, device, progress)
        require_agreement_with_the_test(run.result, run.config)
        # Format 2 did not look for the overlap, so that is done now, if the file is still at hand.
        weights = run.config.dataset.reads_before_format3 and run.config.architecture.weights
        if weights and Path(weights).is_file() and not run.config.prior.IS_INHERITED:
            refuse_overlap(run.config, data.split)
    except SignError as error:
        verdict.failures.append(f"No certificate can be given for this data with these settings. {error}")
        return None
    except RunError as error:
        verdict.failures.append(str(error))
        return None
    except SetAsideError:
        verdict.failures.append(
            "The data does not fit what the run set aside for tuning: it was altered, or it is another file."
        )
        return None
    if not verdict.check(
        "The training data and its split have their recorded hashes and sizes.", data.changes
    ):
        return None
    verdict.open_questions += data.open_questions
    profile = run.result.profile
    may_lack_it = profile is None and (run.is_format1 or run.config.tunes_prior)
    if not may_lack_it and not _are_alike(profile, measure_profile(data.split)):
        verdict.found_different("The profile that `predict` compares inputs with", run.result.environment)
    return data


def _are_alike(stored: Profile | None, due: Profile) -> bool:
    """To within the rounding of a table that was saved again in another kind of file."""
    if stored is None:
        return False
    return all(
        np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=1e-4, atol=1e-3)
        for one, other in zip(astuple(stored), astuple(due), strict=True)
    )


def _certify_afresh(run: StoredRun, data: TrainingData, draws: int | None, progress: Progress) -> Findings:
    config = data.config
    enough = min(max(config.certify.draws, _FEWEST_DRAWS), _MOST_DRAWS)
    certify = replace(config.certify, enabled=True, method="auto", block_size=None, draws=draws or enough)
    effort = draws / _FEWEST_DRAWS if draws else 1.0
    if isinstance(method := config.method, TaskMethodConfig):
        method = method.for_verifying(effort=effort, is_vacuous=run.result.main_certificate.value >= 1)
    config, device = replace(config, certify=certify, method=method), data.split.train.labels.device
    context = RunContext(config, data.split.schema, device, Monitor(progress))
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        shutil.copyfile(run.folder.weights, folder.weights)
        recheck = Recheck(seed=secrets.randbits(128), threshold=run.result.stated_scoring.threshold)
        return run_method(context, data.split, folder, recheck)


def _check_prior(
    run: StoredRun, data: TrainingData, verdict: Verdict, progress: Progress, *, full: bool
) -> None:
    """Training again shows how the prior was made, but not what shaped the settings or the weights it began with."""
    if isinstance(data.config.method, AssessConfig):
        return  # nothing was trained, and its assumptions say what is left open
    if full:
        check_by_training_again(run, data, verdict, progress)
    else:
        verdict.open_questions.append(f"{PRIOR_IS_HONEST} --full trains it again.")
    if data.config.architecture.is_supplied or data.config.prior.IS_INHERITED:
        verdict.open_questions.append(
            "The bound set did not shape the weights or the code that training began with. They were made "
            "elsewhere, so not even --full can show that. If it did, the certificate may be far too low."
        )


def _compare(stored: dict[str, Certificate], fresh: dict[str, Certificate], verdict: Verdict) -> None:
    if stored.keys() != fresh.keys():
        verdict.failures.append(f"The settings give certificates for {', '.join(fresh)}, and no others.")
        return
    agrees = verdict.check(
        "The KL, n, δ and the bounds' parameters are those that the weights, the data and the settings give.",
        (
            f"{key}: {fault}."
            for key in stored
            for fault in comparison.faults_against(stored[key], fresh[key])
        ),
    )
    if not agrees:
        return
    pairs = {key: list(zip(stored[key].terms, fresh[key].terms, strict=True)) for key in stored}
    tolerances = {key: max(comparison.tolerance(*pair) for pair in pairs[key]) for key in stored}
    verdict.tolerance = tolerances.get(ZERO_ONE.name, max(tolerances.values()))
    listed = ", ".join(f"{key} {rounded_up(tolerance)}" for key, tolerance in tolerances.items())
    fact = f"Fresh draws show no empirical risk to be understated by more than its tolerance: {listed}."
    if all(entry.predictor == MODEL for entry in stored.values()):
        fact = "Counting again shows no loss to be understated by more than a near tie could explain."
    verdict.check(
        fact,
        (
            f"{key}: {fault}."
            for key in stored
            for pair in pairs[key]
            if (fault := comparison.understatement(*pair))
        ),
    )


def _faults_in_metrics(run: StoredRun, fresh: Findings) -> Iterator[str]:
    result, runs_a_model = run.result, not isinstance(run.config.method, AssessConfig)
    if result.scoring != fresh.scoring:
        yield "The result's metrics, confidence or threshold are not what the settings give."
    if not result.scoring:
        return
    is_fixed = isinstance(run.config.method, FixedModelConfig)
    yield from comparison.faults_in_uncapped(result.uncapped, fresh.uncapped, run.config, is_fixed=is_fixed)
    if result.remarks != fresh.remarks:
        yield "The result's remarks are not what the weights file says."
    for key, stored in result.certificate.items():
        if found := fresh.certificate.get(key):
            faults = comparison.faults_in_value(key, stored, found, runs_a_model=runs_a_model)
            yield from (f"{key}: {fault}." for fault in faults)
