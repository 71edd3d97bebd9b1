"""Sets our runs beside a table of "Tighter Risk Certificates for Neural Networks"."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pbb_cli.report.grid import Grid
from pbb_cli.report.tables import columns
from pbb_cli.report.tables.columns import Measure
from pbb_cli.store.collection import Run
from pbb_cli.store.result import Result

PUBLISHED = Path(__file__).resolve().parent.parent / "results" / "paper" / "perez_ortiz.csv"
FIGURES = {  # by the published column
    "certificate": columns.CERTIFICATE,
    "certificate_ce": columns.CROSS_ENTROPY_CERTIFICATE,
    "kl_per_n": columns.KL_PER_EXAMPLE,
    "test_stochastic": columns.TEST_ERROR,
    "test_mean": columns.TEST_MEAN,
    "test_ensemble": columns.TEST_ENSEMBLE,
}


@dataclass(frozen=True)
class Setup:
    """What tells one row from another, as the published rows spell it."""

    architecture: str
    prior: str
    prior_fraction: str
    objective: str

    @classmethod
    def of(cls, result: Result) -> "Setup":
        architecture = result.name_of("architecture")
        if not result.has_bound:
            return cls(architecture, prior="", prior_fraction="", objective="erm")
        prior = result.name_of("prior")
        fraction = str(result.config["prior"]["fraction"]) if prior == "learnt" else ""
        return cls(architecture, prior, fraction, result.name_of("objective"))


@dataclass(frozen=True)
class Row:
    setup: Setup
    published: Mapping[str, str]
    runs: Sequence[Run]  # ours: one, or none if it is missing

    def cells(self, figures: Mapping[str, Measure]) -> tuple[str, ...]:
        setup = self.setup
        cells = [setup.architecture, f"{setup.prior} {setup.prior_fraction}".strip(), setup.objective]
        for column, measure in figures.items():
            ours, _ = measure.cells(self.runs)
            theirs = f"{float(self.published[column]):.4f}" if self.published[column] else ""
            cells += [ours, theirs]
        return tuple(cells)


def rows_of(table: str, runs: Sequence[Run]) -> list[Row]:
    """Every row of the published table."""
    ours = {Setup.of(run.result): [run] for run in runs}
    with PUBLISHED.open(encoding="utf-8", newline="") as file:
        published = [line for line in csv.DictReader(file) if line["table"] == table]
    rows = []
    for line in published:
        setup = Setup(line["architecture"], line["prior"], line["prior_fraction"], line["objective"])
        rows.append(Row(setup, line, ours.get(setup, [])))
    return rows


def grid(rows: Sequence[Row], figures: Mapping[str, Measure] = FIGURES) -> Grid:
    names = ("Network", "Prior", "Objective")
    titles = (title for measure in figures.values() for title in (measure.title, "Paper"))
    return Grid((*names, *titles), tuple(row.cells(figures) for row in rows), len(names))


def score(rows: Sequence[Row]) -> str:
    at_or_below = [
        ours <= float(row.published["certificate"])
        for row in rows
        for ours in columns.CERTIFICATE.values(row.runs)
    ]
    return f"{sum(at_or_below)} of these {len(at_or_below)} certificates of the 0-1 error are at or below the paper's."
