"""Runs, or resumes, a table of "Tighter Risk Certificates for Neural Networks", and prints the paper's beside it."""

import argparse
import sys
from collections.abc import Sequence

from pbb_cli.report.tables import with_notes
from pbb_cli.report.tables.layout import arrange
from pbb_cli.report.tables.notes import footnotes, legend
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.store.collection import Run, collect
from scripts import paper_table
from scripts.jobs import RUNS, SIDE_BY_SIDE, run_sweep

SWEEPS = {
    "1": {
        "learnt": ["experiment=paper_table1_learnt"],
        "random": ["experiment=paper_table1_random"],
        "erm": ["experiment=_paper_erm", "dataset=mnist", "architecture=fcn,cnn4"],
    },
    "4": {"learnt": ["experiment=paper_table4_learnt"], "random": ["experiment=paper_table4_random"]},
    "5": {
        "learnt": ["experiment=paper_table5"],
        "erm": [
            "experiment=_paper_erm",
            "dataset=cifar10",
            "architecture=cnn9,cnn13,cnn15",
            "method.dropout=0",
        ],
    },
}
_TERMS = (
    "Each column headed Paper has the published figure for the column before it. The paper's rows are each the best "
    "of a search over settings, and ours are single runs. The ensemble is a majority vote."
)
_AXES = "Our posteriors from a random prior have correlated weights, and the paper's have independent ones."


def comparison(table: str, runs: Sequence[Run], form: str) -> str:
    rows = paper_table.rows_of(table, runs)
    notes = [paper_table.score(rows), _TERMS]
    if any(run.result.config["train"].get("basis") == "all" for run in runs):
        notes.append(_AXES)
    return with_notes([paper_table.grid(rows)], footnotes(arrange(runs), [*notes, legend(runs)]), form)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make reproduce-paper", description=__doc__)
    parser.add_argument("--table", choices=SWEEPS, default="1")
    parser.add_argument("overrides", nargs="*", help="a launcher, or a trial's settings: dataset.limit=2000")
    options = parser.parse_args()
    launcher = [word for word in options.overrides if word.startswith(("hydra/launcher", "hydra.launcher"))]
    trial = [word for word in options.overrides if word not in launcher]
    if not any(word.startswith("hydra/launcher") for word in launcher):
        launcher.append(SIDE_BY_SIDE)
    folder = RUNS / ("paper-trial" if trial else "paper") / f"table{options.table}"
    print(
        "Table 1 takes about an hour on 2 CPU cores with bfloat16, and longer without. The others need a GPU."
    )
    print("Stop whenever you like: the same command carries on from there.", flush=True)

    worst = 0
    for name, overrides in SWEEPS[options.table].items():
        status = run_sweep(folder / name, [*overrides, *trial], launcher)
        if status not in (0, 1):
            return status
        worst = max(worst, status)
    if runs := collect([folder]).runs:
        for form in ("md", "tex", "csv"):
            write_atomically(folder / f"table.{form}", comparison(options.table, runs, form) + "\n")
        print(f"\n{comparison(options.table, runs, 'text')}")
        print(f"\nIt is also in {folder}/table.md, .tex and .csv.")
    return worst


if __name__ == "__main__":
    sys.exit(main())
