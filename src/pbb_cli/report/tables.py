"""The tables of a set of runs."""

import textwrap
from collections.abc import Sequence

from pbb_cli.report.claims import CAVEAT_COLUMNS, TUNING, caveat_cells, caveats
from pbb_cli.report.grid import FORMS, Grid, latex_text, markdown_text
from pbb_cli.report.layout import GROUPED_BY, Layout, arrange
from pbb_cli.report.measures import COLUMNS, Measure, metric_columns
from pbb_cli.report.numbers import confidence_percent
from pbb_cli.report.other_bounds import NOTE
from pbb_cli.report.published import Published
from pbb_cli.store.collection import Run


def _columns(layout: Layout, more: Sequence[Measure]) -> tuple[Measure, ...]:
    runs = [run for group in layout.groups for row in group.rows for run in row.runs]
    return COLUMNS[0], *metric_columns(runs), *more, *COLUMNS[1:]


def grids(layout: Layout, published: Published, more: Sequence[Measure] = ()) -> list[Grid]:
    """One for each group, with the measures that any of its runs has."""
    averaged = any(len(row.runs) > 1 for group in layout.groups for row in group.rows)
    names, count = ("Objective", *layout.columns), ["Runs"] if averaged else []
    tables, columns = [], _columns(layout, more)
    for group in layout.groups:
        measures = [measure for measure in columns if any(measure.values(row.runs) for row in group.rows)]
        header = (*names, *count, *(measure.title for measure in measures), *published.columns)
        rows = tuple(
            (
                row.objective,
                *row.settings,
                *([str(len(row.runs))] if averaged else []),
                *(" ± ".join(filter(None, measure.cells(row.runs))) for measure in measures),
                *published.cells((*group.names, row.objective)),
            )
            for row in group.rows
        )
        tables.append(Grid(header, rows, len(names), group.title))
    return tables


def _flat_grid(layout: Layout, published: Published, more: Sequence[Measure]) -> Grid:
    """All groups in one table, with one number in each cell."""
    names = (*GROUPED_BY, "objective", *layout.columns)
    columns = _columns(layout, more)
    numbers = [name for measure in columns for name in (measure.key, f"{measure.key}_sd")]
    rows = tuple(
        (
            *group.names,
            row.objective,
            *row.settings,
            str(len(row.runs)),
            *(cell for measure in columns for cell in measure.cells(row.runs, extra_places=2)),
            *published.cells((*group.names, row.objective)),
            *caveat_cells([run.result for run in row.runs]),
        )
        for group in layout.groups
        for row in group.rows
    )
    return Grid((*names, "runs", *numbers, *published.columns, *CAVEAT_COLUMNS), rows, len(names))


def legend(runs: Sequence[Run]) -> str:
    confidences = sorted({run.result.stated_scoring.confidence for run in runs if run.result.certificate})
    more = f" {TUNING}" if any(run.result.validation for run in runs) else ""
    if any(run.result.config["dataset"].get("binary") for run in runs):
        more += " A binary task's figures are about examples of its own classes only."
    if any(run.result.data.rows for run in runs):
        more += " With dataset.group, a figure is a mean over groups, and the groups must be independent."
    if any(run.result.scoring for run in runs):
        more += (
            " A run of method=auto or pbb assess is about one fixed model, and not a stochastic predictor. The metrics "
            "of one run hold together. A recall, specificity, precision, coverage or within is a lower limit."
        )
    if conditions := caveats([run.result for run in runs]):
        more += f" {conditions}"
    if not confidences:
        return f"No run was certified. All figures are measured 0-1 errors.{more}"
    return (
        f"Each run's certificate holds on its own, with {' or '.join(map(confidence_percent, confidences))} "
        "confidence, for the stochastic predictor on new data from the training source. The lowest of "
        "several, or their mean, does not: use pbb table --best. Empirical is the 0-1 risk on the bound set, "
        "and Hold-out bounds the prior's mean. Test columns are 0-1 errors of the stochastic predictor, the "
        f"posterior mean, the ensemble and the prior's mean.{more}"
    )


def with_note(tables: Sequence[Grid], note: str, form: str) -> str:
    wrapped = {"text": textwrap.fill(note, 100), "md": markdown_text(note), "tex": latex_text(note)}
    return "\n\n".join([*map(FORMS[form], tables), *([wrapped[form]] if form in wrapped else [])])


def render(
    runs: Sequence[Run], form: str, published: Published | None = None, more: Sequence[Measure] = ()
) -> str:
    layout, published = arrange(runs), published or Published()
    tables = [_flat_grid(layout, published, more)] if form == "csv" else grids(layout, published, more)
    note = legend(runs)
    if more or any(run.result.unverified for run in runs):
        note += f" {NOTE}"
    return with_note(tables, note, form)
