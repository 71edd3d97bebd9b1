"""A statement in words, with the conditions that go with any printed figure (V10, V12)."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pbb_cli.bounds.assembly import parts_of
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.data.schema import rest_of
from pbb_cli.losses import Risks
from pbb_cli.metrics import ANSWERED_ERROR, Metric, Requirement, Scoring
from pbb_cli.report.grid import Grid, printable, wrapped
from pbb_cli.report.numbers import amount, amount_up, confidence_percent, percent, percent_down, percent_up
from pbb_cli.statement import Limit, Population, PredictorId, Statement, limits_for
from pbb_cli.store.result import WEIGHTS, Result

WIDTH = 80  # of a terminal
NO_WORST_CASE = "The limit is on an average over such perturbations, and is no worst case."
_MOST_COLUMNS = 12
_PREDICTORS = {
    "stochastic": "the stochastic predictor, which draws fresh weights for each prediction,",
    "draw": "this fixed network",
    "prior": "this fixed network",
    "mean": "the posterior's mean predictor, which has no randomness,",
    "vote": "the stored vote, which has no randomness,",
    "exact_vote": "the exact majority vote of the whole posterior",
}
_RULE = (  # the fields of `Scoring` that the JSON gives
    *("positive", "threshold", "abstain", "costs", "cap", "tolerance"),
    *("is_reversed", "perturbation", "baseline", "grading"),
)
_LEFT_OUT = {
    "title": "above the table",
    "skipped": "skipped on request",
    "units": "of units",
    "note": "of notes",
    "totals": "of totals",
    "repeated_header": "repeating the header",
    "unlabelled": "with no label",
    "other_class": "of other classes",
    "other_file": "files that are no class's images",
    "other_folder": "images in folders beside the training and the test set",
    "no_task": "in no task",
    "limit": "at random, on request",
}


def claim(statement: Statement) -> str:
    """Return the limits on the whole of the source, with the sentences without which they could be misread."""
    sentences, name = definitions(statement), statement.certificate.predictor
    if proved := promises(statement):
        confidence, data = confidence_percent(statement.scoring.confidence), new_data(statement.population)
        who = _PREDICTORS.get(name, f"the {name}")
        sentences.insert(
            0, f"With {confidence} confidence, {who} {proved}, on {data}, if its assumptions hold."
        )
    return " ".join(sentences)


def claim_of_predictor(statement: Statement) -> str:
    return f"{claim(statement)} {named(statement.predictor)}"


def promises(statement: Statement, emphasis: str = "{}") -> str:
    """Return what the model does, such as "is wrong at most 5% of the time". It holds no text of the user's."""
    parts = [
        promise(limit.metric, limit_text(limit.metric, limit.value), statement.scoring, emphasis)
        for limit in statement.overall.values()
        if limit.value is not None
    ]
    text = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return (
        f"{text} when its inputs are perturbed at random" if text and statement.scoring.perturbation else text
    )


def promise(metric: Metric, figure: str, scoring: Scoring, emphasis: str = "{}") -> str:
    """Return what a model does if this figure is its limit on the metric."""
    if metric.is_paired:
        side = "at least {} below" if figure.startswith("-") else "at most {} above"
        return metric.phrase.format(side.format(emphasis.format(f"{figure.strip('-%')} percentage points")))
    return metric.phrase.format(emphasis.format(figure), tolerance=_exact(scoring.tolerance))


def new_data(population: Population, source: str | None = None) -> str:
    """Return what a certificate speaks of. `source` names the training data."""
    data = "new data"
    if population.is_binary_task:
        data = f"new examples of the classes {' and '.join(population.titles)}"
    if population.is_grouped:
        data += " (as a mean over new groups)"
    origin, joint = ("target environment", "of") if population.has_source_tasks else ("same source", "as")
    data += f" from the {origin} {joint} {source}" if source else f" from the {origin}"
    if period := population.period:
        data += f" in the period from {period.first} to {period.last}, and in no later one"
    return data


def named(predictor: PredictorId) -> str:
    what = {None: "its labels and predictions", WEIGHTS: "its weights"}.get(predictor.file, predictor.file)
    model, sentences = predictor.model, [f"The SHA-256 of {what} starts with {predictor.sha256[:16]}."]
    if model.sha256:
        sentences.append(f"That of its file, {model.file}, starts with {model.sha256[:16]}.")
    return " ".join([f"The model is {model.name}.", *sentences] if model.name else sentences)


def definitions(statement: Statement) -> list[str]:
    """Return the sentences that follow a claim: what is not proved, and what the metrics mean."""
    unproved, uncapped = [], []
    for name, limit in statement.overall.items():
        if limit.value is None:
            unproved.append(f"Nothing is proved of {name}: {why_unproved(limit)}.")
        if limit.uncapped is not None:
            uncapped.append(
                f"Without that cap, the mean {name.replace('_', ' ')} on the same examples is "
                f"{amount_up(limit.uncapped)}, and no limit is proved for it."
            )
    return [*unproved, *scoring_rule(statement), *uncapped]


def derivation(certificate: Certificate) -> str:
    """Return how a limit follows from the certificate of another predictor."""
    if certificate.step == "disagreement":
        reference, disagreement = parts_of(certificate)
        return (
            f"The limit is the sum of two. A certified predictor is wrong at most {percent_up(reference.value)} of the "
            f"time, by a bound on {reference.n:,} labelled cases. This model disagrees with it at most "
            f"{percent_up(disagreement.value)} of the time, by a bound on {disagreement.n:,} unlabelled ones."
        )
    ways = "twice the limit on one draw"
    if certificate.step == "tandem":
        ways = f"the lower of {ways}, and four times a limit on how often two draws are both wrong"
    return f"The limit is {ways}. It does not cover a vote of a finite number of draws."


def scoring_rule(statement: Statement) -> list[str]:
    """Return what the metrics mean: the positive class, the threshold, the costs or the cap."""
    scoring, population, texts = statement.scoring, statement.population, []
    has_raw_scores = statement.predictor.file is None
    if scoring.grading == "exact_match":
        texts.append("An answer is right only if it is exactly its label.")
    if scoring.baseline:
        texts.append(f"The baseline is the model in column {scoring.baseline}, on the same cases.")
        if "coverage" in scoring.metrics:
            texts.append("In that comparison, a case with no answer is an error.")
    if scoring.positive is not None:
        texts.append(f"A positive is a case of the class {population.title(scoring.positive)}.")
    if scoring.threshold is not None:
        side = "most" if scoring.is_reversed else "least"
        rule = f"score is at {side}" if has_raw_scores else "probability of that class is above"
        texts.append(f"The model calls a case positive when its {rule} {_exact(scoring.threshold)}.")
        if has_raw_scores and rest_of(scoring.positive or "") in population.classes:
            texts.append("All the other classes count as one.")
    if scoring.abstain is not None:
        is_score = has_raw_scores and scoring.threshold is not None
        rule = "its score, or 1 minus it, is" if is_score else "its likeliest class has a probability of"
        texts.append(f"It answers only when {rule} at least {scoring.abstain}.")
    if scoring.costs:
        matrix = "; ".join(" ".join(map(_exact, row)) for row in scoring.costs)
        texts.append(
            f"The costs are {matrix}, with a row for each true class and a column for each prediction, in the "
            f"order {', '.join(population.titles)}."
        )
    if scoring.perturbation:
        texts.append(f"Each input is perturbed by {scoring.perturbation}. {NO_WORST_CASE}")
    if scoring.cap:
        texts.append(f"An error larger than {_exact(scoring.cap)} counts as {_exact(scoring.cap)}.")
    if population.is_grouped and any(metric.among for metric in scoring.stated):
        texts.append("A metric such as recall is weighted by groups too, and is not a share of rows.")
    return texts


def _exact(value: float | None) -> str:
    """Return a number unrounded, since it defines the claim."""
    return f"{value:,}".removesuffix(".0") if value is not None else ""


def why_unproved(limit: Limit) -> str:
    if not limit.has_cases:
        return "there are no examples to measure it on, or too few"
    return "no threshold could be shown to meet the requirements"


def limit_text(metric: Metric, limit: float) -> str:
    """Return a limit that is rounded to the safe side (V8)."""
    if not metric.is_share:
        return amount_up(limit)
    return percent_down(limit) if metric.higher_is_better else percent_up(limit)


def limit_in_words(limit: Limit) -> str:
    if limit.value is None:
        return "not proved" if limit.has_cases else "no examples"
    return f"{'at least' if limit.metric.higher_is_better else 'at most'} {limit_text(limit.metric, limit.value)}"


def measured_text(metric: Metric, value: float | None) -> str:
    if value is None:
        return ""
    return percent(value) if metric.is_share else amount(value)


def risk_text(metric: Metric, scoring: Scoring, risks: Risks) -> str:
    loss = risks.get(metric.loss_name)
    return "" if loss is None else measured_text(metric, metric.in_own_units(loss, scoring))


def subgroup_title(subgroup: str | None) -> str:
    return "(all)" if subgroup is None else subgroup or "(empty)"


def limits_table(statement: Statement, others: Mapping[str, Risks]) -> Grid:
    """Return a row for each limit. `others` are more columns, each with the mean losses on other examples."""
    has_subgroups, rows = bool(statement.scoring.subgroups), []
    for each in statement.limits:
        metric = each.metric
        cells = [metric.name, limit_in_words(each), measured_text(metric, each.measured), f"{each.n:,}"]
        cells += [
            risk_text(metric, each.scoring, risks) if each.subgroup is None else ""
            for risks in others.values()
        ]
        name = subgroup_title(each.subgroup)
        rows.append([name, *cells] if has_subgroups else cells)
    header = ("Subgroup",) * has_subgroups + ("Metric", "Certificate", "Measured", "n", *others)
    return Grid(header, rows, text_columns=2 if has_subgroups else 1)


def test_column(result: Result) -> dict[str, Risks]:
    """Return the test's risks for the predictor that is certified, which comes first."""
    return {"Test": next(iter(result.test.values()))} if result.test else {}


def verdict_on(statement: Statement, requirement: Requirement) -> str:
    verdict = "met" if statement.meets(requirement) else "not met"
    text = f"The requirement {requirement} is {verdict}: {grounds(statement, requirement)}."
    limits = limits_for(requirement, statement.limits)
    if not limits and (statement.scoring.subgroups or not requirement.is_for_each):
        return f"{text} Run `pbb certify` with --require '{requirement}'."
    return f"{text} Use a larger cap." if any(each.is_vacuous_for(requirement) for each in limits) else text


def grounds(statement: Statement, requirement: Requirement) -> str:
    """Return why a requirement is met or not. Of several subgroups, it names the weakest."""
    if not (limits := limits_for(requirement, statement.limits)):
        lacks_subgroups = requirement.is_for_each and not statement.scoring.subgroups
        return "there are no subgroups" if lacks_subgroups else "it was not certified"
    if requirement.is_for_each and statement.lacks_a_subgroup:
        return "a subgroup has no labelled row, and so no limit"
    failing = [each for each in limits if not each.meets(requirement)]
    limit = max(failing or limits, key=lambda each: each.certificate.value)
    if limit.value is None:
        reason = why_unproved(limit)
    elif limit.is_vacuous_for(requirement):
        reason = "with errors capped so low, any model would meet it"
    else:
        reason = f"the limit is {limit_text(limit.metric, limit.value)}"
        if limit.metric is ANSWERED_ERROR:
            reason += ", among the cases that the model answers"
        if limit.uncapped is not None and limit.is_broken_uncapped(requirement):
            reason += f", and the mean without the cap is {limit_text(limit.metric, limit.uncapped)}"
    if not requirement.is_for_each:
        return reason
    others = f". It fails in {len(failing):,} of the {len(limits):,} subgroups" if failing[1:] else ""
    return f"in the weakest subgroup, {subgroup_title(limit.subgroup)}, {reason}{others}"


def unmet(statement: Statement) -> list[str]:
    return [verdict_on(statement, each) for each in statement.requirements if not statement.meets(each)]


def as_json(statement: Statement) -> dict[str, Any]:
    """Return the object that `--json` prints."""
    overall, scoring, subgroups = statement.overall, statement.scoring, defaultdict[str, dict[str, Any]](dict)
    for limit in statement.limits:
        if limit.subgroup is not None:
            subgroups[limit.subgroup][limit.metric.name] = _limit_as_json(limit)
    return {
        "folder": str(statement.folder.absolute()),
        "sha256": statement.predictor.sha256,
        "predictor": statement.certificate.predictor if statement.limits else None,
        "model": asdict(statement.predictor.model),
        "confidence": scoring.confidence if statement.limits else None,
        "passed": statement.passed,
        "claims": {name: _limit_as_json(each) for name, each in overall.items()},
        "measured": {name: each.measured for name, each in overall.items()},
        "uncapped": {name: each.uncapped for name, each in overall.items() if each.uncapped is not None},
        "subgroups": subgroups,
        "by_class": {
            label: {"at_most": each.value, "measured": each.main_term.empirical, "n": each.n}
            for label, each in statement.by_class.items()
        },
        "classes": [] if scoring.grading else list(statement.population.classes),
        "class_names": dict(statement.population.class_names),
        **{key: getattr(scoring, key) for key in _RULE},
        "requirements": {str(each): statement.meets(each) for each in statement.requirements},
        "warnings": list(map(str, statement.warnings)),
        "assumptions": list(map(str, statement.assumptions)),
    }


def _limit_as_json(limit: Limit) -> dict[str, Any]:
    fields: dict[str, Any] = {"at_least" if limit.metric.higher_is_better else "at_most": limit.value}
    if limit.metric is ANSWERED_ERROR:
        fields["among"] = "answers"
    return fields if limit.value is not None else fields | {"reason": why_unproved(limit)}


def not_used(result: Result) -> list[str]:
    """Return a sentence on any rows of the training data that were left out, and one on any columns."""
    counts = [f"{count:,} {_LEFT_OUT.get(reason, reason)}" for reason, count in result.data.left_out.items()]
    form, by_reason = result.data.form, defaultdict(list)
    for column in form.table.columns if form and form.table else ():
        if column.reason:
            by_reason[column.reason].append(column.name)
    columns = [
        f"{', '.join(names[:_MOST_COLUMNS])}{' and more' if names[_MOST_COLUMNS:] else ''} ({reason})"
        for reason, names in by_reason.items()
    ]
    data = "the table" if result.is_assessment else "the training data"
    sentences = [f"Rows left out of {data}: {', '.join(counts)}."] if counts else []
    return [*sentences, f"Columns that are not used: {'; '.join(columns)}."] if columns else sentences


def paragraph(text: str) -> str:
    return wrapped(text, WIDTH)


def listed(title: str, items: Sequence[object]) -> str:
    bullet = textwrap.TextWrapper(
        WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )
    return "\n".join([f"{title}:", *(bullet.fill(printable(str(item))) for item in items)])


def conditions(assumptions: Sequence[object], warnings: Sequence[object]) -> list[str]:
    """Return the paragraphs that follow a claim in a terminal."""
    assumed = [listed("Assumed", assumptions)] if assumptions else []
    return [*assumed, *(paragraph(f"Warning: {text}") for text in warnings)]
