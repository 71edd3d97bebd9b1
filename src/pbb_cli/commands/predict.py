"""Labels and probabilities for new examples."""

import codecs
import csv
import logging
import secrets
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pbb_cli import standalone
from pbb_cli.certify.claims import in_chunks
from pbb_cli.certify.decision import LAST_LAYER, as_decisions, last_layer
from pbb_cli.certify.metrics import unchanged
from pbb_cli.commands.inputs import NewExamples, ShiftWatch
from pbb_cli.commands.stored import StoredExport, StoredRun
from pbb_cli.data.profile import Profile
from pbb_cli.data.schema import DataSchema
from pbb_cli.errors import InputError, needing_memory
from pbb_cli.fitting import reopen
from pbb_cli.methods.base import Exportable, Fitted
from pbb_cli.report.grid import spreadsheet_text
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.store import migrate
from pbb_cli.store.context import RunContext
from pbb_cli.store.export_folder import GRAPH, MANIFEST, TENSORS
from pbb_cli.store.weights_file import read_weights_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictions:
    """What `predict` returns.

    `labels` has one label for each example, as text. It is empty where the model abstains, or its output is not
    finite. In regression, `values` has the predictions as numbers. `probabilities` is an array of examples ×
    `classes`, and `class_names` names the classes of a built-in data set. `predictor` is the one that was used.
    `certified` is false if it has no certificate, or if the inputs are unlike the training data, as `warnings` says.
    """

    labels: list[str]
    probabilities: NDArray[Any]  # a certificate says nothing of how well they are calibrated
    classes: tuple[str, ...]
    predictor: str
    certified: bool
    keys: dict[str, list[str]]
    warnings: tuple[str, ...] = ()
    values: NDArray[Any] | None = None
    class_names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Deployed:
    """One predictor of a run or an export, with what is known of it."""

    name: str
    schema: DataSchema
    logits: Callable[[Tensor], Tensor]
    device: torch.device
    has_certificate: bool
    last_layer: Callable[[Tensor], Tensor] = unchanged  # any threshold, or the scale of a numeric target
    profile: Profile | None = None
    rows_per_unit: float = 1.0  # in training
    class_names: Mapping[str, str] = field(default_factory=dict)


def open_fitted(run: StoredRun, device: torch.device) -> Fitted:
    run.require_model()
    run.folder.require_weights()
    devices.prepare(device, deterministic=run.config.deterministic)
    stored = read_weights_file(run.folder.weights)
    fitted = reopen(RunContext(run.config, stored.header.form, device), stored)
    if not fitted.predictors:
        raise InputError(
            "This run learnt a prior, not a predictor. Train a task on it: pbb train prior=from_run prior.path=RUN."
        )
    return fitted


def deploy_run(run: StoredRun, fitted: Fitted, name: str | None, *, seed: int | None) -> Deployed:
    """Return a run's predictor. With no `seed` the draws are new for every call, as the certificate needs."""
    device = fitted.context.device
    name = name or next(iter(fitted.predictors))
    if name not in fitted.predictors:
        raise InputError(f"This run has no predictor {name!r}. Choose from {', '.join(fitted.predictors)}.")
    stream = Stream(secrets.randbits(128) if seed is None else seed, "predict", device)
    deployed = Deployed(
        name=name,
        schema=fitted.context.schema,
        logits=lambda inputs: fitted.predictors[name](inputs, stream),
        device=device,
        has_certificate=bool(run.result.certificate) and name == run.result.main_certificate.predictor,
        last_layer=(last_layer(run.result.scoring, fitted.context.schema) or nn.Identity()).to(device),
    )
    return _with_its_data(deployed, run)


def deploy_export(export: StoredExport) -> Deployed:
    """Return an export's network. It runs on the CPU, where its errors were counted."""
    record, path = export.folder.read_intact(), export.folder.path
    name, holds = f"exported {record.predictor}", record.flaw is None
    if not holds:
        log.warning("%s", record.flaw)
    if export.run is None and not record.scoring.is_plain:
        raise InputError(f"{path} has lost its folder run. Restore it from a copy, or export again.")
    if export.run is None:
        return Deployed(name, record.form, _without_run(export), CPU, has_certificate=holds)
    fitted = open_fitted(export.run, CPU)
    if fitted.context.schema != record.form:
        raise InputError(f"{path / MANIFEST} has other columns or classes than its network. Export again.")
    if not isinstance(fitted, Exportable):
        raise InputError(f"{path} holds a run that cannot be exported. Restore it, or export again.")
    module, layer = fitted.frozen.module, last_layer(record.scoring, record.form) or nn.Identity()
    try:
        fill(module, tensors := safetensors.torch.load_file(path / TENSORS))
        prefix = f"{LAST_LAYER}."
        stored = {
            name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)
        }
        # The file's own threshold is the one that its hash covers.
        torch.testing.assert_close(stored, dict(layer.named_buffers()))
    except (safetensors.SafetensorError, KeyError, RuntimeError, AssertionError):
        raise InputError(
            f"{path / TENSORS} is not this export's network. Restore it, or export again."
        ) from None
    deployed = Deployed(name, record.form, in_chunks(module), CPU, has_certificate=holds, last_layer=layer)
    return _with_its_data(deployed, export.run)


def _without_run(export: StoredExport) -> Callable[[Tensor], Tensor]:
    """Return the network as pbb's own copy of predict.py runs it. The folder's copy is never run."""

    def logits(inputs: Tensor) -> Tensor:
        try:
            network = standalone.open_network(export.folder.path, export.record.layers)
            return torch.from_numpy(network(inputs.numpy()))
        except (ValueError, KeyError, ImportError, NotImplementedError):
            raise InputError(
                f"{export.folder.path} holds no copy of its run, which this network needs. "
                "Put the run's folder beside it."
            ) from None

    if (export.folder.path / GRAPH).exists() and GRAPH not in export.record.files:
        raise InputError(f"{export.folder.path / GRAPH} is no part of this export. Remove it.")
    return in_chunks(logits)


def fill(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    with torch.no_grad():
        for name, own in (*module.named_parameters(), *module.named_buffers()):
            own.copy_(tensors[name])


def _with_its_data(deployed: Deployed, run: StoredRun) -> Deployed:
    """Return the predictor with what the run knows of its training data."""
    data = run.result.data
    profile = run.result.profile or migrate.rough_profile(run.folder.weights, deployed.schema, data.n_prior)
    return replace(
        deployed,
        profile=profile,
        rows_per_unit=data.rows / data.n_train if data.rows else 1.0,
        class_names=run.result.population.class_names,
    )


@needing_memory("predicting", "Fewer examples at a time need less.")
def predict(deployed: Deployed, examples: NewExamples, progress: Progress) -> Predictions:
    classes = tuple(unicodedata.normalize("NFC", name) for name in deployed.schema.classes)
    count, watch = len(examples), _watch(deployed, examples)
    probabilities, decisions, done = np.empty((count, len(classes)), np.float32), torch.empty(count, 1), 0
    with devices.exact_float32(deployed.device), progress.task("predict") as show:
        for batch in examples.batches:
            show(done / count)
            if watch:
                watch.add(batch)
            logits = deployed.logits(torch.from_numpy(batch).to(deployed.device))
            rows = slice(done, done + len(batch))
            probabilities[rows] = logits.softmax(-1)[:, : len(classes)].cpu().numpy()
            decisions[rows] = as_decisions(deployed.last_layer(logits), deployed.schema)
            done += len(batch)
    warnings = watch.warnings() if watch else ()
    if deployed.has_certificate and not warnings and not (watch and watch.sees_enough):
        reason = "there are too few" if watch else "this folder holds no profile of that"
        log.warning("The inputs may be unlike the training data without a warning, since %s.", reason)
    return Predictions(
        labels=answers_in_words(decisions, deployed.schema),
        probabilities=probabilities,
        classes=classes,
        predictor=deployed.name,
        certified=deployed.has_certificate and not warnings,
        keys=examples.keys,
        warnings=warnings,
        values=decisions[:, 0].numpy() if deployed.schema.target else None,
        class_names=deployed.class_names,
    )


def answers_in_words(decisions: Tensor, schema: DataSchema) -> list[str]:
    """Return each decision as text, which is empty for no answer. A number reads back as the same float64."""
    column = decisions[:, 0].tolist()
    if schema.target:
        return [repr(value) if np.isfinite(value) else "" for value in column]
    classes = [unicodedata.normalize("NFC", name) for name in schema.classes]
    return [classes[int(number)] if number >= 0 else "" for number in column]


def _watch(deployed: Deployed, examples: NewExamples) -> ShiftWatch | None:
    """Return a watch in which each group counts once. Unnamed groups are taken to be as large as in training."""
    if deployed.profile is None:
        return None
    if examples.groups is None:
        weights, units = np.ones(len(examples)), max(1.0, len(examples) / deployed.rows_per_unit)
    else:
        _, group_of_row, sizes = np.unique(examples.groups, return_inverse=True, return_counts=True)
        weights, units = 1 / sizes[group_of_row], len(sizes)
    return ShiftWatch(deployed.profile, deployed.schema, weights, units)


def write_csv(predictions: Predictions, file: IO[str] | codecs.StreamWriter) -> None:
    writer = csv.writer(file, lineterminator="\n")
    marker = predictions.predictor if predictions.certified else f"{predictions.predictor} (not certified)"
    answers = {"label" if predictions.values is None else "prediction": predictions.labels}
    if names := predictions.class_names:
        answers["label_name"] = [names.get(label, label) for label in predictions.labels]
    header = (*predictions.keys, *answers, *(f"p({name})" for name in predictions.classes), "predictor")
    writer.writerow(map(spreadsheet_text, header))
    for *texts, chances in zip(
        *predictions.keys.values(), *answers.values(), predictions.probabilities, strict=True
    ):
        writer.writerow(
            (*map(spreadsheet_text, texts), *(f"{chance:.6f}" for chance in chances.tolist()), marker)
        )
