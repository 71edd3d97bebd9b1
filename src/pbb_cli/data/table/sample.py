"""Reads a training file so that no guess about its layout can take an example out of the sample (V11)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pbb_cli.data.table.census import Census
from pbb_cli.data.table.files import read_table
from pbb_cli.data.table.header import Header, judge_header
from pbb_cli.data.table.layout import Expectation, Line
from pbb_cli.data.table.table import Table, list_some
from pbb_cli.errors import InputError, Notice
from pbb_cli.settings.datasets import TableSettings

_STRAYS = "A line is a note, units or totals, and no example, if its cell in the target column is"


def read_sample(path: Path, config: TableSettings) -> Table:
    expected = Expectation([str(name) for name in (config.target, config.group) if name], cautious=False)
    table = read_table(path, config, expected)
    census = Census(table, config)
    is_named = any(not name.isdigit() and table.find(name) is not None for name in expected.names)
    header = Header(is_example=False)
    if table.has_header and config.header == "auto" and not is_named:
        header = judge_header(census)
    if header.is_example:
        table = read_table(path, replace(config, header=False), expected)
        census = Census(table, config)
    if census.missed_examples():
        expected = replace(expected, is_example=census.is_example)
        table = read_table(path, replace(config, header=table.has_header), expected)
        census = Census(table, config)
    _refuse_misplaced_examples(census, config)

    if census.strays:
        rows, assumption = census.stray_rows(), f"{_STRAYS} {list_some(sorted(census.strays))}."
        dropped = Counter(table.dropped) + Counter(rows.values())
        table = table.without(rows, dropped=dropped, assumptions=[Notice("stray_lines", assumption)])
    if skipped := census.examples_above_header():
        vouched = (
            f"The {len(skipped):,} line(s) with a label that dataset.skip_rows leaves out are no examples."
        )
        table = replace(table, assumptions=[*table.assumptions, Notice("skipped_lines", vouched)])
    return replace(table, doubts=list(_doubts(census, header)))


def _refuse_misplaced_examples(census: Census, config: TableSettings) -> None:
    if (row := census.swallowed_example()) and row.is_certain:
        raise InputError(f"a stray quote in line {row.line:,} makes one row of several. Remove or double it.")
    above = census.examples_above_header() if config.skip_rows is None else []
    for line in census.missed_examples() + above:
        raise InputError(
            f"the line {_shown(line)} has a label, but does not stand among the table's rows. Move it there, or "
            "set dataset.skip_rows and dataset.header."
        )


def _doubts(census: Census, header: Header) -> Iterator[str]:
    if lines := census.doubtful_lines():
        yield (
            f"{len(lines):,} line(s) that could hold a label, such as {_shown(lines[0])}, look like titles or notes. "
            "If they are examples, write them as the other rows are written. If not, remove them, or set "
            "dataset.skip_rows for those at the top."
        )
    if header.is_doubtful:
        yield "The first row could be a header or an example. Set dataset.header=true or dataset.header=false."
    if row := census.swallowed_example():
        yield (
            f"A quoted cell in line {row.line:,} spans lines that look like rows. If they are, remove or double its "
            "quote. If not, save the table as a workbook or as Parquet."
        )


def _shown(line: Line) -> str:
    return f"{','.join(line.cells)!r:.60}"
