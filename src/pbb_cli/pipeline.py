"""The one path of every method: data, split, prior, fit, store, reopen, measure, bound, result.

The validity rules that concern the order of these steps are enforced here, so that no method can forget one.
"""

import logging
import time
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Literal

import numpy as np
import torch

from pbb_cli import components
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.checks import check_predictions_are_separate, staying_frozen
from pbb_cli.certify.metrics import measured_metrics, metric_claims, scoring_of, uncapped_means
from pbb_cli.certify.threshold import choose_threshold
from pbb_cli.data.examples import BoundSet, Examples
from pbb_cli.data.profiling import measure_profile
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.loading import load_split, require_own_split, summarise_data
from pbb_cli.losses import ZERO_ONE
from pbb_cli.losses.scoring import Scoring
from pbb_cli.methods.base import Fitted, Method
from pbb_cli.overlap import refuse_overlap
from pbb_cli.report.assumptions import assumptions_of
from pbb_cli.report.classes import class_names, class_titles
from pbb_cli.report.other_bounds import facts_of
from pbb_cli.report.stalls import stalled_stage
from pbb_cli.report.summary import summarise
from pbb_cli.report.warnings import require_agreement_with_the_test, warnings_about
from pbb_cli.runtime import devices
from pbb_cli.runtime.crowding import yielding_when_crowded
from pbb_cli.runtime.environment import RESUMED, Environment, environment_of, training_environment
from pbb_cli.runtime.history import Epoch
from pbb_cli.runtime.monitor import Monitor, Progress, State
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import AssessConfig, TaskMethodConfig
from pbb_cli.settings.schema import CertifiedConfig, Config, FixedModelConfig
from pbb_cli.settings.validate import to_plain
from pbb_cli.store.checkpoints import checkpoints_of
from pbb_cli.store.context import RunContext
from pbb_cli.store.lineage import add_fingerprints
from pbb_cli.store.result import HOLDOUT, DataSummary, Findings, Holdout, Result, Risks, Validation
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.weights_file import Artifact, noise_seed, read_weights_file, write_weights_file
from pbb_cli.trackers.relay import tracking
from pbb_cli.user_code import own_bound

log = logging.getLogger(__name__)

_TRAINED = "trained"  # the checkpoint that names the finished weights, until the result does


def execute(folder: RunFolder, progress: Progress) -> Result:
    """Does whatever the folder still lacks. The caller holds its lock."""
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
    if isinstance(config.method, FixedModelConfig):
        split = split.with_prior_set_of(read_weights_file(folder.weights).header.prior_units)

    # A stage may have run earlier: in another job of the sweep, or before an interruption.
    total = max(time.perf_counter() - started, sum(findings.seconds.values()))
    seconds = {stage: round(value, 3) for stage, value in (findings.seconds | {"total": total}).items()}
    prints = split.prints if split.owners is None else np.union1d(split.prints, split.owners)
    result = Result(
        method=config.method.name,
        config=to_plain(config),
        data=summarise_data(config, split),
        assumptions=assumptions_of(config, split) if isinstance(config.method, CertifiedConfig) else (),
        fingerprints_sha256=add_fingerprints(folder, prints),
        environment=environment_of(device),
        created=date.today().isoformat(),
        profile=None if config.tunes_prior else measure_profile(split),
        **vars(replace(findings, seconds=seconds)),
    )
    require_agreement_with_the_test(result, config)
    stalls = stalled_stage(config, result, folder.read_history(), _error_of_guessing(split))
    result = replace(result, warnings=(*split.caveats.warnings, *warnings_about(result), *stalls))
    if own and (facts := facts_of(result)):
        result = replace(result, unverified={ZERO_ONE.name: own(facts.q, facts["kl"], facts.n, facts.delta)})
    folder.finish(result, summarise(result))
    return result


def _error_of_guessing(split: Split) -> float:
    """Of always guessing the commonest class, on the prior set."""
    if not (split.prior_set.n and split.schema.classes):
        return 0.0
    return 1 - float(split.prior_set.class_totals(len(split.schema.classes)).max()) / split.prior_set.n


@dataclass(frozen=True)
class Recheck:
    """How `pbb verify` has stored weights certified again."""

    seed: int  # of draws that the run's author never saw
    threshold: float | None  # that the run states. It is paid for again, and not chosen again.


def run_method(
    context: RunContext, split: Split, folder: RunFolder, recheck: Recheck | None = None
) -> Findings:
    """Trains unless the folder has weights, and then certifies and tests them."""
    started = time.perf_counter()
    _check(context, split)
    with yielding_when_crowded():
        if not folder.weights.exists():
            _train(context, split, folder)
        elif _has_other_weights(context, folder):
            raise InputError(f"{folder.weights} is not the file that the run wrote. Delete it, and resume.")
        seconds = _training_seconds(folder.read_history(), time.perf_counter() - started)
        return _examine(context, split, folder, seconds, recheck)


def _has_other_weights(context: RunContext, folder: RunFolder) -> bool:
    trained = context.monitor.checkpoints.load(_TRAINED)
    return trained is not None and trained.values["sha256"] != folder.weights_sha256()


def _examine(
    context: RunContext, split: Split, folder: RunFolder, seconds: dict[str, float], recheck: Recheck | None
) -> Findings:
    config, seconds = context.config, seconds | {"certify": 0.0}
    # From here on there is only the file, so the certificate belongs to it (V6).
    stored = read_weights_file(folder.weights)
    if isinstance(config.method, FixedModelConfig):
        split = split.with_prior_set_of(stored.header.prior_units)
    require_own_split(stored.header, split)
    fitted = reopen(context, stored)
    certificates, uncapped, test = dict[str, Certificate](), dict[str, float](), None
    scoring = scoring_of(config, context.schema) if config.is_scored else None
    with devices.exact_float32(context.device):
        validation = fitted.validate(split.prior_set)
        if config.certify.enabled and isinstance(config.method, CertifiedConfig):
            seed, threshold = (recheck.seed, recheck.threshold) if recheck else (noise_seed(stored), None)
            certificates, scoring, uncapped, seconds["certify"] = certify_fitted(
                fitted, split.bound_set, validation, seed=seed, threshold=threshold
            )
        if split.test is not None and not config.tunes_prior:
            stream = Stream(config.seed, "test", context.device)
            if scoring:
                test = _test_metrics(fitted, split.test, scoring, stream)
            else:
                test = fitted.test(split.test, split.bound_set, stream)

    description, holdout = fitted.describe(certificates), certificates.pop(HOLDOUT, None)
    return Findings(
        weights_sha256=folder.weights_sha256(),
        certificate=certificates,
        holdout=Holdout.of(holdout) if holdout else None,
        test=test,
        validation=validation,
        seconds=seconds,
        names=description.names,
        remarks=description.remarks,
        has_bound=isinstance(config.method, CertifiedConfig),
        trained_with=stored.header.trained_with,
        scoring=scoring,
        uncapped=uncapped,
    )


def _test_metrics(fitted: Fitted, examples: Examples, scoring: Scoring, stream: Stream) -> dict[str, Risks]:
    subject = fitted.subject(BoundSet(**vars(examples)), None)
    decisions = subject.decider(scoring)(subject.outputs(stream))
    return {subject.name: measured_metrics(decisions, examples, scoring, subject.schema)}


def _new_method(context: RunContext) -> Method[Any]:
    return components.load("method", context.config.method.name).build(context)


def _check(context: RunContext, split: Split) -> None:
    settings = context.config.method
    settings.check(context.config)
    if split.bound_set.origins is not None and not isinstance(settings, TaskMethodConfig):
        raise InputError(
            f"method={settings.name} would count the source tasks in n. Use method=meta or method=lifelong."
        )
    _new_method(context).check(split)
    if context.config.is_scored:
        scoring_of(context.config, context.schema)  # which refuses an unknown class, or costs that do not fit


def _precision_for(config: Config, device: torch.device) -> Literal["float32", "bfloat16"]:
    """That training uses. A user's own `forward` may not work in mixed precision, so `auto` does not try it."""
    if not config.is_read_by_method("train.precision"):
        return "float32"
    if config.train.precision != "auto":
        return config.train.precision
    return "bfloat16" if devices.has_bfloat16(device) and not config.architecture.is_foreign else "float32"


def environment_for(config: Config, device: torch.device) -> Environment:
    return training_environment(
        device, precision=_precision_for(config, device), kernels=config.train.kernels
    )


def _train(context: RunContext, split: Split, folder: RunFolder) -> None:
    config, environment = context.config, context.environment
    config = replace(config, train=replace(config.train, precision=_precision_for(config, context.device)))
    method = _new_method(replace(context, config=config))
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
    if not isinstance(config.method, AssessConfig):  # a folder that has a checkpoint is never discarded
        context.monitor.checkpoints.save(_TRAINED, State({}, {"sha256": folder.weights_sha256()}))


def _with_enough_to_learn_from(method: Method[Any], split: Split) -> Split:
    """The method sees the prior set so far, and the number of units, and nothing else (V2)."""
    while True:
        grown = split.with_prior_set_of(method.prior_set_size(split.prior_set, split.train.n))
        if grown.prior_set.n <= split.prior_set.n:
            return split
        split = grown
        log.info(
            "The prior set grows to %d, and leaves %d in the bound set", grown.prior_set.n, grown.bound_set.n
        )


def _training_seconds(history: list[Epoch], elapsed: float) -> dict[str, float]:
    """From the epochs, since some may have run earlier. A method that has none is timed as a whole."""
    if not history:
        return {"prior": 0.0, "posterior": elapsed}
    stages = ("prior", "posterior")
    return {
        stage: sum(epoch.seconds for epoch in history if epoch.stage.startswith(stage)) for stage in stages
    }


def reopen(context: RunContext, stored: Artifact) -> Fitted:
    if stored.header.seed != context.config.seed:
        raise InputError("The stored weights were trained with another seed. Restore it, or train again.")
    return _new_method(context).load(stored)


def certify_fitted(
    fitted: Fitted,
    bound_set: BoundSet,
    validation: Validation | None,
    *,
    seed: int,
    threshold: float | None = None,
) -> tuple[dict[str, Certificate], Scoring | None, dict[str, float], float]:
    """Return the certificates, their metrics if they have a list, any uncapped means, and the seconds that it took."""
    context, config, choice, uncapped = fitted.context, fitted.context.config, None, {}
    with staying_frozen(fitted.frozen, bound_set, is_foreign=config.architecture.is_foreign):
        check_predictions_are_separate(fitted.frozen, bound_set)
        if config.is_scored:
            subject = fitted.subject(bound_set, validation).run_once()
            scoring, pilot = scoring_of(config, context.schema), Stream(seed, "pilot", context.device)
            choice = choose_threshold(subject, scoring, config.certify, pilot, stored=threshold)
            claims = metric_claims(subject, choice, per_class=config.certify.per_class)
            uncapped = uncapped_means(subject, choice.scoring, Stream(seed, "uncapped", context.device))
        else:
            claims = fitted.claims(bound_set, validation)
        certificates, seconds = certify(claims, config.certify, seed=seed, monitor=context.monitor)
    return certificates, choice.scoring if choice else None, uncapped, seconds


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
        titles = class_titles(data.classes, class_names(vars(config.dataset), data.classes))
        log.info("The classes are %s%s", ", ".join(titles[:20]), ", …" if len(titles) > 20 else "")
    for warning in split.caveats.warnings:
        log.warning("Warning: %s", warning)
