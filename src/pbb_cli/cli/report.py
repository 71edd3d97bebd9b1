"""One self-contained HTML file with tables and figures. The figures are also saved as PNG and PDF."""

import sys
from collections.abc import Sequence
from pathlib import Path

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.table import add_sources, gather
from pbb_cli.errors import InputError
from pbb_cli.history import Epoch
from pbb_cli.report.layout import arrange
from pbb_cli.report.published import read_published
from pbb_cli.report.tables import grids
from pbb_cli.store.atomic import write_atomically
from pbb_cli.store.collection import Run


def _history(run: Run) -> list[Epoch]:
    try:
        return run.folder.read_history()
    except InputError as error:
        print(f"No learning curve: {error}", file=sys.stderr)
        return []


def main(arguments: Sequence[str]) -> int:
    parser = Parser("report", __doc__)
    add_sources(parser)
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="%(default)s")
    options = parser.parse_intermixed_args(arguments)

    page: Path = options.out
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"--out {page} is not an HTML file. Give a name that ends in .html.")
    collection, published = gather(options.paths), read_published(options.beside)
    figures = page.with_name(f"{page.stem}-figures")
    try:
        figures.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {figures}: {error.strerror}. Choose another --out.") from None

    from pbb_cli.report.figures import draw  # matplotlib is slow to import
    from pbb_cli.report.page import build_page

    layout = arrange(collection.runs)
    pictures = draw(layout.groups, _history)
    for picture in pictures:
        for suffix, content in picture.files.items():
            write_atomically(figures / f"{picture.name}.{suffix}", content)
    write_atomically(page, build_page(collection, grids(layout, published), pictures))
    print(f"Report: {page}\nFigures: {figures}")
    return 0
