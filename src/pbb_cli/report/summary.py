"""The text that ends a run or an export: its one claim with the conditions, and then the figures behind it."""

from collections.abc import Callable
from pathlib import PurePath

from pbb_cli.bounds.certificate import Certificate, Term, confidence_after
from pbb_cli.losses import LOSSES, ZERO_ONE, Risks
from pbb_cli.report import claims
from pbb_cli.report.claims import WIDTH, paragraph
from pbb_cli.report.grid import Grid, as_text
from pbb_cli.report.numbers import confidence_percent, figure, rounded_up
from pbb_cli.statement import MODEL, Statement
from pbb_cli.store.result import Result

TUNING = (
    "Validation errors may guide the prior of a run with the same data, dataset.split_seed and dataset.binary, "
    "and a prior.fraction at least as large."
)
_MOST_CLASSES = 20
_PREDICTOR_TITLES = {
    "mean": "posterior mean",
    "prior": "prior mean",
    "vote": "stored vote",
    "exact_vote": "exact vote",
    "cross_validated": "by cross-validation",
}


def summarise(result: Result) -> str:
    statement = result.statement()
    if result.certificate and result.lists_metrics:
        others = claims.test_column(result)
        if result.validation and not result.data.classes:
            others["Validation"] = result.validation.mean
        table = claims.limits_table(statement, others)
    else:
        table = _risks_table(result)
    parts = [
        paragraph(headline(result)),
        *claims.conditions(statement.assumptions, statement.warnings),
        paragraph(_title(result)),
        as_text(table, WIDTH) if table.rows else "",
        *(
            _by_class(statement)
            if statement.by_class or (result.certificate and result.config["certify"].get("per_class"))
            else ()
        ),
        *map(paragraph, (*_remarks(result), *result.remarks, *claims.not_used(result))),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def summarise_export(statement: Statement) -> str:
    parts = [
        paragraph(claims.claim_of_predictor(statement)),
        *claims.conditions(statement.assumptions, statement.warnings),
        as_text(claims.limits_table(statement, {}), WIDTH),
        *(_by_class(statement) if statement.by_class else ()),
        *([paragraph(claims.derivation(statement.certificate))] if statement.certificate.step else []),
    ]
    return "\n\n".join(parts) + "\n"


def headline(result: Result) -> str:
    """Return the run's one claim, or why it makes none."""
    if not result.has_bound:
        return f"method={result.method} has no bound, so nothing is guaranteed."
    if result.unverified_term:
        return "This method gives its own KL, which pbb cannot check. Its limit is unverified, and is no certificate."
    if not result.certificate:
        return "Certification was off, so nothing is guaranteed. `pbb certify` can do it later."
    return claims.claim_of_predictor(result.statement())


def _title(result: Result) -> str:
    if result.is_assessment:
        return f"Predictions in {data_title(result)}"
    if result.is_fixed_model:
        return f"{result.name_of('dataset')}, method {result.method}, seed {result.config['seed']}"
    name = result.name_of
    prior = name("prior")
    if "prior" not in result.names:  # a method that names its own prior has no use for the distribution group
        prior += f" {name('distribution')}"
    parts = [name("dataset"), name("architecture"), prior_title(prior), f"objective {name('objective')}"]
    if result.method != "backprop":
        parts.append(f"method {name('method')}")
    return ", ".join([*parts, f"seed {result.config['seed']}"])


def prior_title(name: str) -> str:
    return "no prior" if name == "none" else f"{name} prior"


def data_title(result: Result) -> str:
    """Return the name of the run's data file, or else of its data set."""
    path = result.config["dataset"].get("path")
    return PurePath(str(path)).name if path else result.name_of("dataset")


def _risks_table(result: Result) -> Grid:
    """Return a column for each loss or metric, with the certificate's parts and then the measured risks."""

    def certified(cell: Callable[[Certificate], str]) -> dict[str, str]:
        return {loss.name: cell(entry) for loss in LOSSES if (entry := result.certificate.get(loss.name))}

    def measured(risks: Risks) -> dict[str, str]:
        cells = {
            each.loss_name: claims.risk_text(each, result.scoring, risks) for each in result.scoring.stated
        }
        return cells | {loss.name: figure(risks[loss.name]) for loss in LOSSES if loss.name in risks}

    rows = {
        "Risk certificate": certified(lambda entry: rounded_up(entry.value)),
        "Empirical risk": certified(lambda entry: figure(entry.main_term.empirical)),
        "  with Monte Carlo slack": certified(lambda entry: rounded_up(entry.main_term.empirical_upper)),
        "KL/n": certified(lambda entry: figure(entry.main_term.kl / entry.main_term.n, 6)),
        "  with the union bound": certified(lambda entry: _with_union_bound(entry.main_term)),
        f"Your {'KL' if result.unverified_term else 'bound'}, unverified": {
            loss: rounded_up(value) for loss, value in result.unverified.items()
        },
        "Hold-out bound, prior mean": {ZERO_ONE.name: rounded_up(result.holdout.value)}
        if result.holdout
        else {},
    }
    if result.is_indirect:
        last = {"disagreement": "Disagreement", "tandem": "Two draws both wrong"}.get(
            result.main_certificate.step
        )
        rows = {
            "Risk certificate": rows["Risk certificate"],
            "Empirical risk, certified predictor": rows["Empirical risk"],
        }
        rows |= {last: certified(lambda entry: figure(entry.terms[-1].empirical))} if last else {}
    for key, risks in (result.test or {}).items():
        rows[f"Test, {_PREDICTOR_TITLES.get(key, key)}" if result.has_bound else "Test"] = measured(risks)
    if (validation := result.validation) and not result.is_indirect:
        was_chosen = result.config["prior"].get("sigma") == "auto" and validation.sigma
        scale = f", σ = {validation.sigma:.3g}" if was_chosen else ""
        rows["Validation, prior mean"] = measured(validation.mean)
        rows[f"Validation, stochastic prior{scale}"] = measured(validation.stochastic)
    titles = {each.loss_name: each.name for each in result.scoring.stated} | {
        each.name: each.title for each in LOSSES
    }
    keys = [key for key in titles if any(cells.get(key) for cells in rows.values())]
    body = [
        [title, *(cells.get(key, "") for key in keys)] for title, cells in rows.items() if any(cells.values())
    ]
    return Grid(["", *(titles[key] for key in keys)], body, text_columns=1)


def _with_union_bound(term: Term) -> str:
    return figure((term.kl + term.log_union) / term.n, 6) if term.log_union else ""


def _by_class(statement: Statement) -> tuple[str, str]:
    """Return the table of the classes' certificates, and the paragraph that explains it."""
    rows, classes = [], statement.population.classes
    for label in statement.weakest_classes(_MOST_CLASSES):
        cells = ("too few", "", "")
        if entry := statement.by_class.get(label):
            cells = (f"{entry.n:,}", figure(entry.main_term.empirical), rounded_up(entry.value))
        rows.append((statement.population.title(label), *cells))
    note = (
        f"The classes' certificates hold together, with {confidence_percent(statement.scoring.confidence)} "
        "confidence. One minus a class's certificate is a lower limit on its recall. With two classes, the recalls "
        "are the sensitivity and the specificity."
    )
    if len(rows) < len(classes):
        note += f" These are the {len(rows)} weakest of {len(classes):,}, and --json lists all that have one."
    if statement.population.is_grouped:
        note += " Each is a mean over the groups that hold the class, and not over rows."
    return as_text(Grid(("Class", "n", "Empirical error", "Certificate"), rows, 1), WIDTH), paragraph(note)


def _remarks(result: Result) -> list[str]:
    if own := result.unverified_term:
        return [
            f"n = {own.n:,}, empirical risk = {figure(own.empirical)}, and your KL = {figure(own.kl, 1)}."
        ]
    if not result.certificate:
        if result.validation:
            return [f"The validation slice is {result.validation.n:,} examples of the prior set. {TUNING}"]
        return []
    certificate = result.main_certificate
    term, took = certificate.main_term, f"The run took {figure(result.seconds['total'], 0)} s."
    if certificate.step:
        return [f"{claims.derivation(certificate)} {took}"]
    facts = f"n = {term.n:,}, KL = {figure(term.kl, 1)}"
    if certificate.bound == "recursive":
        facts = f"in the last stage {facts}"
    elif term.log_union:
        has_choice = result.config["prior"].get("choices", 1) != 1
        what = "the choice of prior and any grids" if has_choice else "grids"
        facts += f" plus {figure(term.log_union, 1)} for {what}"
    parameters = "".join(f", {name} = {value:.3g}" for name, value in certificate.parameters.items())
    facts = f"The {certificate.bound} bound{parameters}: {facts}"
    if term.monte_carlo:
        facts += f", {term.monte_carlo.draws:,} Monte Carlo draws ({term.monte_carlo.method})"
    if certificate.predictor == MODEL:
        data = result.data
        facts = f"The hold-out bound, on {data.n_bound:,} {data.noun} that the model has not seen"
    remarks = [f"{facts}. {took}"]
    if result.scoring.subgroups:
        remarks.append("The subgroups' limits hold together with those of the whole, at that confidence.")
    if result.holdout:
        both = confidence_after(certificate.delta, certificate.delta_mc, result.holdout.delta)
        remarks.append(
            "The hold-out bound is about another predictor, the prior's mean. Choose which of the two limits to quote "
            f"before you look at them. If you quote the lower, the confidence is {confidence_percent(max(0.0, both))}."
        )
    return remarks
