"""Runs, or resumes, the meta-learning experiments."""

import itertools
import re
import sys
from collections.abc import Iterator

from pbb_cli.bounds.meta import FORMS
from scripts.jobs import RUNS, Job, run_study

DATASETS, FAMILIES, NEW_TASKS = ("mnist", "fmnist"), ("labels", "pixels"), 10
ALPHAS = ("null", "0.1")
_NETWORK = "architecture.widths=[100,30]"
BASELINES = {
    # The base learner of method=meta, from a random prior.
    "random": [
        "prior=random",
        "objective=kl",
        "objective.kl_penalty=0.35",
        "train.relative=true",
        "optimizer=sgd",
        "optimizer.lr=0.03",
        "optimizer.momentum=0.9",
        "train.epochs=100",
        "train.batch_size=500",
    ],
    # The lowest certificate that we found from a random prior.
    "tuned": [
        "prior=random",
        "objective=kl",
        "objective.loss=zero_one",
        "optimizer=adam",
        "optimizer.lr=0.002",
        "prior.sigma=0.05",
        "train.epochs=100",
    ],
    # Ordinary training on all but 10 of the examples.
    "scratch": [
        "prior.fraction=0.98",
        "prior.batch_size=50",
        "prior.epochs=30",
        "prior.lr=0.001",
        "prior.schedule=cosine",
        "prior.dropout=0.2",
        "prior.label_smoothing=0",
        "train.epochs=0",
    ],
}


def synthetic_jobs() -> Iterator[Job]:
    many = ["dataset=linear_tasks", "dataset.tasks=1000", "dataset.task_size=2000"]
    small = [
        "method=meta",
        "architecture=linear",
        "architecture.widths=[]",
        "method.kappa=0.1",
        "method.hyper_penalty=1",
    ]
    small += [
        "method.epochs=1",
        "method.tasks_per_step=20",
        "method.lr=0.01",
        "method.draws=300",
        "train.epochs=5",
        "train.max_kl=30",
    ]
    yield "synthetic-meta", [*many, *small]
    yield "synthetic-mean", [*many, "method=lifelong"]
    yield (
        "synthetic-subspace",
        [*many, "method=lifelong", "dataset.subspace=2", "architecture.widths=[2]", "prior.sigma=0.2"],
    )
    two = [
        "dataset=linear_tasks",
        "dataset.tasks=200",
        "dataset.source_tasks=180",
        "dataset.task_size=10",
        "dataset.shift=2",
        "dataset.spread=0.2",
    ]
    for alpha in ALPHAS:
        yield f"imrm-{alpha}", [*two, "method=lifelong", "method.cost=1", f"method.alpha={alpha}"]
    near = ["dataset.source_tasks=800", "dataset.shift=0.02"]
    yield "imrm-near", [*many, *near, "method=lifelong", "method.alpha=0.7"]


def new_task_name(stem: str, learner: str, task: int) -> str:
    return f"{stem}-{learner}-new{task}"


def is_new_task(name: str) -> bool:
    """Return whether a job fits one new task, as opposed to learning a prior from many."""
    return re.search(r"-new\d+$", name) is not None


def image_jobs() -> Iterator[Job]:
    for dataset, family in itertools.product(DATASETS, FAMILIES):
        data, stem = [f"dataset={dataset}", f"dataset.family=permuted_{family}"], f"{dataset}-{family}"
        learners = {name: [_NETWORK, *overrides] for name, overrides in BASELINES.items()}
        for form in FORMS:
            yield (
                f"{stem}-{form}",
                [*data, "method=meta", f"method.form={form}", "dataset.task_size=2500", "method.draws=2"],
            )
            learners[form] = ["prior=from_run", f"prior.path={RUNS / 'meta' / f'{stem}-{form}'}"]
        for (name, overrides), task in itertools.product(learners.items(), range(NEW_TASKS)):
            new = [
                f"dataset.task={task}",
                f"seed={task}",
                "dataset.test_limit=2000",
                "certify.draws=100000",
                "certify.method=per_example",
                "test.ensemble=1",
            ]
            yield new_task_name(stem, name, task), [*data, *new, *overrides]


if __name__ == "__main__":
    sys.exit(run_study("meta", itertools.chain(synthetic_jobs(), image_jobs())))
