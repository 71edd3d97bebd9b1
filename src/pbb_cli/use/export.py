"""One fixed network, with a guarantee of its own, in files that need no pbb."""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from pbb_cli import devices
from pbb_cli.bounds.certificate import Certificate, Holdout
from pbb_cli.data.form import Form
from pbb_cli.errors import InputError
from pbb_cli.losses import zero_one
from pbb_cli.monitor import Progress
from pbb_cli.randomness import CPU
from pbb_cli.report.claims import new_data, units
from pbb_cli.report.numbers import confidence_percent, percent_up
from pbb_cli.runner import assumptions_of, load_split
from pbb_cli.store.atomic import write_atomically
from pbb_cli.store.documents import read_document, write_document
from pbb_cli.store.run_folder import sha256_of
from pbb_cli.use import onnx_file
from pbb_cli.use.predict import open_trained
from pbb_cli.use.stored import StoredRun
from pbb_cli.use.trained import Exported

MANIFEST, TENSORS, GRAPH = "export.json", "model.safetensors", "model.onnx"
_VALUES_PER_BATCH = 1 << 18
_TABLE_INPUT = (
    "A float32 row holds the columns of form.table whose kind is number or category, in order. A number is itself, "
    "or NaN if missing. A category is trimmed, and is the empty text if `missing` lists it. A whole number loses a "
    "closing .0, .00, ,0 or ,00. It is then put in lower case, stripped of closing full stops, normalised by NFKC, "
    "and replaced by its position in `categories`, or by -1. The layer `input` then joins three parts: "
    "asinh((row[numbers] - centre) / spread) with 0 for NaN; isnan(row[gaps]); and row[owners] == codes."
)
_ARRAY_INPUT = (
    "Raw float32 values of shape form.input_shape, channels first; if form.unit is above 1, they are pixels from 0 "
    "to it. An image file is opened by Pillow with draft() at twice the longer side, and turned by its EXIF tag. "
    "If it is deeper than 8 bits, {} is mapped to 0 to 255. It is laid over grey 128, made grey or RGB, and "
    "stretched with the bicubic filter. The layer `input` then computes (x - mean) / std."
)


@dataclass(frozen=True)
class Export:
    predictor: str
    claim: str
    certificate: Certificate | Holdout
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    files: dict[str, str]  # with their SHA-256
    source: dict[str, str]  # the hashes of the run's data, split and weights
    input: str
    output: str
    form: Form
    layers: dict[str, str]  # in order; their tensors in model.safetensors start with these names


def export(run: StoredRun, which: Exported, out: Path, *, as_onnx: bool, progress: Progress) -> Export:
    """On the CPU, so that the draw is the same on every machine."""
    if out.exists() and not (
        out.is_dir() and {file.name for file in out.iterdir()} <= {MANIFEST, TENSORS, GRAPH}
    ):
        raise InputError(f"{out} holds other files. Choose another --out.")
    for change in run.changed_settings():
        raise InputError(f"{change} Restore the folder from a copy.")
    if as_onnx:
        onnx_file.require_extra()
    trained, split = open_trained(run, CPU), load_split(run.config, CPU, progress, run.folder)
    if split.sha256 != run.result.data.split_sha256:
        raise InputError("This is not the data that the run used. Set dataset.path or dataset.root to that.")
    fixed = trained.fixed_network(which, split)
    batches = fixed.examples.inputs.split(max(1, _VALUES_PER_BATCH // fixed.examples.inputs[0].numel()))
    graph = onnx_file.convert(fixed.module, trained.form.input_shape) if as_onnx else None
    # Near a tie the two runtimes may disagree. An example counts as an error if either gets it wrong.
    runtimes: list[Callable[[Tensor], Tensor]] = [fixed.module, *([onnx_file.runner(graph)] if graph else [])]
    wrong, done = torch.zeros(len(fixed.examples), dtype=torch.bool), 0
    with devices.exact_float32(CPU), progress.task("export") as show:
        for batch in batches:
            show(done / len(wrong))
            rows, done = slice(done, done + len(batch)), done + len(batch)
            for runtime in runtimes:
                wrong[rows] |= zero_one(runtime(batch.float()), fixed.examples.labels[rows])
    certificate = fixed.certify(float(fixed.examples.total(wrong)))

    out.mkdir(parents=True, exist_ok=True)
    for name in (MANIFEST, GRAPH):  # of an earlier export, whose claim must not outlive its network
        (out / name).unlink(missing_ok=True)
    contents = {TENSORS: safetensors.torch.save(_tensors(fixed.module))} | ({GRAPH: graph} if graph else {})
    for name, content in contents.items():
        write_atomically(out / name, content)
    data = run.result.data
    record = Export(
        predictor=certificate.predictor,
        claim=_claim(run, certificate),
        certificate=certificate,
        assumptions=(
            *assumptions_of(run.config, split),
            "This export was not picked from several for its certificate.",
        ),
        warnings=split.warnings,
        files={name: sha256_of(out / name) for name in contents},
        source={"data": data.sha256, "split": data.split_sha256, "weights": run.result.weights_sha256},
        input=_TABLE_INPUT
        if trained.form.table
        else _ARRAY_INPUT.format(run.config.dataset.pixel_range or "0 to 65535, or 0 to 1 for floats,"),
        output="A logit for each of form.classes. The prediction is the first of the largest.",
        form=trained.form,
        layers={name: " ".join(repr(layer).split()) for name, layer in fixed.module.named_children()},
    )
    write_document(out / MANIFEST, record)
    return record


def _claim(run: StoredRun, certificate: Certificate | Holdout) -> str:
    return (
        f"With {confidence_percent(certificate.confidence)} confidence, this fixed network has an error rate of "
        f"at most {percent_up(certificate.value)} on {new_data(run.result)}, provided that the "
        f"{units(run.result)} are independent draws from the same source."
    )


def faults_in_export(run: StoredRun, folder: Path, progress: Progress) -> Iterator[str]:
    """Exports again, and compares. With ONNX's errors counted too, the stored value may be the higher."""
    stored = read_document(folder / MANIFEST, TypeAdapter(Export))
    if (
        stored.predictor not in ("draw", "prior")
        or not stored.files.keys() <= {TENSORS, GRAPH}
        or TENSORS not in stored.files
    ):
        yield "The export names an unknown predictor or file."
        return
    if any(
        not (folder / name).is_file() or sha256_of(folder / name) != digest
        for name, digest in stored.files.items()
    ):
        yield "An exported file does not have its recorded hash."
        return
    with tempfile.TemporaryDirectory() as scratch:
        again = export(
            run,
            "draw" if stored.predictor == "draw" else "prior",
            Path(scratch),
            as_onnx=False,
            progress=progress,
        )
        try:
            tensors = [
                safetensors.torch.load((place / TENSORS).read_bytes()) for place in (folder, Path(scratch))
            ]
            torch.testing.assert_close(*tensors, rtol=1e-5, atol=1e-7)
        except (AssertionError, safetensors.SafetensorError):
            yield "The exported network is not the one that the run gives."
    found, due = stored.certificate, again.certificate
    if not (0 <= found.value <= 1 and 0 < found.confidence < 1):
        yield "The export's certificate is out of range."
        return
    described = [
        (each.form, each.source, len(each.assumptions), len(each.warnings)) for each in (stored, again)
    ]
    if described[0] != described[1] or re.findall(r"[\d.]+%", stored.claim) != re.findall(
        r"[\d.]+%", _claim(run, found)
    ):
        yield "The export's claim, classes, inputs, assumptions or warnings are not those of the run."
    if not (found.value >= due.value - 1e-6 and found.confidence == due.confidence):
        yield f"The export claims {found.value:.6g} at {found.confidence:g}, but the run gives {due.value:.6g}."


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    named: dict[str, Any] = dict(module.named_parameters(remove_duplicate=False)) | dict(
        module.named_buffers(remove_duplicate=False)
    )
    return {name: tensor.detach().contiguous().clone() for name, tensor in named.items()}
