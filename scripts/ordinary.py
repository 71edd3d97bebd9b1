"""Trains ordinary networks on all the data, and certifies them by disagreement on the test images."""

import sys

import numpy as np

from pbb_cli.cli.main import main as pbb
from pbb_cli.config.compose import plan
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress
from pbb_cli.store.run_folder import RunFolder
from scripts.jobs import RUNS, run_study

# For each limit, the preset that is the reference, and the predictor that is compared with it.
COMPARISONS = {
    "mnist": ("mnist_best", "mnist_erm"),
    "cifar10": ("cifar10_best", "cifar10_erm"),
    "cifar10-pretrained": ("cifar10_pretrained", "cifar10_erm"),
    "mnist-mean": ("mnist_datafree_lean", "mean"),
    "mnist-vote": ("mnist_datafree_lean", "vote"),
    "mnist-exact_vote": ("mnist_datafree_lean", "exact_vote"),
}


def _test_images(reference: str) -> str:
    """Return the value of `certify.unlabelled` for all the test images. A `_pretrained` run keeps only 2,000."""
    if not reference.endswith("_pretrained"):
        return "test"
    test = load_split(plan(["dataset=cifar10"]).jobs[0].config, None, Progress()).test
    assert test
    np.save(path := RUNS / "ordinary-models" / "cifar10-test.npy", test.inputs)
    return str(path)


def main() -> int:
    references = {reference: [f"experiment={reference}"] for reference, _ in COMPARISONS.values()}
    models = {
        f"{data}_erm": [f"experiment={data}_best", "method=erm", "method.like_prior=true"]
        for data in ("mnist", "cifar10")
    }
    status = run_study("records", references.items()) or run_study("ordinary-models", models.items())
    for name, (reference, predictor) in COMPARISONS.items():
        folder = RunFolder(RUNS / "ordinary" / name)
        start = [
            *("certify", str(RUNS / "records" / reference), f"hydra.run.dir={folder.path}"),
            f"certify.predictor={RUNS / 'ordinary-models' / predictor if predictor in models else predictor}",
            "certify.draws=1000000",
            *([] if predictor == "exact_vote" else [f"certify.unlabelled={_test_images(reference)}"]),
        ]
        status = status or pbb(["resume", str(folder.path)] if folder.launched else start)
    return status


if __name__ == "__main__":
    sys.exit(main())
