"""Checks a stored certificate, by certifying the same weights again with draws that its author never saw."""

import secrets
import shutil
import tempfile
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import torch

from pbb_cli.arrays import device_of
from pbb_cli.commands.stored import StoredExport, StoredRun
from pbb_cli.commands.training_data import TrainingData, reread
from pbb_cli.commands.verdict import Verdict
from pbb_cli.commands.verify import comparison
from pbb_cli.commands.verify.exports import check_export
from pbb_cli.commands.verify.retrain import PRIOR_IS_HONEST, check_by_training_again
from pbb_cli.data.profile import Profile, measure_profile
from pbb_cli.data.split import SetAsideError
from pbb_cli.errors import InputError, RunError, SignError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.overlap import refuse_overlap
from pbb_cli.pipeline import Recheck, run_method
from pbb_cli.report.notices import assumptions_of, require_agreement_with_the_test, warnings_about
from pbb_cli.report.numbers import rounded_up
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings.methods import AssessConfig, TaskMethodConfig
from pbb_cli.settings.schema import DRAWS_TO_VERIFY
from pbb_cli.statement import MODEL
from pbb_cli.store import migrate
from pbb_cli.store.context import RunContext
from pbb_cli.store.export_folder import DEFAULT_NAME, ExportFolder
from pbb_cli.store.folders import command_for
from pbb_cli.store.lineage import copy_reference
from pbb_cli.store.result import Findings, Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.weights_file import read_header


def verify(run: StoredRun, *, full: bool, draws: int | None, progress: Progress) -> Verdict:
    result, verdict = run.result, Verdict()
    run.require_bound()
    if result.unverified_term:
        raise InputError(
            f"The limit in {run.folder.path} rests on its method's own KL, which pbb cannot check."
        )
    if not result.certificate:
        certify = command_for("certify", run.folder.path, [result.config])
        raise InputError(f"{run.folder.path} has no certificate to check. Run `{certify}` first.")
    device = devices.resolve_device(run.config.device)
    verdict.check(
        "Each certificate follows from its own parts.", comparison.faults_in_parts(result.certificates)
    )
    if not (data := _check_sources(run, device, verdict, progress)):
        verdict.open_questions.append(
            "The n, the KL and the empirical risks are true. That needs the run's data and weights."
        )
        return verdict
    try:
        fresh = _certify_afresh(run, data, draws, progress)
    except (InputError, RunError) as error:
        verdict.failures.append(f"The weights cannot be certified again. {error}")
        return verdict
    _compare(result, fresh, verdict)
    if verdict.passed and (exported := ExportFolder(run.folder.path / DEFAULT_NAME)).exists:
        split = data.split if device == CPU else reread(run, CPU, progress).split
        check_export(exported, run, split, verdict, progress)
        verdict.uncapped = fresh.uncapped  # the export's are those of another predictor
    if run.config.certify.reference:
        _check_reference(run, verdict, progress, full=full, draws=draws)
    else:
        _check_prior(run, data, verdict, progress, full=full)
    verdict.open_questions.append(
        "The test errors, the history, the timings and any unverified bound are as stated."
    )
    warnings = (*data.split.caveats.warnings, *warnings_about(result))
    assumptions = assumptions_of(data.config, data.split, fresh.comparison)
    verdict.check_conditions(result.statement(), assumptions, warnings, result.environment)
    verdict.open_questions = list(dict.fromkeys(verdict.open_questions))
    return verdict


def verify_export(export: StoredExport, *, full: bool, progress: Progress) -> Verdict:
    """Check an export, by counting its errors again. A limit by disagreement also rests on the run's certificate."""
    run, verdict = export.run, Verdict(tolerance=0.0)
    if run is None:
        raise InputError(
            f"{export.folder.path} holds no copy of its run, which the check needs. Put the run's folder beside it."
        )
    if run.result.comparison:
        verdict = verify(run, full=full, draws=None, progress=progress)
        if verdict.passed:
            check_export(export.folder, run, reread(run, CPU, progress).split, verdict, progress)
        verdict.open_questions = list(dict.fromkeys(verdict.open_questions))
        return verdict
    data = _check_sources(run, CPU, verdict, progress)
    if data and check_export(export.folder, run, data.split, verdict, progress):
        _check_prior(run, data, verdict, progress, full=full)
    return verdict


def _check_sources(
    run: StoredRun, device: torch.device, verdict: Verdict, progress: Progress
) -> TrainingData | None:
    """Return the data, or None if it or the weights are not the run's, so that nothing more can be checked."""
    header = None
    if not run.result.is_assessment:
        if run.folder.weights_sha256() != run.result.weights_sha256:
            verdict.failures.append("The weights file does not have its recorded hash.")
            return None
        verdict.established.append("The weights file has its recorded hash.")
        header = read_header(run.folder.weights)
    verdict.check("The result has the settings that the run was launched with.", run.changed_settings())
    devices.prepare(device, deterministic=run.config.deterministic)
    try:
        data = reread(run, device, progress)
        require_agreement_with_the_test(run.result, run.config)
        if header and migrate.overlap_is_still_to_check(header, run.config):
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
    for name in data.unstated:
        verdict.found_different(f"The result's data.{name}", run.result.environment)
    profile = run.result.profile
    if header and migrate.form_to_reuse(header):
        verdict.open_questions.append(
            "The columns' kinds and categories, and any target's scale, were read off the prior set alone. The version "
            "that made this run chose them by other rules, so they are taken as they are stored."
        )
    if not (profile is None and run.config.tunes_prior) and not _are_alike(
        profile, measure_profile(data.split.as_certified)
    ):
        verdict.found_different("The profile that `predict` compares inputs with", run.result.environment)
    return data


def _are_alike(stored: Profile | None, due: Profile) -> bool:
    """Return whether two profiles agree, to within the rounding of a table that was saved in another format."""
    if stored is None:
        return False
    return all(
        np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=1e-4, atol=1e-3)
        for one, other in zip(astuple(stored), astuple(due), strict=True)
    )


def _certify_afresh(run: StoredRun, data: TrainingData, draws: int | None, progress: Progress) -> Findings:
    config, certify = data.config, data.config.certify.for_verifying(draws)
    effort = draws / DRAWS_TO_VERIFY if draws else 1.0
    if isinstance(method := config.method, TaskMethodConfig):
        method = method.for_verifying(effort=effort, is_vacuous=run.result.main_certificate.value >= 1)
    config, device = replace(config, certify=certify, method=method), device_of(data.split.train.labels)
    context = RunContext(config, data.split.schema, device, Monitor(progress))
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        if not run.result.is_assessment:
            shutil.copyfile(run.folder.weights, folder.weights)
        if run.folder.fingerprints.exists():
            shutil.copyfile(run.folder.fingerprints, folder.fingerprints)
        if config.certify.reference:
            copy_reference(run.folder.reference, folder)
        recheck = Recheck(seed=secrets.randbits(128), threshold=run.result.scoring.threshold)
        return run_method(context, data.split, folder, recheck)


def _check_prior(
    run: StoredRun, data: TrainingData, verdict: Verdict, progress: Progress, *, full: bool
) -> None:
    """Check how the prior was made. Not even training again shows what shaped the settings or the starting weights."""
    if isinstance(data.config.method, AssessConfig):
        return  # nothing was trained, and its assumptions say what is left open
    if full:
        check_by_training_again(run, data, verdict, progress)
    else:
        verdict.open_questions.append(f"{PRIOR_IS_HONEST} --full trains it again.")
    if data.config.architecture.is_supplied or data.config.encoder or data.config.prior.IS_INHERITED:
        verdict.open_questions.append(
            "The bound set did not shape the weights or the code that training began with. They were made "
            "elsewhere, so not even --full can show that. If it did, the certificate may be far too low."
        )


def _check_reference(
    run: StoredRun, verdict: Verdict, progress: Progress, *, full: bool, draws: int | None
) -> None:
    """Verify the run that this one is compared with. How this one's own model was made does not matter."""
    its = verify(run.reference(), full=full, draws=draws, progress=progress)
    verdict.check(
        "The certified run that it is compared with checks out too.",
        (f"In the certified run: {failure}" for failure in its.failures),
    )
    verdict.open_questions += its.open_questions
    verdict.retrained_in_vain = its.retrained_in_vain


def _compare(result: Result, findings: Findings, verdict: Verdict) -> None:
    # The wording of the assumptions may change.
    stated, due = (
        each.comparison and replace(each.comparison, assumptions=()) for each in (result, findings)
    )
    if stated != due:
        verdict.failures.append(
            "The unlabelled inputs, or the run that they compare it with, are not those recorded."
        )
    for name in ("weights_sha256", "scoring", "trained_with", *(["remarks"] if result.lists_metrics else [])):
        if getattr(result, name) != getattr(findings, name):
            verdict.failures.append(f"The result's {name} is not what the settings and the weights give.")
    stored, fresh = result.certificates, findings.certificates
    is_fixed = result.main_certificate.predictor == MODEL and not result.main_certificate.delta_mc
    verdict.check_uncapped(result.uncapped, findings.uncapped, result.environment, is_fixed=is_fixed)
    if not verdict.check(
        "The KL, n, δ and the bounds' parameters are those that the weights, the data and the settings give.",
        comparison.faults_in_terms(stored, fresh),
    ):
        return
    tolerances = {key: max(map(comparison.tolerance, stored[key].terms, fresh[key].terms)) for key in stored}
    verdict.tolerance = tolerances.get(ZERO_ONE.name, max(tolerances.values()))
    listed = ", ".join(f"{key} {rounded_up(tolerance)}" for key, tolerance in tolerances.items())
    fact = f"Fresh draws show no empirical risk to be understated by more than its tolerance: {listed}."
    if is_fixed:
        fact = "Counting again shows no loss to be understated by more than a near tie could explain."
    verdict.check(fact, comparison.understatements(stored, fresh, runs_a_model=not result.is_assessment))
