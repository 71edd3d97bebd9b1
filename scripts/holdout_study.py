"""Runs, or resumes, the comparison of PAC-Bayes certificates with hold-out bounds on 500 to 60,000 examples."""

import itertools
import sys

from scripts.jobs import run_study

DATASETS = ("mnist", "fmnist")
SIZES = (500, 2000, 10_000, 60_000)
FRACTIONS = (0.0, 0.02, 0.3, 0.6, 0.85)
_EXAMPLES_SEEN = 100_000  # small sets get more epochs


def overrides(dataset: str, size: int, fraction: float) -> list[str]:
    """One model throughout: a dense layer on Gabor features."""
    shared = [
        f"experiment={dataset}_datafree",
        f"dataset.limit={size}",
        "dataset.test_limit=0",
        "certify.draws=1000000",
    ]
    shared.append(f"train.epochs={max(8, _EXAMPLES_SEEN // size)}")
    if not fraction:
        return shared
    prior = [
        "prior=learnt",
        f"prior.fraction={fraction}",
        "prior.lr=0.02",
        "prior.batch_size=50",
        "prior.validation=0",
    ]
    prior.append(f"prior.epochs={min(60, max(3, round(_EXAMPLES_SEEN / 2 / size / fraction)))}")
    # A prior that has learnt little needs room for the posterior, and a good one needs little noise.
    scales = (
        ["prior.sigma=0.2", "prior.scale_grid=true", "optimizer.lr=0.02"]
        if fraction < 0.1
        else ["prior.sigma=0.05", "optimizer.lr=0.005"]
    )
    return [*shared, *prior, *scales]


if __name__ == "__main__":
    cases = itertools.product(DATASETS, SIZES, FRACTIONS)
    sys.exit(run_study("holdout", (("-".join(map(str, case)), overrides(*case)) for case in cases)))
