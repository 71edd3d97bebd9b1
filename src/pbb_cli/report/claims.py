"""The conditions that go with a printed figure (V10, V12), worded once."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.losses.guarantees import Guarantee, guarantees_of
from pbb_cli.losses.scoring import Scoring
from pbb_cli.report.classes import class_names_of, class_titles
from pbb_cli.report.grid import printable
from pbb_cli.report.metrics import definitions, joined, phrases
from pbb_cli.report.numbers import confidence_percent, percent_up
from pbb_cli.report.terminal import wrapped
from pbb_cli.store.export_folder import Limit, as_certificate
from pbb_cli.store.result import Result

TUNING = (
    "Validation errors may guide the prior of a run with the same data, dataset.split_seed and dataset.binary, "
    "and a prior.fraction at least as large."
)
NOT_PICKED = "This run was not picked from several for its certificate; `pbb table --best` pays for that."
CAVEAT_COLUMNS = ("weights_sha256", "warnings", "assumptions")
WIDTH = 80  # of a terminal
_MOST_COLUMNS = 12
_LEFT_OUT = {
    "title": "above the table",
    "skipped": "by dataset.skip_rows",
    "units": "of units",
    "note": "of notes",
    "totals": "of totals",
    "repeated_header": "repeating the header",
    "unlabelled": "with no label",
    "other_class": "of other classes",
    "other_file": "files that are no class's images",
    "other_folder": "images in folders beside the training and the test set",
    "no_task": "in no task",
    "limit": "by dataset.limit",
}


def new_data(result: Result) -> str:
    """What a certificate speaks of. A binary task may have dropped some of the source's classes."""
    data = "new data"
    if result.config["dataset"].get("binary"):
        sides = class_titles(result.data.classes, class_names_of(result))
        data = f"new examples of the classes {' and '.join(sides)}"
    return data if result.data.rows is None else f"{data} (as a mean over new groups)"


def has_source_tasks(result: Result) -> bool:
    """Such a run also learns from another environment, of which its certificate says nothing."""
    return any(result.config["dataset"].get(key) for key in ("sources", "source_tasks"))


def in_period(result: Result) -> str:
    """Empty unless the rows are in the order of a date."""
    period = result.data.period
    return f" in the period from {period.first} to {period.last}, and in no later one" if period else ""


def new_data_and_source(result: Result) -> str:
    source = "target environment" if has_source_tasks(result) else "same source"
    return f"{new_data(result)} from the {source}{in_period(result)}"


def subject(certificate: Certificate) -> str:
    """Whose error it limits."""
    if certificate.predictor == "stochastic":
        return "the stochastic predictor, which draws fresh weights for each prediction,"
    return f"the {certificate.predictor}"


def predictor_sha256(result: Result) -> str:
    """Of a model from elsewhere, only its predictions are at hand."""
    return result.data.sha256 if result.is_assessment else result.weights_sha256


def predictor_named(result: Result) -> str:
    return named(
        "its labels and predictions" if result.is_assessment else "its weights", predictor_sha256(result)
    )


def defined(guarantees: Sequence[Guarantee], scoring: Scoring, result: Result) -> list[str]:
    is_grouped = result.data.rows is not None
    classes, names = result.data.classes, class_names_of(result)
    return definitions(
        guarantees, scoring, classes, names, has_raw_scores=result.is_assessment, is_grouped=is_grouped
    )


def metrics_claim(who: str, guarantees: Sequence[Guarantee], scoring: Scoring, result: Result) -> str:
    """All the limits on the whole of the source, which hold together."""
    sentences = defined(guarantees, scoring, result)
    if proved := phrases(guarantees, scoring):
        sentences.insert(
            0,
            f"With {confidence_percent(scoring.confidence)} confidence, {who} {joined(proved)}, on "
            f"{new_data_and_source(result)}, if its assumptions hold.",
        )
    return " ".join(sentences)


def run_claim(result: Result) -> str:
    if result.scoring:
        claim = metrics_claim(subject(result.main_certificate), result.guarantees, result.scoring, result)
        return f"{claim} {predictor_named(result)}"
    certificate = result.error_certificate
    return (
        f"With {confidence_percent(certificate.confidence)} confidence, {subject(certificate)} has an error rate of "
        f"at most {percent_up(certificate.value)} on {new_data_and_source(result)}, if the assumptions below hold. "
        f"{named('its weights', result.weights_sha256)}"
    )


def export_claim(
    limit: Limit,
    result: Result,
    scoring: Scoring | None,
    metrics: Mapping[str, Certificate],
    uncapped: Mapping[str, float],
) -> str:
    if scoring:
        return metrics_claim("this fixed model", guarantees_of(metrics, scoring, uncapped), scoring, result)
    return (
        f"With {confidence_percent(limit.confidence)} confidence, this fixed network has an error rate of at most "
        f"{percent_up(limit.value)} on {new_data_and_source(result)}, if its assumptions hold."
    )


def named(file: str, sha256: str) -> str:
    """A claim is about one predictor (V12)."""
    return f"The SHA-256 of {file} starts with {sha256[:16]}."


def prior_title(name: str) -> str:
    return "no prior" if name == "none" else f"{name} prior"


def errors_and_n(limit: Limit) -> tuple[float, int]:
    """Of one fixed network."""
    term = as_certificate(limit).main_term
    return term.empirical * term.n, term.n


def left_out(result: Result) -> str:
    """Empty if every row of the training data was used."""
    counts = [f"{count:,} {_LEFT_OUT.get(reason, reason)}" for reason, count in result.data.left_out.items()]
    return f"Rows left out of the training data: {', '.join(counts)}." if counts else ""


def dropped_columns(result: Result) -> str:
    """Empty if every column of a table was used."""
    form, by_reason = result.data.form, defaultdict(list)
    for column in form.table.columns if form and form.table else ():
        if column.reason:
            by_reason[column.reason].append(column.name)
    parts = [
        f"{', '.join(names[:_MOST_COLUMNS])}{' and more' if names[_MOST_COLUMNS:] else ''} ({reason})"
        for reason, names in by_reason.items()
    ]
    return f"Columns that are not used: {'; '.join(parts)}." if parts else ""


def caveats(results: Sequence[Result], *, pays_for_choice: bool = False) -> str:
    """All that the runs assume and warn of, as one paragraph."""
    assumed, warned = assumed_by(results, pays_for_choice=pays_for_choice), _warned(results)
    return " ".join([*(["Assumed:", *assumed] if assumed else []), *(f"Warning: {text}" for text in warned)])


def caveat_cells(results: Sequence[Result], *, pays_for_choice: bool = False) -> tuple[str, ...]:
    """Under `CAVEAT_COLUMNS`, since a CSV file has no room for a note."""
    hashes = [predictor_sha256(result) for result in results]
    assumed = assumed_by(results, pays_for_choice=pays_for_choice)
    return " ".join(hashes), " ".join(_warned(results)), " ".join(assumed)


def assumed_by(results: Sequence[Result], *, pays_for_choice: bool = False) -> list[str]:
    texts = dict.fromkeys(text for result in results if result.certificate for text in result.assumptions)
    return [text for text in texts if not (pays_for_choice and text == NOT_PICKED)]


def _warned(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(text for result in results for text in result.warnings))


def paragraph(text: str) -> str:
    return wrapped(text, WIDTH)


def listed(title: str, items: Sequence[str]) -> str:
    bullet = textwrap.TextWrapper(
        WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )
    return "\n".join([f"{title}:", *(bullet.fill(printable(item)) for item in items)])


def conditions(assumptions: Sequence[str], warnings: Sequence[str]) -> list[str]:
    """The paragraphs that follow a claim in a terminal."""
    assumed = [listed("Assumed", assumptions)] if assumptions else []
    return [*assumed, *(paragraph(f"Warning: {text}") for text in warnings)]
