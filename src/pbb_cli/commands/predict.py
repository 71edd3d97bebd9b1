"""Labels and probabilities for new examples."""

import codecs
import csv
import io
import itertools
import logging
import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.arrays import AnyArray, as_numpy
from pbb_cli.certify.answers import decider
from pbb_cli.commands.deployed import Deployed
from pbb_cli.data.inputs import NewExamples
from pbb_cli.data.schema import DataSchema
from pbb_cli.data.shift import ShiftWatch
from pbb_cli.errors import needing_memory
from pbb_cli.report.grid import spreadsheet_text
from pbb_cli.runtime.monitor import Progress

log = logging.getLogger(__name__)

_CELLS_AT_ONCE = 1 << 16  # that are written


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


@needing_memory("predicting", "Fewer examples at a time need less.")
def predict(deployed: Deployed, examples: NewExamples, progress: Progress) -> Predictions:
    classes = tuple(unicodedata.normalize("NFC", name) for name in deployed.schema.classes)
    count, done, watch = len(examples), 0, _watch(deployed, examples)
    probabilities, decisions = np.empty((count, len(classes)), np.float32), np.empty((count, 1), np.float32)
    decide = decider(deployed.scoring, deployed.schema)
    with progress.task("predict") as show:
        for batch in examples.batches:
            show(done / count)
            if watch:
                watch.add(batch)
            logits = deployed.logits(batch)
            rows = slice(done, done + len(batch))
            probabilities[rows] = _softmax(logits)[:, : len(classes)]
            decisions[rows] = decide(logits)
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
        values=decisions[:, 0] if deployed.schema.target else None,
        class_names=deployed.class_names,
    )


def _softmax(logits: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):  # logits that are not finite have no probabilities
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)


def answers_in_words(decisions: AnyArray, schema: DataSchema) -> list[str]:
    """Return each decision as text, which is empty for no answer. A number reads back as the same float64."""
    column = as_numpy(decisions)[:, 0]
    if schema.target:
        return [repr(value) if math.isfinite(value) else "" for value in column.tolist()]
    answers = np.array([*(unicodedata.normalize("NFC", name) for name in schema.classes), ""], object)
    return answers[np.where(column >= 0, column, -1).astype(int)].tolist()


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
    marker = predictions.predictor if predictions.certified else f"{predictions.predictor} (not certified)"
    answers = {"label" if predictions.values is None else "prediction": predictions.labels}
    if names := predictions.class_names:
        answers["label_name"] = [names.get(label, label) for label in predictions.labels]
    header = (*predictions.keys, *answers, *(f"p({name})" for name in predictions.classes), "predictor")
    csv.writer(file, lineterminator="\n").writerow(map(spreadsheet_text, header))
    step = max(1, _CELLS_AT_ONCE // len(header))
    for start in range(0, len(predictions.labels), step):
        rows = slice(start, start + step)
        texts = (
            map(spreadsheet_text, each[rows]) for each in (*predictions.keys.values(), *answers.values())
        )
        chances = (map("{:.6f}".format, each) for each in predictions.probabilities[rows].T.tolist())
        lines = io.StringIO()  # one write for each line would take longer than predicting it
        csv.writer(lines, lineterminator="\n").writerows(zip(*texts, *chances, itertools.repeat(marker)))
        file.write(lines.getvalue())
