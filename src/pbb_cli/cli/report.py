"""One self-contained HTML file: an export's certificate, or tables and figures of runs.

The figures are also saved as PNG and PDF.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.table import add_sources, comma_separated, gather, more_bounds, new_names
from pbb_cli.errors import InputError, RunError
from pbb_cli.report.page import build_page, export_page
from pbb_cli.report.tables.columns import choose, read_published
from pbb_cli.report.tables.layout import arrange
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.runtime.monitor import Epoch
from pbb_cli.store.collection import is_export
from pbb_cli.store.export_folder import DEFAULT_NAME, PAGE, ExportFolder
from pbb_cli.store.run_folder import RunFolder


def _history(folder: RunFolder) -> list[Epoch]:
    try:
        return folder.read_history()
    except InputError as error:
        print(f"No learning curve: {error}", file=sys.stderr)
        return []


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None


def _report_export(folder: ExportFolder, page: Path) -> int:
    record = folder.read_intact()
    if record.flaw:
        raise RunError(record.flaw)
    if page.resolve() == (folder.path / PAGE).resolve():
        raise InputError(f"--out {page} is one of the export's own files. Choose another name.")
    result = next((run.read_result() for run in folder.runs_of(record)), None)
    _make_folder(page.parent)
    write_atomically(page, export_page(replace(record, folder=folder.path.resolve().name), result))
    print(f"Report: {page}")
    return 0


def main(arguments: Sequence[str]) -> int:
    parser = Parser("report", __doc__)
    add_sources(parser)
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="%(default)s")
    parser.add_argument(
        "--against",
        action="append",
        default=[],
        metavar="KEY",
        help="plot the certificate, its parts and the test error against a swept key; may be repeated",
    )
    parser.add_argument(
        "--panels",
        type=comma_separated,
        default=[],
        metavar="A,B",
        help="draw only these: certificates, composition, a curve such as estimated_bound, or columns for --against",
    )
    options = parser.parse_intermixed_args(arguments)

    page: Path = options.out
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"--out {page} is not an HTML file. Give a name that ends in .html.")
    if exports := [path for path in options.paths if is_export(path)]:
        if len(options.paths) > 1:
            raise InputError(f"{exports[0]} is an export, which has a page of its own. Name it alone.")
        for flag in ("against", "beside", "bounds", "columns", "label", "panels"):
            if getattr(options, flag):
                raise InputError(f"{exports[0]} is an export, with no tables or figures. Remove --{flag}.")
        return _report_export(ExportFolder(exports[0]), page)
    collection, published = gather(options.paths, or_unfinished=True), read_published(options.beside)
    more = more_bounds(options.bounds, collection.runs)
    layout = arrange(collection.runs, new_names(options.label))
    columns = choose(layout, "html", picked=options.columns, more=more, published=published)

    from pbb_cli.report.figures.selection import draw  # matplotlib is slow to import

    pictures = draw(
        layout, _history, collection.skipped, more, against=options.against, panels=options.panels
    )
    if not (collection.runs or pictures):
        raise InputError(
            f"There is no finished run in {', '.join(map(str, options.paths))}, and no epoch to draw."
        )
    figures = page.with_name(f"{page.stem}-figures")
    _make_folder(page.parent)
    for picture in pictures:
        _make_folder(figures)
        for suffix, content in picture.files.items():
            write_atomically(figures / f"{picture.name}.{suffix}", content)
    write_atomically(page, build_page(collection, layout, columns, pictures))
    print(f"Report: {page}\nFigures: {figures}" if pictures else f"Report: {page}")
    for run in collection.runs:
        exports_its_own = run.result.is_fixed_model or run.result.comparison
        if not exports_its_own and is_export(exported := run.folder.path / DEFAULT_NAME):
            print(f"{exported} is another model. Name that folder to get its own page.", file=sys.stderr)
    return 0
