"""Tables of runs and sweeps: a row for each objective, grouped by data set, architecture and prior."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.requirements import print_json
from pbb_cli.cli.streams import redirect_as_utf8
from pbb_cli.errors import InputError
from pbb_cli.losses import LOSSES, ZERO_ONE
from pbb_cli.report import claims
from pbb_cli.report.best import pick_best, render_best
from pbb_cli.report.columns import choose, picked_values
from pbb_cli.report.grid import printable
from pbb_cli.report.layout import arrange
from pbb_cli.report.other_bounds import bound_columns, split_names
from pbb_cli.report.published import Published, read_published
from pbb_cli.report.tables import FORMS, render
from pbb_cli.statement import HOLDOUT
from pbb_cli.store.collection import Collection, Run, collect
from pbb_cli.store.result import Result
from pbb_cli.user_code import GIVEN


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_sources(parser: Parser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="runs, sweeps, or folders of them"
    )
    parser.add_argument(
        "--beside", type=Path, metavar="CSV", help="published figures to show as extra columns"
    )
    parser.add_argument(
        "--columns",
        type=_names,
        default=[],
        metavar="A,B",
        help="the columns to show, by their names in --format csv; a setting's key is a name too",
    )


def gather(paths: Sequence[Path]) -> Collection:
    """The runs under `paths`. Those that cannot be shown are named on standard error."""
    collection = collect(paths)
    for skipped in (*collection.unreadable_sweeps, *collection.skipped):
        print(printable(f"Skipped {skipped.path}: {skipped.reason}"), file=sys.stderr)
    if not collection.runs:
        raise InputError(f"There is no finished run in {', '.join(map(str, paths))}.")
    return collection


def _as_json(runs: Sequence[Run], picked: Sequence[str]) -> list[dict[str, Any]]:
    """A run's claims and their conditions stay, whichever columns are picked."""
    stated = [claims.as_json(run.result.statement(run.folder.path)) for run in runs]
    figures: list[dict[str, Any]] = [{"test": run.result.test, "config": run.result.config} for run in runs]
    if picked:
        layout = arrange(runs)
        columns = choose(layout, "json", picked=picked, more=(), published=Published())
        figures = [{"columns": picked_values(run, layout, columns)} for run in runs]
    return [claim | more for claim, more in zip(stated, figures, strict=True)]


def _settings_of(result: Result) -> list[str]:
    """Empty if no `pbb train` command can make this run."""
    from pbb_cli.config.recover import overrides_for  # Hydra is slow to import

    if result.is_assessment or result.config["architecture"].get("target") == GIVEN:
        return []
    try:
        return overrides_for(result.config)
    except InputError as error:
        print(printable(f"The winner's settings are damaged, and are not shown. {error}"), file=sys.stderr)
        return []


def _width() -> int | None:
    """A file or a pipe takes a table of any width, unless COLUMNS says otherwise."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else None


def main(arguments: Sequence[str]) -> int:
    parser = Parser("table", __doc__)
    add_sources(parser)
    parser.add_argument(
        "--format",
        choices=[*FORMS, "json"],
        default="text",
        help="tex needs the booktabs and graphicx packages",
    )
    parser.add_argument("--best", action="store_true", help="the lowest certificate, paying for the choice")
    keys = [*(loss.name for loss in LOSSES), HOLDOUT]
    parser.add_argument(
        "--loss", choices=keys, default=ZERO_ONE.name, help="the certificates that --best compares"
    )
    parser.add_argument(
        "--bounds", metavar="NAMES", help="more bounds as columns: all, or names with commas; see `pbb bound`"
    )
    options = parser.parse_intermixed_args(arguments)

    collection = gather(options.paths)
    redirect_as_utf8()
    if options.best and options.bounds:
        raise InputError("--best compares the runs' own certificates. Remove --bounds.")
    if options.best and options.columns:
        raise InputError("--best prints one certificate, and has no columns to pick. Remove --columns.")
    if options.best:
        best = pick_best(collection, options.loss)
        print(render_best(best, options.format, settings=_settings_of(best.run.result), width=_width()))
    elif options.format == "json":
        if options.bounds or options.beside:
            raise InputError("--format json has each run's own claims. For more columns, use --format csv.")
        print_json({"runs": _as_json(collection.runs, options.columns)})
    else:
        names = split_names(options.bounds) if options.bounds else []
        columns, reasons = (
            bound_columns(names, [run.result for run in collection.runs]) if names else ([], [])
        )
        published = read_published(options.beside)
        print(
            render(
                collection.runs, options.format, published, columns, picked=options.columns, width=_width()
            )
        )
        for reason in reasons:
            print(reason, file=sys.stderr)
    return 0
