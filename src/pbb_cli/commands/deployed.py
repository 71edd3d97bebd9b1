"""One predictor of a run or an export, as a function of NumPy arrays.

A blend, and an exported network of dense layers, are run as an export's predict.py runs them. Only for another
predictor is `deployed_network.py` imported, and with it torch.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pbb_cli import standalone
from pbb_cli.arrays import Device
from pbb_cli.certify.answers import LAST_LAYER, last_layer_tensors
from pbb_cli.commands.stored import StoredExport, StoredRun
from pbb_cli.data.encoder import require_extra
from pbb_cli.data.profile import Profile
from pbb_cli.data.schema import DataSchema
from pbb_cli.embedding import embedder, on_rows
from pbb_cli.errors import InputError
from pbb_cli.fitting import device_for, reopen
from pbb_cli.methods.auto.model import Blend, BlendModel
from pbb_cli.methods.base import Fitted
from pbb_cli.metrics import Scoring
from pbb_cli.runtime.threads import network_of
from pbb_cli.settings.schema import Config, FixedModelConfig
from pbb_cli.standalone import ENCODER
from pbb_cli.store import migrate
from pbb_cli.store.context import RunContext
from pbb_cli.store.export_folder import GRAPH, MANIFEST, TENSORS, Export
from pbb_cli.store.weights_file import read_header, read_weights_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployed:
    """One predictor of a run or an export, with what is known of it."""

    name: str
    schema: DataSchema
    logits: standalone.Layer
    scoring: Scoring  # with any threshold, which is still to be applied to the logits
    has_certificate: bool
    is_stochastic: bool = False
    profile: Profile | None = None
    rows_per_unit: float = 1.0  # in training
    class_names: Mapping[str, str] = field(default_factory=dict)


def open_fitted(run: StoredRun, device: Device) -> Fitted:
    run.require_model()
    run.folder.require_weights()
    stored = read_weights_file(run.folder.weights, as_arrays=device is None)
    fitted = reopen(RunContext(run.config, stored.header.form, device, backbone=run.backbone), stored)
    if not fitted.predictors:
        raise InputError(
            "This run learnt a prior, not a predictor. Train a task on it: pbb train prior=from_run prior.path=RUN."
        )
    return fitted


def deploy_run(run: StoredRun, fitted: Fitted, name: str | None, *, seed: int | None) -> Deployed:
    """Return a run's predictor. With no `seed` the draws are new for every call, as the certificate needs."""
    name = name or next(iter(fitted.predictors))
    if name not in fitted.predictors:
        raise InputError(f"This run has no predictor {name!r}. Choose from {', '.join(fitted.predictors)}.")
    if isinstance(fitted, BlendModel):
        logits: standalone.Layer = fitted.frozen.outputs
    else:
        from pbb_cli.commands.deployed_network import predictor_of

        logits = predictor_of(fitted, name, seed)
    schema, source = fitted.context.schema, run.config.encoder
    if source and not run.config.has_adapters:
        logits = _after(embedder(source, schema, fitted.context.device), logits)
    deployed = Deployed(
        name=name,
        schema=schema,
        logits=logits,
        scoring=run.result.scoring,
        has_certificate=bool(run.result.certificate) and name == run.result.main_certificate.predictor,
        is_stochastic=not isinstance(fitted, BlendModel),
    )
    return _with_its_data(deployed, run)


def _after(embed: standalone.Layer, network: standalone.Layer) -> standalone.Layer:
    return lambda rows: network(embed(rows))


def runs_in_numpy(config: Config, layers: dict[str, str]) -> bool:
    """Return whether an export is counted and run as predict.py does it. A user's layer may only be named like ours."""
    return not (config.architecture.is_foreign or standalone.unknown_layers(layers))


def deploy_export(export: StoredExport) -> Deployed:
    """Return an export's network. It runs on the CPU, as it did when its errors were counted."""
    record, path, run = export.folder.read_intact(), export.folder.path, export.run
    name, holds = f"exported {record.predictor}", record.flaw is None
    if not holds:
        log.warning("%s", record.flaw)
    if run is None and (record.form.encoder or not record.scoring.is_plain):
        raise InputError(f"{path} has lost its folder run. Restore it from a copy, or export again.")
    if run is None:
        return Deployed(name, record.form, _without_run(export), record.scoring, has_certificate=holds)
    run.require_model()
    run.folder.require_weights()
    if read_header(run.folder.weights).form != record.form:
        raise InputError(f"{path / MANIFEST} has other columns or classes than its network. Export again.")
    try:
        logits = _exported_network(path / TENSORS, record, run)
    except (safetensors.SafetensorError, LookupError, RuntimeError, TypeError, ValueError):
        raise InputError(
            f"{path / TENSORS} is not this export's network. Restore it, or export again."
        ) from None
    if record.form.encoder:
        require_extra("onnxruntime")
        logits = _after(on_rows(standalone.open_encoder((path / ENCODER).read_bytes()), record.form), logits)
    return _with_its_data(Deployed(name, record.form, logits, record.scoring, has_certificate=holds), run)


def _exported_network(path: Path, record: Export, run: StoredRun) -> standalone.Layer:
    """Return the network without its last layer. Raise ValueError unless that layer is the record's own."""
    schema = record.form.embedded
    layers = {name: layer for name, layer in record.layers.items() if name != LAST_LAYER}
    with safetensors.safe_open(path, framework="np") as file:
        last = [name for name in file.keys() if name.startswith(f"{LAST_LAYER}.")]  # noqa: SIM118
        stored = standalone.within({name: file.get_tensor(name) for name in last}, LAST_LAYER)
    # The file's own threshold is the one that its hash covers.
    due = last_layer_tensors(record.scoring, schema)
    if stored.keys() != due.keys() or not all(np.array_equal(stored[name], due[name]) for name in due):
        raise ValueError
    if not runs_in_numpy(run.config, layers):
        from pbb_cli.commands.deployed_network import filled_network

        return filled_network(
            open_fitted(run, device_for(replace(run.config, device="cpu"))), record.predictor, path
        )
    tensors = {name: array for name, array in safetensors.numpy.load_file(path).items() if name not in last}
    if isinstance(run.config.method, FixedModelConfig):
        return Blend(tensors, schema).outputs
    network = network_of(layers, tensors)
    if network(np.zeros((1, *schema.input_shape))).shape != (1, schema.outputs):
        raise ValueError
    return network


def _without_run(export: StoredExport) -> standalone.Layer:
    """Return the network as pbb's own copy of predict.py runs it. The folder's copy is never run."""

    def logits(inputs: Any) -> Any:
        try:
            return standalone.open_network(export.folder.path, export.record.layers)(inputs)
        except (ValueError, KeyError, ImportError, NotImplementedError):
            raise InputError(
                f"{export.folder.path} holds no copy of its run, which this network needs. "
                "Put the run's folder beside it."
            ) from None

    if (export.folder.path / GRAPH).exists() and GRAPH not in export.record.files:
        raise InputError(f"{export.folder.path / GRAPH} is no part of this export. Remove it.")
    return logits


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
