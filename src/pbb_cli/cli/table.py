"""Tables of runs and sweeps: a row for each objective, grouped by data set, architecture and prior."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import redirect_as_utf8
from pbb_cli.errors import InputError
from pbb_cli.losses import LOSSES, ZERO_ONE
from pbb_cli.report.grid import printable
from pbb_cli.report.tables import FORMS, render
from pbb_cli.report.tables.best import pick_best, render_best
from pbb_cli.report.tables.columns import Measure, bound_columns, bound_names, read_published
from pbb_cli.statement import HOLDOUT
from pbb_cli.store.collection import Collection, Run, collect
from pbb_cli.store.result import Result
from pbb_cli.user_code import GIVEN


def add_sources(parser: Parser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="runs, sweeps, or folders of them"
    )
    parser.add_argument(
        "--beside", type=Path, metavar="CSV", help="published figures to show as extra columns"
    )
    parser.add_argument(
        "--columns",
        type=comma_separated,
        default=[],
        metavar="A,B",
        help="the columns to show, by their names in --format csv, a setting's key, usual, or all",
    )
    parser.add_argument(
        "--bounds",
        metavar="NAMES",
        help="more bounds: all, or names or FILE.py:NAME with commas; see `pbb bound`",
    )
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="rename a key, a value, KEY:VALUE or a column, as in objective.kl_penalty=η; may be repeated",
    )


def comma_separated(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def new_names(texts: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in texts:
        old, _, new = map(str.strip, text.partition("="))
        if not (old and new):
            raise InputError(f"--label {text!r} must be OLD=NEW, as in --label quad=Ours.")
        if labels.setdefault(old, new) != new:
            raise InputError(f"--label renames {old} twice. Keep one.")
    return labels


def more_bounds(text: str | None, runs: Sequence[Run]) -> list[Measure]:
    """Return the columns of `--bounds`, and name on standard error any that some run cannot have."""
    more, left_out = bound_columns(bound_names(text), runs) if text else ([], [])
    if left_out:
        print(
            f"These bounds are left out where they do not apply: {', '.join(left_out)}. A run must have one KL "
            "against one prior, and `pbb bound --all` says what else each bound needs.",
            file=sys.stderr,
        )
    return more


def gather(paths: Sequence[Path], *, or_unfinished: bool = False) -> Collection:
    """Return the runs under `paths`, and name on standard error any that cannot be shown."""
    collection = collect(paths)
    for skipped in (*collection.unreadable_sweeps, *collection.skipped):
        print(printable(f"Skipped {skipped.path}: {skipped.reason}"), file=sys.stderr)
    if not (collection.runs or (or_unfinished and collection.skipped)):
        raise InputError(f"There is no finished run in {', '.join(map(str, paths))}.")
    return collection


def _settings_of(result: Result) -> list[str]:
    """Return the overrides that repeat a run, or none if no `pbb train` command can make it."""
    from pbb_cli.config.show import overrides_for

    is_comparison = result.config["certify"].get("reference")
    if result.is_assessment or is_comparison or result.config["architecture"].get("target") == GIVEN:
        return []
    try:
        return overrides_for(result.config)
    except InputError as error:
        print(printable(f"The winner's settings are damaged, and are not shown. {error}"), file=sys.stderr)
        return []


def main(arguments: Sequence[str]) -> int:
    parser = Parser("table", __doc__)
    add_sources(parser)
    parser.add_argument("--format", choices=FORMS, default="text", help="tex needs booktabs and graphicx")
    parser.add_argument("--best", action="store_true", help="the lowest certificate, with a union bound")
    keys = [*(loss.name for loss in LOSSES), HOLDOUT]
    parser.add_argument(
        "--loss", choices=keys, default=ZERO_ONE.name, help="the certificates that --best compares"
    )
    options = parser.parse_intermixed_args(arguments)

    collection = gather(options.paths)
    redirect_as_utf8()
    # A file or a pipe takes a table of any width, unless COLUMNS says otherwise.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else None
    if options.label and (options.best or options.format in ("csv", "json")):
        raise InputError("--best, CSV and JSON use the stored names. Remove --label.")
    if options.best:
        if options.bounds:
            raise InputError("--best compares the runs' own certificates. Remove --bounds.")
        if options.columns:
            raise InputError("--best prints one certificate, and has no columns to pick. Remove --columns.")
        best = pick_best(collection, options.loss)
        print(render_best(best, options.format, settings=_settings_of(best.run.result), width=width))
        return 0
    if options.format == "json" and (options.bounds or options.beside):
        raise InputError("--format json has each run's own claims. For more columns, use --format csv.")
    runs, published = collection.runs, read_published(options.beside)
    more, labels = more_bounds(options.bounds, runs), new_names(options.label)
    print(render(runs, options.format, published, more, picked=options.columns, labels=labels, width=width))
    return 0
