"""Write a CSV of labels and probabilities for new rows, arrays or images, in the input's order."""

import codecs
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.config.amend import amend
from pbb_cli.errors import InputError
from pbb_cli.store.atomic import atomic_file
from pbb_cli.use.stored import open_run

_READING = tuple(
    f"dataset.{key}" for key in ("header", "skip_rows", "separator", "encoding", "decimal", "sheet")
)


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "predict", __doc__, "example:\n  pbb predict runs/mine new_rows.csv --out predictions.csv"
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        help="a table, .npy or .npz, an image, or a folder or list of images",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"device, {', '.join(_READING)}")
    parser.add_argument("--out", type=Path, metavar="FILE", help="standard output by default")
    parser.add_argument(
        "--predictor",
        choices=("stochastic", "mean", "ensemble"),
        default="stochastic",
        help="only the first is certified",
    )
    parser.add_argument(
        "--seed", type=int, help="repeat the same draws; do not reuse one for different inputs"
    )
    parser.add_allow_code()
    options = parser.parse_intermixed_args(arguments)

    run, out = open_run(options.run, allow_code=options.allow_code), options.out
    if out and (out.is_dir() or out.suffix.lower() != ".csv" or not out.absolute().parent.is_dir()):
        raise InputError(f"Cannot write {out}. Give --out a name that ends in .csv, in a folder that exists.")
    precious = (options.input, run.config.dataset.path, run.config.dataset.test_path, run.folder.history)
    if out and any(path and os.path.realpath(path) == os.path.realpath(out) for path in precious):
        raise InputError(f"--out {out} would overwrite the input or a file of the run. Choose another name.")

    from pbb_cli.devices import resolve_device  # torch takes seconds to import
    from pbb_cli.use.inputs import as_guessed, read_examples
    from pbb_cli.use.predict import open_trained, predict, write_csv

    guessed = replace(run.config, dataset=as_guessed(run.config.dataset))
    run = replace(run, config=amend(guessed, options.overrides, allowed=("device", *_READING))[0])
    with showing_progress() as progress:
        trained = open_trained(run, resolve_device(run.config.device))
        examples = read_examples(options.input, trained.form, run.config.dataset)
        predictions = predict(run, trained, examples, options.predictor, seed=options.seed, progress=progress)
    if out:
        with atomic_file(out) as file:
            write_csv(predictions, codecs.getwriter("utf-8")(file, "backslashreplace"))
    else:
        write_csv(predictions, sys.stdout)
    note = (
        "the certified predictor"
        if predictions.certified
        else f"the {options.predictor} predictor, which is not certified"
    )
    print(
        f"{len(predictions.labels):,} predictions by {note}{f', in {out}' if out else ''}.", file=sys.stderr
    )
    return 0
