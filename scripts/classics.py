"""Runs, or resumes, the comparisons of the classic learners with their published figures."""

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from pbb_cli.cli.main import main as pbb
from pbb_cli.data.locations import data_roots
from pbb_cli.store.run_folder import RunFolder

RUNS = Path(__file__).resolve().parent.parent / "runs" / "classics"
SVM_SETS = {  # the files, which column has the label, and the two sides
    "digits": (("optdigits.tra", "optdigits.tes"), -1, "[[0,2,4,6,8],[1,3,5,7,9]]"),
    "waveform": (("waveform.data",), -1, "[[0],[1,2]]"),
    "pima": (("pima-indians-diabetes.csv",), -1, "false"),
    "ringnorm": (("ringnorm_data.csv",), 0, "false"),
    "spam": (("spambase.data",), -1, "false"),
}
PBGNET_TASKS = {"1v7": "[[1],[7]]", "4v9": "[[4],[9]]", "5v6": "[[5],[6]]", "low_high": "true"}


def find_table(name: str) -> Path | None:
    return next((path for root in data_roots(None) if (path := root / "tables" / name).is_file()), None)


def split_for_svm(name: str) -> list[str] | None:
    """A random 80% to train on, as in the published runs."""
    files, label, sides = SVM_SETS[name]
    if not all(paths := [find_table(file) for file in files]):
        return None
    frame = pd.concat([pd.read_csv(path, header=None) for path in paths])
    labels = frame.pop(frame.columns[label]).to_numpy(int)
    train, test = np.split(np.random.default_rng(0).permutation(len(frame)), [round(0.8 * len(frame))])
    path, values = RUNS / f"{name}.npz", frame.to_numpy(np.float32)
    np.savez(path, x=values[train], y=labels[train], x_test=values[test], y_test=labels[test])
    return ["dataset=arrays", f"dataset.path={path}", f"dataset.binary={sides}"]


def jobs() -> Iterator[tuple[str, list[str] | None]]:
    yield "sensitivity", ["method=sensitivity", "dataset=synthetic"]
    yield "dziugaite_roy", ["method=dziugaite_roy", "dataset=mnist", "dataset.binary=true"]
    adult, test = find_table("adult.data"), find_table("adult.test")
    table = (
        ["dataset=table", f"dataset.path={adult}", f"dataset.test_path={test}"] if adult and test else None
    )
    yield "gibbs-adult", table and ["method=gibbs", *table]
    yield "pbgnet-adult", table and ["method=pbgnet", *table]
    for name, sides in PBGNET_TASKS.items():
        wide = ["architecture.widths=[100]"] * (name == "low_high")
        yield f"pbgnet-{name}", ["method=pbgnet", "dataset=mnist", f"dataset.binary={sides}", *wide]
    yield (
        "pbgnet-1v7-random",
        [
            "method=pbgnet",
            "dataset=mnist",
            "dataset.binary=[[1],[7]]",
            "prior=random",
            "train.epochs=40",
            "optimizer.lr=0.1",
        ],
    )
    for name in SVM_SETS:
        data = split_for_svm(name)
        for bound in ("pac", "prpac", "eta_prpac", "tau_prpac", "stability"):
            more = ["certify.delta=0.009", "certify.delta_mc=0.001", f"method.folds={3 * (bound == 'pac')}"]
            yield f"svm-{name}-{bound}", data and ["method=svm", f"method.bound={bound}", *data, *more]
    for name in ("sgd", "sgld"):
        yield (
            name,
            [
                f"optimizer={name}",
                f"prior.optimizer={name}",
                "prior.lr=0.03",
                "prior.epochs=10",
                "train.epochs=2",
            ],
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], help="run only the jobs whose names start so")
    prefixes = tuple(parser.parse_args().prefixes)
    RUNS.mkdir(parents=True, exist_ok=True)
    for name, overrides in jobs():
        if not name.startswith(prefixes):
            continue
        if overrides is None:
            print(f"{name} is skipped: docs/classics.md says which files to put in $PBB_DATA/tables.")
            continue
        folder = RunFolder(RUNS / name)
        with contextlib.redirect_stdout(io.StringIO()):
            if status := pbb(
                ["resume", str(folder.path)]
                if folder.launched
                else ["train", *overrides, f"hydra.run.dir={folder.path}"]
            ):
                return status
        print(f"{name}: {folder.read_result().certificate['zero_one'].value:.4f}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
