"""What is said under a table of runs: how to read it, and the conditions of its figures (V10, V12)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pbb_cli.report.claims import scoring_rule
from pbb_cli.report.numbers import confidence_percent
from pbb_cli.report.summary import TUNING
from pbb_cli.report.tables.columns import Columns
from pbb_cli.report.tables.layout import Layout
from pbb_cli.statement import Statement
from pbb_cli.store.collection import Run

MEAN_IS_A_SUMMARY = "A mean over seeds is a summary, and not a certificate."


def confidences(runs: Sequence[Run]) -> str:
    """Return text such as "95% or 96.5%", which is empty if no run has a certificate."""
    values = {run.result.scoring.confidence for run in runs if run.result.certificate}
    return " or ".join(map(confidence_percent, sorted(values)))


def legend(runs: Sequence[Run]) -> str:
    """Return what the runs' certificates claim. It goes with every table and with each figure of an ablation."""
    predictors = {run.result.main_certificate.predictor for run in runs if run.result.certificate}
    if not predictors:
        return "No run was certified. All figures are measured, and none is a limit."
    predictor = "the stochastic predictor" if predictors == {"stochastic"} else "its predictor"
    has_sources = any(run.result.population.has_source_tasks for run in runs)
    return (
        f"Each run's certificate holds on its own, with {confidences(runs)} confidence, for {predictor} on new "
        f"data from the {'target environment' if has_sources else 'training source'}. To quote the lowest of "
        "several, use pbb table --best, which applies the union bound."
    )


def scoring_rules(runs: Sequence[Run]) -> list[str]:
    """Return what the runs' metrics mean. Their thresholds are in a column, since each run has its own."""
    texts = []
    for statement in (run.result.statement() for run in runs):
        texts += scoring_rule(replace(statement, scoring=replace(statement.scoring, threshold=None)))
    if any(run.result.scoring.threshold is not None for run in runs):
        texts.append("A limit holds only at its run's threshold.")
    return list(dict.fromkeys(texts))


def meanings(columns: Columns) -> list[str]:
    return list(dict.fromkeys(measure.meaning for measure in columns.measures if measure.meaning))


def about_means(layout: Layout) -> list[str]:
    counts = {len(row.runs) for row in layout.rows}
    seeds = f"{counts.pop()} seeds" if len(counts) == 1 else "its seeds"
    spread = f"A row shows the mean ± the sample deviation over {seeds}."
    return [spread, MEAN_IS_A_SUMMARY] if layout.has_means else []


def explanation(layout: Layout, columns: Columns) -> list[str]:
    """Return all the paragraphs that go under the tables, in the formats that have no caption."""
    introduction = [legend(layout.runs), *meanings(columns.filled_by(layout.runs)), *about_means(layout)]
    return footnotes(layout, introduction)


def footnotes(layout: Layout, introduction: Sequence[str]) -> list[str]:
    """Return paragraphs: `introduction` with the figures' scope, the assumptions, settings, and each warning."""
    runs = layout.runs
    first = " ".join([*introduction, *scoring_rules(runs), *_scope(runs)])
    assumed = _joined(each for run in runs for each in run.result.statement().assumptions)
    paragraphs = [first, assumed and f"Assumed: {assumed}", *_settings_of_groups(layout), *_warnings(layout)]
    return list(filter(None, paragraphs))


def _scope(runs: Sequence[Run]) -> list[str]:
    results, sentences = [run.result for run in runs], []
    if any(result.method == "recursive" for result in results):
        sentences.append("With method=recursive, the empirical risk and KL/n are those of the last stage.")
    if any(result.validation for result in results):
        sentences.append(TUNING)
    if any(result.population.is_binary_task for result in results):
        sentences.append("A binary task's figures are about examples of its own classes only.")
    if any(result.population.is_grouped for result in results):
        sentences.append("With groups, a figure is a mean over groups, and the groups must be independent.")
    if any(result.population.has_source_tasks for result in results):
        sentences.append("With source tasks, a figure is about the target environment alone.")
    if any(result.lists_metrics for result in results):
        sentences.append(
            "A run of method=auto or pbb assess is about one fixed model, and not a stochastic predictor. The metrics "
            "of one run hold together. Recall, specificity, precision, coverage and within have lower limits."
        )
    return sentences


def _settings_of_groups(layout: Layout) -> list[str]:
    titles = defaultdict(list)
    for group in layout.groups:
        if assignments := group.rows[0].assignments(layout.group_keys):
            titles[" ".join(assignments)].append(group.title)
    return [f"Settings of {' and of '.join(names)}: {settings}" for settings, names in titles.items()]


def _warnings(layout: Layout) -> list[str]:
    runs, warned = layout.runs, defaultdict(list)
    for run in runs:
        for text in dict.fromkeys(run.result.warnings):
            warned[text].append(run)
    if len(runs) == 1 and runs[0].job is None:
        return [f"Warning: {text}" for text in warned]
    return [f"Warning for {layout.name_in_words(its_runs)}: {text}" for text, its_runs in warned.items()]


def condition_cells(statements: Sequence[Statement]) -> dict[str, str]:
    """Return the cells that carry a row's conditions in CSV, which has no room for notes, by their columns."""
    return {
        "weights_sha256": " ".join(statement.predictor.sha256 for statement in statements),
        "warnings": _joined(each for statement in statements for each in statement.warnings),
        "assumptions": _joined(each for statement in statements for each in statement.assumptions),
    }


def _joined(notices: Iterable[object]) -> str:
    return " ".join(dict.fromkeys(map(str, notices)))
