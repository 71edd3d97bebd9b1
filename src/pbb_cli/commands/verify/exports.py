"""Checks that an export's files are the network that its run gives, and that its claims are true of them."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor, nn

from pbb_cli import __version__
from pbb_cli.certify.claims import Function
from pbb_cli.commands.deployed import open_fitted
from pbb_cli.commands.deployed_network import fill
from pbb_cli.commands.export import (
    as_deployed,
    describe,
    fixed_network,
    labels_of,
    onnx_file,
    outputs_for,
    script,
    tensors_of,
)
from pbb_cli.commands.export.encoder import ExportedEncoder
from pbb_cli.commands.stored import StoredRun
from pbb_cli.commands.verdict import Verdict
from pbb_cli.commands.verify import comparison
from pbb_cli.data.split import Split
from pbb_cli.errors import PbbError, RunError
from pbb_cli.methods.base import Exported, FixedNetwork
from pbb_cli.report.certificate_page import warnings_of
from pbb_cli.report.claims import claim, limit_text, named
from pbb_cli.report.numbers import confidence_percent, percent_up
from pbb_cli.report.page import export_page
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.standalone import ENCODER, TOKENIZER
from pbb_cli.statement import Statement, class_key
from pbb_cli.store import migrate
from pbb_cli.store.export_folder import (
    COMPANIONS,
    EXAMPLES,
    GRAPH,
    NETWORK_FILES,
    PAGE,
    SCRIPT,
    TENSORS,
    Export,
    ExportFolder,
)
from pbb_cli.store.result import Result

_VALUES_TO_PROBE = 1 << 20
_FIGURE = re.compile(r"<b>[^<]+|\b[0-9a-f]{16,}|\d+(?:[.,]\d+)*%?")  # a page's headline, a hash or a number


def check_export(
    folder: ExportFolder, run: StoredRun, split: Split, verdict: Verdict, progress: Progress
) -> bool:
    """Return whether the files are the run's network, so that its claims could be checked. `split` is on the CPU."""
    stored = folder.read()
    changed = list(folder.changed_files(stored.files | stored.companions))
    for name in (*NETWORK_FILES, *COMPANIONS):
        if (folder.path / name).exists() and name not in stored.files | stored.companions:
            changed.append(f"The export's {name} is not listed in export.json, so no certificate covers it.")
    if not verdict.check("The export's files have their recorded hashes.", changed):
        return False
    if split.schema.encoder:
        onnx_file.require_extra("Checking an export with an encoder")
        if not stored.form.encoder:
            verdict.failures.append("The export has no encoder, and its run has one.")
            return False
    try:
        which: Exported = "draw" if stored.predictor == "draw" else "prior"
        fixed, choice, encoder = fixed_network(run, open_fitted(run, CPU), which, split, progress, folder)
    except RunError as error:
        verdict.failures.append(str(error))
        return False
    if not _holds(folder, fixed.module):
        verdict.failures.append("The exported network is not the one that the run gives.")
        return False
    graph = None
    if GRAPH in stored.files:
        graph = _check_graph((folder.path / GRAPH).read_bytes(), stored, fixed, run, verdict)
    if encoder:
        _check_encoder(folder, stored, encoder, verdict)
    due = describe(run, split, fixed, choice, graph, stored.files, progress)
    is_bare, fresh = migrate.is_bare(stored, run.result), due.statement(run.result)
    verdict.check(
        "The exported safetensors and their certificate follow from the run.",
        _faults_in_record(stored, replace(due, classes={}) if is_bare else due),
    )
    stated = stored.statement(run.result)
    verdict.check_uncapped(stored.uncapped, due.uncapped, stored.environment, is_fixed=True)
    verdict.check_conditions(stated, fresh.assumptions, fresh.warnings, stored.environment)
    if not _has_the_figures(stored.claim, claim(stated), stated):
        verdict.failures.append("The export's claim does not state its certificate.")
    elif (stored.claim, stored.input, stored.output) != (claim(stated), due.input, due.output):
        verdict.found_different("The wording of export.json", stored.environment, only_in_words=True)
    if not is_bare:
        of_run = run.result
        if len(stored.assumptions) < len(of_run.assumptions) or len(stored.warnings) < len(of_run.warnings):
            verdict.failures.append("The export has fewer assumptions or warnings than its run.")
        _check_companions(folder, stored, run, fixed.module, encoder, verdict)
    return True


def _holds(folder: ExportFolder, module: nn.Module) -> bool:
    """Return whether the file has the module's tensors. If so, load them, so that the file itself is measured."""
    try:
        tensors = safetensors.torch.load((folder.path / TENSORS).read_bytes())
        torch.testing.assert_close(tensors, tensors_of(module), rtol=1e-5, atol=1e-7)
    except (AssertionError, safetensors.SafetensorError):
        return False
    fill(module, tensors)
    return True


def _check_graph(
    graph: bytes, stored: Export, fixed: FixedNetwork, run: StoredRun, verdict: Verdict
) -> Function | None:
    """Check model.onnx, and return a function that runs it."""
    if not onnx_file.has_extra():
        verdict.open_questions.append(
            "model.onnx is the same network. To check it, install pbb's onnx extra."
        )
        return None
    try:
        runtime, inputs = onnx_file.runner(graph), _probes(fixed.subject.examples.inputs)
        with devices.exact_float32(CPU):
            agrees = _are_close(runtime(inputs), as_deployed(fixed.module, run)(inputs))
    except RunError:
        agrees = False
    if not agrees:
        verdict.failures.append("model.onnx is not the certified network: it gives other outputs.")
        return None
    converted = onnx_file.convert(fixed.module, stored.form.embedded.input_shape)
    verdict.covers_graph = _is_conversion(GRAPH, "network", graph, converted, stored, verdict)
    return runtime


def _check_encoder(folder: ExportFolder, stored: Export, encoder: ExportedEncoder, verdict: Verdict) -> None:
    if (folder.path / TOKENIZER).read_bytes() != encoder.files[TOKENIZER]:
        verdict.failures.append(f"{TOKENIZER} is not that of the run's encoder.")
    converted = onnx_file.convert_encoder(encoder.module)
    verdict.covers_graph &= _is_conversion(
        ENCODER, "encoder", encoder.files[ENCODER], converted, stored, verdict
    )


def _is_conversion(
    name: str, what: str, graph: bytes, converted: bytes, stored: Export, verdict: Verdict
) -> bool:
    """Return whether a graph with the right outputs is what converting gives again. It could differ on a few inputs."""
    if onnx_file.are_alike(graph, converted):
        verdict.established.append(f"{name} is the certified {what}: converting that again gives its graph.")
        return True
    if (onnx_file.versions() | {"pbb": __version__}).items() <= stored.environment.items():
        verdict.failures.append(f"{name} is not the certified {what}: converting that gives another graph.")
    else:
        verdict.established.append(f"{name} gives the certified {what}'s outputs, on fresh inputs too.")
        verdict.open_questions.append(
            f"{name} agrees on every other input. Converting the {what} again gives another graph, as other "
            "versions of pbb, torch and onnx may. To be sure, export the run again and deploy that."
        )
    return False


def _probes(inputs: Tensor) -> Tensor:
    """Return some examples, and as many shuffled mixtures of them, which the export's author cannot foresee."""
    generator = torch.Generator()
    generator.seed()
    count = min(len(inputs), max(2, _VALUES_TO_PROBE // inputs[0].numel()))
    some = inputs[torch.randperm(len(inputs), generator=generator)[:count]].float()
    return torch.cat([some, some.gather(0, torch.randint(count, some.shape, generator=generator))])


def _are_close(found: Tensor, due: Tensor) -> bool:
    scale = 1 + float(due.nan_to_num(0, 0, 0).abs().max())
    return found.shape == due.shape and torch.allclose(found.float(), due, 0, 1e-3 * scale, equal_nan=True)


def _faults_in_record(stored: Export, due: Export) -> Iterator[str]:
    for name in ("form", "source", "scoring", "predictor"):
        if getattr(stored, name) != getattr(due, name):
            yield f"The export's {name} is not what the run gives."
    if _kinds_of_layers(stored) != _kinds_of_layers(due):  # which the script follows
        yield "The export lists other layers than the network has."
    stated, fresh = (
        each.metrics | {class_key(name): it for name, it in each.classes.items()} for each in (stored, due)
    )
    yield from comparison.faults_in_parts(stated)
    yield from list(comparison.faults_in_terms(stated, fresh)) or comparison.understatements(stated, fresh)


def _kinds_of_layers(record: Export) -> list[tuple[str, str]]:
    return [(name, layer.partition("(")[0]) for name, layer in record.layers.items()]


def _has_the_figures(text: str, due: str, statement: Statement) -> bool:
    """Return whether another wording of `due` has each limit and the confidence, and no figure that `due` lacks."""
    if not set(_FIGURE.findall(text)) <= set(_FIGURE.findall(due)):
        return False
    figures = [
        limit_text(each.metric, each.value) for each in statement.overall.values() if each.value is not None
    ]
    confidence = confidence_percent(statement.scoring.confidence)
    return all(figure in text for figure in figures) and (confidence in text or not figures)


def _body(page: str) -> str:
    return html.unescape(page).partition("<body>")[2]


def _states_the_same(page: bytes, stored: Export, run: Result) -> bool:
    """Return whether a page in other words has the export's conditions and limits, and no other figure.

    It may list any of the classes and hashes.
    """
    text, statement = _body(page.decode(errors="replace")), stored.statement(run)
    if not all(each.text in text for each in (*statement.assumptions, *warnings_of(statement))):
        return False
    pages = (_body(export_page(each, run)) for each in (stored, replace(stored, classes={})))
    limits = (percent_up(each.value) for each in stored.classes.values())
    allowed = " ".join([*pages, *limits, *stored.warnings, named(statement.predictor)])
    return _has_the_figures(text, allowed, statement)


def _check_companions(
    folder: ExportFolder,
    stored: Export,
    run: StoredRun,
    module: nn.Module,
    encoder: ExportedEncoder | None,
    verdict: Verdict,
) -> None:
    if stored.companions.keys() != set(COMPANIONS):
        verdict.failures.append("The export does not list its page, its script and its examples.")
        return
    verdict.check(
        "examples.json holds the network's outputs.", _faults_in_examples(folder, stored, module, encoder)
    )
    page = (folder.path / PAGE).read_bytes()
    due = export_page(stored, run.result).encode(errors="backslashreplace")
    if page == due:
        verdict.established.append(f"{PAGE} states that certificate.")
    elif not _states_the_same(page, stored, run.result):
        verdict.failures.append(f"{PAGE} has other figures, assumptions or warnings than the export.")
    else:
        verdict.doubts_page = True
        verdict.found_different(PAGE, stored.environment, only_in_words=True)
    if (folder.path / SCRIPT).read_bytes() == script():
        verdict.established.append(f"{SCRIPT} is pbb's own script.")
    else:
        verdict.found_different(SCRIPT, stored.environment, only_in_words=True)


def _faults_in_examples(
    folder: ExportFolder, stored: Export, module: nn.Module, encoder: ExportedEncoder | None
) -> Iterator[str]:
    try:
        examples = json.loads((folder.path / EXAMPLES).read_bytes())
        logits = outputs_for(examples["inputs"], stored.form, module, encoder)
        stated = torch.tensor(examples["logits"])
        agrees = _are_close(stated, logits) and examples["labels"] == labels_of(stated, stored.form)
    except (ValueError, KeyError, TypeError, IndexError, RuntimeError, PbbError):
        agrees = False
    if not agrees:
        yield f"{EXAMPLES} does not hold the network's outputs."
