"""All the runs in one LaTeX table, laid out as in "Tighter Risk Certificates for Neural Networks"."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from pbb_cli.report import notes
from pbb_cli.report.columns import Columns, N
from pbb_cli.report.grid import latex_text
from pbb_cli.report.latex import line, table_float, tabular
from pbb_cli.report.layout import Group, Layout
from pbb_cli.report.measures import Measure
from pbb_cli.store.collection import Run

# The two lines of a column's heading, in the order in which the columns stand unless the user picks them.
_HEADINGS = {
    "certificate_zero_one": ("Certificate", "0-1"),
    "certificate_cross_entropy": ("Certificate", "CE"),
    "kl_over_n": ("", "KL/n"),
    "empirical_zero_one": ("Emp.", "0-1"),
    "test_stochastic": ("Test", "0-1"),
    "test_stochastic_cross_entropy": ("Test", "CE"),
    "test_mean": ("Test, mean", "0-1"),
    "test_mean_cross_entropy": ("Test, mean", "CE"),
    "test_ensemble": ("Test, ens.", "0-1"),
    "test_ensemble_cross_entropy": ("Test, ens.", "CE"),
    "test_prior": ("Prior", "Test"),
    "holdout": ("Prior", "Hold-out"),
}
_COMPARED = ("certificate_", "bound_", "test_", "validation_")  # the keys of the columns that have a best
_MOST_WITH_DEVIATIONS_BESIDE = 3  # with more columns of figures, a deviation stands under its mean
_MEANINGS = {
    "Emp.": "Emp. is the error on the bound set.",
    "Test": "Test is measured on the test set, for the certified predictor.",
    "Test, mean": "Mean is the posterior mean, which is not certified.",
    "Test, ens.": "Ens. is the ensemble, which is not certified.",
    "Prior": "Prior is the prior's mean network.",
}


def paper_table(layout: Layout, columns: Columns) -> str:
    measures = [
        each for each in columns.measures if each.key in columns.asked_for or each.values(layout.runs)
    ]
    if _HEADINGS.keys().isdisjoint(columns.asked_for):
        measures.sort(key=_place)
    columns = replace(columns, measures=tuple(measures))
    headings = [
        *map(_heading_of_label, columns.label_titles),
        *(_heading(measure, is_mean=layout.has_means) for measure in measures),
        *(("", title) for title in columns.published.columns),
    ]
    body = []
    for group in layout.groups:
        title = rf"\multicolumn{{{len(headings)}}}{{l}}{{\textit{{{latex_text(_title(group, columns))}}}}}"
        body += [r"\midrule", line([title]), *_rows(layout, group, columns)]
    content = tabular(_head(headings), body[1:], text_columns=len(columns.settings), columns=len(headings))
    meanings = [text for upper, text in _MEANINGS.items() if upper in dict(headings)]
    return table_float(
        content,
        caption=_caption(layout, columns),
        notes=notes.conditions(layout, [*meanings, *notes.meaning_of_columns(columns)]),
    )


def _place(measure: Measure) -> float:
    """Further limits follow the certificates, and further errors come last."""
    keys = list(_HEADINGS)
    if measure.key in keys:
        return keys.index(measure.key)
    return len(keys) if measure.key.startswith(("test_", "validation_")) else keys.index("kl_over_n") - 0.5


def _heading_of_label(title: str) -> tuple[str, str]:
    section, stop, name = title.rpartition(".")
    return section + stop, name


def _heading(measure: Measure, *, is_mean: bool) -> tuple[str, str]:
    upper, lower = _HEADINGS.get(measure.key, ("", measure.title))
    return "Mean of cert." if is_mean and upper == "Certificate" else upper, lower


def _head(headings: Sequence[tuple[str, str]]) -> list[str]:
    """Neighbours with the same upper heading share it. A setting's key is only folded, and shares nothing."""
    upper_cells, rules, start = [], [], 1
    for upper, stretch in groupby(upper for upper, _ in headings):
        count = len(list(stretch))
        if upper and count > 1 and upper in (*_MEANINGS, "Certificate", "Mean of cert."):
            upper_cells.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(upper)}}}")
            rules.append(rf"\cmidrule(lr){{{start}-{start + count - 1}}}")
        else:
            upper_cells += [latex_text(upper)] * count
        start += count
    lower = line([latex_text(lower) for _, lower in headings])
    return [line(upper_cells) + "".join(rules), lower] if any(upper_cells) else [lower]


def _sizes(runs: Sequence[Run]) -> str:
    sizes = sorted({run.result.data.n_bound for run in runs if run.result.certificate})
    return f"{sizes[0]:,} to {sizes[-1]:,}" if len(sizes) > 2 else " or ".join(f"{n:,}" for n in sizes)


def _title(group: Group, columns: Columns) -> str:
    sizes = _sizes(group.runs)
    return f"{group.title} (n = {sizes})" if sizes and N not in columns.counts else group.title


def _best(measure: Measure, group: Group) -> str | None:
    """As it is printed, so that rows which tie on paper are all bold. None if there is nothing to choose."""
    means = {measure.cells(row.runs)[0] for row in group.rows} - {""}
    if len(means) < 2 or not measure.key.startswith(_COMPARED):
        return None
    return max(means, key=float) if measure.is_lower_limit else min(means, key=float)


def _rows(layout: Layout, group: Group, columns: Columns) -> list[str]:
    lines, bests = [], [_best(measure, group) for measure in columns.measures]
    for row in group.rows:
        cells = [measure.cells(row.runs) for measure in columns.measures]
        means = [
            rf"\textbf{{{mean}}}" if mean == best else mean
            for (mean, _), best in zip(cells, bests, strict=True)
        ]
        deviations = [rf"{{\tiny$\pm${deviation}}}" if deviation else "" for _, deviation in cells]
        labels = list(map(latex_text, columns.label_cells(layout, row)))
        published = list(map(latex_text, columns.published_cells(group, row)))
        if len(cells) > _MOST_WITH_DEVIATIONS_BESIDE and any(deviations):
            lines.append(line([*labels, *means, *published]) + "[-2pt]")
            lines.append(line([*[""] * len(labels), *deviations]))
        else:
            figures = [
                f"{mean} {deviation}".strip() for mean, deviation in zip(means, deviations, strict=True)
            ]
            lines.append(line([*labels, *figures, *published]))
    return lines


def _caption(layout: Layout, columns: Columns) -> str:
    runs, sentences = layout.runs, [notes.UNCERTIFIED]
    if confidence := notes.confidences(runs):
        whose = notes.predictor_of(runs)
        units = " or ".join(sorted({run.result.data.noun for run in runs}))
        sentences = [
            f"Risk certificates, from a bound set of n = {_sizes(runs)} {units}. Each run's certificate holds on "
            f"its own with {confidence} confidence, for {whose} on new data from {notes.source_of(runs)}."
        ]
    if layout.has_means:
        counts = {len(row.runs) for row in layout.rows}
        seeds = f"{counts.pop()} seeds" if len(counts) == 1 else "its seeds"
        sentences += [f"A row is the mean ± the sample deviation over {seeds}.", notes.MEAN_IS_A_SUMMARY]
    else:
        sentences.append("Each row is one run.")
    if any(_best(measure, group) for measure in columns.measures for group in layout.groups):
        sentences.append("Bold marks the best of a group.")
        if confidence:
            sentences.append(
                "Picking it costs a union bound, which pbb table --best pays and this table does not."
            )
    return " ".join(sentences)
