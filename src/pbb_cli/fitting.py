"""The pipeline's steps for a method that learns: prior, fit, store, reopen and test.

Only a network needs torch, so whatever imports it is imported where it is used.
"""

import logging
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Literal

from pbb_cli import components
from pbb_cli.arrays import Device
from pbb_cli.certify.checks import staying_frozen
from pbb_cli.certify.claims import Function
from pbb_cli.certify.measure import plain_arithmetic, risks_of
from pbb_cli.certify.metrics import measured_metrics
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, needing_memory
from pbb_cli.loading import require_own_split
from pbb_cli.losses import ZERO_ONE, Risks
from pbb_cli.methods.base import Fitted, Learner, goes_by_metrics
from pbb_cli.metrics import Scoring
from pbb_cli.overlap import refuse_overlap, refuse_remembered
from pbb_cli.runtime.environment import RESUMED, Environment, environment_without_torch
from pbb_cli.runtime.monitor import Epoch, Monitor, State
from pbb_cli.settings.schema import CertifiedConfig, Config, FixedModelConfig
from pbb_cli.statement import MODEL
from pbb_cli.store.checkpoints import checkpoints_of
from pbb_cli.store.context import RunContext
from pbb_cli.store.lineage import add_fingerprints, unchecked_fingerprints
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.weights_file import Artifact, read_weights_file, write_weights_file

log = logging.getLogger(__name__)

_TRAINED = "trained"  # the checkpoint that names the finished weights, until the result does


def device_for(config: Config) -> Device:
    """Return the device that a run works on, with the process set up for it. It is None if the run needs no torch."""
    if not config.needs_torch:
        return None
    from pbb_cli.runtime import devices

    device = devices.resolve_device(config.device)
    devices.prepare(device, deterministic=config.deterministic)
    return device


def train_if_needed(context: RunContext, split: Split, folder: RunFolder) -> dict[str, float]:
    """Leave the finished weights in the folder, and return the seconds that each stage of their training took."""
    started = time.perf_counter()
    if not folder.weights.exists():
        with _unrounded(context.device):
            _train(context, split, folder)
    elif _has_other_weights(context, folder):
        raise InputError(f"{folder.weights} is not the file that the run wrote. Delete it, and resume.")
    return _training_seconds(folder.read_history(), time.perf_counter() - started)


def _unrounded(device: Device) -> AbstractContextManager[None]:
    if device is None:
        return nullcontext()
    from pbb_cli.runtime import devices

    return devices.unrounded_float32()


def _has_other_weights(context: RunContext, folder: RunFolder) -> bool:
    trained = context.monitor.checkpoints.load(_TRAINED)
    return trained is not None and trained.values["sha256"] != folder.weights_sha256()


def _new_learner(context: RunContext) -> Learner[Any]:
    return components.load("method", context.config.method.name).build(context)


def _precision_for(config: Config, device: Device) -> Literal["float32", "bfloat16"]:
    """Return the precision of training. A user's `forward` may fail in mixed precision, so `auto` does not try it."""
    if not config.is_read_by_method("train.precision"):
        return "float32"
    if config.train.precision != "auto":
        return config.train.precision
    from pbb_cli.runtime import devices

    return "bfloat16" if devices.has_bfloat16(device) and not config.architecture.is_foreign else "float32"


def environment_for(config: Config, device: Device) -> Environment:
    if isinstance(config.method, FixedModelConfig):
        return environment_without_torch()
    from pbb_cli.runtime import devices

    return devices.training_environment(
        device, precision=_precision_for(config, device), kernels=config.train.kernels
    )


@needing_memory("training", "A smaller model, train.batch_size or dataset.limit needs less.")
def _train(context: RunContext, split: Split, folder: RunFolder) -> None:
    learnt = _weights_for(context, split, folder)
    folder.write_history(learnt.history)
    write_weights_file(folder.weights, learnt)
    # A folder that has a checkpoint is never discarded.
    context.monitor.checkpoints.save(_TRAINED, State({}, {"sha256": folder.weights_sha256()}))


def _weights_for(context: RunContext, split: Split, folder: RunFolder) -> Artifact:
    """Return new weights, or those of the run that this one takes up, after any training that this one adds."""
    if not folder.earlier.launched:
        return _learn(context, split, folder)
    earlier, source = _weights_so_far(context, split, folder.earlier), folder.read_source()
    if folder.earlier.fingerprints.exists():
        add_fingerprints(folder, unchecked_fingerprints(folder.earlier))
    if not (source and source.trains_on):
        return earlier
    done = _posterior_epochs(earlier)
    learnt = _learn(
        replace(context, prior_from=earlier, posterior_from=earlier if done else None), split, folder
    )
    header, added = learnt.header, _posterior_epochs(learnt) - done
    remark = (
        f"It takes the prior of an earlier run, and adds {added} epoch(s) to the {done} of that run's posterior. "
        "A choice between their certificates is a choice among runs."
    )
    elsewhere = {} if earlier.header.trained_with == context.environment else {RESUMED: "another environment"}
    header = replace(
        header,
        epochs=f"{done}+{added}",
        remarks=(remark, *header.remarks),
        trained_with=header.trained_with | elsewhere,
        trained_for=earlier.header.trained_for,  # as the prior was
    )
    return replace(learnt, header=header)


def _weights_so_far(context: RunContext, split: Split, run: RunFolder) -> Artifact:
    """Return a run's weights, with its history. Those of a stopped run come from its checkpoints, with no training."""
    if not run.weights.exists():
        config = replace(run.read_config(), prior=context.config.prior)  # whose path may have changed
        checkpoints = checkpoints_of(run, split.sha256, context.environment)
        monitor = Monitor(context.monitor.progress, checkpoints, trains_posterior=False)
        stopped = replace(context, config=config, monitor=monitor, sweep=None)
        learnt = _weights_for(stopped, split, run)
        done, planned = _posterior_epochs(learnt), config.train.planned_epochs
        remark = (
            f"Its training was stopped after epoch {done} of the posterior, of {planned} that were planned."
        )
        header = replace(
            learnt.header, epochs=f"{done} of {planned}", remarks=(remark, *learnt.header.remarks)
        )
        run.write_history(learnt.history)
        write_weights_file(run.weights, replace(learnt, header=header))
    stored = read_weights_file(run.weights, as_arrays=context.device is None)
    is_fixed = isinstance(context.config.method, FixedModelConfig)
    require_own_split(
        stored.header, split.with_prior_set_of(stored.header.prior_units) if is_fixed else split
    )
    return replace(stored, history=run.read_history())


def _posterior_epochs(artifact: Artifact) -> int:
    return sum(epoch.stage == "posterior" for epoch in artifact.history)


def _learn(context: RunContext, split: Split, folder: RunFolder) -> Artifact:
    config, environment = context.config, context.environment
    config = replace(config, train=replace(config.train, precision=_precision_for(config, context.device)))

    def on_epoch(epoch: Epoch) -> None:
        folder.add_to_history(epoch)
        context.monitor.on_epoch(epoch)

    folder.history.unlink(missing_ok=True)  # the epochs in checkpoints are announced again
    method = _new_learner(
        replace(context, config=config, monitor=replace(context.monitor, on_epoch=on_epoch))
    )
    refuse_remembered(config, split)
    if isinstance(config.method, CertifiedConfig) and (seen := refuse_overlap(config, split)) is not None:
        add_fingerprints(folder, seen)  # for any run that starts from this one
    if isinstance(config.method, FixedModelConfig):
        split = _with_enough_to_learn_from(method, split.first or split)
    prior = method.build_prior(split.prior_set)  # and it is handed nothing else (V2)
    with staying_frozen(prior.frozen, split.bound_set, is_foreign=config.architecture.is_foreign) as fixed:
        learnt = method.fit(prior, replace(split, test=None, perturbed=None))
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
    if isinstance(config.method, FixedModelConfig):
        return Artifact(tensors, learnt.history, header)
    from pbb_cli.networks.build import without_backbone

    return without_backbone(context, Artifact(tensors, learnt.history, header))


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
    fitted, name = _new_learner(context).load(stored), context.config.certify.predictor
    if function := fixed_predictor(fitted):  # `pbb predict` then uses it by default
        others = {key: each for key, each in fitted.predictors.items() if key != name and name != MODEL}
        fitted.predictors = {str(name): lambda inputs, stream: function(inputs), **others}
    return fitted


def fixed_predictor(fitted: Fitted) -> Function | None:
    """Return the function that `certify.predictor` names. An exact vote of infinitely many draws is none."""
    config = fitted.context.config
    if (name := config.certify.predictor) == MODEL:
        name = next(iter(fitted.deterministic), None)
    if config.certify.by_disagreement and name not in fitted.deterministic:
        raise InputError(
            f"This run of method={config.method.name} has no predictor without randomness, to compare with a certified "
            "one. Remove certify.predictor."
        )
    return fitted.deterministic.get(str(name))


@needing_memory("testing", "A smaller model or dataset.test_limit needs less.")
def risks_on_test_set(fitted: Fitted, split: Split, scoring: Scoring) -> dict[str, Risks] | None:
    config, device, examples = fitted.context.config, fitted.context.device, split.test
    if examples is None or config.tunes_prior:
        return None
    with plain_arithmetic(device):
        if function := fixed_predictor(fitted):
            return {str(config.certify.predictor): risks_of(function(examples.inputs), examples, [ZERO_ONE])}
        if not goes_by_metrics(fitted):
            from pbb_cli.runtime.randomness import Stream

            return fitted.test(examples, split.bound_set, Stream(config.seed, "test", device))
        subject = fitted.subject(BoundSet(**vars(examples)), None)
        decisions = subject.decider(scoring)(subject.outputs(config.seed, "test"))
        return {subject.name: measured_metrics(decisions, examples, scoring, subject.schema)}
