"""The one path of every method: data, split, prior, fit, store, reopen, measure, bound, result.

The validity rules that concern the order of these steps are enforced here, so that no method can forget one.
"""

import logging
import time
from dataclasses import asdict, replace
from datetime import date
from typing import Any, Literal

import numpy as np
import torch

from pbb_cli import components
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.checks import check_predictions_are_separate, staying_frozen
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.profiling import measure_profile
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.loading import load_split, refuse_overlap, require_own_split, summarise_data
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import Fitted, Method
from pbb_cli.report.claims import NOT_PICKED
from pbb_cli.report.other_bounds import facts_of
from pbb_cli.report.stalls import stalled_stage
from pbb_cli.report.summary import summarise
from pbb_cli.report.warnings import warnings_about
from pbb_cli.runtime import devices
from pbb_cli.runtime.crowding import yielding_when_crowded
from pbb_cli.runtime.environment import RESUMED, Environment, environment_of, training_environment
from pbb_cli.runtime.history import Epoch
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import flatten, to_plain
from pbb_cli.store.checkpoints import checkpoints_of
from pbb_cli.store.context import RunContext
from pbb_cli.store.lineage import add_fingerprints
from pbb_cli.store.result import HOLDOUT, DataSummary, Findings, Holdout, Result, Validation
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.weights_file import Artifact, noise_seed, read_weights_file, write_weights_file
from pbb_cli.user_code import own_bound

log = logging.getLogger(__name__)


def execute(folder: RunFolder, progress: Progress) -> Result:
    """Does whatever the folder still lacks. The caller holds its lock."""
    started, config = time.perf_counter(), folder.read_config()
    device = devices.resolve_device(config.device)
    devices.prepare(device, deterministic=config.deterministic)
    split = load_split(config, device, progress, folder)
    data = summarise_data(config, split)
    _announce(config, data, split, device)

    target = config.certify.target if config.method.HAS_BOUND else None
    own = own_bound(target, "certify.target") if target else None
    environment = environment_for(config, device)
    monitor = Monitor(progress, checkpoints_of(folder, split.sha256, environment))
    sweep = SweepFolder(folder.path.absolute().parent)
    context = RunContext(
        config, split.schema, device, monitor, sweep if sweep.exists else None, environment=environment
    )
    findings = run_method(context, split, folder)

    # A stage may have run earlier: in another job of the sweep, or before an interruption.
    total = max(time.perf_counter() - started, sum(findings.seconds.values()))
    seconds = {stage: round(value, 3) for stage, value in (findings.seconds | {"total": total}).items()}
    prints = split.prints if split.owners is None else np.union1d(split.prints, split.owners)
    result = Result(
        method=config.method.name,
        config=to_plain(config),
        data=data,
        assumptions=assumptions_of(config, split) if config.method.HAS_BOUND else (),
        fingerprints_sha256=add_fingerprints(folder, prints),
        environment=environment_of(device),
        created=date.today().isoformat(),
        profile=None if config.tunes_prior else measure_profile(split),
        **vars(replace(findings, seconds=seconds)),
    )
    stalls = stalled_stage(config, result, folder.read_history(), _error_of_guessing(split))
    result = replace(result, warnings=(*split.caveats.warnings, *warnings_about(result), *stalls))
    if own and (facts := facts_of(result)):
        result = replace(result, unverified={ZERO_ONE.name: own(facts.q, facts["kl"], facts.n, facts.delta)})
    folder.finish(result, summarise(result))
    return result


def _error_of_guessing(split: Split) -> float:
    """Of always guessing the commonest class, on the prior set."""
    if not split.prior_set.n:
        return 0.0
    return 1 - float(split.prior_set.class_totals(len(split.schema.classes)).max()) / split.prior_set.n


def run_method(
    context: RunContext, split: Split, folder: RunFolder, *, fresh_seed: int | None = None
) -> Findings:
    """Trains unless the folder has weights, and then certifies and tests them. `pbb verify` gives a `fresh_seed`."""
    started = time.perf_counter()
    _check(context, split)
    with yielding_when_crowded():
        if not folder.weights.exists():
            _train(context, split, folder)
        seconds = _training_seconds(folder.read_history(), time.perf_counter() - started)
        return _examine(context, split, folder, seconds, fresh_seed)


def _examine(
    context: RunContext, split: Split, folder: RunFolder, seconds: dict[str, float], fresh_seed: int | None
) -> Findings:
    config, seconds = context.config, seconds | {"certify": 0.0}
    # From here on there is only the file, so the certificate belongs to it (V6).
    stored = read_weights_file(folder.weights)
    require_own_split(stored.header, split)
    fitted = reopen(context, stored)
    certificates, test = dict[str, Certificate](), None
    with devices.exact_float32(context.device):
        validation = fitted.validate(split.prior_set)
        if config.certify.enabled and config.method.HAS_BOUND:
            seed = noise_seed(stored) if fresh_seed is None else fresh_seed
            certificates, seconds["certify"] = certify_fitted(fitted, split.bound_set, validation, seed=seed)
        if split.test is not None and not config.tunes_prior:
            test = fitted.test(split.test, split.bound_set, Stream(config.seed, "test", context.device))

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
        has_bound=config.method.HAS_BOUND,
        trained_with=stored.header.trained_with,
    )


def _new_method(context: RunContext) -> Method[Any]:
    return components.load("method", context.config.method.name).build(context)


def _check(context: RunContext, split: Split) -> None:
    settings, values = context.config.method, flatten(asdict(context.config))
    for key, only in settings.REFUSES.items():
        if values[key] != only:
            raise InputError(
                f"method={settings.name} does not take {key}: {settings.WHY_IT_REFUSES}. Remove it."
            )
    if split.bound_set.origins is not None and not settings.LEARNS_FROM_TASKS:
        raise InputError(
            f"method={settings.name} would count the source tasks in n. Use method=meta or method=lifelong."
        )
    _new_method(context).check(split)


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
    if config.prior.IS_INHERITED:
        refuse_overlap(config, split, folder)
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
        trained_for=config.certify.aim,
    )
    folder.write_history(learnt.history)
    write_weights_file(folder.weights, Artifact(tensors, header=header))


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
    fitted: Fitted, bound_set: BoundSet, validation: Validation | None, *, seed: int
) -> tuple[dict[str, Certificate], float]:
    config = fitted.context.config
    with staying_frozen(fitted.frozen, bound_set, is_foreign=config.architecture.is_foreign):
        check_predictions_are_separate(fitted.frozen, bound_set)
        claims = fitted.claims(bound_set, validation)
        return certify(claims, config.certify, seed=seed, monitor=fitted.context.monitor)


def _announce(config: Config, data: DataSummary, split: Split, device: torch.device) -> None:
    noun = "examples" if data.rows is None else "groups"
    if config.method.HAS_BOUND:
        log.info(
            "%d %s in the prior set and %d in the bound set, on %s", data.n_prior, noun, data.n_bound, device
        )
    else:
        log.info("%d %s to train on, on %s", data.n_train, noun, device)
    log.info("The classes are %s%s", ", ".join(data.classes[:20]), ", …" if len(data.classes) > 20 else "")
    for warning in split.caveats.warnings:
        log.warning("Warning: %s", warning)


def assumptions_of(config: Config, split: Split) -> tuple[str, ...]:
    """What a certificate rests on and no program can check (V10)."""
    units = "examples" if split.train.groups is None else "groups"
    independence = f"The training {units} are independent draws from the source on which the model is used."
    if split.bound_set.origins is not None:
        independence = (
            "The tasks are independent, and the new task comes from the environment of those that are not source "
            "tasks. α was fixed beforehand, and any likelihood ratio that was used is right."
        )
    assumptions = [
        independence,
        "The prior's settings, and any preprocessing, were chosen without looking at the bound set.",
        NOT_PICKED,
    ]
    if config.dataset.binary:
        assumptions.append("The model is used only on examples of the classes in dataset.binary.")
    if config.prior.IS_INHERITED:
        assumptions.append(
            "The earlier run's own assumptions hold, and its examples are independent of these."
        )
    if config.prior.coincidences:
        assumptions.append(
            "Any example or group's name that the earlier run had too is equal only by chance."
        )
    return (
        *assumptions,
        *config.method.ASSUMPTIONS,
        *config.architecture.ASSUMPTIONS,
        *split.caveats.assumptions,
    )
