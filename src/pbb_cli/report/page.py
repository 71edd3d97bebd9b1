"""The report, and an export's certificate, as one HTML page that needs no other file and runs no script."""

import base64
import functools
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from pbb_cli.errors import InputError, hydra_quoted
from pbb_cli.report import claims
from pbb_cli.report.columns import Columns
from pbb_cli.report.grid import Grid, printable
from pbb_cli.report.layout import Layout
from pbb_cli.report.numbers import confidence_percent, figure, percent, percent_up
from pbb_cli.report.tables import explanation, grids
from pbb_cli.statement import MODEL, Statement
from pbb_cli.store.collection import Collection, Run
from pbb_cli.store.export_folder import DEFAULT_NAME, Export, ExportFolder
from pbb_cli.store.result import WEIGHTS, Result
from pbb_cli.user_code import named_code

if TYPE_CHECKING:  # matplotlib is slow to import, and an export's page has no figures
    from pbb_cli.report.drawing import Picture

_MOST_CLASSES = 12
_QUOTES = ("'", '"')


@functools.cache
def _templates() -> jinja2.Environment:
    """Every value is escaped, so that a user's text stays text."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pbb_cli.report"), autoescape=True, trim_blocks=True
    )
    templates.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "count": "{:,}".format,
        "percent": percent,
        "percent_up": percent_up,
        "printable": printable,
        "shell": shlex.quote,
    }
    return templates


def build_page(
    collection: Collection, layout: Layout, columns: Columns, pictures: Sequence["Picture"]
) -> str:
    skipped = [f"{item.path}: {item.reason}" for item in (*collection.unreadable_sweeps, *collection.skipped)]
    certificate, (run, *others) = None, collection.runs
    is_of_a_model = run.result.certificate and run.result.main_certificate.predictor in ("stochastic", MODEL)
    if is_of_a_model and not (others or skipped):
        statement = run.result.statement(run.folder.path.absolute())
        certificate = _certificate(statement, run.result, None, other_model=_other_model(run))
    return _page(
        certificate=certificate,
        tables=grids(layout, columns),
        notes=explanation(layout, columns),
        pictures=pictures,
        skipped=skipped,
    )


def export_page(record: Export, result: Result | None) -> str:
    """`result` is that of its run, if that is at hand."""
    return _page(certificate=_certificate(record.statement(result, Path(record.folder)), result, record))


def _page(**parts: Any) -> str:
    return _templates().get_template("report.html").render(parts)


def _certificate(
    statement: Statement, result: Result | None, export: Export | None, other_model: Export | None = None
) -> Markup:
    form = export.form if export else result.data.form if result else None
    source = _source(result) if result else "its training data"
    others = claims.test_column(result) if result and not export else {}
    lists_metrics = result.lists_metrics if result else not statement.scoring.is_plain
    page = _templates().get_template("certificate.html")
    text = page.render(
        statement=statement,
        result=result,
        export=export,
        other_model=other_model,
        source=source,
        columns={column.kind: column.name for column in form.table.columns} if form and form.table else {},
        confidence=confidence_percent(statement.scoring.confidence),
        promises=Markup(claims.promises(statement, emphasis="<b>{}</b>")),
        definitions=claims.definitions(statement),
        new_data=claims.new_data(statement.population, source),
        named=claims.named(statement.predictor),
        most_classes=_MOST_CLASSES,
        units_measured=result.data.n_bound
        if result and (lists_metrics or not export)
        else statement.certificate.n,
        not_used=claims.not_used(result) if result else (),
        limits=claims.limits_table(statement, others) if lists_metrics else None,
        classes=_classes(statement, result) if result and result.data.classes else None,
        command=_command_to_verify(statement, result),
        hashes=Grid(("", "SHA-256"), tuple(_hashes(result, export).items()), text_columns=2),
    )
    return Markup(re.sub(r"\n(?!<)", " ", text))  # a paragraph is one line, however the template wraps it


def _source(result: Result) -> str:
    path = result.config["dataset"].get("path")
    return PurePath(str(path)).name if path else result.data.name


def _other_model(run: Run) -> Export | None:
    """Return the export in a run's folder, if it holds another predictor than the run's own."""
    with suppress(InputError):
        if (record := ExportFolder(run.folder.path / DEFAULT_NAME).read()).predictor != MODEL:
            return record
    return None


def _classes(statement: Statement, result: Result) -> Grid:
    data, by_class = result.data, statement.by_class
    counts = dict(zip(data.classes, data.class_counts, strict=False))
    shown = sorted(counts, key=lambda label: -counts[label])[:_MOST_CLASSES]
    rows = [
        (
            statement.population.title(label),
            count,
            percent_up(by_class[label].value) if label in by_class else "",
        )
        for label, count in counts.items()
        if label in shown
    ]
    if counts and (rest := data.n_bound - sum(counts[label] for label in shown)) > 0.5:
        rows.append(("all other labels", rest, ""))
    width, header = 4 if by_class else 3, ("Class", data.noun.capitalize(), "Share", "Wrong at most")
    # A group counts once, shared among its rows, so a rare class may have less than one.
    cells = (
        (name, figure(n, 0) if n < 1 else f"{n:,.0f}", percent(n / data.n_bound, 1), limit)
        for name, n, limit in rows
    )
    return Grid(header[:width], tuple(row[:width] for row in cells), text_columns=1)


def _command_to_verify(statement: Statement, result: Result | None) -> str:
    command = ["pbb", "verify", statement.folder.name]
    if result and result.config["dataset"].get("path"):
        name = _source(result)  # a path needs no quotes for Hydra, unless it seems to have some
        command.append(f"dataset.path={hydra_quoted(name) if name.startswith(_QUOTES) else name}")
    if result and named_code(result.config):
        command.append("--allow-code")
    return shlex.join(command)


def _hashes(result: Result | None, export: Export | None) -> dict[str, str]:
    if result and result.is_assessment:
        return {"Labels and predictions": result.data.sha256}
    files = export.files if export else {WEIGHTS: result.weights_sha256} if result else {}
    hashes = {f"Model: {name}": digest for name, digest in files.items()}
    if result is None:
        return (
            hashes | {name.capitalize(): digest for name, digest in export.source.items()}
            if export
            else hashes
        )
    if result.data.train_sha256:
        hashes["Training data"] = result.data.train_sha256
    if result.data.sha256 != result.data.train_sha256:
        hashes["Data as it is spelt, with any test set"] = result.data.sha256
    return hashes | {"Split": result.data.split_sha256}
