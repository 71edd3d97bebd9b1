"""How version 0.2.0 wrote the folders in format2/. They must never be written again by a later release.

    python write_format2.py EMPTY_FOLDER

All the data is made up.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import write_47cb102 as first
from PIL import Image
from write_47cb102 import BRIEF, NARROW, POINTS, interrupting, pbb

from pbb_cli.tuning import search

SHOP = ["dataset=table", "dataset.path=shop.csv", "dataset.target=bought"]
HOUSES = ["dataset=table", "dataset.path=houses.csv", "dataset.regression=true"]
TILES = ["dataset=images", "dataset.path=tiles"]
DATA_FREE = [*POINTS, NARROW, "prior=random", "dataset.classes=[0,1]", "dataset.mean=0", "dataset.std=1"]
# The settings of each run, and the file that it predicts.
RUNS = first.RUNS | {
    "threshold": ([*SHOP, NARROW, "certify.threshold=auto", "--require=recall>=0.3"], "shop.csv"),
    "abstaining": ([*POINTS, NARROW, "certify.abstain=0.7", "certify.costs=[[0,1],[5,0]]"], "points.npz"),
    "regression": ([*HOUSES, NARROW], "houses.csv"),
    "data_free": (DATA_FREE, "points.npz"),
    "lean": ([*TILES, "architecture=lean", "architecture.filters=2", "architecture.cells=2"], "tiles"),
    "subsample": ([*POINTS, "method=subsample", "method.hypotheses=20"], "points.npz"),
    "erm": ([*POINTS, NARROW, "method=erm"], "points.npz"),
    "auto": ([*SHOP, "method=auto"], "shop.csv"),
    "auto_regression": ([*HOUSES, "method=auto"], "houses.csv"),
}
# Each export, with its run and its flags.
EXPORTS = {
    "backprop/export": ["backprop", "--onnx"],
    "lone_export": ["backprop", "--predictor=prior"],
    **{f"{name}/export": [name] for name in ("threshold", "regression", "data_free", "auto")},
}
SEARCH = ["tune", *BRIEF, *POINTS, NARROW, "prior.sigma=tag(log,interval(0.001,0.1))", "tune.trials=3"]


def write_data():
    first.write_data()
    for name in ("first.npz", "second.npz", "sparse.csv", "line.py"):
        Path(name).unlink()
    generator = np.random.default_rng(1)
    area, age = generator.uniform(30, 200, 120).round(), generator.integers(80, size=120)
    price = (2 * area + 60 * (age < 20) + generator.normal(0, 10, 120)).round(1)
    pd.DataFrame({"area": area, "age": age, "price": price}).to_csv("houses.csv", index=False)
    is_fraud = generator.random(300) < 0.4
    score = (0.3 + 0.4 * is_fraud + generator.normal(0, 0.15, 300)).clip(0, 1).round(3)
    region = generator.choice(["north", "south"], 300)
    pd.DataFrame({"fraud": is_fraud, "score": score, "region": region}).to_csv("scored.csv", index=False)
    for index in range(32):
        Path(folder := f"tiles/{'rows' if index % 2 else 'columns'}").mkdir(parents=True, exist_ok=True)
        stripes = generator.integers(256, size=(8, 1)).repeat(8, axis=1).astype(np.uint8)
        Image.fromarray(stripes if index % 2 else stripes.T).save(f"{folder}/{index}.png")


def write_runs():
    for name, (settings, _) in RUNS.items():
        pbb("train", *BRIEF, *settings, f"hydra.run.dir={name}")
    for folder, arguments in EXPORTS.items():
        pbb("export", *arguments, f"--out={folder}")
    pbb(*SEARCH, "hydra.run.dir=tuned")
    scored = ["scored.csv", "--label=fraud", "--score=score", "--by=region", "--threshold=auto"]
    pbb("assess", *scored, "--metrics=recall,precision", "--require=recall>=0.8", "--out=assess")
    write_assessed_predictions()


def write_assessed_predictions():
    """Of a table that later releases ask about: its text is in cp1252, and it ends with totals."""
    towns = ["Málaga", "Coruña", "Århus"]
    rows = "".join(
        f"{row * 37 % 101 / 4},{towns[row % 3]},{towns[row % 3 * (row % 7 > 0)]}\n" for row in range(90)
    )
    Path("predicted.csv").write_text(f"size,town,guess\n{rows}Total,90,77\n", encoding="cp1252")
    pbb("assess", "predicted.csv", "--label=town", "--prediction=guess", "--out=assess_predictions")


def write_predictions():
    """The first lines that each run and export prints, under a fixed seed."""
    files = {name: file for name, (_, file) in RUNS.items() if file} | {"tuned": "points.npz"}
    files |= {folder: files[run] for folder, (run, *_) in EXPORTS.items()}
    expected = {
        name: {"file": file, "lines": pbb("predict", name, file, "--seed=0").splitlines()[:9]}
        for name, file in files.items()
    }
    Path("predictions.json").write_text(json.dumps(expected, indent=1) + "\n")


def write_interrupted_runs():
    for stage in ("prior", "posterior", "certify"):
        with interrupting(stage, 1):
            pbb("train", *BRIEF, *RUNS["backprop"][0], f"hydra.run.dir=interrupted/in_{stage}", status=130)
    with interrupting("posterior", 1):
        pbb("train", *BRIEF, *DATA_FREE, "hydra.run.dir=interrupted/data_free", status=130)

    pbb("train", "-m", *BRIEF, *POINTS, NARROW, "seed=0,1", "hydra.sweep.dir=interrupted/sweep")
    shutil.rmtree("interrupted/sweep/1")  # a job that never started
    Path("interrupted/sweep/table.txt").unlink()

    next_point = search.next_point

    def stop_after_two_trials(axes, trials, *rest):
        if len(trials) == 2:
            raise KeyboardInterrupt
        return next_point(axes, trials, *rest)

    with mock.patch.object(search, "next_point", stop_after_two_trials):
        pbb(*SEARCH, "hydra.run.dir=interrupted/search", status=130)


def cut_paths():
    first.cut_paths()
    for file in Path().rglob("tuning.json"):
        file.write_text(file.read_text().replace(f"{Path.cwd()}/", "").replace(str(Path.cwd()), "."))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_data()
    write_runs()
    write_predictions()
    write_interrupted_runs()
    cut_paths()
