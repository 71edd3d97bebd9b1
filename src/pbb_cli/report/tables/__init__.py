"""The tables of a set of runs, as text, Markdown, CSV, LaTeX or JSON."""

import json
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_FLOOR
from itertools import groupby
from typing import Any

import jinja2

from pbb_cli.report import claims
from pbb_cli.report.grid import (
    Cell,
    Grid,
    as_csv,
    as_markdown,
    as_text,
    markdown_text,
    narrowed,
    printable,
    wrapped,
)
from pbb_cli.report.tables import notes
from pbb_cli.report.tables.columns import DISPENSABLE, Columns, Measure, Published, choose
from pbb_cli.report.tables.layout import Group, Layout, Row, arrange, describe, short_key
from pbb_cli.settings.validate import flatten
from pbb_cli.store.collection import Run

FORMS = ("text", "md", "csv", "tex", "json")
_TITLES = {"objective": "Objective", "jobs": "Jobs", "runs": "Runs"}
_COMPARED = ("certificate_", "bound_", "test_", "validation_")  # the keys of the columns whose best is bold

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or \midrule, a bare [ or * would be read as an argument
    "]": "{]}",
    "*": "{*}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "δ": r"$\delta$",
    "′": "$'$",
    '"': r"\texttt{\char34}",  # a bare one is a closing quote, or a command of babel's
}
_LATIN_LETTERS = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿŒœŠšŽžČčŁł"


def render(
    runs: Sequence[Run],
    form: str,
    published: Published | None = None,
    more: Sequence[Measure] = (),
    *,
    picked: Sequence[str] = (),
    width: int | None = None,
) -> str:
    """Return the tables with their notes. `width` is that of the terminal, if plain text goes to one."""
    layout = arrange(runs)
    columns = choose(layout, form, picked=picked, more=more, published=published or Published())
    if form == "json":
        listed = [_as_json(run, layout, columns) for run in runs]
        return json.dumps({"runs": listed}, indent=2, allow_nan=False)
    if form == "csv":
        return as_csv(_flat_grid(layout, columns))
    if form == "tex":
        return _paper_table(layout, columns)
    tables, shown, left_out = [], set[Measure](), set[Measure]()
    for group in layout.groups:
        filled = columns.filled_by(group.runs)
        spare = _to_leave_out(layout, group, filled, width) if form == "text" and width else []
        tables.append(grid_of(layout, group, kept := filled.without(spare)))
        shown.update(kept.measures)
        left_out.update(spare)
    paragraphs = notes.explanation(layout, columns.without(left_out - shown))
    if keys := [measure.key for measure in columns.measures if measure in left_out]:
        paragraphs.insert(0, f"Left out to fit the width: {', '.join(keys)}. See pbb table --columns.")
    return with_notes(tables, paragraphs, form, width)


def with_notes(tables: Sequence[Grid], paragraphs: Sequence[str], form: str, width: int | None = None) -> str:
    """Return any tables in a format, followed by the paragraphs. A CSV file has no room for those."""
    if form == "csv":
        return "\n\n".join(map(as_csv, tables))
    if form == "tex":
        return "\n\n".join(_latex([table], paragraphs) for table in tables)
    if form == "md":
        return "\n\n".join([*map(as_markdown, tables), *map(markdown_text, paragraphs)])
    note_width = min(width or claims.WIDTH, claims.WIDTH)
    texts = [as_text(table, width) for table in tables]
    return "\n\n".join([*texts, *(wrapped(text, note_width) for text in paragraphs)])


def grid_of(layout: Layout, group: Group, columns: Columns) -> Grid:
    labels = [_TITLES.get(key, key) for key in (*columns.settings, *columns.counts)]
    header = [*labels, *(measure.title for measure in columns.measures), *columns.published.columns]
    rows = [
        _cells(layout, group, row, columns, [measure.cells(row.runs) for measure in columns.measures])
        for row in group.rows
    ]
    return Grid(header, rows, len(columns.settings), group.title)


def _cells(layout: Layout, group: Group, row: Row, columns: Columns, figures: Sequence[Cell]) -> list[Cell]:
    """Return a row's figures, between the cells that name the row and the published figures."""
    sizes = dict.fromkeys(str(run.result.data.n_bound) for run in row.runs)
    counts = {"jobs": layout.name(row.runs), "runs": str(len(row.runs)), "n": ",".join(sizes)}
    published = columns.published.cells([*group.names, row.setting("objective")])
    names = [*map(row.setting, columns.settings), *(counts[key] for key in columns.counts)]
    return [*names, *figures, *published]


def _to_leave_out(layout: Layout, group: Group, columns: Columns, width: int) -> list[Measure]:
    """Return the fewest columns without which a group's table fits `width`, or none if it never would."""
    spare = [each for each in DISPENSABLE if each in columns.measures and each.key not in columns.asked_for]
    for count in range(len(spare) + 1):
        fewer = columns.without(spare[:count])
        if fewer.measures and narrowed(grid_of(layout, group, fewer), width):
            return spare[:count]
    return []


def _flat_grid(layout: Layout, columns: Columns) -> Grid:
    """Return all the groups as one table, with a cell for each mean, each deviation and each kind of note."""
    rows, remarks = [], {}
    for group in layout.groups:
        for row in group.rows:
            figures = [cell for each in columns.measures for cell in each.cells(row.runs, extra_places=2)]
            sentences = notes.scoring_rules(row.runs) + ([notes.MEAN_IS_A_SUMMARY] if row.runs[1:] else [])
            remarks = notes.condition_cells([run.result.statement() for run in row.runs])
            remarks |= {"confidence": notes.confidences(row.runs), "notes": " ".join(sentences)}
            rows.append([*_cells(layout, group, row, columns, figures), *remarks.values()])
    keys = [key for measure in columns.measures for key in (measure.key, f"{measure.key}_sd")]
    header = [*columns.settings, *columns.counts, *keys, *columns.published.columns, *remarks]
    return Grid(header, rows, len(columns.settings))


def _as_json(run: Run, layout: Layout, columns: Columns) -> dict[str, Any]:
    """Return a run's claims and conditions, with the unrounded values of any columns that were picked."""
    result = run.result
    stated = claims.as_json(result.statement(run.folder.path))
    if not columns.asked_for:
        return stated | {"test": result.test, "config": result.config}
    values = describe(run).settings | {short_key(key): value for key, value in flatten(result.config).items()}
    values |= {"jobs": layout.name([run]), "runs": 1, "n": result.data.n_bound}
    values |= {measure.key: measure.read(result) for measure in columns.measures}
    return stated | {"columns": {key: values.get(key) for key in columns.asked_for}}


def _paper_table(layout: Layout, columns: Columns) -> str:
    """Return all the groups as one LaTeX table, as in "Tighter Risk Certificates for Neural Networks"."""
    unwanted = [each for each in columns.measures if each.key not in columns.asked_for]
    columns = columns.without([each for each in unwanted if not each.values(layout.runs)])
    labels = [_TITLES.get(key, key).rpartition(".") for key in (*columns.settings, *columns.counts)]
    headings = [(section + stop, name) for section, stop, name in labels]
    headings += [measure.heading or ("", measure.title) for measure in columns.measures]
    headings += [("", title) for title in columns.published.columns]
    renamed = {"Certificate": "Mean of cert."} if layout.has_means else {}
    above, header = [renamed.get(upper, upper) for upper, _ in headings], [lower for _, lower in headings]
    sections = []
    for group in layout.groups:
        grid, sizes = grid_of(layout, group, columns), _sizes(group.runs)
        title = f"{group.title} (n = {sizes})" if sizes and "n" not in columns.counts else group.title
        bests = enumerate((_best(measure, group) for measure in columns.measures), start=len(labels))
        bold = [(column, best) for column, best in bests if best]
        sections.append(replace(grid, title=title, above=above, header=header, bold=bold))

    caption = [notes.legend(layout.runs), *(notes.about_means(layout) or ["Each row is one run."])]
    if sizes := _sizes(layout.runs):
        units = " or ".join(sorted({run.result.data.noun for run in layout.runs}))
        caption.insert(0, f"Risk certificates, from a bound set of n = {sizes} {units}.")
    if any(section.bold for section in sections):
        caption.append("Bold marks the best of a group, with no correction for that choice.")
    return _latex(sections, notes.footnotes(layout, notes.meanings(columns)), caption=" ".join(caption))


def _sizes(runs: Sequence[Run]) -> str:
    sizes = sorted({run.result.data.n_bound for run in runs if run.result.certificate})
    return f"{sizes[0]:,} to {sizes[-1]:,}" if len(sizes) > 2 else " or ".join(f"{n:,}" for n in sizes)


def _best(measure: Measure, group: Group) -> str | None:
    """Return a column's best mean as it is printed, so that ties are all bold, or None if there is no choice."""
    means = {measure.cells(row.runs).value for row in group.rows} - {""}
    if len(means) < 2 or not measure.key.startswith(_COMPARED):
        return None
    return max(means, key=float) if measure.safe_side == ROUND_FLOOR else min(means, key=float)


def latex_text(text: Cell) -> str:
    """Return escaped text. A character that plain pdfLaTeX cannot set appears as its code point."""

    def escape(character: str) -> str:
        settable = character.isascii() or character in _LATIN_LETTERS
        return _LATEX.get(character, character if settable else f"(U+{ord(character):04X})")

    return "".join(map(escape, printable(text))).replace("--", "-{}-")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pbb_cli.report"),
    finalize=latex_text,  # which escapes every value that the template prints
    variable_start_string="<<",
    variable_end_string=">>",
    block_start_string="<%",
    block_end_string="%>",
    comment_start_string="<#",
    comment_end_string="#>",
    trim_blocks=True,
    lstrip_blocks=True,
)


def _latex(sections: Sequence[Grid], paragraphs: Sequence[str], caption: str = "") -> str:
    """Return one float that holds grids with the same header. Neighbours with one upper heading share it."""
    spans = [
        (title, [column for column, _ in stretch])
        for title, stretch in groupby(enumerate(sections[0].above, 1), key=lambda pair: pair[1])
    ]
    template = _TEMPLATES.get_template("table.tex")
    return template.render(sections=sections, spans=spans, notes=paragraphs, caption=caption).strip()
