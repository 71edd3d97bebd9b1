"""Runs, or resumes, `dataset=table` with its defaults on public tables, with three seeds."""

import sys
from collections.abc import Iterator

from scripts.jobs import Job, find_table, run_study

TABLES = {  # the file, its target if that is not the last column, and its test file
    "adult": ("adult.data", None, "adult.test"),
    "spambase": ("spambase.data", None, None),
    "optdigits": ("optdigits.tra", None, "optdigits.tes"),
    "raisin": ("Raisin_Dataset.xlsx", "Class", None),
    "titanic": ("titanic.csv", "Survived", None),
    "penguins": ("penguins.csv", "species", None),
}
SEEDS = range(3)


def jobs() -> Iterator[Job]:
    for name, (file, target, test) in TABLES.items():
        settings = {"path": find_table(file), "target": target, "test_path": test and find_table(test)}
        overrides = ["dataset=table", *(f"dataset.{key}={value}" for key, value in settings.items() if value)]
        overrides += ["dataset.merge_copies=true"] if name == "spambase" else []
        for seed in SEEDS:
            yield f"{name}-{seed}", [*overrides, f"seed={seed}"] if settings["path"] else None


if __name__ == "__main__":
    sys.exit(run_study("tables", jobs()))
