"""Write a CSV of labels and probabilities for new rows, arrays or images, in the input's order."""

import codecs
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import redirect_as_utf8, showing_progress
from pbb_cli.commands.stored import StoredExport, StoredRun, open_either
from pbb_cli.config.amend import amend
from pbb_cli.errors import InputError, say
from pbb_cli.report.claims import claim_of_predictor, conditions, paragraph
from pbb_cli.report.summary import summarise_export
from pbb_cli.runtime.atomic import atomic_file
from pbb_cli.settings.datasets import PREDICT_KEYS, PredictConfig
from pbb_cli.settings.validate import check_device, parse
from pbb_cli.store import migrate
from pbb_cli.store.collection import is_export
from pbb_cli.store.export_folder import DEFAULT_NAME

if TYPE_CHECKING:
    from pbb_cli.commands.predict import Predictions


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "predict", __doc__, "example:\n  pbb predict runs/mine new_rows.csv --out predictions.csv"
    )
    parser.add_run("the folder of a run or an export")
    parser.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        help="a table, .npy or .npz, an image, or a folder or list of images",
    )
    parser.add_overrides(f"device, {', '.join(PREDICT_KEYS)}")
    parser.add_argument("--out", type=Path, metavar="FILE", help="standard output by default")
    parser.add_argument(
        "--predictor",
        choices=("stochastic", "mean", "ensemble", "vote", "exact_vote", "model"),
        help="of a run; by default the one that is certified",
    )
    parser.add_argument(
        "--seed", type=int, help="repeat the same draws; do not reuse one for different inputs"
    )
    options = parser.parse_intermixed_args(arguments)

    stored, out = open_either(options.run, allow_code=options.allow_code, reads_data=False), options.out
    if isinstance(stored, StoredExport) and options.predictor:
        raise InputError("An export is one fixed network. Remove --predictor, or name the run.")
    run = stored.run if isinstance(stored, StoredExport) else stored
    if out:
        _check_out(out, options.input, run)

    # pandas is slow to import, and `--help` does without it.
    from pbb_cli.commands.deployed import deploy_export, deploy_run, open_fitted
    from pbb_cli.commands.predict import predict, write_csv
    from pbb_cli.data.inputs import input_settings, read_examples, taking_only
    from pbb_cli.fitting import device_for

    usual = PredictConfig(device=stored.config.device, dataset=input_settings(stored.config.dataset))
    config = parse(PredictConfig, amend(asdict(usual), options.overrides, allowed=("device", *PREDICT_KEYS)))
    check_device(config.device)
    with showing_progress() as progress:
        if isinstance(stored, StoredExport):
            deployed = deploy_export(stored)
        else:
            fitted = open_fitted(stored, device_for(replace(stored.config, device=config.device)))
            deployed = deploy_run(stored, fitted, options.predictor, seed=options.seed)
        with taking_only(PREDICT_KEYS).wording_errors():
            examples = read_examples(options.input, deployed.schema, config.dataset)
            predictions = predict(deployed, examples, progress)
    if out:
        with atomic_file(out) as file:
            write_csv(predictions, codecs.getwriter("utf-8")(file, "backslashreplace"))
    else:
        redirect_as_utf8()
        write_csv(predictions, sys.stdout)
    print(*_notes(predictions, stored, out), sep="\n\n", file=sys.stderr)
    return 0


def _check_out(out: Path, source: Path, run: StoredRun | None) -> None:
    if out.is_dir() or out.suffix.lower() != ".csv" or not out.absolute().parent.is_dir():
        raise InputError(f"Cannot write {out}. Give --out a name that ends in .csv, in a folder that exists.")
    of_run = (run.config.dataset.path, run.config.dataset.test_path, run.folder.history) if run else ()
    if any(path and os.path.realpath(path) == os.path.realpath(out) for path in (source, *of_run)):
        raise InputError(f"--out {out} would overwrite the input or a file of the run. Choose another name.")


def _notes(predictions: "Predictions", stored: StoredRun | StoredExport, out: Path | None) -> list[str]:
    """Return the paragraphs that follow the predictions. A claim is made only where it applies (V12)."""
    made, where = f"{len(predictions.labels):,} predictions", f", in {out}" if out else ""
    if unanswered := predictions.labels.count(""):
        where = f"{where}; {unanswered:,} have no answer"
    if predictions.warnings:
        advice = say(
            "These inputs are unlike the training data, so no certificate applies to them. Check their units and "
            "their spelling, or train on data like them. If a column always moves on, as a date does, train again "
            "with it in {dataset.drop}."
        )
        warnings = conditions((), predictions.warnings)
        return [*warnings, paragraph(str(advice)), f"{made}, which are not certified{where}."]
    if not predictions.certified:
        return [f"{made} by the {predictions.predictor} predictor, which is not certified{where}."]
    closing = f"{made} by the certified predictor{where}."
    run = stored.run if isinstance(stored, StoredExport) else stored
    closing = "\n\n".join([*(migrate.caution_about(run.result) if run else ()), closing])
    if isinstance(stored, StoredExport):
        return [summarise_export(stored.statement).rstrip(), closing]
    notes = [
        paragraph(claim_of_predictor(stored.statement)),
        *conditions(stored.result.assumptions, stored.result.warnings),
    ]
    if predictions.predictor == "stochastic" and is_export(exported := stored.folder.path / DEFAULT_NAME):
        notes.append(f"{exported} is another model. Name that folder to predict with it.")
    return [*notes, closing]
