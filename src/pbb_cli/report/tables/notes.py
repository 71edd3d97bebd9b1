"""What is said under a table of runs: how to read it, and the conditions of its figures (V10, V12)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pbb_cli.report.claims import NO_WORST_CASE, scoring_rule
from pbb_cli.report.notices import NOT_PICKED
from pbb_cli.report.numbers import confidence_percent
from pbb_cli.report.tables.columns import CERTIFICATE, STAND_IN, Columns
from pbb_cli.report.tables.layout import Layout
from pbb_cli.statement import MODEL, Statement
from pbb_cli.store.collection import Run

MEAN_IS_A_SUMMARY = "A mean over seeds is a summary, and not a certificate."
UNVERIFIED = "An unverified bound is not a certificate: its code and proof were not checked."
MARK = "†"  # of an unverified figure that stands in a certificate's place
_MOST_KEYS = 8
_ADVICE = ("stalled", "no_better_than_guessing")  # the warnings that say how to do better, and limit no claim


@dataclass(frozen=True)
class Notes:
    """The sentences that go with a table, by their purpose."""

    claim: Sequence[str]
    meanings: Sequence[str]  # of the columns
    assumptions: Sequence[str]
    warnings: Sequence[str]
    advice: Sequence[str]

    def paragraphs(self) -> list[str]:
        assumed = ["Assumed:", *self.assumptions] if self.assumptions else []
        joined = filter(None, map(" ".join, (self.claim, self.meanings, assumed)))
        return [*joined, *self.warnings, *self.advice]


def confidences(runs: Sequence[Run]) -> str:
    """Return text such as "95% or 96.5%", which is empty if no run has a certificate."""
    values = {run.result.scoring.confidence for run in runs if run.result.certificate}
    return " or ".join(map(confidence_percent, sorted(values)))


def subject(runs: Sequence[Run]) -> str:
    return "Risk certificates" if confidences(runs) else "Results"


def legend(runs: Sequence[Run]) -> str:
    """Return what the runs' certificates claim. Its last sentence takes the place of the assumption NOT_PICKED."""
    predictors = {run.result.main_certificate.predictor for run in runs if run.result.certificate}
    if not predictors:
        return "No run was certified."
    predictor = "the stochastic predictor" if predictors == {"stochastic"} else "its predictor"
    has_sources = any(run.result.population.has_source_tasks for run in runs)
    return (
        f"Each certificate holds on its own, with {confidences(runs)} confidence, for {predictor} on new data from "
        f"the {'target environment' if has_sources else 'training source'}. The best of several needs a union bound."
    )


def scoring_rules(runs: Sequence[Run]) -> list[str]:
    """Return what the runs' metrics mean. Their thresholds are in a column, since each run has its own."""
    texts, perturbations = [], {run.result.scoring.perturbation for run in runs}
    for statement in (run.result.statement() for run in runs):
        scoring = replace(statement.scoring, threshold=None)
        if len(perturbations) > 1:
            scoring = replace(scoring, perturbation=None)
        texts += scoring_rule(replace(statement, scoring=scoring))
    if len(perturbations) > 1:
        texts.append(f"A run's inputs are perturbed at random if its row says so. {NO_WORST_CASE}")
    if any(run.result.scoring.threshold is not None for run in runs):
        texts.append("A limit holds only at its run's threshold.")
    return list(dict.fromkeys(texts))


def notes_of(layout: Layout, columns: Columns | None, *, by_job: bool = True) -> Notes:
    """Return a table's notes. A warning names its jobs, or else its rows for a reader who has no run folders."""
    runs, measures = layout.runs, columns.filled_by(layout.runs).measures if columns else ()
    claim = [legend(runs), *scoring_rules(runs)]
    if layout.has_means:
        counts = {len(row.runs) for row in layout.rows}
        seeds = f"{counts.pop()} seeds" if len(counts) == 1 else "seeds"
        claim.append(f"Cells are the mean ± sample deviation over {seeds}; a mean is not a certificate.")
    if has_marks := CERTIFICATE in measures and STAND_IN.values(runs):
        claim.append(f"{MARK} marks an unverified bound.")
    if has_marks or any(each.is_unverified for each in measures):
        claim.append(UNVERIFIED)
    meanings = [*(each.meaning for each in measures if each.meaning), *_scope(runs)]
    if hidden := [key for key in layout.other_keys if not (columns and key in columns.settings)]:
        names = hidden if by_job else list(map(layout.names.key, hidden))
        more = f" and {len(names) - _MOST_KEYS} more settings" if len(names) > _MOST_KEYS else ""
        meanings.append(f"The runs also differ in {', '.join(names[:_MOST_KEYS])}{more}.")
    statements = [run.result.statement() for run in runs]
    assumed = [str(each) for its in statements for each in its.assumptions if each.id != NOT_PICKED.id]
    warned = defaultdict(list)
    for run, statement in zip(runs, statements, strict=True):
        for each in {(each.id in _ADVICE, str(each)): None for each in statement.warnings}:
            warned[each].append(run)

    def warnings(*, are_advice: bool) -> list[str]:
        name = layout.name_in_words if by_job or are_advice else layout.rows_of
        return [
            f"Warning{'' if len(its_runs) == len(runs) else f' for {name(its_runs)}'}: {text}"
            for (is_advice, text), its_runs in warned.items()
            if is_advice == are_advice
        ]

    meanings, assumed = list(dict.fromkeys(meanings)), list(dict.fromkeys(assumed))
    return Notes(claim, meanings, assumed, warnings(are_advice=False), warnings(are_advice=True))


def footnotes(layout: Layout, introduction: Sequence[str]) -> list[str]:
    """Return the paragraphs under a table of these runs that the caller has laid out and introduced."""
    return replace(notes_of(layout, None), claim=[*introduction, *scoring_rules(layout.runs)]).paragraphs()


def _scope(runs: Sequence[Run]) -> list[str]:
    results, sentences = [run.result for run in runs], []
    if any(result.method == "recursive" for result in results):
        sentences.append("For the recursive method, the empirical risk and KL/n are those of the last stage.")
    if any(result.population.is_binary_task for result in results):
        sentences.append("A binary task's figures are about examples of its own classes only.")
    if any(result.population.is_grouped for result in results):
        sentences.append("With groups, a figure is a mean over groups, and the groups must be independent.")
    if any(result.population.has_source_tasks for result in results):
        sentences.append("With source tasks, a figure is about the target environment alone.")
    predictors = {result.main_certificate.predictor for result in results if result.is_indirect} - {MODEL}
    if predictors:
        listed = " or ".join(sorted(predictors)).replace("_", " ")
        sentences.append(
            f"A run that names a predictor certifies its posterior's {listed}, and no single draw."
        )
    if any(result.certificate and result.lists_metrics and result.is_fixed_model for result in results):
        sentences.append("A certificate with no prior is the hold-out bound of one fixed model.")
    if any(len(result.scoring.stated) > 1 for result in results):
        sentences.append("The certificates of one run's metrics hold together.")
    return sentences


def condition_cells(statements: Sequence[Statement]) -> dict[str, str]:
    """Return the cells that carry a row's conditions in CSV, which has no room for notes, by their columns."""
    return {
        "weights_sha256": " ".join(statement.predictor.sha256 for statement in statements),
        "warnings": _joined(each for statement in statements for each in statement.warnings),
        "assumptions": _joined(each for statement in statements for each in statement.assumptions),
    }


def _joined(notices: Iterable[object]) -> str:
    return " ".join(dict.fromkeys(map(str, notices)))
