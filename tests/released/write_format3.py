"""How version 0.3.0 wrote the folders in format3/. They must never be written again by a later release.

    PYTHONPATH=CHECKOUT/tests python write_format3.py EMPTY_FOLDER

All the data is made up.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import write_format2 as second
from tickets import save_encoder, tickets
from write_47cb102 import BRIEF, NARROW, POINTS, pbb, points

TEXTS = ["dataset=table", "dataset.path=tickets.csv", "dataset.target=team"]
UNLABELLED = "certify.unlabelled=unlabelled.npy"
# What format 2 lacked, as in its script.
RUNS = {
    "boosting": ([*POINTS, "method=boosting"], "points.npz"),
    "noisy": ([*POINTS, NARROW, "certify.noise=0.5"], "points.npz"),
    "mean": ([*POINTS, NARROW, "certify.predictor=mean", UNLABELLED], "unlabelled.npy"),
    "vote": ([*POINTS, NARROW, "certify.predictor=vote", "certify.voters=3", UNLABELLED], "unlabelled.npy"),
    "exact_vote": ([*POINTS, "method=gibbs", "certify.predictor=exact_vote"], "points.npz"),
    "ngrams": ([*TEXTS, "method=auto", "method.learners=[linear]"], "tickets.csv"),
    "encoded": ([*TEXTS, NARROW, "dataset.encoder=./encoder"], "tickets.csv"),
    "blocks": ([*POINTS, NARROW, "dataset.block=2"], "points.npz"),
}
EXPORTS = {"backprop/export": ["backprop", "--onnx", "--predictor=draw"], "mean/export": ["mean"]}
ASSESSMENTS = {
    "gate": [
        *("gate.csv", "--label=fraud", "--score=score", "--baseline=old", "--by=region", "--model-name=Rules 2"),
        *("--model-file=points.npz", "--require=error_increase<=0.1", "--require-each=recall>=0.5"),
    ],
    "graded": ["log.csv", "--correct=passed", "--group=prompt_id"],
    "matched": ["log.csv", "--label=target", "--prediction=answer", "--group=prompt_id"],
}


def write_data():
    second.write_data()
    generator = np.random.default_rng(2)
    np.save("unlabelled.npy", points(200, 9)["x"])
    tickets(200).to_csv("tickets.csv", index=False)
    save_encoder(Path("encoder"))
    scored = pd.read_csv("scored.csv")
    scored.assign(old=scored.score + generator.normal(0, 0.1, 300) > 0.5).to_csv("gate.csv", index=False)
    prompts, passed = np.arange(80).repeat(2), generator.random(160) < 0.8
    targets = pd.Series(prompts).map("city {}".format)
    log = {"prompt_id": prompts, "target": targets, "answer": targets.where(passed, "nowhere"), "passed": passed}
    pd.DataFrame(log).to_csv("log.csv", index=False)


def write_newer_runs():
    for name, arguments in ASSESSMENTS.items():
        pbb("assess", *arguments, f"--out={name}")
    pbb("certify", "plain", "certify.predictor=erm", UNLABELLED, "hydra.run.dir=compared")
    pbb("resume", "plain", "train.epochs=5", "hydra.run.dir=longer")
    pbb("train", "-m", *BRIEF, *POINTS, NARROW, "objective=quad,kl", "hydra.sweep.dir=sweep")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    second.RUNS |= RUNS | {"plain": ([*POINTS, NARROW], None)}
    second.EXPORTS |= EXPORTS
    second.write_assessed_predictions = lambda: None  # of a table that this release asks about
    write_data()
    second.write_runs()
    write_newer_runs()
    second.write_predictions()
    second.write_interrupted_runs()
    second.cut_paths()
