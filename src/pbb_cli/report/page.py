"""The report, and an export's certificate, as one HTML page that needs no other file and runs no script."""

import base64
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from pbb_cli.errors import InputError, hydra_quoted
from pbb_cli.report import claims
from pbb_cli.report.grid import Grid, narrowed, pieces_of, printable
from pbb_cli.report.numbers import confidence_percent, figure, percent, percent_up
from pbb_cli.report.summary import data_title
from pbb_cli.report.tables import grids_of
from pbb_cli.report.tables.columns import Columns
from pbb_cli.report.tables.layout import Layout
from pbb_cli.report.tables.notes import notes_of, subject
from pbb_cli.statement import MODEL, Statement
from pbb_cli.store.collection import Collection, Run
from pbb_cli.store.export_folder import DEFAULT_NAME, Export, ExportFolder
from pbb_cli.store.moved_data import file_name, is_path
from pbb_cli.store.result import WEIGHTS, Result
from pbb_cli.user_code import named_code

if TYPE_CHECKING:  # matplotlib is slow to import, and an export's page has no figures
    from pbb_cli.report.figures.canvas import Picture

_MOST_CLASSES = 12
_PAGE_WIDTH = 130  # in characters
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pbb_cli.report"),
    autoescape=True,  # so that a user's text stays text
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"claims": claims, "most_classes": _MOST_CLASSES}
_TEMPLATES.filters |= {
    "base64": lambda content: base64.b64encode(content).decode(),
    "confidence": confidence_percent,
    "count": "{:,}".format,
    "percent": percent,
    "percent_up": percent_up,
    "printable": printable,
    "shell": shlex.quote,
}


def build_page(
    collection: Collection, layout: Layout, columns: Columns, pictures: Sequence["Picture"]
) -> str:
    """Return the page of some runs. That of a single certified run starts with its certificate."""
    skipped = [f"{item.path}: {item.reason}" for item in (*collection.unreadable_sweeps, *collection.skipped)]
    certificate = {}
    if len(collection.runs) == 1 and not skipped:
        (run,) = collection.runs
        if run.result.is_indirect or (
            run.result.certificate and run.result.main_certificate.predictor in ("stochastic", MODEL)
        ):
            statement = run.result.statement(run.folder.path.absolute())
            certificate = _certificate(statement, run.result, None) | {"other_model": _other_model(run)}
    return _TEMPLATES.get_template("page.html").render(
        certificate,
        subject=subject(layout.runs),
        tables=[piece for grid in grids_of(layout, columns) for piece in _fitted(grid)],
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
    return _TEMPLATES.get_template("page.html").render(_certificate(statement, result, record))


def _certificate(statement: Statement, result: Result | None, export: Export | None) -> dict[str, Any]:
    """Return the variables of the template certificate.html."""
    form = export.form if export else result.data.form if result else None
    others = claims.test_column(result) if result and not export else {}
    lists_metrics = result.lists_metrics if result else not statement.scoring.is_plain
    has_classes = result and result.data.class_counts and not result.comparison
    return {
        "statement": statement,
        "result": result,
        "export": export,
        "source": _source(result) if result else "its training data",
        "columns": {column.kind: column.name for column in form.table.columns} if form and form.table else {},
        "n": result.data.n_bound if result and (lists_metrics or not export) else statement.certificate.n,
        "limits": claims.limits_table(statement, others) if lists_metrics else None,
        "classes": _classes(statement, result) if result and has_classes else None,
        "command": _command_to_verify(statement, result),
        "hashes": _hashes(result, export),
    }


def _source(result: Result) -> str:
    return (result.comparison and result.comparison.source) or data_title(result)


def _other_model(run: Run) -> Export | None:
    """Return the export in a run's folder, if it holds another predictor than the run's own."""
    with suppress(InputError):
        record = ExportFolder(run.folder.path / DEFAULT_NAME).read()
        if record.predictor != run.result.main_certificate.predictor:
            return record
    return None


def _classes(statement: Statement, result: Result) -> Grid:
    """Return the commonest classes of the bound set, each with its limit if it has one."""
    data, by_class = result.data, statement.by_class

    def row(name: str, n: float, limit: str = "") -> list[str]:
        # A group counts once, shared among its rows, so a rare class may have less than one.
        cells = [name, figure(n, 0) if n < 1 else f"{n:,.0f}", percent(n / data.n_bound, 1)]
        return [*cells, limit] if by_class else cells

    counts = dict(zip(data.classes, data.class_counts, strict=True))
    shown = sorted(counts, key=lambda label: -counts[label])[:_MOST_CLASSES]
    limits = {label: percent_up(certificate.value) for label, certificate in by_class.items()}
    title = statement.population.title
    rows = [row(title(label), n, limits.get(label, "")) for label, n in counts.items() if label in shown]
    if (rest := data.n_bound - sum(counts[label] for label in shown)) > 0.5:
        rows.append(row("all other labels", rest))
    return Grid(["Class", data.noun.capitalize(), "Share", "Wrong at most"][: len(rows[0])], rows, 1)


def _command_to_verify(statement: Statement, result: Result | None) -> str:
    command = ["pbb", "verify", statement.folder.name]
    if result and result.config["dataset"].get("path"):
        name = data_title(result)  # a path needs no quotes for Hydra, unless it seems to have some
        command.append("dataset.path=" + (hydra_quoted(name) if name.startswith(("'", '"')) else name))
    if (
        result
        and result.comparison
        and is_path("unlabelled", inputs := result.config["certify"]["unlabelled"])
    ):
        command.append(f"certify.unlabelled=./{file_name(inputs)}")
    if result and named_code(result.config):
        command.append("--allow-code")
    return shlex.join(command)


def _hashes(result: Result | None, export: Export | None) -> dict[str, str]:
    if result and result.is_assessment:
        return {"Labels and predictions": result.data.sha256}
    hashes = dict(export.files) if export else {WEIGHTS: result.weights_sha256} if result else {}
    if result:
        if result.data.train_sha256:
            hashes["Training data"] = result.data.train_sha256
        if result.data.sha256 != result.data.train_sha256:
            hashes["Training and any test data"] = result.data.sha256
        hashes["Split"] = result.data.split_sha256
        if result.comparison:
            hashes["Unlabelled inputs"] = result.comparison.unlabelled_sha256
            if digest := result.comparison.data_sha256:
                hashes["The certified run's data"] = digest
    elif export:
        hashes |= {name.capitalize(): digest for name, digest in export.source.items()}
    return hashes
