"""What is said under a table of runs: how to read it, and the conditions of its figures (V10, V12)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pbb_cli.report import claims
from pbb_cli.report.columns import Columns
from pbb_cli.report.layout import Layout
from pbb_cli.report.measures import HOLDOUT, KL_ADDS, MONTE_CARLO_SLACK, TEST_CROSS_ENTROPIES
from pbb_cli.report.numbers import confidence_percent
from pbb_cli.report.other_bounds import NOTE
from pbb_cli.report.summary import TUNING
from pbb_cli.store.collection import Run
from pbb_cli.store.result import Result

MEAN_IS_A_SUMMARY = "A mean over seeds is a summary, and not a certificate."
CAVEAT_COLUMNS = ("weights_sha256", "warnings", "assumptions")
UNCERTIFIED = "No run was certified. All figures are measured, and none is a limit."


def confidences(runs: Sequence[Run]) -> str:
    """Empty if no run has a certificate."""
    values = {run.result.scoring.confidence for run in runs if run.result.certificate}
    return " or ".join(map(confidence_percent, sorted(values)))


def predictor_of(runs: Sequence[Run]) -> str:
    predictors = {run.result.main_certificate.predictor for run in runs if run.result.certificate}
    return "the stochastic predictor" if predictors == {"stochastic"} else "its predictor"


def source_of(runs: Sequence[Run]) -> str:
    has_sources = any(run.result.population.has_source_tasks for run in runs)
    return "the target environment" if has_sources else "the training source"


def definitions(runs: Sequence[Run]) -> list[str]:
    """Such as a cap or the positive class, without which a limit would be misread. Each run has its own threshold."""
    statements = [replace(run.result.statement(), limits=()) for run in runs]
    texts = [
        text
        for each in statements
        for text in claims.definitions(replace(each, scoring=replace(each.scoring, threshold=None)))
    ]
    if any(each.scoring.threshold is not None for each in statements):
        texts.append("A limit holds only at its run's threshold.")
    return list(dict.fromkeys(texts))


def legend(runs: Sequence[Run]) -> str:
    if not (confidence := confidences(runs)):
        return UNCERTIFIED
    return (
        f"Each run's certificate holds on its own, with {confidence} "
        f"confidence, for {predictor_of(runs)} on new data from {source_of(runs)}. The lowest of "
        "several, or their mean, does not: use pbb table --best. Empirical is the 0-1 risk on the bound set, "
        "and Hold-out bounds the prior's mean. Test columns are 0-1 errors of the certified predictor, the "
        "posterior mean, the ensemble and the prior's mean."
    )


def meaning_of_columns(columns: Columns) -> list[str]:
    """Of those that the legend does not cover."""
    sentences = []
    if set(TEST_CROSS_ENTROPIES) & set(columns.measures):
        sentences.append("CE is the cross-entropy, bounded and scaled to lie between 0 and 1.")
    if {MONTE_CARLO_SLACK, KL_ADDS} & set(columns.measures):
        sentences.append(
            "The empirical risk, the Monte Carlo slack and what the KL adds sum to the certificate."
        )
    if HOLDOUT in columns.measures:
        sentences.append(
            "The hold-out bound is a limit for another predictor, at the same confidence. Quoting the lower of it and "
            "the certificate doubles the chance of being wrong."
        )
    if any(measure.key.startswith(("bound_", "unverified_")) for measure in columns.measures):
        sentences.append(NOTE)
    return sentences


def conditions(layout: Layout, introduction: Sequence[str]) -> list[str]:
    """Paragraphs. The first continues `introduction`, and each warning has one of its own."""
    runs = layout.runs
    sentences = [*introduction, *_scope(runs)]
    if assumed := assumed_by([run.result for run in runs]):
        sentences += ["Assumed:", *assumed]
    return list(filter(None, [" ".join(sentences), *_settings_of_groups(layout), *_warnings(layout)]))


def _scope(runs: Sequence[Run]) -> list[str]:
    sentences = definitions(runs)
    if any(run.result.method == "recursive" for run in runs):
        sentences.append("With method=recursive, the empirical risk and KL/n are those of the last stage.")
    if any(run.result.validation for run in runs):
        sentences.append(TUNING)
    if any(run.result.config["dataset"].get("binary") for run in runs):
        sentences.append("A binary task's figures are about examples of its own classes only.")
    if any(run.result.data.rows for run in runs):
        sentences.append("With groups, a figure is a mean over groups, and the groups must be independent.")
    if any(run.result.population.has_source_tasks for run in runs):
        sentences.append(
            "With tasks from another environment, a figure is about the target environment alone."
        )
    if any(run.result.lists_metrics for run in runs):
        sentences.append(
            "A run of method=auto or pbb assess is about one fixed model, and not a stochastic predictor. The metrics "
            "of one run hold together. A recall, specificity, precision, coverage or within is a lower limit."
        )
    return sentences


def _settings_of_groups(layout: Layout) -> list[str]:
    titles = defaultdict(list)
    for group in layout.groups:
        if assignments := group.rows[0].assignments(layout.of_groups):
            titles[" ".join(assignments)].append(group.title)
    return [f"Settings of {' and of '.join(names)}: {settings}" for settings, names in titles.items()]


def _warnings(layout: Layout) -> list[str]:
    runs, warned = layout.runs, defaultdict(list)
    for run in runs:
        for text in dict.fromkeys(run.result.warnings):
            warned[text].append(run)
    if len(runs) == 1 and runs[0].job is None:
        return [f"Warning: {text}" for text in warned]
    return [f"Warning for {layout.names.in_words(its_runs)}: {text}" for text, its_runs in warned.items()]


def caveats(results: Sequence[Result], *, pays_for_choice: bool = False) -> str:
    """Return all that the runs assume and warn of, as one paragraph."""
    assumed, warned = assumed_by(results, pays_for_choice=pays_for_choice), _warned(results)
    return " ".join([*(["Assumed:", *assumed] if assumed else []), *(f"Warning: {text}" for text in warned)])


def caveat_cells(results: Sequence[Result], *, pays_for_choice: bool = False) -> tuple[str, ...]:
    """Return the cells under `CAVEAT_COLUMNS`, since a CSV file has no room for a note."""
    assumed = assumed_by(results, pays_for_choice=pays_for_choice)
    return (
        " ".join(result.weights_sha256 for result in results),
        " ".join(_warned(results)),
        " ".join(assumed),
    )


def assumed_by(results: Sequence[Result], *, pays_for_choice: bool = False) -> list[str]:
    assumed = (each for result in results for each in result.statement().assumptions)
    return list(
        dict.fromkeys(str(each) for each in assumed if not (pays_for_choice and each.id == "not_picked"))
    )


def _warned(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(text for result in results for text in result.warnings))
