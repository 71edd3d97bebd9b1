"""Runs, or resumes, the comparisons of the classic learners with their published figures."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbb_cli.config.compose import plan
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from scripts.jobs import RUNS, Job, find_table, run_study

SVM_SETS = {  # the files, which column has the label, and the two sides
    "digits": (("optdigits.tra", "optdigits.tes"), -1, "[[0,2,4,6,8],[1,3,5,7,9]]"),
    "waveform": (("waveform.data",), -1, "[[0],[1,2]]"),
    "pima": (("pima-indians-diabetes.csv",), -1, "false"),
    "ringnorm": (("ringnorm_data.csv",), 0, "false"),
    "spam": (("spambase.data",), -1, "false"),
}
SUBSAMPLE_SETS, ERM_SETS = ("pima", "spam"), ("mnist", "fmnist")
PBGNET_TASKS = {"1v7": "[[1],[7]]", "4v9": "[[4],[9]]", "5v6": "[[5],[6]]", "low_high": "true"}


def _first_of_each_case(path: Path | None) -> NDArray[np.intp]:
    config = plan(["dataset=table", f"dataset.path={path}", "dataset.merge_copies=true"]).jobs[0].config
    rows = load_split(config, CPU, Progress()).rows
    return np.sort(np.unique(rows.units[np.argsort(rows.positions)], return_index=True)[1])


def split_for_svm(name: str) -> list[str] | None:
    """Return the overrides for a random 80% to train on, as in the published runs, or None if a file is missing."""
    files, label, sides = SVM_SETS[name]
    if not all(paths := [find_table(file) for file in files]):
        return None
    frame = pd.concat([pd.read_csv(path, header=None) for path in paths])
    if name == "spam":  # one message of each mailing, since method.bound=stability takes no groups
        frame = frame.iloc[_first_of_each_case(paths[0])]
    labels = frame.pop(frame.columns[label]).to_numpy(int)
    train, test = np.split(np.random.default_rng(0).permutation(len(frame)), [round(0.8 * len(frame))])
    path, values = RUNS / "classics" / f"{name}.npz", frame.to_numpy(np.float32)
    np.savez(path, x=values[train], y=labels[train], x_test=values[test], y_test=labels[test])
    return ["dataset=arrays", f"dataset.path={path}", f"dataset.binary={sides}"]


def whole_ringnorm() -> list[str] | None:
    """Return the overrides for all 7,400 rows. Boosting learns from half of them, as in its paper."""
    if not (table := find_table("ringnorm_data.csv")):
        return None
    rows, path = np.loadtxt(table, np.float32, delimiter=","), RUNS / "classics" / "ringnorm-whole.npz"
    np.savez(path, x=rows[:, 1:], y=rows[:, 0].astype(int))
    return ["dataset=arrays", f"dataset.path={path}"]


def jobs() -> Iterator[Job]:
    yield "sensitivity", ["method=sensitivity", "dataset=synthetic"]
    yield "dziugaite_roy", ["method=dziugaite_roy", "dataset=mnist", "dataset.binary=true"]
    adult, test = find_table("adult.data"), find_table("adult.test")
    table = (
        ["dataset=table", f"dataset.path={adult}", f"dataset.test_path={test}"] if adult and test else None
    )
    yield "gibbs-adult", table and ["method=gibbs", *table]
    yield "pbgnet-adult", table and ["method=pbgnet", *table]
    for name, sides in PBGNET_TASKS.items():
        wide = ["architecture.widths=[100]"] if name == "low_high" else []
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
    confidence = ["certify.delta=0.009", "certify.delta_mc=0.001"]
    for name in SVM_SETS:
        data = split_for_svm(name)
        for bound in ("pac", "prpac", "eta_prpac", "tau_prpac", "stability"):
            more = [*confidence, f"method.folds={3 if bound == 'pac' else 0}"]
            yield f"svm-{name}-{bound}", data and ["method=svm", f"method.bound={bound}", *data, *more]
        if name in SUBSAMPLE_SETS:
            yield f"subsample-{name}", data and ["method=subsample", *data, *confidence]
    ringnorm = whole_ringnorm()
    for loss, constants in (("exponential", ["method.cost=500", "method.gamma=0.01"]), ("quadratic", [])):
        yield (
            f"boosting-{loss}",
            ringnorm and ["method=boosting", f"method.loss={loss}", *constants, *ringnorm],
        )
    for name in ERM_SETS:
        yield f"erm-{name}", ["method=erm", f"dataset={name}"]
    for name in ("sgd", "sgld", "entropy_sgd"):
        yield (
            name,
            [
                f"optimizer={name.removeprefix('entropy_')}",
                f"prior.optimizer={name}",
                "prior.lr=0.03",
                "prior.epochs=10",
                "prior.schedule=cosine",
                "prior.dropout=0.2",
                "prior.label_smoothing=0",
                "train.epochs=2",
            ],
        )


if __name__ == "__main__":
    sys.exit(run_study("classics", jobs()))
