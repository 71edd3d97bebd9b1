"""How version 0.3.0 wrote the folders in format3/. They must never be written again by a later release.

    PYTHONPATH=CHECKOUT/tests python write_format3.py EMPTY_FOLDER

All the data is made up.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import write_format2 as second
from tickets import save_encoder, tickets
from write_47cb102 import BRIEF, NARROW, POINTS, SHOP, TASKS, interrupting, pbb, points, shop

from pbb_cli.tuning import search

TEXTS = ["dataset=table", "dataset.path=tickets.csv", "dataset.target=team"]
UNLABELLED = "certify.unlabelled=unlabelled.npy"
NETWORK, SHORT = [*BRIEF, NARROW], ["device=cpu", "train.epochs=3", "certify.draws=3000"]
DATA_FREE = [*SHORT, *second.DATA_FREE]
LEAN = ["architecture=lean", "architecture.filters=2", "architecture.cells=2", "architecture.mirror=true"]
META = ["method=meta", "architecture=linear", "method.epochs=2", "method.draws=5", "train.epochs=3"]
# The settings of each run, and the file that it predicts.
RUNS = {
    "backprop": ([*NETWORK, *SHOP, "certify.per_class=true"], "shop.xlsx"),
    "plain": ([*NETWORK, *POINTS], "points.npz"),
    "threshold": ([*NETWORK, *second.SHOP, "certify.threshold=auto", "--require=recall>=0.1"], "shop.csv"),
    "abstaining": ([*NETWORK, *POINTS, "certify.abstain=0.7", "certify.costs=[[0,1],[5,0]]"], "points.npz"),
    "regression": ([*NETWORK, *second.HOUSES], "houses.csv"),
    "data_free": (DATA_FREE, "points.npz"),
    "lean": ([*BRIEF, *second.TILES, *LEAN, "dataset.independent=true"], "tiles"),
    "blocks": ([*NETWORK, *POINTS, "dataset.block=2"], "points.npz"),
    "noisy": ([*NETWORK, *POINTS, "certify.noise=0.5"], "points.npz"),
    "mean": ([*NETWORK, *POINTS, "certify.predictor=mean", UNLABELLED], "unlabelled.npy"),
    "vote": ([*NETWORK, *POINTS, "certify.predictor=vote", "certify.voters=3", UNLABELLED], "unlabelled.npy"),
    "encoded": ([*NETWORK, *TEXTS, "dataset.encoder=./encoder"], "tickets.csv"),
    "recursive": ([*SHORT, *POINTS, NARROW, "method=recursive", "method.stages=2"], "points.npz"),
    "dziugaite_roy": ([*SHORT, *POINTS, NARROW, "method=dziugaite_roy"], "points.npz"),
    "sensitivity": ([*POINTS, "method=sensitivity", "certify.draws=3000"], "points.npz"),
    "gibbs": ([*POINTS, "method=gibbs", "certify.predictor=exact_vote"], "points.npz"),
    "svm": ([*POINTS, "method=svm"], "points.npz"),
    "pbgnet": ([*POINTS, NARROW, "method=pbgnet", "train.epochs=3"], "points.npz"),
    "subsample": ([*POINTS, "method=subsample", "method.hypotheses=20"], "points.npz"),
    "meta": ([*TASKS, *META], None),
    "lifelong": ([*TASKS, "method=lifelong", "method.draws=20"], None),
    "from_run": (["dataset=table", "dataset.path=task.csv", "prior=from_run", "prior.path=meta"], "task.csv"),
    "erm": ([*POINTS, NARROW, "method=erm", "train.epochs=3"], "points.npz"),
    "auto": ([*second.SHOP, "method=auto"], "shop.csv"),
    "auto_regression": ([*second.HOUSES, "method=auto"], "houses.csv"),
    "boosting": ([*POINTS, "method=boosting"], "points.npz"),
    "ngrams": ([*TEXTS, "method=auto", "method.learners=[linear]"], "tickets.csv"),
}
# Each export, with its run and its flags.
EXPORTS = {
    "backprop/export": ["backprop", "--predictor=draw", "--onnx"],
    "lone_export": ["backprop", "--require=error<=0.9"],
    **{f"{name}/export": [name] for name in ("threshold", "regression", "data_free", "auto", "mean")},
}
ASSESSMENTS = {
    "assess": ["scored.csv", "--label=fraud", "--score=score", "--threshold=auto", "--require=recall>=0.8"],
    "gate": [
        *(
            "gate.csv",
            "--label=fraud",
            "--score=score",
            "--baseline=old",
            "--by=region",
            "--model-name=Rules 2",
        ),
        *("--model-file=points.npz", "--require=error_increase<=0.1", "--require-each=recall>=0.5"),
    ],
    "graded": ["log.csv", "--correct=passed", "--group=prompt_id"],
    "matched": ["log.csv", "--label=target", "--prediction=answer", "--group=prompt_id"],
}


def write_data():
    second.write_data()
    generator = np.random.default_rng(2)
    for name, rows in (
        ("shop_test", shop(40, 1)),
        ("shop", shop(160, 0)),
    ):  # so that no column gives the label away
        rows["bought"] = rows.bought.mask(generator.random(len(rows)) < 0.2, "no")
        rows.to_csv(f"{name}.csv", index=False)
    rows.to_excel("shop.xlsx", index=False)
    np.save("unlabelled.npy", points(200, 9)[0])
    tickets(200).to_csv("tickets.csv", index=False)
    save_encoder()
    shutil.rmtree("photos")
    for name in ("dressed.csv", "towns.csv"):
        Path(name).unlink()
    scored = pd.read_csv("scored.csv")
    scored.assign(old=scored.score + generator.normal(0, 0.1, 300) > 0.5).to_csv("gate.csv", index=False)
    prompts, passed = np.arange(80).repeat(2), generator.random(160) < 0.8
    targets = pd.Series(prompts).map("city {}".format)
    log = {
        "prompt_id": prompts,
        "target": targets,
        "answer": targets.where(passed, "nowhere"),
        "passed": passed,
    }
    pd.DataFrame(log).to_csv("log.csv", index=False)


def write_runs():
    for name, (settings, _) in RUNS.items():
        pbb("train", *settings, f"hydra.run.dir={name}")
    for folder, arguments in EXPORTS.items():
        pbb("export", *arguments, f"--out={folder}")
    for name, arguments in ASSESSMENTS.items():
        pbb("assess", *arguments, f"--out={name}")
    pbb("certify", "plain", "certify.predictor=erm", UNLABELLED, "hydra.run.dir=compared")
    pbb("resume", "plain", "train.epochs=5", "hydra.run.dir=longer")
    pbb(*second.SEARCH, "hydra.run.dir=tuned")
    pbb("train", "-m", *NETWORK, *POINTS, "objective=quad,kl", "hydra.sweep.dir=sweep")


def write_interrupted_runs():
    for stage in ("prior", "posterior", "certify"):
        with interrupting(stage, 1):
            pbb("train", *RUNS["backprop"][0], f"hydra.run.dir=interrupted/in_{stage}", status=130)
    with interrupting("posterior", 1):
        pbb("train", *DATA_FREE, "hydra.run.dir=interrupted/data_free", status=130)

    pbb("train", "-m", *NETWORK, *POINTS, "seed=0,1", "hydra.sweep.dir=interrupted/sweep")
    shutil.rmtree("interrupted/sweep/1")  # a job that never started
    Path("interrupted/sweep/table.txt").unlink()

    next_point = search.next_point

    def stop_after_two_trials(axes, trials, *rest):
        if len(trials) == 2:
            raise KeyboardInterrupt
        return next_point(axes, trials, *rest)

    with mock.patch.object(search, "next_point", stop_after_two_trials):
        pbb(*second.SEARCH, "hydra.run.dir=interrupted/search", status=130)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_data()
    write_runs()
    with mock.patch.multiple(second, RUNS=RUNS, EXPORTS=EXPORTS):
        second.write_predictions()
    write_interrupted_runs()
    second.cut_paths()
