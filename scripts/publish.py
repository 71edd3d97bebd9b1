"""Copies the studies' finished runs from `runs/` into `results/`, and redoes the docs' tables and figure."""

import csv
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pbb_cli.commands.stored import without_folders
from pbb_cli.store.collection import Run, collect
from pbb_cli.store.documents import write_document
from pbb_cli.store.tuning_folder import TuningFolder
from scripts import auto_tables, doc_tables, meta, metric_tables, readme_figure, reference_pages, speed_tables
from scripts.doc_tables import NEW_TASKS, RESULTS
from scripts.jobs import RUNS

_STUDIES = (
    "reproduce",
    "records",
    "ordinary",
    "holdout",
    "tables",
    "text",
    "classics",
    "meta",
    "defaults",
    "own-networks",
    "tuned",
    "paper/table1",
    "paper/table1-independent",
)
_WITH_HISTORY = ("reproduce", "records")
_SECTION = re.compile(r"(<!-- generated ?(\w*) -->\n).*?(<!-- /generated -->)", re.DOTALL)


def copy_results(study: str) -> None:
    runs = collect([RUNS / study]).runs if (RUNS / study).exists() else []
    new_tasks = []
    for run in runs:
        if meta.is_new_task(run.folder.path.name):
            new_tasks.append(run)
        else:
            _copy_run(run, study)
    if new_tasks:
        record_new_tasks(new_tasks)


def _copy_run(run: Run, study: str) -> None:
    """Paths are cut to their last part, since the rest describes one machine."""
    config, name = without_folders(run.result.config), run.folder.path.name
    if name.isdigit():  # a job of a sweep
        name = "-".join(run.result.name_of(group) for group in ("architecture", "prior", "objective"))
    (target := RESULTS / study / name).mkdir(parents=True, exist_ok=True)
    write_document(target / "result.json", replace(run.result, config=config))
    if (search := TuningFolder(run.folder.path)).exists:
        record = search.read()
        TuningFolder(target).write(replace(record, directory=".", config=without_folders(record.config)))
    if study in _WITH_HISTORY:
        shutil.copyfile(run.folder.history, target / "history.csv")


def record_new_tasks(runs: Sequence[Run]) -> None:
    """There are hundreds of these runs, so each gets one row of a CSV. The rows of other runs are kept."""
    rows = doc_tables.read_new_tasks() | {run.folder.path.name: _new_task_row(run) for run in runs}
    ordered = [rows[name] for name in sorted(rows)]
    with NEW_TASKS.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, fieldnames=list(ordered[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(ordered)


def _new_task_row(run: Run) -> dict[str, str]:
    """The run's identity, its test errors, and all that its 0-1 certificate is computed from."""
    result = run.result
    certificate = result.main_certificate
    term = certificate.main_term
    if certificate.bound != "kl" or not term.monte_carlo or term.monte_carlo.histogram or not result.test:
        raise ValueError(
            f"{run.folder.path} does not fit {NEW_TASKS.name}, whose rows need the kl bound, "
            "certify.method=per_example and a test set."
        )
    row = {
        "run": run.folder.path.name,
        "certificate": certificate.value,
        "confidence": certificate.confidence,
        "n": term.n,
        "kl": term.kl,
        "log_union": term.log_union,
        "delta": term.delta,
        "empirical": term.empirical,
        "empirical_upper": term.empirical_upper,
        "draws": term.monte_carlo.draws,
        "delta_mc": term.monte_carlo.delta,
        "test_stochastic": result.test["stochastic"]["zero_one"],
        "test_prior": result.test["prior"]["zero_one"],
        "pbb": result.environment["pbb"],
        "weights_sha256": result.weights_sha256,
        "split_sha256": result.data.split_sha256,
        "warnings": " ".join(result.warnings),
    }
    return {column: str(value) for column, value in row.items()}


def generated_pages() -> dict[Path, str]:
    """Return each page as it should be. A `generated` marker names the function that writes its section."""
    writers = {f"auto_{name}": writer for name, writer in vars(auto_tables).items()}
    writers |= vars(doc_tables) | vars(metric_tables) | vars(reference_pages) | vars(speed_tables)
    return {
        page: _SECTION.sub(
            lambda match: f"{match[1]}{writers[match[2]]()}\n{match[3]}", page.read_text(encoding="utf-8")
        )
        for page in (RESULTS.parent / "docs").rglob("*.md")
    }


if __name__ == "__main__":
    for name in _STUDIES:
        copy_results(name)
    for path, content in generated_pages().items():
        path.write_text(content, encoding="utf-8")
    readme_figure.draw()
