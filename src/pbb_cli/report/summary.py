"""The text that ends a run or an export: its one claim with the conditions, and then the figures behind it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from pbb_cli.bounds.certificate import Certificate, confidence_after
from pbb_cli.losses import LOSSES
from pbb_cli.report.claims import (
    WIDTH,
    claim_of_predictor,
    conditions,
    limits_table,
    not_used,
    paragraph,
    risk_text,
    test_column,
)
from pbb_cli.report.grid import Grid
from pbb_cli.report.numbers import confidence_percent, figure, rounded_up
from pbb_cli.report.terminal import fitted_by_wrapping_names
from pbb_cli.statement import MODEL, Statement
from pbb_cli.store.result import Result, Risks

TUNING = (
    "Validation errors may guide the prior of a run with the same data, dataset.split_seed and dataset.binary, "
    "and a prior.fraction at least as large."
)
_CLASS_COLUMNS = ("Class", "n", "Empirical error", "Certificate")
_PREDICTOR_TITLES = {
    "stochastic": "stochastic",
    "mean": "posterior mean",
    "ensemble": "ensemble",
    "prior": "prior mean",
    "cross_validated": "by cross-validation",
}


def summarise(result: Result) -> str:
    statement = result.statement()
    lead = [
        paragraph(headline(result)),
        *conditions(statement.assumptions, statement.warnings),
    ]
    tables = _metrics_tables(result) if result.lists_metrics else _usual_tables(result)
    has_classes = result.certificate and result.config["certify"].get("per_class")
    notes = (*_remarks(result), *result.remarks, *not_used(result))
    figures = [
        paragraph(_title(result)),
        *map(_fitted, (*tables, *([_class_table(statement)] if has_classes else []))),
        *(paragraph(text) for text in notes if text),
    ]
    return "\n\n".join([*lead, *figures]) + "\n"


def headline(result: Result) -> str:
    """The run's one claim, or why it makes none."""
    if not result.has_bound:
        return f"method={result.method} has no bound, so nothing is guaranteed."
    if not result.certificate:
        return "Certification was off, so nothing is guaranteed. `pbb certify` can do it later."
    return claim_of_predictor(result.statement())


def _title(result: Result) -> str:
    if result.is_assessment:
        return f"Predictions in {PurePath(str(result.config['dataset']['path'])).name}"
    if result.method == "auto":
        return f"{result.data.name}, method auto, seed {result.config['seed']}"
    name = result.name_of
    prior = name("prior")
    if "prior" not in result.names:  # a method that names its own prior has no use for the distribution group
        prior += f" {name('distribution')}"
    parts = [result.data.name, name("architecture"), prior_title(prior), f"objective {name('objective')}"]
    if result.method != "backprop":
        parts.append(f"method {result.method}")
    return ", ".join([*parts, f"seed {result.config['seed']}"])


def prior_title(name: str) -> str:
    return "no prior" if name == "none" else f"{name} prior"


def _fitted(grid: Grid) -> str:
    return fitted_by_wrapping_names(grid, WIDTH)


def _metrics_tables(result: Result) -> list[Grid]:
    others, scoring = test_column(result), result.scoring
    if result.validation and not result.data.classes:
        others |= {"Validation": result.validation.mean}
    if result.certificate:
        return [limits_table(result.statement(), others)]
    tables = []
    if others:
        rows = (
            (metric.name, *(risk_text(metric, scoring, risks) for risks in others.values()))
            for metric in scoring.stated
        )
        tables.append(Grid(("Metric", *others), tuple(rows), text_columns=1))
    # A prior is validated on its usual losses, with no threshold.
    if result.validation and result.data.classes:
        tables += _usual_tables(replace(result, test=None))
    return tables


def _usual_tables(result: Result) -> list[Grid]:
    rows = _rows(result)
    return [Grid(("", *(loss.title for loss in LOSSES)), tuple(rows), text_columns=1)] if rows else []


def _rows(result: Result) -> list[tuple[str, ...]]:
    def row(title: str, cell: Callable[[str], str]) -> tuple[str, ...]:
        return (title, *(cell(loss.name) for loss in LOSSES))

    def measured(title: str, risks: Risks) -> tuple[str, ...]:
        return row(title, lambda loss: figure(risks[loss]) if loss in risks else "")

    def certified(title: str, cell: Callable[[Certificate], str]) -> tuple[str, ...]:
        return row(title, lambda loss: cell(result.certificate[loss]) if loss in result.certificate else "")

    rows = []
    if result.certificate:
        rows += [
            certified("Risk certificate", lambda entry: rounded_up(entry.value)),
            certified("Empirical risk", lambda entry: figure(entry.main_term.empirical)),
            certified("  with Monte Carlo slack", lambda entry: rounded_up(entry.main_term.empirical_upper)),
            certified("KL/n", lambda entry: figure(entry.main_term.kl / entry.main_term.n, 6)),
        ]
    if own := result.unverified:
        rows.append(row("Your bound, unverified", lambda loss: rounded_up(own[loss]) if loss in own else ""))
    if result.holdout:
        rows.append(("Hold-out bound, prior mean", rounded_up(result.holdout.value), ""))
    for key, risks in (result.test or {}).items():
        rows.append(
            measured(f"Test, {_PREDICTOR_TITLES.get(key, key)}" if result.has_bound else "Test", risks)
        )
    if validation := result.validation:
        was_chosen = result.config["prior"].get("sigma") == "auto" and validation.sigma
        scale = f", σ = {validation.sigma:.3g}" if was_chosen else ""
        rows.append(measured("Validation, prior mean", validation.mean))
        rows.append(measured(f"Validation, stochastic prior{scale}", validation.stochastic))
    return rows


def _remarks(result: Result) -> list[str]:
    if not result.certificate:
        if result.validation:
            return [f"The validation slice is {result.validation.n:,} examples of the prior set. {TUNING}"]
        return []
    certificate = result.main_certificate
    term = certificate.main_term
    facts = f"n = {term.n:,}, KL = {figure(term.kl, 1)}"
    if certificate.bound == "recursive":
        facts = f"in the last stage {facts}"
    elif term.log_union:
        what = (
            "grids" if result.config["prior"].get("choices", 1) == 1 else "the choice of prior and any grids"
        )
        facts += f" plus {figure(term.log_union, 1)} for {what}"
    parameters = "".join(f", {name} = {value:.3g}" for name, value in certificate.parameters.items())
    facts = f"The {certificate.bound} bound{parameters}: {facts}"
    if term.monte_carlo:
        facts += f", {term.monte_carlo.draws:,} Monte Carlo draws ({term.monte_carlo.method})"
    if certificate.predictor == MODEL:
        facts = (
            f"The hold-out bound, on {result.data.n_bound:,} {result.data.noun} that the model has not seen"
        )
    remarks = [f"{facts}. The run took {figure(result.seconds['total'], 0)} s."]
    if result.scoring.subgroups:
        remarks.append("The subgroups' limits hold together with those of the whole, at that confidence.")
    if result.holdout:
        both = confidence_after(certificate.delta, certificate.delta_mc, result.holdout.delta)
        remarks.append(
            "The hold-out bound is about another predictor, the prior's mean. Choose which of the two limits to quote "
            f"before you look at them. If you quote the lower, the confidence is {confidence_percent(max(0.0, both))}."
        )
    if result.config["certify"].get("per_class"):
        confidence = confidence_percent(result.scoring.confidence)
        by_class = (
            f"The classes' certificates hold together, with {confidence} confidence. "
            "One minus a class's certificate is a lower limit on its recall: of two classes, the sensitivity and "
            "the specificity."
        )
        if result.data.rows is not None:
            by_class += " Each is a mean over the groups that hold the class, and not over rows."
        remarks.append(by_class)
    return remarks


def summarise_export(statement: Statement) -> str:
    parts = [paragraph(claim_of_predictor(statement)), *conditions(statement.assumptions, statement.warnings)]
    parts.append(_fitted(limits_table(statement, {})))
    if statement.by_class:
        confidence = confidence_percent(statement.scoring.confidence)
        together = f"The classes' certificates hold together, with {confidence} confidence."
        parts += [_fitted(_class_table(statement)), together]
    return "\n\n".join(parts) + "\n"


def _class_table(statement: Statement) -> Grid:
    rows = []
    for label in statement.population.classes:
        cells = ("too few", "", "")
        if entry := statement.by_class.get(label):
            cells = (f"{entry.n:,}", figure(entry.main_term.empirical), rounded_up(entry.value))
        rows.append((statement.population.title(label), *cells))
    return Grid(_CLASS_COLUMNS, tuple(rows), text_columns=1)
