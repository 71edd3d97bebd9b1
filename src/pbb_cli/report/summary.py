"""The text that ends a run or an export: its one claim with the conditions, and then the figures behind it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from pbb_cli.bounds.certificate import Certificate, confidence_after
from pbb_cli.losses import LOSSES
from pbb_cli.losses.scoring import Scoring
from pbb_cli.report.claims import (
    TUNING,
    WIDTH,
    conditions,
    dropped_columns,
    left_out,
    named,
    paragraph,
    prior_title,
    run_claim,
)
from pbb_cli.report.classes import class_names_of, class_title
from pbb_cli.report.grid import Grid
from pbb_cli.report.metrics import metrics_table, other_text, test_column
from pbb_cli.report.numbers import confidence_percent, figure, rounded_up
from pbb_cli.report.terminal import fitted_by_wrapping_names
from pbb_cli.settings.metrics import METRICS
from pbb_cli.store.export_folder import Export, as_certificate
from pbb_cli.store.result import MODEL, Result, Risks, class_key

_CLASS_COLUMNS = ("Class", "n", "Empirical error", "Certificate")
_PREDICTOR_TITLES = {
    "stochastic": "stochastic",
    "mean": "posterior mean",
    "ensemble": "ensemble",
    "prior": "prior mean",
    "cross_validated": "by cross-validation",
}


def summarise(result: Result) -> str:
    lead = [
        paragraph(headline(result)),
        *conditions(result.assumptions if result.certificate else (), result.warnings),
    ]
    tables = _metrics_tables(result, result.scoring) if result.scoring else _usual_tables(result)
    notes = (*_remarks(result), *result.remarks, left_out(result), dropped_columns(result))
    figures = [
        paragraph(_title(result)),
        *map(_fitted, (*tables, *_class_table(result))),
        *(paragraph(text) for text in notes if text),
    ]
    return "\n\n".join([*lead, *figures]) + "\n"


def headline(result: Result) -> str:
    """The run's one claim, or why it makes none."""
    if not result.has_bound:
        return f"method={result.method} has no bound, so nothing is guaranteed."
    if not result.certificate:
        return "Certification was off, so nothing is guaranteed. `pbb certify` can do it later."
    return run_claim(result)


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


def _fitted(grid: Grid) -> str:
    return fitted_by_wrapping_names(grid, WIDTH)


def _metrics_tables(result: Result, scoring: Scoring) -> list[Grid]:
    others = test_column(result)
    if result.validation and not result.data.classes:
        others |= {"Validation": result.validation.mean}
    if result.certificate:
        return [metrics_table(result.guarantees, scoring, others)]
    tables = []
    if others:
        rows = (
            (name, *(other_text(METRICS[name], scoring, risks) for risks in others.values()))
            for name in scoring.metrics
        )
        tables.append(Grid(("Metric", *others), tuple(rows), text_columns=1))
    if (
        result.validation and result.data.classes
    ):  # a prior is validated on its usual losses, with no threshold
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
    if any(each.subgroup is not None for each in result.guarantees):
        remarks.append("The subgroups' limits hold together with those of the whole, at that confidence.")
    if result.holdout:
        both = confidence_after(certificate.delta, certificate.delta_mc, result.holdout.delta)
        remarks.append(
            "The hold-out bound is about another predictor, the prior's mean. Choose which of the two limits to quote "
            f"before you look at them. If you quote the lower, the confidence is {confidence_percent(max(0.0, both))}."
        )
    if result.config["certify"].get("per_class"):
        confidence = confidence_percent(result.stated_scoring.confidence)
        by_class = (
            f"The classes' certificates hold together, with {confidence} confidence. "
            "One minus a class's certificate is a lower limit on its recall: of two classes, the sensitivity and "
            "the specificity."
        )
        if result.data.rows is not None:
            by_class += " Each is a mean over the groups that hold the class, and not over rows."
        remarks.append(by_class)
    return remarks


def summarise_export(record: Export, result: Result | None = None) -> str:
    """`result` is its run's, which knows the names of the classes."""
    claim = f"{record.claim} {named(record.deployed, record.files[record.deployed])}"
    parts = [paragraph(claim), *conditions(record.assumptions, record.warnings)]
    if record.scoring:
        parts.append(_fitted(metrics_table(record.guarantees, record.scoring, {})))
    if record.classes:
        names = class_names_of(result)
        rows = (
            _class_row(class_title(label, names), as_certificate(limit))
            for label, limit in record.classes.items()
        )
        confidence = confidence_percent(record.stated_scoring.confidence)
        together = f"The classes' certificates hold together, with {confidence} confidence."
        parts += [_fitted(Grid(_CLASS_COLUMNS, tuple(rows), text_columns=1)), together]
    return "\n\n".join(parts) + "\n"


def _class_table(result: Result) -> list[Grid]:
    """Empty unless the classes were certified."""
    if not (result.certificate and result.config.get("certify", {}).get("per_class")):
        return []
    names = class_names_of(result)
    rows = (
        _class_row(class_title(label, names), result.certificate.get(class_key(label)))
        for label in result.data.classes
    )
    return [Grid(_CLASS_COLUMNS, tuple(rows), text_columns=1)]


def _class_row(title: str, entry: Certificate | None) -> tuple[str, ...]:
    if entry is None:
        return (title, "too few", "", "")
    return (title, f"{entry.main_term.n:,}", figure(entry.main_term.empirical), rounded_up(entry.value))
