"""Runs, or resumes, the default settings on data-free priors and on small data sets."""

import sys
from collections.abc import Iterator

from scripts.jobs import Job, find_table, run_study

RUNS = {
    "mnist-random": ["dataset=mnist", "prior=random"],
    "fmnist-6000-random": ["dataset=fmnist", "prior=random", "dataset.limit=6000"],
    "digits-random": ["dataset=digits", "prior=random"],
    "digits-linear-zero": ["dataset=digits", "architecture=linear", "prior=zero"],
    "digits-linear": ["dataset=digits", "architecture=linear"],
    "penguins-random": [
        "dataset=table",
        "dataset.path=penguins.csv",
        "dataset.target=species",
        "prior=random",
    ],
}


def jobs() -> Iterator[Job]:
    for name, overrides in RUNS.items():
        if name.startswith("penguins"):
            path = find_table("penguins.csv")
            yield name, [*overrides, f"dataset.path={path}"] if path else None
        else:
            yield name, overrides


if __name__ == "__main__":
    sys.exit(run_study("defaults", jobs()))
