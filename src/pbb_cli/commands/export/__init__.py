"""One fixed network, with a guarantee of its own, in a folder that stands alone."""

import hashlib
import json
import logging
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from importlib import resources
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pbb_cli.arrays import through_numpy
from pbb_cli.certify.answers import LAST_LAYER, as_decisions
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.checks import Frozen, check_predictions_are_separate
from pbb_cli.certify.claims import Exact, Function, in_chunks
from pbb_cli.certify.decision import last_layer
from pbb_cli.certify.metrics import Choice, metric_claims, scoring_of, uncapped_means
from pbb_cli.certify.threshold import choose_threshold
from pbb_cli.commands.deployed import open_fitted, runs_in_numpy
from pbb_cli.commands.export import onnx_file
from pbb_cli.commands.export.compared import ComparedNetwork, compared_network
from pbb_cli.commands.export.copied_rows import own_training_code, require_no_copied_rows
from pbb_cli.commands.export.encoder import ExportedEncoder, with_encoder_apart
from pbb_cli.commands.export.example_inputs import example_inputs, inputs_of
from pbb_cli.commands.predict import answers_in_words
from pbb_cli.commands.stored import StoredRun, without_folders
from pbb_cli.commands.training_data import reread
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.inputs import input_settings
from pbb_cli.data.profile import measure_profile
from pbb_cli.data.schema import DataSchema, TableSchema
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, Notice, needing_memory
from pbb_cli.loading import require_own_split
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import Exportable, Exported, Fitted, FixedNetwork
from pbb_cli.metrics import Requirement, Scoring
from pbb_cli.report.claims import claim
from pbb_cli.report.notices import assumptions_of, no_better_than_guessing, require_agreement_with_the_test
from pbb_cli.report.page import export_page
from pbb_cli.runtime import devices
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.runtime.devices import environment_of
from pbb_cli.runtime.monitor import Monitor, Progress, quietly
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.runtime.threads import network_of
from pbb_cli.standalone import ENCODER
from pbb_cli.statement import class_key
from pbb_cli.store import migrate
from pbb_cli.store.documents import write_document
from pbb_cli.store.export_folder import EXAMPLES, GRAPH, MANIFEST, PAGE, SCRIPT, TENSORS, Export, ExportFolder
from pbb_cli.store.result import as_stored
from pbb_cli.store.run_folder import RESULT, RunFolder
from pbb_cli.store.weights_file import noise_seed, read_weights_file

log = logging.getLogger(__name__)

_VALUES_PER_STEP = 1 << 20  # of the progress bar
_NOT_PICKED = Notice("export_not_picked", "This export was not picked from several for its certificate.")
_TABLE_INPUT = (
    "A float32 row holds the columns of form.table whose kind is number, date or category, in order. A number is "
    "itself less its column's `offset`, taken off before rounding to float32; if form.table.by_meaning is true, 5% "
    "is 0.05. A date is the days since its column's `origin`, in UTC. Either is NaN if it is missing or one of the "
    "column's `stand_ins`. A category is trimmed, and is the empty text if `missing` lists it. A whole number "
    "loses a closing .0, .00, ,0 or ,00. It is then put in lower case, stripped of closing full stops, normalised "
    "by NFKC, and replaced by its position in `categories`, or by -1. The layer `input` then joins three parts: "
    "asinh((row[numbers] - centre) / spread) with 0 for NaN; isnan(row[gaps]); and row[owners] == codes."
)
_TEXT_INPUT = "A column whose kind is text has an ignored place among those. Each text's own inputs follow."
_NGRAMS = "They are the bits of its hashed n-grams, as `read_texts` in predict.py makes them."
_EMBEDDINGS = (
    "They are what encoder.onnx makes of its tokens. The text is normalised by NFC, each run of white space becomes "
    "one space, and tokenizer.json cuts it into at most form.table.encoder.tokens ids. The graph takes each id plus "
    "1, as int64, with 0 for padding."
)
_ARRAY_INPUT = (
    "Raw float32 values of shape form.input_shape, channels first; if form.unit is above 1, they are pixels from 0 "
    "to it. An image file is opened by Pillow with draft() at twice the longer side, and turned by its EXIF tag. "
    "If it is deeper than 8 bits, {} is mapped to 0 to 255. It is laid over grey 128, made grey or RGB, and "
    "stretched with the bicubic filter. The layer `input` then computes (x - mean) / std."
)


@needing_memory("exporting")
def export(
    run: StoredRun,
    which: Exported | None,
    out: Path,
    *,
    as_onnx: bool,
    progress: Progress,
    requirements: Sequence[Requirement] = (),
) -> Export:
    """Write an export and return its record. It works on the CPU, so that every machine makes the same draw.

    By default it is the network that is expected to have the lower limit. Only the settings decide that (V9).
    """
    run.require_bound()
    run.require_model()
    if which and run.result.comparison:
        raise InputError(
            f"This run certifies its {run.config.certify.predictor}, so that is what it exports. Name no predictor, or "
            "export the run that it was made from."
        )
    which = which or ("prior" if run.config.has_trained_prior else "draw")
    folder = ExportFolder(out)
    folder.require_free()
    if as_onnx := as_onnx or bool(run.config.encoder):
        onnx_file.require_extra("An export with an encoder" if run.config.encoder else "--onnx")
    devices.prepare(CPU, deterministic=run.config.deterministic)
    run, fitted, split = _vetted(run, progress)
    reference = _vetted_reference(run, progress) if run.config.certify.reference else None
    fixed, choice, encoder = fixed_network(run, fitted, which, split, progress)
    networks, graph = {TENSORS: safetensors.torch.save(tensors_of(fixed.module))}, None
    if as_onnx:
        networks[GRAPH] = onnx_file.convert(fixed.module, split.schema.embedded.input_shape)
        graph = onnx_file.runner(networks[GRAPH])
    networks |= encoder.files if encoder else {}
    record = describe(run, split, fixed, choice, graph, _hashes(networks), progress)
    record = replace(record, folder=out.resolve().name, requirements=tuple(map(str, requirements)))
    companions = {
        SCRIPT: script(),
        EXAMPLES: _examples(split, as_deployed(fixed.module, run), encoder),
        PAGE: export_page(record, run.result).encode(errors="backslashreplace"),
    }
    record = replace(record, companions=_hashes(companions))
    _write(folder, record, networks | companions, run, reference)
    return record


def _vetted(run: StoredRun, progress: Progress) -> tuple[StoredRun, Fitted, Split]:
    """Return a run whose copy may travel in an export (V14), with its predictor and its data."""
    for change in run.changed_settings():
        raise InputError(f"{change} Restore the folder from a copy.")
    fitted, data = open_fitted(run, CPU), reread(run, CPU, progress)
    if data.changes:
        raise InputError(data.changes[0], "Set dataset.path or dataset.root to the data that the run used.")
    require_agreement_with_the_test(run.result, run.config)
    migrate.require_no_examples(run.folder.weights, data.split)
    if own_training_code(run.config) and isinstance(fitted, Exportable):
        has_tokens = run.config.encoder and run.config.has_adapters
        scaling = nn.Identity() if has_tokens else fitted.as_module("mean").get_submodule("input")
        require_no_copied_rows(
            read_weights_file(run.folder.weights).tensors, data.split.train.inputs, scaling
        )
    # The data's own, since a stored profile may hold the values of single examples.
    summary = replace(run.result.data, period=data.split.period)
    profile = run.result.profile and measure_profile(data.split.as_certified)
    return replace(run, result=replace(run.result, data=summary, profile=profile)), fitted, data.split


def _vetted_reference(run: StoredRun, progress: Progress) -> StoredRun:
    reference, fitted, _ = _vetted(run.reference(), progress)
    if not isinstance(fitted, Exportable):
        raise InputError(
            f"An export would hold the certified run, and method={reference.config.method.name} may keep examples in "
            "its weights. Compare the model with a network or with method=auto, or use `pbb predict`."
        )
    return reference


def fixed_network(
    run: StoredRun,
    fitted: Fitted,
    which: Exported,
    split: Split,
    progress: Progress,
    checked: ExportFolder | None = None,
) -> tuple[FixedNetwork, Choice, ExportedEncoder | None]:
    """Return the network as it is deployed, its threshold, and any encoder before it.

    An export that is being `checked` keeps its own threshold and its own encoder's graph.

    A draw's noise follows from the stored weights, so there is only one draw (V7). The run's threshold is kept, unless
    this network would miss the requirements with it. It becomes the network's last layer, so that no program that
    runs the network can leave it out (V12).
    """
    if not isinstance(fitted, Exportable):
        raise InputError(
            "This method's predictor is not a network of weights, so it cannot be exported. Use `pbb predict`."
        )
    stored = read_weights_file(run.folder.weights)
    require_own_split(stored.header, split)
    bound_set, encoder, seed = split.as_certified.bound_set, None, noise_seed(stored)
    if split.tokens is not None:
        bound_set = replace(bound_set, inputs=torch.from_numpy(split.tokens[len(split.prior_set) :]))
    fixed: FixedNetwork
    if run.result.comparison:
        fixed = compared_network(run, fitted, split, progress, seed=None if checked else seed)
    else:
        fixed = fitted.fixed_network(which, bound_set, Stream(seed, "export"))
    check_predictions_are_separate(Frozen(fixed.module, fixed.module), split.bound_set)
    if split.schema.encoder:
        graph = (checked.path / ENCODER).read_bytes() if checked else None
        fixed, encoder = with_encoder_apart(fixed, run.config, split.schema, graph, progress)
    threshold = checked.read().scoring.threshold if checked else None
    subject = replace(
        fixed.subject,
        evaluation=Exact(as_deployed(fixed.module, run), examples=fixed.subject.examples, losses=()),
    )
    with devices.exact_float32(CPU):
        scoring, preferred = scoring_of(run.config, split.schema), run.result.scoring.threshold
        choice = choose_threshold(
            subject, scoring, run.config.certify, seed=0, stored=threshold, preferred=preferred
        )
    if layer := last_layer(choice.scoring, split.schema):
        layers: dict[str, Any] = {**fixed.module._modules, LAST_LAYER: layer}
        fixed = replace(fixed, module=nn.Sequential(OrderedDict(layers)).eval())
    return fixed, choice, encoder


def describe(
    run: StoredRun,
    split: Split,
    fixed: FixedNetwork,
    choice: Choice,
    graph: Function | None,
    files: dict[str, str],
    progress: Progress,
) -> Export:
    """Return all that is claimed of the network, and of its ONNX `graph` if it has one."""
    result, schema, scoring, examples = run.result, split.schema, choice.scoring, fixed.subject.examples
    outputs = replace(
        examples, inputs=_outputs(as_deployed(fixed.module, run), graph, examples, schema, progress)
    )
    subject = fixed.subject.with_outputs(outputs)
    subject = replace(subject, decider=lambda _: lambda outputs: as_decisions(outputs, schema))
    if isinstance(fixed, ComparedNetwork):
        found, comparison = fixed.limit(outputs.inputs)
    else:
        claims, comparison = metric_claims(subject, choice, per_class=run.config.certify.per_class), None
        found, _ = certify(claims, run.config.certify, seed=0, monitor=Monitor())  # no claim needs draws
    classes = {label: found.pop(class_key(label)) for label in schema.classes if class_key(label) in found}
    certificate, stated = next(iter(found.values())), result.statement()
    assumptions = _with_those_of_the_run(
        [*assumptions_of(run.config, split, comparison), *fixed.assumptions], stated.assumptions
    )
    warnings = [*split.caveats.warnings, *no_better_than_guessing(certificate, result)]
    warnings = _with_those_of_the_run(warnings, stated.warnings)
    pixel_range = input_settings(run.config.dataset).pixel_range or "0 to 65535, or 0 to 1 for floats,"
    record = Export(
        predictor=certificate.predictor,
        claim="",
        certificate=certificate,
        assumptions=(*map(str, assumptions), _NOT_PICKED.text),
        assumption_ids=(*(each.id for each in assumptions), _NOT_PICKED.id),
        **as_stored(warnings),
        files=files,
        source={
            "data": result.data.sha256,
            "split": result.data.split_sha256,
            "weights": result.weights_sha256,
        },
        input=_table_input(schema.table) if schema.table else _ARRAY_INPUT.format(pixel_range),
        output=_output_in_words(schema, scoring),
        form=schema,
        layers=_layers_of(fixed.module),
        classes=classes,
        created=date.today().isoformat(),
        environment=environment_of(CPU) | (onnx_file.versions() if onnx_file.has_extra() else {}),
        scoring=scoring,
        metrics=found,
        uncapped=uncapped_means(subject, scoring, seed=0),
    )
    return replace(record, claim=claim(record.statement(result)))


def _table_input(table: TableSchema) -> str:
    if not table.texts:
        return _TABLE_INPUT
    return f"{_TABLE_INPUT} {_TEXT_INPUT} {_EMBEDDINGS if table.encoder else _NGRAMS}"


def _layers_of(module: nn.Module) -> dict[str, str]:
    return {name: " ".join(repr(layer).split()) for name, layer in module.named_children()}


def as_deployed(module: nn.Module, run: StoredRun) -> Function:
    """Return the network as `pbb predict` runs its export, so that the errors which are counted are its own."""
    if not runs_in_numpy(run.config, layers := _layers_of(module)):
        return in_chunks(module)
    return through_numpy(
        network_of(layers, {name: each.numpy() for name, each in tensors_of(module).items()})
    )


def _with_those_of_the_run(own: list[Notice], stated: Sequence[Notice]) -> list[Notice]:
    """Return `own` and any further notices that the run states, such as those about the layout of its file."""
    known = {*(each.id for each in own), *map(str, own)}
    return [*own, *(each for each in stated if not {each.id, str(each)} & known)]


def _outputs(
    network: Function, graph: Function | None, examples: BoundSet, schema: DataSchema, progress: Progress
) -> Tensor:
    """Return the outputs that count. Near a tie the two files may name different classes, which is the worst loss.

    Of two numbers, the one that is further from the target counts.
    """
    size, outputs = max(1, _VALUES_PER_STEP // examples.inputs[0].numel()), []
    with devices.exact_float32(CPU), progress.task("export") as show:
        for start in range(0, len(examples), size):
            show(start / len(examples))
            batch = examples.take(slice(start, start + size))
            own = network(batch.inputs)
            if graph and schema.target:
                other, targets = graph(batch.inputs.float()), batch.labels[:, None]
                own = own.where(own.isnan() | ((own - targets).abs() >= (other - targets).abs()), other)
            elif graph:
                disagrees = ZERO_ONE(graph(batch.inputs.float()), own.argmax(-1)).bool()
                own = own.masked_fill(disagrees[:, None], torch.nan)
            outputs.append(own)
    return torch.cat(outputs)


def _output_in_words(schema: DataSchema, scoring: Scoring) -> str:
    if schema.target:
        return "One column, which is the prediction in the target's own units."
    words = "A logit for each of form.classes. The prediction is the first of the largest."
    if scoring.threshold is not None:
        words += (
            " The layer `decision` has moved the positive class's logit, so that this follows the threshold."
        )
    if scoring.abstain is not None:
        words += " One more column follows the classes. Where it is the largest, the model gives no answer."
    return words


def script() -> bytes:
    return resources.files("pbb_cli").joinpath("standalone.py").read_bytes()


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    named: dict[str, Any] = dict(module.named_parameters(remove_duplicate=False))
    named |= dict(module.named_buffers(remove_duplicate=False))
    return {name: tensor.detach().contiguous().clone() for name, tensor in named.items()}


def _hashes(contents: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def labels_of(logits: Tensor, schema: DataSchema) -> list[str]:
    return answers_in_words(as_decisions(logits, schema), schema)


def outputs_for(
    examples: list[Any], schema: DataSchema, network: Function, encoder: ExportedEncoder | None
) -> Tensor:
    """Return the outputs for inputs in the form that examples.json holds."""
    with quietly(), devices.exact_float32(CPU):
        inputs = inputs_of(examples, schema, encoder.source if encoder else None)
        return network(torch.from_numpy(encoder.embed(inputs) if encoder else inputs))


def _examples(split: Split, network: Function, encoder: ExportedEncoder | None) -> bytes:
    shown = example_inputs(split)
    logits = outputs_for(shown, split.schema, network, encoder)
    parts = {"inputs": shown, "labels": labels_of(logits, split.schema), "logits": logits.tolist()}
    return json.dumps(parts, indent=2 if split.schema.table else None).encode() + b"\n"


def _write(
    folder: ExportFolder,
    record: Export,
    contents: dict[str, bytes],
    run: StoredRun,
    reference: StoredRun | None,
) -> None:
    with suppress(InputError):
        if (earlier := folder.read()).files[TENSORS] != record.files[TENSORS]:
            log.warning(
                "This replaces an export of another network (%s). If you choose between the two by their "
                "certificates, the chances that each is wrong add up.",
                earlier.predictor,
            )
    with folder.replacing() as new:
        for name, content in contents.items():
            write_atomically(new.path / name, content)
        _write_copy(run, new.run)
        if reference:
            new.run.reference.path.mkdir()
            _write_copy(reference, new.run.reference)
        write_document(new.path / MANIFEST, record)


def _write_copy(run: StoredRun, copy: RunFolder) -> None:
    config = without_folders(run.result.config)
    write_atomically(copy.weights, run.folder.weights.read_bytes())
    copy.write_config(config)
    write_document(copy.path / RESULT, replace(run.result, config=config))


def what_travels(schema: DataSchema, run: StoredRun) -> str:
    """Return a sentence on what of the training data an export holds (V14)."""
    parts = ["the names of the classes"] if schema.classes else []
    if not schema.table:
        parts.append("the inputs' means and rounded ranges")
    else:
        features = schema.table.features
        listed = [f"{column.name} ({len(column.categories):,})" for column in features if column.categories]
        parts.append("the names of the columns")
        if listed:
            parts.append(f"the common values of {', '.join(listed)}")
        if any(column.kind in ("number", "date") for column in features):
            parts.append("a rounded range for each number and date")
        if schema.table.texts:
            parts.append("the texts' usual lengths, and none of their words")
    examples, configs = "It holds no example.", [run.config]
    if run.config.certify.reference:
        parts.append("the same of the certified run's data")
        configs.append(run.folder.reference.read_config())
    if any(map(own_training_code, configs)):
        examples = "No exact copy of an example was found in it, but only you know what your code put in the weights."
    return f"Of the training data, the export holds {'; '.join(parts)}. {examples}"
