"""The tables of a set of runs, in each format."""

from collections.abc import Sequence
from dataclasses import replace

from pbb_cli.report import measures, notes, terminal
from pbb_cli.report.claims import WIDTH
from pbb_cli.report.columns import Columns, choose
from pbb_cli.report.grid import Grid, as_csv, as_markdown, as_text, markdown_text
from pbb_cli.report.latex import as_tabular, table_float
from pbb_cli.report.layout import Group, Layout, arrange
from pbb_cli.report.measures import Measure
from pbb_cli.report.notes import CAVEAT_COLUMNS, caveat_cells
from pbb_cli.report.paper import paper_table
from pbb_cli.report.published import Published
from pbb_cli.store.collection import Run

FORMS = ("text", "md", "csv", "tex")
# What a narrow terminal does without, in the order in which it gives them up.
_DISPENSABLE = (
    measures.TEST_ENSEMBLE,
    measures.TEST_PRIOR,
    measures.CROSS_ENTROPY_CERTIFICATE,
    measures.TEST_MEAN,
    measures.HOLDOUT,
    measures.EMPIRICAL,
)


def _present(group: Group, columns: Columns) -> Columns:
    """With the measures that any of the group's runs has."""
    kept = (each for each in columns.measures if each.values(group.runs))
    return replace(columns, measures=tuple(kept))


def _grid(layout: Layout, group: Group, columns: Columns) -> Grid:
    header = (*columns.label_titles, *(each.title for each in columns.measures), *columns.published.columns)
    rows = tuple(
        (
            *columns.label_cells(layout, row),
            *(" ± ".join(filter(None, measure.cells(row.runs))) for measure in columns.measures),
            *columns.published_cells(group, row),
        )
        for row in group.rows
    )
    return Grid(header, rows, len(columns.settings), group.title)


def grids(layout: Layout, columns: Columns) -> list[Grid]:
    """One for each group."""
    return [_grid(layout, group, _present(group, columns)) for group in layout.groups]


def _narrow_grids(layout: Layout, columns: Columns, width: int) -> tuple[list[Grid], list[str]]:
    """Also the keys of the columns that were left out. If leaving them out would not suffice, none is."""
    tables, left_out = [], []
    for group in layout.groups:
        whole = _present(group, columns)
        spare = [
            each for each in _DISPENSABLE if each in whole.measures and each.key not in columns.asked_for
        ]
        table = _grid(layout, group, whole)
        for count in range(len(spare) + 1):
            kept = tuple(measure for measure in whole.measures if measure not in spare[:count])
            if kept and terminal.fits(narrow := _grid(layout, group, replace(whole, measures=kept)), width):
                table = narrow
                left_out += spare[:count]
                break
        tables.append(table)
    return tables, [measure.key for measure in columns.measures if measure in left_out]


def _flat_grid(layout: Layout, columns: Columns) -> Grid:
    """All groups in one table, with a cell for each mean and each deviation."""
    numbers = [name for measure in columns.measures for name in (measure.key, f"{measure.key}_sd")]
    rows = tuple(
        (
            *columns.label_cells(layout, row),
            *(cell for measure in columns.measures for cell in measure.cells(row.runs, extra_places=2)),
            *columns.published_cells(group, row),
            *caveat_cells([run.result for run in row.runs]),
            notes.confidences(row.runs),
            " ".join(
                [*notes.definitions(row.runs), *([notes.MEAN_IS_A_SUMMARY] if len(row.runs) > 1 else [])]
            ),
        )
        for group in layout.groups
        for row in group.rows
    )
    header = (*columns.labels, *numbers, *columns.published.columns, *CAVEAT_COLUMNS, "confidence", "notes")
    return Grid(header, rows, len(columns.settings))


def explanation(layout: Layout, columns: Columns) -> list[str]:
    """The paragraphs that go with `grids`."""
    present = replace(columns, measures=tuple(each for each in columns.measures if each.values(layout.runs)))
    introduction = [notes.legend(layout.runs), *notes.meaning_of_columns(present)]
    if layout.has_means:
        introduction.append("A row of several runs shows their mean ± their sample deviation over seeds.")
    return notes.conditions(layout, introduction)


def with_notes(tables: Sequence[Grid], paragraphs: Sequence[str], form: str, width: int | None = None) -> str:
    """`width` is that of the terminal, if plain text goes to one. A CSV file has no room for notes."""
    if form == "csv":
        return "\n\n".join(map(as_csv, tables))
    if form == "tex":
        return "\n\n".join(table_float(as_tabular(table), caption="", notes=paragraphs) for table in tables)
    if form == "md":
        return "\n\n".join([*map(as_markdown, tables), *map(markdown_text, paragraphs)])
    texts = [terminal.fitted(table, width) if width else as_text(table) for table in tables]
    note_width = min(width or WIDTH, WIDTH)
    return "\n\n".join([*texts, *(terminal.wrapped(text, note_width) for text in paragraphs)])


def render(
    runs: Sequence[Run],
    form: str,
    published: Published | None = None,
    more: Sequence[Measure] = (),
    *,
    picked: Sequence[str] = (),
    width: int | None = None,
) -> str:
    layout = arrange(runs)
    columns = choose(layout, form, picked=picked, more=more, published=published or Published())
    if form == "csv":
        return as_csv(_flat_grid(layout, columns))
    if form == "tex":
        return paper_table(layout, columns)
    paragraphs = explanation(layout, columns)
    if form != "text" or width is None:
        return with_notes(grids(layout, columns), paragraphs, form)
    tables, left_out = _narrow_grids(layout, columns, width)
    if left_out:
        paragraphs.insert(0, f"Left out to fit the width: {', '.join(left_out)}. See pbb table --columns.")
    return with_notes(tables, paragraphs, form, width)
