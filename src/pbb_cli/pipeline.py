"""The one path of every method: data, split, prior, fit, store, reopen, measure, bound, result.

The validity rules that concern the order of these steps are enforced here, so that no method can forget one.
"""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Literal, TypeGuard

import numpy as np
import torch

from pbb_cli import components
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.checks import check_predictions_are_separate, staying_frozen
from pbb_cli.certify.metrics import measured_metrics, metric_claims, scoring_of, uncapped_means
from pbb_cli.certify.threshold import choose_threshold
from pbb_cli.data.examples import BoundSet, Examples
from pbb_cli.data.profile import measure_profile
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, needing_memory
from pbb_cli.loading import load_split, require_own_split, summarise_data
from pbb_cli.losses import ZERO_ONE, Risks
from pbb_cli.methods.base import Fitted, Learner, Method, Posterior, Scorable
from pbb_cli.metrics import Scoring
from pbb_cli.overlap import refuse_overlap
from pbb_cli.report.notices import (
    assumptions_of,
    require_agreement_with_the_test,
    stalled_stage,
    warnings_about,
)
from pbb_cli.report.summary import summarise
from pbb_cli.report.tables.columns import facts_of
from pbb_cli.runtime import devices
from pbb_cli.runtime.environment import RESUMED, Environment, environment_of, training_environment
from pbb_cli.runtime.monitor import Epoch, Monitor, Progress, State
from pbb_cli.runtime.processor import yielding_when_crowded
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import AssessConfig, AutoConfig, TaskMethodConfig
from pbb_cli.settings.schema import CertifiedConfig, Config, FixedModelConfig
from pbb_cli.settings.validate import to_plain
from pbb_cli.statement import HOLDOUT, Population
from pbb_cli.store.checkpoints import checkpoints_of
from pbb_cli.store.context import RunContext
from pbb_cli.store.lineage import add_fingerprints
from pbb_cli.store.result import DataSummary, Findings, Result, Validation, class_names
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.weights_file import Artifact, noise_seed, read_weights_file, write_weights_file
from pbb_cli.trackers.relay import tracking
from pbb_cli.user_code import own_bound

log = logging.getLogger(__name__)

_NO_TRAINING = {"prior": 0.0, "posterior": 0.0}
_TRAINED = "trained"  # the checkpoint that names the finished weights, until the result does


def execute(folder: RunFolder, progress: Progress) -> Result:
    """Do whatever the folder still lacks. The caller holds its lock."""
    config = folder.read_config()
    with tracking(config, folder) as on_epoch:
        return _finish(config, folder, Monitor(progress, on_epoch=on_epoch))


def _finish(config: Config, folder: RunFolder, monitor: Monitor) -> Result:
    started = time.perf_counter()
    device = devices.resolve_device(config.device)
    devices.prepare(device, deterministic=config.deterministic)
    split = load_split(config, device, monitor.progress, folder)
    _announce(config, summarise_data(config, split), split, device)

    target = config.certify.target if isinstance(config.method, CertifiedConfig) else None
    own = own_bound(target, "certify.target") if target else None
    if own:  # a mistake in it should not wait until the training is over
        own(0.1, 1.0, split.bound_set.n, config.certify.delta)
    environment = environment_for(config, device)
    monitor = replace(monitor, checkpoints=checkpoints_of(folder, split.sha256, environment))
    sweep = SweepFolder(folder.path.absolute().parent)
    context = RunContext(
        config, split.schema, device, monitor, sweep if sweep.exists else None, environment=environment
    )
    findings = run_method(context, split, folder)
    if isinstance(config.method, AutoConfig):
        split = split.with_prior_set_of(read_weights_file(folder.weights).header.prior_units)

    # A stage may have run earlier: in another job of the sweep, or before an interruption.
    total = max(time.perf_counter() - started, sum(findings.seconds.values()))
    seconds = {stage: round(value, 3) for stage, value in (findings.seconds | {"total": total}).items()}
    prints = split.prints if split.owners is None else np.union1d(split.prints, split.owners)
    assumptions = assumptions_of(config, split) if isinstance(config.method, CertifiedConfig) else ()
    result = Result(
        method=config.method.name,
        config=to_plain(config),
        data=summarise_data(config, split),
        assumptions=tuple(map(str, assumptions)),
        assumption_ids=tuple(each.id for each in assumptions),
        fingerprints_sha256=add_fingerprints(folder, prints),
        environment=environment_of(device),
        created=date.today().isoformat(),
        profile=None if config.tunes_prior else measure_profile(split),
        **vars(replace(findings, seconds=seconds)),
    )
    require_agreement_with_the_test(result, config)
    stalls = stalled_stage(config, result, folder.read_history(), _error_of_guessing(split))
    warnings = (*split.caveats.warnings, *warnings_about(result), *stalls)
    result = replace(
        result, warnings=tuple(map(str, warnings)), warning_ids=tuple(each.id for each in warnings)
    )
    if own and (facts := facts_of(result)):
        result = replace(result, unverified={ZERO_ONE.name: own(facts.q, facts["kl"], facts.n, facts.delta)})
    folder.finish(result, summarise(result))
    return result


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
    started, method = time.perf_counter(), _checked_method(context, split)
    with yielding_when_crowded():
        if isinstance(method, Scorable):  # an assessment, whose predictions are at hand
            source = None if recheck else folder.read_source()
            if source and source.weights_sha256 != split.data_sha256:
                raise InputError(
                    f"This is not the table that {source.folder} assessed. Use that, or `pbb assess`."
                )
            return _examine(method, split, split.data_sha256, recheck or Recheck(0, None), _NO_TRAINING)
        if not folder.weights.exists():
            _train(context, split, folder)
        elif _has_other_weights(context, folder):
            raise InputError(f"{folder.weights} is not the file that the run wrote. Delete it, and resume.")
        seconds = _training_seconds(folder.read_history(), time.perf_counter() - started)
        # From here on there is only the file, so the certificate belongs to it (V6).
        stored = read_weights_file(folder.weights)
        if isinstance(context.config.method, FixedModelConfig):
            split = split.with_prior_set_of(stored.header.prior_units)
        require_own_split(stored.header, split)
        draws = recheck or Recheck(noise_seed(stored), None)
        findings = _examine(reopen(context, stored), split, folder.weights_sha256(), draws, seconds)
        return replace(findings, trained_with=stored.header.trained_with)


def _has_other_weights(context: RunContext, folder: RunFolder) -> bool:
    trained = context.monitor.checkpoints.load(_TRAINED)
    return trained is not None and trained.values["sha256"] != folder.weights_sha256()


@needing_memory("certifying", "A smaller model or fewer examples need less.")
def _examine(
    fitted: Fitted, split: Split, sha256: str, draws: Recheck, seconds: dict[str, float]
) -> Findings:
    context, config = fitted.context, fitted.context.config
    has_bound, test = isinstance(config.method, CertifiedConfig), None
    certified = Certified({}, scoring_of(config, context.schema, split.bound_set.subgroups))
    with devices.exact_float32(context.device):
        validation = fitted.validate(split.prior_set)
        if config.certify.enabled and has_bound:
            certified = certify_fitted(
                fitted, split.bound_set, validation, seed=draws.seed, threshold=draws.threshold
            )
        if split.test is not None and not config.tunes_prior:
            test = _test(fitted, split.test, split.bound_set, certified.scoring)
    certificates, description = dict(certified.certificates), fitted.describe(certified.certificates)
    return Findings(
        weights_sha256=sha256,
        scoring=certified.scoring,
        holdout=certificates.pop(HOLDOUT, None),
        certificate=certificates,
        test=test,
        validation=validation,
        seconds=seconds | {"certify": certified.seconds},
        names=description.names,
        remarks=description.remarks,
        has_bound=has_bound,
        uncapped=certified.uncapped,
    )


def _goes_by_metrics(fitted: Fitted) -> TypeGuard[Scorable]:
    """Return whether the claims are made metric by metric.

    A posterior's plain error rate shares its draws with its cross-entropy, so the posterior makes those claims.
    """
    is_plain_posterior = isinstance(fitted, Posterior) and fitted.context.config.certifies_error_alone
    return isinstance(fitted, Scorable) and not is_plain_posterior


def _test(
    fitted: Fitted, examples: Examples, bound_set: BoundSet, scoring: Scoring
) -> dict[str, Risks] | None:
    stream = Stream(fitted.context.config.seed, "test", fitted.context.device)
    if not _goes_by_metrics(fitted):
        return fitted.test(examples, bound_set, stream)
    subject = fitted.subject(BoundSet(**vars(examples)), None)
    decisions = subject.decider(scoring)(subject.outputs(stream))
    return {subject.name: measured_metrics(decisions, examples, scoring, subject.schema)}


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


def _new_learner(context: RunContext) -> Learner[Any]:
    return components.load("method", context.config.method.name).build(context)


def _precision_for(config: Config, device: torch.device) -> Literal["float32", "bfloat16"]:
    """Return the precision of training. A user's `forward` may fail in mixed precision, so `auto` does not try it."""
    if not config.is_read_by_method("train.precision"):
        return "float32"
    if config.train.precision != "auto":
        return config.train.precision
    return "bfloat16" if devices.has_bfloat16(device) and not config.architecture.is_foreign else "float32"


def environment_for(config: Config, device: torch.device) -> Environment:
    return training_environment(
        device, precision=_precision_for(config, device), kernels=config.train.kernels
    )


@needing_memory("training", "A smaller model, train.batch_size or dataset.limit needs less.")
def _train(context: RunContext, split: Split, folder: RunFolder) -> None:
    config, environment = context.config, context.environment
    config = replace(config, train=replace(config.train, precision=_precision_for(config, context.device)))
    method = _new_learner(replace(context, config=config))
    if isinstance(config.method, CertifiedConfig) and (seen := refuse_overlap(config, split)) is not None:
        add_fingerprints(folder, seen)  # for any run that starts from this one
    if isinstance(config.method, FixedModelConfig):
        split = _with_enough_to_learn_from(method, split.first or split)
    prior = method.build_prior(split.prior_set)  # and it is handed nothing else (V2)
    with staying_frozen(prior.frozen, split.bound_set, is_foreign=config.architecture.is_foreign) as fixed:
        learnt = method.fit(prior, replace(split, test=None))
    tensors = learnt.tensors | {f"fixed.{name}": tensor for name, tensor in fixed.items()}
    if context.monitor.checkpoints.came_from_elsewhere:
        environment = environment | {RESUMED: "another environment"}
    header = replace(
        learnt.header,
        split_sha256=split.sha256,
        form=split.schema,
        seed=config.seed,
        trained_with=environment,
        trained_for=config.aim,
        prior_units=split.prior_set.n if split.first else 0,
    )
    folder.write_history(learnt.history)
    write_weights_file(folder.weights, Artifact(tensors, header=header))
    # A folder that has a checkpoint is never discarded.
    context.monitor.checkpoints.save(_TRAINED, State({}, {"sha256": folder.weights_sha256()}))


def _with_enough_to_learn_from(method: Learner[Any], split: Split) -> Split:
    """Grow the prior set until the method is content. It sees only that set and the number of units (V2)."""
    while True:
        grown = split.with_prior_set_of(method.prior_set_size(split.prior_set, split.train.n))
        if grown.prior_set.n <= split.prior_set.n:
            return split
        split = grown
        log.info(
            "The prior set grows to %d, and leaves %d in the bound set", grown.prior_set.n, grown.bound_set.n
        )


def _training_seconds(history: list[Epoch], elapsed: float) -> dict[str, float]:
    """Return each stage's time, from its epochs, since some may have run earlier. Without epochs, use `elapsed`."""
    if not history:
        return {"prior": 0.0, "posterior": elapsed}
    stages = ("prior", "posterior")
    return {
        stage: sum(epoch.seconds for epoch in history if epoch.stage.startswith(stage)) for stage in stages
    }


def reopen(context: RunContext, stored: Artifact) -> Fitted:
    if stored.header.seed != context.config.seed:
        raise InputError("The stored weights were trained with another seed. Restore it, or train again.")
    return _new_learner(context).load(stored)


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
    with ExitStack() as checks:
        if fitted.frozen:
            checks.enter_context(
                staying_frozen(fitted.frozen, bound_set, is_foreign=config.architecture.is_foreign)
            )
            check_predictions_are_separate(fitted.frozen, bound_set)
        if _goes_by_metrics(fitted):
            subject = fitted.subject(bound_set, validation).run_once()
            pilot = Stream(seed, "pilot", context.device)
            choice = choose_threshold(subject, scoring, config.certify, pilot, stored=threshold)
            scoring = choice.scoring
            claims = metric_claims(subject, choice, per_class=config.certify.per_class)
            uncapped = uncapped_means(subject, scoring, Stream(seed, "uncapped", context.device))
        else:
            assert isinstance(fitted, Posterior)
            claims = fitted.claims(bound_set, validation)
        certificates, seconds = certify(claims, config.certify, seed=seed, monitor=context.monitor)
    return Certified(certificates, scoring, uncapped, seconds)


def _announce(config: Config, data: DataSummary, split: Split, device: torch.device) -> None:
    noun = data.noun
    if isinstance(config.method, AssessConfig):
        log.info("%d %s to certify the model on", data.n_bound, noun)
    elif isinstance(config.method, CertifiedConfig):
        log.info(
            "%d %s in the prior set and %d in the bound set, on %s", data.n_prior, noun, data.n_bound, device
        )
    else:
        log.info("%d %s to train on, on %s", data.n_train, noun, device)
    if data.classes:
        titles = Population(
            classes=data.classes, class_names=class_names(vars(config.dataset), data.classes)
        ).titles
        log.info("The classes are %s%s", ", ".join(titles[:20]), ", …" if len(titles) > 20 else "")
    for warning in split.caveats.warnings:
        log.warning("Warning: %s", warning)
