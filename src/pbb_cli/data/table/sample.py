"""Reads a training file so that no guess about its layout can take an example out of the sample (V11)."""

from dataclasses import dataclass, replace
from pathlib import Path

from pbb_cli.config.schema import DatasetConfig
from pbb_cli.data.table import targets
from pbb_cli.data.table.census import Census, Header
from pbb_cli.data.table.files import read_table
from pbb_cli.data.table.layout import Expectation, Line
from pbb_cli.data.table.table import Table, list_some
from pbb_cli.errors import InputError, RunError


@dataclass(frozen=True)
class Sample:
    table: Table
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def target_of(table: Table, config: DatasetConfig) -> int:
    if len(table.names) < 2:
        raise InputError(
            f"it was read as one column ({table.understood}). Set dataset.separator, or add columns."
        )
    return len(table.names) - 1 if config.target is None else table.locate(config.target, "dataset.target")


def read_sample(path: Path, config: DatasetConfig) -> Sample:
    def census_of(table: Table) -> Census:
        return Census(
            table, target_of(table, config), targets.no_label(config), targets.declared_labels(config)
        )

    expected = Expectation([str(name) for name in (config.target, config.group) if name], cautious=False)
    table = read_table(path, config, expected)
    census = census_of(table)
    if config.reads_as_format1:
        _refuse_lost_examples(path, census)
        return Sample(table)

    is_named = any(not name.isdigit() and table.find(name) is not None for name in expected.names)
    header = Header(is_example=False)
    if table.has_header and config.header == "auto" and not is_named:
        header = census.judge_header()
    if header.is_example:
        table = read_table(path, replace(config, header=False), expected)
        census = census_of(table)
    if census.missed_examples():
        expected = replace(expected, is_example=census.is_example)
        table = read_table(path, replace(config, header=table.has_header), expected)
        census = census_of(table)
    swallowed = census.swallowed_example()
    if swallowed and table.width > 2:  # two columns may be a text of several lines and its label
        raise InputError(
            f"a stray quote in line {swallowed:,} makes one row of several. Remove or double it."
        )
    above = census.examples_above_header()
    for line in census.missed_examples() + (above if config.skip_rows is None else []):
        raise InputError(
            f"the line {_shown(line)} has a label, but does not stand among the table's rows. Move it there, or "
            "set dataset.skip_rows and dataset.header."
        )

    assumptions, warnings = [], []
    if above:
        warnings.append(
            f"dataset.skip_rows leaves out {len(above):,} line(s) with a label, such as {_shown(above[0])}. If they "
            "are examples and the file is sorted, the certificate is too low: lower dataset.skip_rows."
        )
    for line in census.doubtful_titles():
        warnings.append(
            f"The line {_shown(line)} was taken for a title, though it holds a label. If it is an example, move it "
            "among the rows, and otherwise set dataset.skip_rows."
        )
    if header.is_doubtful:
        taken, other = ("an example", "a header") if header.is_example else ("a header", "an example")
        warnings.append(
            f"The first row was taken for {taken}, though it could be {other}. "
            "Set dataset.header=true or dataset.header=false."
        )
    if swallowed:
        warnings.append(
            f"A quoted cell in line {swallowed:,} spans lines that look like rows. If they are, its quote is a stray "
            "one: remove or double it."
        )
    if census.strays:
        assumptions.append(
            "A line is a note, units or totals, and no example, if its cell in the target column is "
            f"{list_some(sorted(census.strays))}."
        )
    if strays := census.stray_rows():
        table = table.without(strays)
        if not len(table):
            raise InputError("it has no rows of data. Check the file.")
    return Sample(table, tuple(assumptions), tuple(warnings))


def _refuse_lost_examples(path: Path, census: Census) -> None:
    lost = [line for line in census.missed_examples() if census.has_a_common_label(line)]
    lost += [line for line in census.examples_above_header() if line.kind == "title"]
    if lost:
        raise RunError(
            f"This run left out {len(lost):,} labelled row(s) of {path}, such as {_shown(lost[0])}, so its "
            "certificate may be too low. Train again."
        )


def _shown(line: Line) -> str:
    return f"{','.join(line.cells)!r:.60}"
