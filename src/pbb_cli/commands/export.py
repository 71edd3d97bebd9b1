"""One fixed network, with a guarantee of its own, in a folder that stands alone."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import replace
from datetime import date
from importlib import resources
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pbb_cli.certify.certificates import certify
from pbb_cli.certify.checks import Frozen, check_predictions_are_separate
from pbb_cli.certify.claims import Function
from pbb_cli.certify.decision import as_decisions
from pbb_cli.commands import onnx_file
from pbb_cli.commands.export_claims import deployed_claims, with_last_layer
from pbb_cli.commands.export_privacy import require_no_examples
from pbb_cli.commands.inputs import input_settings
from pbb_cli.commands.made_up import made_up_examples
from pbb_cli.commands.predict import answers_in_words, open_fitted
from pbb_cli.commands.stored import StoredRun, without_folders
from pbb_cli.commands.training_data import reread
from pbb_cli.data.profiling import measure_profile
from pbb_cli.data.schema import DataSchema
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.loading import require_own_split
from pbb_cli.losses.scoring import Scoring
from pbb_cli.methods.base import Exported, Fitted, FixedNetwork
from pbb_cli.report.assumptions import assumptions_of
from pbb_cli.report.claims import export_claim
from pbb_cli.report.page import export_page
from pbb_cli.report.warnings import no_better_than_guessing, require_agreement_with_the_test
from pbb_cli.runtime import devices
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.runtime.environment import environment_of
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.store.documents import write_document
from pbb_cli.store.export_folder import EXAMPLES, GRAPH, MANIFEST, PAGE, SCRIPT, TENSORS, Export, ExportFolder
from pbb_cli.store.result import HOLDOUT, Holdout, class_key
from pbb_cli.store.run_folder import RESULT
from pbb_cli.store.weights_file import noise_seed, read_weights_file

log = logging.getLogger(__name__)


_TABLE_INPUT = (
    "A float32 row holds the columns of form.table whose kind is number, date or category, in order. A number is "
    "itself less its column's `offset`, taken off before rounding to float32; if form.table.by_meaning is true, 5% "
    "is 0.05. A date is the days since its column's `origin`, in UTC. Either is NaN if it is missing or one of the "
    "column's `stand_ins`. A category is trimmed, and is the empty text if `missing` lists it. A whole number "
    "loses a closing .0, .00, ,0 or ,00. It is then put in lower case, stripped of closing full stops, normalised "
    "by NFKC, and replaced by its position in `categories`, or by -1. The layer `input` then joins three parts: "
    "asinh((row[numbers] - centre) / spread) with 0 for NaN; isnan(row[gaps]); and row[owners] == codes."
)
_ARRAY_INPUT = (
    "Raw float32 values of shape form.input_shape, channels first; if form.unit is above 1, they are pixels from 0 "
    "to it. An image file is opened by Pillow with draft() at twice the longer side, and turned by its EXIF tag. "
    "If it is deeper than 8 bits, {} is mapped to 0 to 255. It is laid over grey 128, made grey or RGB, and "
    "stretched with the bicubic filter. The layer `input` then computes (x - mean) / std."
)


def export(run: StoredRun, which: Exported, out: Path, *, as_onnx: bool, progress: Progress) -> Export:
    """On the CPU, so that the draw is the same on every machine."""
    run.require_bound()
    run.require_model()
    folder = ExportFolder(out)
    folder.require_free()
    for change in run.changed_settings():
        raise InputError(f"{change} Restore the folder from a copy.")
    if as_onnx:
        onnx_file.require_extra()
    fitted, data = open_fitted(run, CPU), reread(run, CPU, progress)
    if data.changes:
        raise InputError("This is not the data that the run used. Set dataset.path or dataset.root to that.")
    require_agreement_with_the_test(run.result, run.config)
    require_no_examples(read_weights_file(run.folder.weights), data.split)
    # An earlier format has no period, and its profile has values of single examples.
    summary = replace(run.result.data, period=data.split.period)
    profile = run.result.profile and measure_profile(data.split)
    run = replace(run, result=replace(run.result, data=summary, profile=profile))
    fixed = fixed_network(run, fitted, which, data.split)
    networks, graph = {TENSORS: safetensors.torch.save(tensors_of(fixed.module))}, None
    if as_onnx:
        networks[GRAPH] = onnx_file.convert(fixed.module, data.split.schema.input_shape)
        graph = onnx_file.runner(networks[GRAPH])
    record = describe(run, data.split, fixed, graph, _hashes(networks), progress)
    record = replace(record, folder=out.resolve().name)
    companions = {
        SCRIPT: script(),
        EXAMPLES: _examples(data.split, fixed.module),
        PAGE: export_page(record, run.result).encode(errors="backslashreplace"),
    }
    record = replace(record, companions=_hashes(companions))
    _write(folder, record, networks | companions, run)
    return record


def fixed_network(
    run: StoredRun, fitted: Fitted, which: Exported, split: Split, threshold: float | None = None
) -> FixedNetwork:
    """A draw's noise follows from the stored weights, so there is only one draw (V7).

    `threshold` is that of an export which is being checked.
    """
    stored = read_weights_file(run.folder.weights)
    require_own_split(stored.header, split)
    fixed = fitted.fixed_network(which, split.bound_set, Stream(noise_seed(stored), "export"))
    check_predictions_are_separate(Frozen(fixed.module, fixed.module), split.bound_set)
    return with_last_layer(fixed, run, split.schema, threshold) if run.config.is_scored else fixed


def describe(
    run: StoredRun,
    split: Split,
    fixed: FixedNetwork,
    graph: Function | None,
    files: dict[str, str],
    progress: Progress,
) -> Export:
    """All that is claimed of the network, and of its ONNX `graph` if it has one."""
    result, schema, scoring = run.result, split.schema, fixed.choice.scoring if fixed.choice else None
    claims, uncapped = deployed_claims(fixed, graph, schema, progress, per_class=run.config.certify.per_class)
    # The claims are exact, so no noise is drawn from the seed.
    found, _ = certify(claims, run.config.certify, seed=0, monitor=Monitor())
    limits = {key: Holdout.of(entry) if claims[0].key == HOLDOUT else entry for key, entry in found.items()}
    certificate, by_class = limits[claims[0].key], {name: class_key(name) for name in schema.classes}
    metrics = {key: entry for key, entry in found.items() if scoring and key not in by_class.values()}
    warnings = [*split.caveats.warnings, *result.warnings]
    if scoring is None or scoring.metrics == ("error",):
        warnings += no_better_than_guessing(certificate, result)
    # The run's own may include some about the layout of its file, which this copy need not share.
    assumptions = (*assumptions_of(run.config, split), *(() if run.is_format1 else result.assumptions))
    pixel_range = input_settings(run.config.dataset).pixel_range or "0 to 65535, or 0 to 1 for floats,"
    return Export(
        predictor=certificate.predictor,
        claim=export_claim(certificate, result, scoring, metrics, uncapped),
        certificate=certificate,
        assumptions=(
            *dict.fromkeys(assumptions),
            *fixed.assumptions,
            "This export was not picked from several for its certificate.",
        ),
        warnings=tuple(dict.fromkeys(warnings)),
        files=files,
        source={
            "data": result.data.sha256,
            "split": result.data.split_sha256,
            "weights": result.weights_sha256,
        },
        input=_TABLE_INPUT if schema.table else _ARRAY_INPUT.format(pixel_range),
        output=_output_in_words(schema, scoring),
        form=schema,
        layers={name: " ".join(repr(layer).split()) for name, layer in fixed.module.named_children()},
        classes={name: limits[key] for name, key in by_class.items() if key in limits},
        created=date.today().isoformat(),
        environment=environment_of(CPU) | (onnx_file.versions() if onnx_file.has_extra() else {}),
        scoring=scoring,
        metrics=metrics,
        uncapped=uncapped,
    )


def _output_in_words(schema: DataSchema, scoring: Scoring | None) -> str:
    if schema.target:
        return "One column, which is the prediction in the target's own units."
    words = "A logit for each of form.classes. The prediction is the first of the largest."
    if scoring and scoring.threshold is not None:
        words += (
            " The layer `decision` has moved the positive class's logit, so that this follows the threshold."
        )
    if scoring and scoring.abstain is not None:
        words += " One more column follows the classes. Where it is the largest, the model gives no answer."
    return words


def script() -> bytes:
    return resources.files("pbb_cli.commands").joinpath("standalone.py").read_bytes()


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    named: dict[str, Any] = dict(module.named_parameters(remove_duplicate=False))
    named |= dict(module.named_buffers(remove_duplicate=False))
    return {name: tensor.detach().contiguous().clone() for name, tensor in named.items()}


def _hashes(contents: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def labels_of(logits: Tensor, schema: DataSchema) -> list[str]:
    return answers_in_words(as_decisions(logits, schema), schema)


def _examples(split: Split, module: nn.Module) -> bytes:
    shown, inputs = made_up_examples(split)
    with devices.exact_float32(CPU):
        logits = module(torch.from_numpy(inputs))
    parts = {"inputs": shown, "labels": labels_of(logits, split.schema), "logits": logits.tolist()}
    return json.dumps(parts, indent=2 if split.schema.table else None).encode() + b"\n"


def _write(folder: ExportFolder, record: Export, contents: dict[str, bytes], run: StoredRun) -> None:
    with suppress(InputError):
        if (earlier := folder.read()).files[TENSORS] != record.files[TENSORS]:
            log.warning(
                "This replaces an export of another network (%s). If you choose between the two by their "
                "certificates, the chances that each is wrong add up.",
                earlier.predictor,
            )
    config = without_folders(run.result.config)
    with folder.replacing() as new:
        for name, content in contents.items():
            write_atomically(new.path / name, content)
        write_atomically(new.run.weights, run.folder.weights.read_bytes())
        new.run.write_config(config)
        write_document(new.run.path / RESULT, replace(run.result, config=config))
        write_document(new.path / MANIFEST, record)
