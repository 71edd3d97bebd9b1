"""Tables of runs and sweeps: a row for each objective, grouped by data set, architecture and prior."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.requirements import print_json
from pbb_cli.cli.streams import redirect_as_utf8
from pbb_cli.errors import InputError
from pbb_cli.losses import LOSSES, ZERO_ONE
from pbb_cli.report.best import pick_best, render_best
from pbb_cli.report.grid import FORMS, printable
from pbb_cli.report.other_bounds import bound_columns, split_names
from pbb_cli.report.outcome import Outcome
from pbb_cli.report.published import read_published
from pbb_cli.report.tables import render
from pbb_cli.store.collection import Collection, Run, collect
from pbb_cli.store.result import HOLDOUT


def add_sources(parser: Parser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="runs, sweeps, or folders of them"
    )
    parser.add_argument(
        "--beside", type=Path, metavar="CSV", help="published figures to show as extra columns"
    )


def gather(paths: Sequence[Path]) -> Collection:
    """The runs under `paths`. Those that cannot be shown are named on standard error."""
    collection = collect(paths)
    for skipped in (*collection.unreadable_sweeps, *collection.skipped):
        print(printable(f"Skipped {skipped.path}: {skipped.reason}"), file=sys.stderr)
    if not collection.runs:
        raise InputError(f"There is no finished run in {', '.join(map(str, paths))}.")
    return collection


def _as_json(run: Run) -> dict[str, Any]:
    result = run.result
    return Outcome.of_run(run.folder.path, result).as_json() | {"test": result.test, "config": result.config}


def main(arguments: Sequence[str]) -> int:
    parser = Parser("table", __doc__)
    add_sources(parser)
    parser.add_argument(
        "--format", choices=[*FORMS, "json"], default="text", help="tex needs the booktabs package"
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
    if options.best:
        print(render_best(pick_best(collection, options.loss), options.format))
    elif options.format == "json":
        if options.bounds or options.beside:
            raise InputError("--format json has each run's own claims. For more columns, use --format csv.")
        print_json({"runs": [_as_json(run) for run in collection.runs]})
    else:
        names = split_names(options.bounds) if options.bounds else []
        columns, reasons = (
            bound_columns(names, [run.result for run in collection.runs]) if names else ([], [])
        )
        print(render(collection.runs, options.format, read_published(options.beside), columns))
        for reason in reasons:
            print(reason, file=sys.stderr)
    return 0
