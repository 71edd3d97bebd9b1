"""The report, and an export's certificate, as one HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from pbb_cli.errors import InputError
from pbb_cli.report import claims
from pbb_cli.report.certificate_page import variables
from pbb_cli.report.grid import Grid, narrowed, pieces_of, printable
from pbb_cli.report.numbers import confidence_percent, percent_up
from pbb_cli.report.tables import grids_of
from pbb_cli.report.tables.columns import Columns
from pbb_cli.report.tables.layout import Layout
from pbb_cli.report.tables.notes import notes_of, subject
from pbb_cli.statement import MODEL
from pbb_cli.store.collection import Collection, Run
from pbb_cli.store.export_folder import DEFAULT_NAME, Export, ExportFolder
from pbb_cli.store.result import Result

if TYPE_CHECKING:  # matplotlib is slow to import, and an export's page has no figures
    from pbb_cli.report.figures.canvas import Picture

_PAGE_WIDTH = 130  # in characters
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pbb_cli.report"),
    autoescape=True,  # so that a user's text stays text
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"claims": claims}
_TEMPLATES.filters |= {
    "base64": lambda content: base64.b64encode(content).decode(),
    "confidence": confidence_percent,
    "count": "{:,}".format,
    "percent_up": percent_up,
    "printable": printable,
}


def build_page(
    collection: Collection, layout: Layout, columns: Columns, pictures: Sequence["Picture"]
) -> str:
    """Return the page of some runs. That of a single certified run starts with its certificate."""
    skipped = [f"{item.path}: {item.reason}" for item in (*collection.unreadable_sweeps, *collection.skipped)]
    certificate, tables = {}, [piece for grid in grids_of(layout, columns) for piece in _fitted(grid)]
    if len(collection.runs) == 1 and not skipped:
        (run,) = collection.runs
        if run.result.is_indirect or (
            run.result.certificate and run.result.main_certificate.predictor in ("stochastic", MODEL)
        ):
            statement = run.result.statement(run.folder.path.absolute())
            certificate = variables(statement, run.result, None) | {"other_model": _other_model(run)}
            if statement.scoring.subgroups:  # the sheet may not have room for them all
                tables.append(claims.limits_table(statement, {}))
    return _TEMPLATES.get_template("page.html").render(
        certificate,
        subject=subject(layout.runs),
        tables=tables,
        notes=notes_of(layout, columns),
        pictures=pictures,
        skipped=skipped,
    )


def _fitted(grid: Grid) -> list[Grid]:
    """Return a table, in pieces if it has too many columns for the page."""
    if narrowed(grid, _PAGE_WIDTH):
        return [grid]
    first, *others = pieces_of(grid, _PAGE_WIDTH)
    return [replace(first, title=grid.title), *others]


def export_page(record: Export, result: Result | None) -> str:
    """Return an export's certificate. `result` is that of its run, if the run is at hand."""
    statement = record.statement(result, Path(record.folder))
    return _TEMPLATES.get_template("page.html").render(variables(statement, result, record))


def _other_model(run: Run) -> Export | None:
    """Return the export in a run's folder, if it holds another predictor than the run's own."""
    with suppress(InputError):
        record = ExportFolder(run.folder.path / DEFAULT_NAME).read()
        if record.predictor != run.result.main_certificate.predictor:
            return record
    return None
