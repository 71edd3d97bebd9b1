"""Limits on metrics, in the words that people use for them."""

from collections.abc import Mapping, Sequence

from pbb_cli.data.schema import rest_of
from pbb_cli.losses.guarantees import Guarantee, in_own_units
from pbb_cli.losses.scoring import Scoring
from pbb_cli.report.classes import ClassNames, class_title, class_titles
from pbb_cli.report.grid import Grid
from pbb_cli.report.numbers import amount, amount_up, percent, percent_down, percent_up
from pbb_cli.settings.metrics import Metric
from pbb_cli.store.result import Result, Risks

_PHRASES = {
    "error": "is wrong at most {} of the time",
    "recall": "finds at least {} of the positives",
    "specificity": "clears at least {} of the negatives",
    "precision": "is right about at least {} of the cases that it calls positive",
    "cost": "has a mean cost of at most {} a case",
    "coverage": "answers at least {} of the cases",
    "absolute_error": "is off by at most {} on average",
    "squared_error": "has a mean squared error of at most {}",
    "within": "is within {tolerance} of the truth at least {} of the time",
}
_AMONG_ANSWERED = "is wrong about at most {} of the cases that it answers"


def limit_text(metric: Metric, limit: float) -> str:
    """Rounded to the safe side (V8)."""
    if not metric.is_share:
        return amount_up(limit)
    return percent_down(limit) if metric.higher_is_better else percent_up(limit)


def measured_text(metric: Metric, value: float | None) -> str:
    if value is None:
        return ""
    return percent(value) if metric.is_share else amount(value)


def phrases(guarantees: Sequence[Guarantee], scoring: Scoring, *, emphasis: str = "{}") -> list[str]:
    """What the model does, on the whole of its source. They hold no text of the user's."""
    found = []
    for each in guarantees:
        if each.subgroup is None and each.limit is not None:
            name = each.metric.name
            phrase = _AMONG_ANSWERED if name == "error" and scoring.may_abstain else _PHRASES[name]
            figure = emphasis.format(limit_text(each.metric, each.limit))
            found.append(phrase.format(figure, tolerance=_exact(scoring.tolerance)))
    return found


def joined(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def why_unproved(guarantee: Guarantee) -> str:
    if guarantee.measured is None:
        return "there are no examples to measure it on, or too few"
    return "no threshold could be shown to meet the requirements"


def _exact(value: float | None) -> str:
    """A number that defines the claim, and so may not be rounded."""
    return f"{value:,}".removesuffix(".0") if value is not None else ""


def definitions(
    guarantees: Sequence[Guarantee],
    scoring: Scoring,
    classes: Sequence[str],
    names: ClassNames,
    *,
    has_raw_scores: bool,
    is_grouped: bool,
) -> list[str]:
    """The sentences without which the limits could be misread."""
    texts = [
        f"Nothing is proved of {each.metric.name}: {why_unproved(each)}."
        for each in guarantees
        if each.subgroup is None and each.limit is None
    ]
    if scoring.positive is not None:
        texts.append(f"A positive is a case of the class {class_title(scoring.positive, names)}.")
    if scoring.threshold is not None:
        side = "most" if scoring.is_reversed else "least"
        rule = f"score is at {side}" if has_raw_scores else "probability of that class is above"
        texts.append(f"The model calls a case positive when its {rule} {_exact(scoring.threshold)}.")
        if has_raw_scores and rest_of(scoring.positive or "") in classes:
            texts.append("All the other classes count as one.")
    if scoring.abstain is not None:
        is_score = has_raw_scores and scoring.threshold is not None
        rule = "its score, or 1 minus it, is" if is_score else "its likeliest class has a probability of"
        texts.append(f"It answers only when {rule} at least {scoring.abstain}.")
    if scoring.costs:
        matrix = "; ".join(" ".join(map(_exact, row)) for row in scoring.costs)
        texts.append(
            f"The costs are {matrix}, with a row for each true class and a column for each prediction, in the "
            f"order {', '.join(class_titles(classes, names))}."
        )
    if scoring.cap:
        texts.append(f"An error larger than {_exact(scoring.cap)} counts as {_exact(scoring.cap)}.")
    texts += [
        f"Without that cap, the mean {each.metric.name.replace('_', ' ')} on the same examples is "
        f"{amount_up(each.uncapped)}, and no limit is proved for it."
        for each in guarantees
        if each.uncapped is not None
    ]
    if is_grouped and ({"recall", "specificity", "precision", "coverage"} & set(scoring.metrics)):
        texts.append("A share of some of the cases is weighted by groups too, and is not a share of rows.")
    return texts


def metrics_table(
    guarantees: Sequence[Guarantee], scoring: Scoring, others: Mapping[str, Mapping[str, float]]
) -> Grid:
    """`others` are more columns, each with the mean losses on some other examples."""
    has_subgroups = any(each.subgroup is not None for each in guarantees)
    rows = []
    for each in guarantees:
        metric, limit = each.metric, "no examples" if each.measured is None else "not proved"
        if each.limit is not None:
            limit = f"{'at least' if metric.higher_is_better else 'at most'} {limit_text(metric, each.limit)}"
        cells = [metric.name, limit, measured_text(metric, each.measured), f"{each.n:,}"]
        for risks in others.values():
            cells.append(other_text(metric, scoring, risks) if each.subgroup is None else "")
        name = "(all)" if each.subgroup is None else each.subgroup or "(empty)"
        rows.append((name, *cells) if has_subgroups else tuple(cells))
    header = ("Subgroup",) * has_subgroups + ("Metric", "Certificate", "Measured", "n", *others)
    return Grid(header, tuple(rows), text_columns=2 if has_subgroups else 1)


def test_column(result: Result) -> dict[str, Risks]:
    """A run with a list of metrics tests only the predictor that it certifies."""
    return {"Test": next(iter(result.test.values()))} if result.test else {}


def other_text(metric: Metric, scoring: Scoring, risks: Mapping[str, float]) -> str:
    loss = risks.get(scoring.loss_name(metric.name))
    return "" if loss is None else measured_text(metric, in_own_units(metric.name, loss, scoring))
