"""Runs, or resumes, a table of "Tighter Risk Certificates for Neural Networks", and prints the paper's beside it."""

import argparse
import csv
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pbb_cli.cli.main import main as pbb
from pbb_cli.report.grid import Grid
from pbb_cli.report.numbers import rounded_up
from pbb_cli.report.tables import legend, with_note
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.store.collection import Run, collect
from pbb_cli.store.result import Result
from pbb_cli.store.sweep_folder import SweepFolder
from scripts.jobs import RUNS

PUBLISHED = Path(__file__).resolve().parent.parent / "results" / "paper" / "perez_ortiz.csv"
_ERM = ["method=erm", "optimizer=muon", "optimizer.lr=0.02", "train.schedule=linear", "train.epochs=10"]
SWEEPS = {
    "1": {
        "learnt": ["experiment=paper_table1_learnt"],
        "random": ["experiment=paper_table1_random"],
        "erm": [*_ERM, "dataset=mnist", "architecture=fcn,cnn4"],
    },
    "4": {"learnt": ["experiment=paper_table4_learnt"], "random": ["experiment=paper_table4_random"]},
    "5": {
        "learnt": ["experiment=paper_table5"],
        "erm": [*_ERM, "dataset=cifar10", "architecture=cnn9,cnn13,cnn15"],
    },
}
_NAMES = ("architecture", "prior", "prior_fraction", "objective")
_TERMS = (
    "Each column headed Paper has the published figure for the column before it. The paper's rows are each the best "
    "of a search over settings, and ours are single runs. The ensemble is a majority vote."
)


def _test_error(predictor: str) -> Callable[[Result], str]:
    return lambda result: "" if (error := result.test_error(predictor)) is None else f"{error:.4f}"


def _certificate(result: Result) -> str:
    return rounded_up(result.error_certificate.value) if result.certificate else ""


def _kl_per_example(result: Result) -> str:
    if not result.certificate:
        return ""
    term = result.error_certificate.main_term
    return f"{term.kl / term.n:.4f}"


_FIGURES = {  # by the published column
    "certificate": ("Certificate", _certificate),
    "kl_per_n": ("KL/n", _kl_per_example),
    "test_stochastic": ("Test", _test_error("stochastic")),
    "test_mean": ("Test mean", _test_error("mean")),
    "test_ensemble": ("Test ens.", _test_error("ensemble")),
}


def _names_of(result: Result) -> tuple[str, ...]:
    """As the published rows spell them."""
    if not result.has_bound:
        return result.name_of("architecture"), "", "", "erm"
    prior = result.config["prior"]
    fraction = str(prior["fraction"]) if prior["name"] == "learnt" else ""
    return result.name_of("architecture"), prior["name"], fraction, result.name_of("objective")


def comparison(table: str, runs: Sequence[Run], form: str) -> str:
    """Every row of the published table. Ours are empty where a run is missing."""
    ours = {_names_of(run.result): run.result for run in runs}
    with PUBLISHED.open(encoding="utf-8", newline="") as file:
        published = [row for row in csv.DictReader(file) if row["table"] == table]
    rows, at_or_below = [], []
    for row in published:
        names = tuple(row[name] for name in _NAMES)
        result, cells = ours.get(names), []
        for column, (_, figure) in _FIGURES.items():
            cells += [figure(result) if result else "", row[column] and f"{float(row[column]):.4f}"]
        rows.append((names[0], f"{names[1]} {names[2]}".strip(), names[3], *cells))
        if result and result.certificate:
            at_or_below.append(result.error_certificate.value <= float(row["certificate"]))
    titles = (title for own, _ in _FIGURES.values() for title in (own, "Paper"))
    grid = Grid(("Network", "Prior", "Objective", *titles), tuple(rows), 3)
    score = f"{sum(at_or_below)} of these {len(at_or_below)} certificates are at or below the paper's."
    return with_note([grid], f"{score} {_TERMS} {legend(runs)}", form)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make reproduce-paper", description=__doc__)
    parser.add_argument("--table", choices=SWEEPS, default="1")
    parser.add_argument("overrides", nargs="*", help="for a trial, such as dataset.limit=2000")
    options = parser.parse_args()
    folder = RUNS / ("paper-trial" if options.overrides else "paper") / f"table{options.table}"
    print("Table 1 takes about two hours on 2 CPU cores, and the others need a GPU.")
    print("Stop whenever you like: the same command carries on from there.", flush=True)

    worst = 0
    for name, overrides in SWEEPS[options.table].items():
        sweep = SweepFolder(folder / name)
        start = ["train", "-m", *overrides, *options.overrides, f"hydra.sweep.dir={sweep.path}"]
        status = pbb(["resume", str(sweep.path)] if sweep.exists else start)
        if status not in (0, 1):
            return status
        worst = max(worst, status)
    if runs := collect([folder]).runs:
        for form in ("md", "tex", "csv"):
            write_atomically(folder / f"table.{form}", comparison(options.table, runs, form) + "\n")
        print(
            f"\n{comparison(options.table, runs, 'text')}\n\nIt is also in {folder}/table.md, .tex and .csv."
        )
    return worst


if __name__ == "__main__":
    sys.exit(main())
