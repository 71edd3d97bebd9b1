"""The one path of every method: data, split, prior, fit, store, reopen, measure, bound, result.

The validity rules that concern the order of these steps are enforced here, so that no method can forget one.
An assessment skips the steps in `fitting.py`. Neither it nor `method=auto` imports torch.
"""

import logging
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np

from pbb_cli import components, fitting
from pbb_cli.arrays import Device
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.checks import check_predictions_are_separate
from pbb_cli.certify.measure import plain_arithmetic
from pbb_cli.certify.metrics import metric_claims, scoring_of, uncapped_means
from pbb_cli.certify.threshold import choose_threshold
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.profile import measure_profile
from pbb_cli.data.schema import GRADES
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, needing_memory, say
from pbb_cli.indirect import for_exact_vote
from pbb_cli.loading import load_split, require_own_split, summarise_data
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import Fitted, Method, Posterior, Scorable, goes_by_metrics
from pbb_cli.metrics import Scoring
from pbb_cli.report.notices import (
    assumptions_of,
    require_agreement_with_the_test,
    stalled_stage,
    warnings_about,
)
from pbb_cli.report.summary import summarise
from pbb_cli.runtime.environment import Environment, keep_freed_memory, software
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.methods import AssessConfig, AutoConfig, OwnKlConfig, TaskMethodConfig
from pbb_cli.settings.schema import CertifiedConfig, Config, FixedModelConfig
from pbb_cli.settings.validate import to_plain
from pbb_cli.statement import HOLDOUT, Population
from pbb_cli.store.checkpoints import checkpoints_of
from pbb_cli.store.context import RunContext
from pbb_cli.store.lineage import add_fingerprints
from pbb_cli.store.result import Findings, Result, Validation, as_stored, class_names
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.weights_file import noise_seed, read_header, read_weights_file
from pbb_cli.trackers.relay import tracking
from pbb_cli.unverified import under_own_bound
from pbb_cli.user_code import own_bound

if TYPE_CHECKING:
    from pbb_cli.indirect.comparing import Comparing

log = logging.getLogger(__name__)

_NO_TRAINING = {"prior": 0.0, "posterior": 0.0}


def execute(folder: RunFolder, progress: Progress) -> Result:
    """Do whatever the folder still lacks. The caller holds its lock."""
    config = folder.read_config()
    with tracking(config, folder) as on_epoch:
        return _finish(config, folder, Monitor(progress, on_epoch=on_epoch))


def _finish(config: Config, folder: RunFolder, monitor: Monitor) -> Result:
    started = time.perf_counter()
    device, environment, for_training = _prepare_device(config)
    split = load_split(config, device, monitor.progress, folder)
    _announce(config, split, device)

    if (code := config.certify.code()) and not ignored_by(config, "certify.target"):
        # A mistake in it should not wait until the training is over.
        own_bound(code)(0.1, 1.0, split.bound_set.n, config.certify.delta)
    monitor = replace(monitor, checkpoints=checkpoints_of(folder, split.sha256, for_training))
    sweep = SweepFolder(folder.path.absolute().parent)
    context = RunContext(
        config, split.schema, device, monitor, sweep if sweep.exists else None, environment=for_training
    )
    findings = run_method(context, split, folder)
    if isinstance(config.method, AutoConfig):
        split = split.with_prior_set_of(read_header(folder.weights).prior_units)

    # A stage may have run earlier: in another job of the sweep, or before an interruption.
    total = max(time.perf_counter() - started, sum(findings.seconds.values()))
    seconds = {stage: round(value, 3) for stage, value in (findings.seconds | {"total": total}).items()}
    prints = split.prints if split.owners is None else np.append(split.prints, split.owners)
    assumptions = assumptions_of(config, split, findings.comparison)
    result = Result(
        method=config.method.name,
        config=to_plain(config),
        data=summarise_data(config, split),
        assumptions=tuple(map(str, assumptions)),
        assumption_ids=tuple(each.id for each in assumptions),
        fingerprints_sha256=add_fingerprints(folder, prints),
        environment=environment,
        created=date.today().isoformat(),
        profile=None if config.tunes_prior else measure_profile(split.as_certified),
        **vars(replace(findings, seconds=seconds)),
    )
    require_agreement_with_the_test(result, config)
    stalls = stalled_stage(config, result, folder.read_history(), _error_of_guessing(split))
    warnings = (*split.caveats.warnings, *warnings_about(result), *stalls)
    result = replace(result, **as_stored(warnings))
    folder.finish(result, summarise(result))
    return result


def _prepare_device(config: Config) -> tuple[Device, Environment, Environment]:
    """Return the device, the environment that the result records, and the fuller one that training does."""
    is_assessment = isinstance(config.method, AssessConfig)
    if is_assessment and config.needs_torch:
        raise InputError(say("An assessment runs no network, so it uses no GPU. Remove {device}."))
    if (device := fitting.device_for(config)) is None:
        keep_freed_memory()
        return (
            None,
            software() | {"device": "cpu"},
            {} if is_assessment else fitting.environment_for(config, None),
        )

    from pbb_cli.runtime import devices

    return device, devices.environment_of(device), fitting.environment_for(config, device)


def _sharing_the_cores(device: Device) -> AbstractContextManager[None]:
    if device is None:
        return nullcontext()
    from pbb_cli.runtime.processor import yielding_when_crowded

    return yielding_when_crowded()


def _error_of_guessing(split: Split) -> float:
    """Return the error of always guessing the commonest class, on the prior set."""
    if not (split.prior_set.n and split.schema.classes):
        return 0.0
    return 1 - float(split.prior_set.class_totals(len(split.schema.classes)).max()) / split.prior_set.n


@dataclass(frozen=True)
class Recheck:
    """How `pbb verify` or a search has stored weights certified, with other draws than their own."""

    seed: int
    threshold: float | None = None  # the run's own, which keeps its union bound and is not chosen again


def run_method(
    context: RunContext, split: Split, folder: RunFolder, recheck: Recheck | None = None
) -> Findings:
    """Train unless the folder has weights, and then certify and test them."""
    method = _checked_method(context, split)
    if isinstance(method, Scorable):  # an assessment, whose predictions are at hand
        source = None if recheck else folder.read_source()
        if source and source.weights_sha256 != split.data_sha256:
            raise InputError(
                f"This is not the table that {source.folder} assessed. Use that, or `pbb assess`."
            )
        return _examine(method, split, split.data_sha256, recheck or Recheck(0, None), _NO_TRAINING)

    with _sharing_the_cores(context.device):
        if not folder.weights.exists():
            _comparing(context, split, folder)  # to refuse faulty unlabelled inputs before the training
        seconds = fitting.train_if_needed(context, split, folder)
        # From here on there is only the file, so the certificate belongs to it (V6).
        stored = read_weights_file(folder.weights, as_arrays=context.device is None)
        if isinstance(context.config.method, FixedModelConfig):
            split = split.with_prior_set_of(stored.header.prior_units)
        require_own_split(stored.header, split)
        fitted, draws = fitting.reopen(context, stored), recheck or Recheck(noise_seed(stored), None)
        comparing, split = _comparing(context, split, folder), split.as_certified
        findings = _examine(fitted, split, folder.weights_sha256(), draws, seconds)
        if context.config.certify.enabled and context.config.certify.predictor:
            findings = _for_fixed_predictor(findings, fitted, split.bound_set, comparing, draws.seed)
        test = fitting.risks_on_test_set(fitted, split, findings.scoring)
        names = findings.names | ({"train.epochs": epochs} if (epochs := stored.header.epochs) else {})
        return replace(findings, test=test, names=names, trained_with=stored.header.trained_with)


@needing_memory("certifying", "A smaller model or fewer examples need less.")
def _examine(
    fitted: Fitted, split: Split, sha256: str, draws: Recheck, seconds: dict[str, float]
) -> Findings:
    context, config = fitted.context, fitted.context.config
    certified = Certified({}, scoring_of(config, context.schema, split.bound_set.subgroups))
    with plain_arithmetic(context.device):
        validation = fitted.validate(split.prior_set)
        if config.certify.enabled and config.has_bound and not config.certify.reference:
            certified = certify_fitted(
                fitted, split.bound_set, validation, seed=draws.seed, threshold=draws.threshold
            )
    certificates, description = dict(certified.certificates), fitted.describe(certified.certificates)
    unverified, own_term = {}, None
    if not ignored_by(config, "certify.target"):
        unverified = under_own_bound(fitted, split.bound_set, certificates, draws.seed)
    if isinstance(config.method, OwnKlConfig) and certificates:
        entry = certificates.pop(ZERO_ONE.name)
        unverified, own_term = unverified or {ZERO_ONE.name: entry.value}, entry.main_term
    return Findings(
        weights_sha256=sha256,
        scoring=certified.scoring,
        holdout=certificates.pop(HOLDOUT, None),
        certificate=certificates,
        test=None,
        validation=validation,
        seconds=seconds | {"certify": certified.seconds},
        names=description.names,
        remarks=description.remarks,
        has_bound=config.has_bound,
        uncapped=certified.uncapped,
        unverified=unverified,
        unverified_term=own_term,
    )


def _comparing(context: RunContext, split: Split, folder: RunFolder) -> "Comparing | None":
    if not (context.config.certify.enabled and context.config.certify.by_disagreement):
        return None
    from pbb_cli.indirect.comparing import Comparing  # which imports pandas

    return Comparing(context, split, folder)


@needing_memory("certifying", "A smaller model or fewer inputs need less.")
def _for_fixed_predictor(
    findings: Findings, fitted: Fitted, bound_set: BoundSet, comparing: "Comparing | None", seed: int
) -> Findings:
    """Return the findings with the one limit that `certify.predictor` asks for, in place of the posterior's."""
    started, own, comparison = time.perf_counter(), findings.certificate.get(ZERO_ONE.name), None
    if comparing and (function := fitting.fixed_predictor(fitted)):
        if fitted.frozen and fitted.context.config.certify.reference:  # a posterior has been checked already
            check_predictions_are_separate(fitted.frozen, bound_set)
        certificate, comparison = comparing.limit(comparing.outputs_of(function), fitted, own, seed=seed)
    else:
        assert own
        certificate = for_exact_vote(own, fitted, bound_set, seed=seed)
    seconds = findings.seconds | {"certify": findings.seconds["certify"] + time.perf_counter() - started}
    if fitted.context.config.certify.reference and isinstance(fitted, Posterior):
        findings = replace(
            findings, remarks=("The model is the posterior's mean predictor.", *findings.remarks)
        )
    certificates = {ZERO_ONE.name: certificate}
    return replace(findings, certificate=certificates, holdout=None, comparison=comparison, seconds=seconds)


def _checked_method(context: RunContext, split: Split) -> Method:
    settings = context.config.method
    settings.check(context.config)
    if split.bound_set.origins is not None and not isinstance(settings, TaskMethodConfig):
        raise InputError(
            f"method={settings.name} would count the source tasks in n. Use method=meta or method=lifelong."
        )
    method = components.load("method", settings.name).build(context)
    method.check(split)
    scoring_of(context.config, context.schema)  # which refuses an unknown class, or costs that do not fit
    return method


@dataclass(frozen=True)
class Certified:
    certificates: dict[str, Certificate]
    scoring: Scoring  # with any threshold that was chosen
    uncapped: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0


def certify_fitted(
    fitted: Fitted,
    bound_set: BoundSet,
    validation: Validation | None,
    *,
    seed: int,
    threshold: float | None = None,
) -> Certified:
    context, config = fitted.context, fitted.context.config
    scoring, uncapped = scoring_of(config, context.schema, bound_set.subgroups), {}
    frozen, is_foreign = fitted.frozen, config.architecture.is_foreign
    with frozen.checked(bound_set, is_foreign=is_foreign) if frozen else nullcontext():
        if goes_by_metrics(fitted):
            subject = fitted.subject(bound_set, validation).run_once()
            choice = choose_threshold(subject, scoring, config.certify, seed, stored=threshold)
            scoring = choice.scoring
            claims = metric_claims(subject, choice, per_class=config.certify.per_class)
            uncapped = uncapped_means(subject, scoring, seed)
        else:
            assert isinstance(fitted, Posterior)
            claims = fitted.claims(bound_set, validation)
        certificates, seconds = certify(claims, config.certify, seed=seed, monitor=context.monitor)
    return Certified(certificates, scoring, uncapped, seconds)


def _announce(config: Config, split: Split, device: Device) -> None:
    noun, classes = split.train.noun, split.schema.classes
    if isinstance(config.method, AssessConfig):
        log.info("%d %s to certify the model on", split.bound_set.n, noun)
    elif config.certify.reference:
        log.info("Comparing the model with the certified run, on %s", device or "cpu")
    elif isinstance(config.method, CertifiedConfig):
        log.info(
            "%d %s in the prior set and %d in the bound set, on %s",
            split.prior_set.n,
            noun,
            split.bound_set.n,
            device or "cpu",
        )
    else:
        log.info("%d %s to train on, on %s", split.train.n, noun, device)
    if classes not in ((), GRADES):
        names = class_names(vars(config.dataset), classes, split.class_names)
        titles = Population(classes=classes, class_names=names).titles
        log.info("The classes are %s%s", ", ".join(titles[:20]), ", …" if len(titles) > 20 else "")
    for warning in split.caveats.warnings:
        log.warning("Warning: %s", warning)
