"""Labels and probabilities for new examples."""

import codecs
import csv
import secrets
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray

from pbb_cli import components, devices
from pbb_cli.monitor import Progress
from pbb_cli.randomness import Stream
from pbb_cli.report.grid import spreadsheet_text
from pbb_cli.use.inputs import NewExamples
from pbb_cli.use.stored import StoredRun
from pbb_cli.use.trained import Predictor, Trained


@dataclass(frozen=True)
class Predictions:
    labels: list[str]  # empty where the network's output is not finite
    # Examples × classes; a certificate says nothing of how well they are calibrated.
    probabilities: NDArray[Any]
    classes: tuple[str, ...]
    predictor: Predictor
    certified: bool
    keys: dict[str, list[str]]


def open_trained(run: StoredRun, device: torch.device) -> Trained:
    run.require_weights()
    devices.prepare(device, deterministic=run.config.deterministic)
    return components.load("method", run.config.method.name).open_trained(
        run.config, run.folder.weights, device
    )


def predict(
    run: StoredRun,
    trained: Trained,
    examples: NewExamples,
    predictor: Predictor,
    *,
    seed: int | None,
    progress: Progress,
) -> Predictions:
    """With no `seed` the draws are new in every call, as the certificate needs."""
    device = devices.resolve_device(run.config.device)
    stream = Stream(secrets.randbits(128) if seed is None else seed, "predict", device)
    classes, count = trained.form.classes, len(next(iter(examples.keys.values())))
    probabilities, winners, done = np.empty((count, len(classes)), np.float32), np.empty(count, np.int64), 0
    with devices.exact_float32(device), progress.task("predict") as show:
        for batch in examples.batches:
            show(done / count)
            logits, rows = (
                trained.logits(torch.from_numpy(batch).to(device), predictor, stream),
                slice(done, done + len(batch)),
            )
            probabilities[rows] = logits.softmax(-1).cpu().numpy()
            winners[rows] = torch.where(logits.isfinite().all(-1), logits.argmax(-1), -1).cpu().numpy()
            done += len(batch)
    labels = [classes[winner] if winner >= 0 else "" for winner in winners.tolist()]
    certified = predictor == "stochastic" and bool(run.result.certificate)
    return Predictions(labels, probabilities, classes, predictor, certified, examples.keys)


def write_csv(predictions: Predictions, file: IO[str] | codecs.StreamWriter) -> None:
    writer = csv.writer(file, lineterminator="\n")
    marker = predictions.predictor + " (not certified)" * (not predictions.certified)
    header = (*predictions.keys, "label", *(f"p({name})" for name in predictions.classes), "predictor")
    writer.writerow(map(spreadsheet_text, header))
    for *texts, chances in zip(
        *predictions.keys.values(), predictions.labels, predictions.probabilities, strict=True
    ):
        writer.writerow(
            (*map(spreadsheet_text, texts), *(f"{chance:.6f}" for chance in chances.tolist()), marker)
        )
