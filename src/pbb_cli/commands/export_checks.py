"""Checks that an export's files are the network that its run gives, and that its claims are true of them."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from html import escape

import safetensors.torch
import torch
from torch import Tensor, nn

from pbb_cli import __version__
from pbb_cli.bounds.assembly import recompute
from pbb_cli.certify.claims import Function
from pbb_cli.commands import comparison, onnx_file
from pbb_cli.commands.comparison import ties_allowed
from pbb_cli.commands.export import describe, fixed_network, labels_of, script, tensors_of
from pbb_cli.commands.made_up import inputs_of
from pbb_cli.commands.predict import fill, open_fitted
from pbb_cli.commands.stored import StoredRun
from pbb_cli.commands.verdict import Verdict
from pbb_cli.data.split import Split
from pbb_cli.errors import PbbError, RunError
from pbb_cli.methods.base import Exported
from pbb_cli.report.claims import errors_and_n, export_claim
from pbb_cli.report.page import export_page
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.store.export_folder import (
    EXAMPLES,
    GRAPH,
    PAGE,
    SCRIPT,
    TENSORS,
    Export,
    ExportFolder,
    Limit,
    as_certificate,
)
from pbb_cli.store.result import Result

_VALUES_TO_PROBE = 1 << 20
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*(?:e[-+]?\d+)?%?")


def check_export(
    folder: ExportFolder, run: StoredRun, split: Split, verdict: Verdict, progress: Progress
) -> Export | None:
    """`split` is on the CPU. Returns the export as the run gives it, if the checks get that far."""
    stored = folder.read()
    changed = list(folder.changed_files(stored.files | stored.companions))
    for name in (GRAPH, PAGE, SCRIPT, EXAMPLES):
        if (folder.path / name).exists() and name not in stored.files | stored.companions:
            changed.append(f"The export's {name} is not listed in export.json, so no certificate covers it.")
    if not verdict.check("The export's files have their recorded hashes.", changed):
        return None
    try:
        which: Exported = "draw" if stored.predictor == "draw" else "prior"
        fixed = fixed_network(run, open_fitted(run, CPU), which, split, stored.stated_scoring.threshold)
    except RunError as error:
        verdict.failures.append(str(error))
        return None
    if not _holds(folder, fixed.module):
        verdict.failures.append("The exported network is not the one that the run gives.")
        return None
    graph = None
    if GRAPH in stored.files:
        graph = _check_graph((folder.path / GRAPH).read_bytes(), stored, fixed.module, split, verdict)
    due = describe(run, split, fixed, graph, stored.files, progress)
    verdict.check(
        "The exported safetensors and their certificate follow from the run.",
        _faults_in_claims(stored, due, run),
    )
    if not _is_format1(stored, run):
        if not _wording(due) <= _wording(stored):
            verdict.found_different(
                "The wording of the claim, the assumptions and the warnings", stored.environment
            )
        _check_companions(folder, stored, run, fixed.module, verdict)
    return due


def _holds(folder: ExportFolder, module: nn.Module) -> bool:
    """Whether the file has the module's tensors. If so they take their place, so that it is they that are measured."""
    try:
        tensors = safetensors.torch.load((folder.path / TENSORS).read_bytes())
        torch.testing.assert_close(tensors, tensors_of(module), rtol=1e-5, atol=1e-7)
    except (AssertionError, safetensors.SafetensorError):
        return False
    fill(module, tensors)
    return True


def _check_graph(
    graph: bytes, stored: Export, module: nn.Module, split: Split, verdict: Verdict
) -> Function | None:
    """Equal outputs alone would miss a graph that answers otherwise on a few inputs, so it is also made again."""
    if not onnx_file.has_extra():
        verdict.open_questions.append(
            "model.onnx is the same network. To check it, install pbb's onnx extra."
        )
        return None
    try:
        runtime, inputs = onnx_file.runner(graph), _probes(split.bound_set.inputs)
        with devices.exact_float32(CPU):
            agrees = _are_close(runtime(inputs), module(inputs))
    except RunError:
        agrees = False
    if not agrees:
        verdict.failures.append("model.onnx is not the certified network: it gives other outputs.")
        return None
    if onnx_file.are_alike(graph, onnx_file.convert(module, stored.form.input_shape)):
        verdict.covers_graph = True
        verdict.established.append(
            "model.onnx is the certified network: converting that again gives its graph."
        )
    elif (onnx_file.versions() | {"pbb": __version__}).items() <= stored.environment.items():
        verdict.failures.append(
            "model.onnx is not the certified network: converting that gives another graph."
        )
    else:
        verdict.established.append("model.onnx gives the certified network's outputs, on fresh inputs too.")
        verdict.open_questions.append(
            "model.onnx agrees on every other input. Converting the network again gives another graph, as other "
            "versions of pbb, torch and onnx may. To be sure, export the run again and deploy that."
        )
    return runtime


def _probes(inputs: Tensor) -> Tensor:
    """Some examples, and as many that the export's author cannot know: each of their values is another row's."""
    generator = torch.Generator()
    generator.seed()
    count = min(len(inputs), max(2, _VALUES_TO_PROBE // inputs[0].numel()))
    some = inputs[torch.randperm(len(inputs), generator=generator)[:count]].float()
    return torch.cat([some, some.gather(0, torch.randint(count, some.shape, generator=generator))])


def _are_close(found: Tensor, due: Tensor) -> bool:
    scale = 1 + float(due.nan_to_num(0, 0, 0).abs().max())
    return found.shape == due.shape and torch.allclose(found.float(), due, 0, 1e-3 * scale, equal_nan=True)


def _is_format1(stored: Export, run: StoredRun) -> bool:
    return run.is_format1 and stored.created is None and not stored.companions


def _wording(record: Export) -> set[str]:
    """With the claim's figures left out, since a near tie may move them."""
    claim = _FIGURE.sub("", record.claim)
    return {claim, record.input, record.output, *record.assumptions, *record.warnings}


def _faults_in_claims(stored: Export, due: Export, run: StoredRun) -> Iterator[str]:
    """What holds under any version. Assumptions and warnings go by their number, since their words may differ."""
    is_format1 = _is_format1(stored, run)  # it had fewer of both, and no limits for classes
    stated = _FIGURE.findall(stored.claim)
    wanted = export_claim(stored.certificate, run.result, stored.scoring, stored.metrics, stored.uncapped)
    # This version may assume more than an earlier one did, and then `check_export` says so.
    least: Export | Result = run.result if run.config.dataset.reads_before_format3 else due
    is_short = len(stored.assumptions) < len(least.assumptions) or len(stored.warnings) < len(least.warnings)
    if (stored.form, stored.source, stated) != (due.form, due.source, _FIGURE.findall(wanted)) or (
        is_short and not is_format1
    ):
        yield "The export's claim, classes, inputs, assumptions or warnings are not those of the run."
    yield from comparison.faults_in_uncapped(stored.uncapped, due.uncapped, run.config, is_fixed=True)
    if _kinds_of_layers(stored) != _kinds_of_layers(due):  # which the script follows
        yield "The export lists other layers than the network has."
    if (stored.scoring, stored.predictor, stored.metrics.keys()) != (
        due.scoring,
        due.predictor,
        due.metrics.keys(),
    ):
        yield "The export names another predictor, or other metrics, costs or thresholds, than the run gives."
        return
    for key, entry in stored.metrics.items():
        faults = (
            *comparison.faults_in_parts(entry),
            *comparison.faults_against(entry, due.metrics[key]),
            *comparison.faults_in_value(key, entry, due.metrics[key], runs_a_model=True),
        )
        yield from (f"{key}: {fault}." for fault in faults)
    if not stored.scoring:
        yield from _understated("", stored.certificate, due.certificate)
    if stored.classes.keys() != due.classes.keys() and (stored.classes or not is_format1):
        yield "The export has limits for other classes than the run gives."
        return
    for name, limit in stored.classes.items():
        yield from _understated(f" for {name}", limit, due.classes[name])


def _kinds_of_layers(record: Export) -> list[tuple[str, str]]:
    return [(name, layer.partition("(")[0]) for name, layer in record.layers.items()]


def _understated(whose: str, found: Limit, due: Limit) -> Iterator[str]:
    errors, n = errors_and_n(due)
    least = as_certificate(due)
    if (ties := ties_allowed(n)) and least.bound != "betting":
        term = replace(least.main_term, empirical=max(0.0, errors - ties) / n)
        least = recompute(replace(least, terms=(term,)), delta=least.delta, delta_mc=0.0)
    if not (
        found.value >= least.value - 1e-6 and math.isclose(found.confidence, due.confidence, rel_tol=1e-12)
    ):
        yield f"The export claims {found.value:.6g} at {found.confidence:g}{whose}, but the run gives {due.value:.6g}."
    elif errors_and_n(found)[1] != n or errors_and_n(found)[0] < errors - ties - 1e-6:
        yield f"The export counts other errors or examples{whose} than the data gives."


def _check_companions(
    folder: ExportFolder, stored: Export, run: StoredRun, module: nn.Module, verdict: Verdict
) -> None:
    if stored.companions.keys() != {PAGE, SCRIPT, EXAMPLES}:
        verdict.failures.append("The export does not list its page, its script and its examples.")
        return
    verdict.check("examples.json holds the network's outputs.", _faults_in_examples(folder, stored, module))
    page = (folder.path / PAGE).read_bytes()
    due = export_page(stored, run.result).encode(errors="backslashreplace")
    if page == due:
        verdict.established.append(f"{PAGE} states that certificate.")
    elif _figures(page) != _figures(due) or any(
        escape(text).encode() not in page for text in (*stored.assumptions, *stored.warnings)
    ):
        verdict.failures.append(f"{PAGE} has other figures, hashes, assumptions or warnings than the export.")
    else:
        verdict.found_different(f"The wording of {PAGE}", stored.environment)
    if (folder.path / SCRIPT).read_bytes() == script():
        verdict.established.append(f"{SCRIPT} is pbb's own script.")
    else:
        verdict.found_different(SCRIPT, stored.environment)


def _figures(page: bytes) -> list[bytes]:
    """In the order in which each first appears."""
    return list(
        dict.fromkeys(re.findall(rb"[\d.]+%|[0-9a-f]{64}|(?<=<b>)[^<]+", page.partition(b"<body>")[2]))
    )


def _faults_in_examples(folder: ExportFolder, stored: Export, module: nn.Module) -> Iterator[str]:
    try:
        examples = json.loads((folder.path / EXAMPLES).read_bytes())
        with devices.exact_float32(CPU):
            logits = module(torch.from_numpy(inputs_of(examples["inputs"], stored.form)))
        stated = torch.tensor(examples["logits"])
        agrees = _are_close(stated, logits) and examples["labels"] == labels_of(stated, stored.form)
    except (ValueError, KeyError, TypeError, IndexError, RuntimeError, PbbError):
        agrees = False
    if not agrees:
        yield f"{EXAMPLES} does not hold the network's outputs."
