"""Runs, or resumes, the study of `method=auto`, and keeps its records in `results/auto/`.

Its parts are `limits` (beside scikit-learn, on public tables), `validity` (trials of known risk) and `commands` (time
and memory). Arguments pick jobs by prefix, as in `python -m scripts.auto_study limits/pima validity`.
"""

import csv
import functools
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn import ensemble
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from pbb_cli import api
from pbb_cli.bounds.holdout import histogram_of
from pbb_cli.bounds.monte_carlo import BETS, least_mean_ruled_out
from pbb_cli.config.compose import plan
from pbb_cli.data.schema import TableSchema
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from scripts.auto_tables import RECORDS, TRIAL_DELTA, read_records
from scripts.jobs import find_table
from scripts.made_up_tables import LARGE_COLUMNS, write_large_table

Array = NDArray[Any]
Record = dict[str, object]
Job = tuple[str, Callable[[], Record]]  # its name is the part, a slash, and its key in that part's records

SPLIT_SEEDS = range(10)
_POPULATION, _TRIAL_ROWS, _TRIAL_CAP = 20_000, 200, 4.0


@dataclass(frozen=True)
class Table:
    file: str
    target: str | None = None  # if it is not the last column
    cap: float | None = None  # of a regression
    has_copies: bool = False

    def settings(self, split_seed: int) -> dict[str, object]:
        settings = {
            "dataset": "table",
            "dataset.path": find_table(self.file),
            "dataset.target": self.target,
            "dataset.split_seed": split_seed,
            "dataset.regression": self.cap is not None,
            "dataset.merge_copies": self.has_copies,
            "certify.cap": self.cap,
            "device": "cpu",
        }
        return {key: value for key, value in settings.items() if value is not None}

    def overrides(self, split_seed: int) -> list[str]:
        return [f"{key}={value}" for key, value in self.settings(split_seed).items()]


TABLES = {
    "adult": Table("adult.data"),
    "spambase": Table("spambase.data", has_copies=True),
    "optdigits": Table("optdigits.tra"),
    "Raisin": Table("Raisin_Dataset.xlsx", "Class"),
    "titanic": Table("titanic.csv", "Survived"),
    "penguins": Table("penguins.csv", "species"),
    "pima": Table("pima-indians-diabetes.csv"),
    "waveform": Table("waveform.data"),
    "wine": Table("winequality-red.csv", "quality", has_copies=True),
    "California": Table("california_housing.csv", "median_house_value", cap=200_000),
    "abalone": Table("abalone.csv", cap=10),
    "red wine": Table("winequality-red.csv", "quality", cap=3, has_copies=True),
}
CLASSIFIERS: dict[str, Callable[[], Any]] = {
    "boosting": lambda: ensemble.HistGradientBoostingClassifier(random_state=0),
    "forest": lambda: ensemble.ExtraTreesClassifier(random_state=0),
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "svm": lambda: SVC(C=3),
}
REGRESSORS: dict[str, Callable[[], Any]] = {
    "boosting": lambda: ensemble.HistGradientBoostingRegressor(random_state=0),
    "mlp": lambda: TransformedTargetRegressor(
        MLPRegressor(hidden_layer_sizes=(100, 100), early_stopping=True, max_iter=500, random_state=0),
        transformer=StandardScaler(),
    ),
}


def own_limit(table: Table, split_seed: int, method: str) -> Record:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        result = api.train(table.settings(split_seed) | {"method": method}, folder=Path(folder, "run")).result
    limit = result.certificate["absolute_error" if table.cap else "zero_one"].value
    return _limit_record(table, limit, result.data.n_prior / result.data.n_train, started)


def reference_limit(table: Table, split_seed: int, model: str) -> Record:
    """scikit-learn gets the columns that pbb reads, the first half of the same shuffled rows, and the same bound."""
    config = plan([*table.overrides(split_seed), "method=auto", "method.fraction=0.5"]).jobs[0].config
    split, delta = load_split(config, CPU, Progress()), config.certify.delta + config.certify.delta_mc
    assert split.schema.table
    started = time.perf_counter()
    encoder = _encoder(split.schema.table, keeps_gaps=model == "boosting")
    estimator = make_pipeline(encoder, (REGRESSORS if table.cap else CLASSIFIERS)[model]())
    inputs, targets = split.prior_set.inputs.double().numpy(), split.prior_set.labels.numpy()
    with threadpool_limits(1):
        answers = estimator.fit(inputs, targets).predict(split.bound_set.inputs.double().numpy())
    truths = split.bound_set.labels.numpy()
    losses = np.minimum(np.abs(answers - truths) / table.cap, 1) if table.cap else 1.0 * (answers != truths)
    if table.cap or table.has_copies:
        by_unit = split.bound_set.unit_means(torch.from_numpy(losses)).numpy()
        limit = least_mean_ruled_out(histogram_of(by_unit), BETS, -math.log(delta))
    else:
        limit = api.clopper_pearson(errors=int(losses.sum()), n=len(truths), delta=delta)
    return _limit_record(table, limit, 0.5, started)


def _encoder(table: TableSchema, *, keeps_gaps: bool) -> Any:
    """Return an encoder of one-hot categories and standardised numbers. A missing number is flagged and imputed."""
    is_category = np.array([column.kind == "category" for column in table.features])
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    return ColumnTransformer(
        [
            ("numbers", "passthrough" if keeps_gaps else numbers, ~is_category),
            ("categories", OneHotEncoder(handle_unknown="ignore", sparse_output=False), is_category),
        ]
    )


def _limit_record(table: Table, limit: float, share: float, started: float) -> Record:
    seconds = round(time.perf_counter() - started, 1)
    return {"limit": f"{limit * (table.cap or 1):.6g}", "share": round(share, 3), "seconds": seconds}


def trial(task: str, learners: str, number: int) -> Record:
    """Return a limit and the true risk, which is a mean over the finite population that the rows are drawn from."""
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(_POPULATION, 4)).astype(np.float32)
    values = inputs[:, 0] + inputs[:, 1] * inputs[:, 2] + 0.5 * generator.normal(size=_POPULATION)
    settings: dict[str, object] = {"method": "auto", "seed": number}
    settings |= {"certify.delta": TRIAL_DELTA / 2, "certify.delta_mc": TRIAL_DELTA / 2}
    if learners != "all":
        settings["method.learners"] = learners.split("+")
    if is_regression := task == "regression":
        settings |= {"dataset.regression": True, "certify.cap": _TRIAL_CAP}
    targets = values if is_regression else (values > 0).astype(np.int64)
    rows = np.random.default_rng([1, number]).integers(_POPULATION, size=_TRIAL_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        run = api.train_on(inputs[rows], targets[rows], settings, folder=Path(folder, "run"))
        answers = np.asarray(run.predict(inputs).labels, dtype=np.float64)
    losses = np.minimum(np.abs(answers - targets) / _TRIAL_CAP, 1) if is_regression else answers != targets
    (certificate,) = run.result.certificate.values()
    return {"limit": f"{certificate.value:.6f}", "risk": f"{losses.mean():.6f}"}


def command(overrides: list[str]) -> Record:
    """Return the time and memory of `pbb train`, run in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["train", "method=auto", *overrides, f"hydra.run.dir={folder}/run"]
        started = time.perf_counter()
        with subprocess.Popen([sys.executable, "-m", "pbb_cli", *arguments]) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"pbb {' '.join(arguments)} failed.")
        result = api.load(Path(folder, "run")).result
    kibibytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    record = {
        "rows": result.data.n_train,
        "seconds": round(seconds, 1),
        "gibibytes": round(kibibytes / 2**20, 2),
    }
    return {**record, "cores": os.cpu_count()}


def command_on_a_large_table() -> Record:
    with tempfile.TemporaryDirectory() as folder:
        write_large_table(path := Path(folder, "large.csv"))
        return command(["dataset=table", f"dataset.path={path}"])


def jobs() -> Iterator[Job]:
    tables = {name: table for name, table in TABLES.items() if find_table(table.file)}
    for name in TABLES.keys() - tables.keys():
        print(f"{name} is skipped: its file is not in $PBB_DATA/tables.")
    for name, table in tables.items():
        for seed in SPLIT_SEEDS:
            for method in ("auto", "backprop") if table.cap else ("auto",):
                yield f"limits/{name}/{method}/{seed}", functools.partial(own_limit, table, seed, method)
            for model in REGRESSORS if table.cap else CLASSIFIERS:
                yield f"limits/{name}/{model}/{seed}", functools.partial(reference_limit, table, seed, model)
    cases = [("classes", "all", 100), ("classes", "linear+kernel", 300), ("regression", "linear+kernel", 100)]
    for task, learners, trials in cases:
        for number in range(trials):
            yield f"validity/{task}/{learners}/{number}", functools.partial(trial, task, learners, number)
    if "adult" in tables:  # the largest of them
        yield "commands/adult", functools.partial(command, tables["adult"].overrides(0))
    yield f"commands/synthetic, {LARGE_COLUMNS} columns", command_on_a_large_table


def main(prefixes: tuple[str, ...]) -> None:
    logging.disable(logging.WARNING)
    RECORDS.mkdir(parents=True, exist_ok=True)
    for name, work in jobs():
        part, _, key = name.partition("/")
        done = {record["job"] for record in read_records(part)}
        if key in done or not name.startswith(prefixes or ""):
            continue
        record = {"job": key, **work()}
        with (RECORDS / f"{part}.csv").open("a", newline="") as file:
            writer = csv.DictWriter(file, list(record), lineterminator="\n")
            if not done:
                writer.writeheader()
            writer.writerow(record)
        print(*record.values(), flush=True)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
