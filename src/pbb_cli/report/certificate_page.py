"""What the one-sheet certificate says, for an auditor who knows neither the field nor the command line."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from pbb_cli.data.schema import TableSchema
from pbb_cli.errors import Notice
from pbb_cli.metrics import Requirement
from pbb_cli.report import claims
from pbb_cli.report.grid import Grid
from pbb_cli.report.notices import NOT_PICKED
from pbb_cli.report.numbers import figure, percent, percent_up
from pbb_cli.report.summary import data_title
from pbb_cli.statement import MODEL, Statement, limits_for
from pbb_cli.store.export_folder import Export
from pbb_cli.store.result import WEIGHTS, Result

_MOST_CLASSES, _MOST_SUBGROUPS, _MOST_NAMES = 12, 8, 20  # so that the page fits on one sheet
_ROLES = {
    "correct": "whether each answer was right",
    "prediction": "the model's predictions",
    "score": "the model's scores",
    "probability": "the model's probabilities",
    "baseline": "the baseline",
    "group": "the groups",
    "by": "the subgroups",
}
# The stored assumptions use the field's words. The page explains those that it has.
_TERMS = {
    "independent draws": "cases that are picked at random, each without regard to the others",
    "bound set": "the cases on which the limits were computed",
    "prior": "the starting point of the model's training, which must be fixed without the cases behind the limits",
    "posterior": "the range of weights that training found, from which the model's own are picked at random",
    "preprocessing": "any cleaning or scaling of the data",
    "union bound": "an allowance that keeps a limit true whichever of several candidates was picked",
    "SMOTE": "like augmentation, a way to make extra examples by altering or blending real ones",
    "encoder": "a ready-made model that turns a text into numbers",
    "perturb": "to change an input on purpose",
}


def variables(statement: Statement, result: Result | None, export: Export | None) -> dict[str, Any]:
    """Return the variables of the template certificate.html. `result` is None for an export without its run."""
    # An earlier release worded that assumption with a command.
    assumptions = [(NOT_PICKED if each.id == NOT_PICKED.id else each).text for each in statement.assumptions]
    warnings = [each.text for each in warnings_of(statement)]
    words = " ".join([*assumptions, *warnings, *claims.definitions(statement)])
    return {
        "statement": statement,
        "result": result,
        "export": export,
        "source": _source(result),
        "verdicts": [_verdict(statement, each) for each in statement.requirements],
        "facts": dict(_facts(statement, result, export)),
        "limits": _limits(statement, result if not export else None),
        "subgroups": _subgroups(statement),
        "classes": _classes(statement, result),
        "assumptions": assumptions,
        "warnings": warnings,
        "terms": {term: meaning for term, meaning in _TERMS.items() if term in words},
        "hashes": _hashes(result, export),
    }


def warnings_of(statement: Statement) -> list[Notice]:
    """Return the warnings that the page shows. A stall is only advice on training, since the claim stays true."""
    return [each for each in statement.warnings if each.id != "stalled"]


def _source(result: Result | None) -> str:
    if result is None:
        return "its training data"
    return (result.comparison and result.comparison.source) or data_title(result)


def _verdict(statement: Statement, requirement: Requirement) -> tuple[bool, str, str]:
    """Return whether a requirement is met, what it asks, and the grounds."""
    metric = next((each for each in statement.scoring.stated if each.name == requirement.metric.name), None)
    value = (
        f"{100 * requirement.value:.13g}%" if requirement.metric.is_share else f"{requirement.value:,.15g}"
    )
    asked = claims.promise(metric or requirement.metric, value, statement.scoring)
    subject = "In every subgroup, the model" if requirement.is_for_each else "The model"
    grounds = claims.grounds(statement, requirement)
    return statement.meets(requirement), f"{subject} {asked}.", f"{grounds[0].upper()}{grounds[1:]}."


def _facts(statement: Statement, result: Result | None, export: Export | None) -> Iterator[tuple[str, str]]:
    form = export.form if export else result.data.form if result else None
    table, predictor, period = form.table if form else None, statement.predictor, statement.population.period
    if result and result.is_assessment:
        model, dataset = predictor.model, result.config["dataset"]
        yield (
            "Model",
            f"{model.name or 'Not named'}. It was made elsewhere, and its answers are in {_source(result)}.",
        )
        unseen = "The user says that this file gave those answers."
        yield (
            "File",
            f"{model.file}, with the hash {model.sha256}. {unseen}" if model.sha256 else "Not named.",
        )
        yield "Label", _label(statement, dataset.get("target"))
        used = [f"{dataset[key]} ({role})" for key, role in _ROLES.items() if dataset.get(key) is not None]
        yield "Columns used", f"{', '.join(used)}. The table does not show which inputs the model reads."
    else:
        folder = PurePosixPath(statement.folder.name)
        yield "Model", _own_model(statement, data_title(result) if result else None, is_exported=bool(export))
        yield "File", f"{folder / (predictor.file or WEIGHTS)}, with the hash {predictor.sha256}."
        yield "Label", _label(statement, next(iter(table.named("target")), None) if table else None)
        if table:
            yield "Columns used", _inputs(table)
    if period:
        yield "Period", f"{period.first} to {period.last}, by the column {period.column}."
    else:
        yield "Period", "Not known. No column was found that says when the cases arose."


def _own_model(statement: Statement, data: str | None, *, is_exported: bool) -> str:
    certificate = statement.certificate
    kind = "It picks its weights at random for each prediction, so one input may get different answers."
    if is_exported or certificate.predictor == MODEL:
        kind = "It is one fixed model, which always gives the same answer to the same input."
    elif certificate.step:
        name = certificate.predictor.replace("_", " ")
        kind = f"It has no randomness: it is the {name} of the random models that its file describes."
    return f"Trained by pbb{f' on {data}' if data else ''}. {kind}"


def _label(statement: Statement, column: object) -> str:
    titles, grading = statement.population.titles, statement.scoring.grading
    if grading == "column":
        return "None. Each answer was graded elsewhere, as right or wrong."
    if grading or not titles:
        values = "a free answer" if grading else "a number"
    elif 1 < len(titles) <= _MOST_CLASSES:
        values = f"{', '.join(titles[:-1])} or {titles[-1]}"
    else:
        values = f"one of {len(titles):,} classes"
    return f"The model predicts {'each case' if column is None else f'the column {column},'} as {values}."


def _inputs(table: TableSchema) -> str:
    names = [column.name for column in table.features]
    more = f" and {len(names) - _MOST_NAMES:,} more" if names[_MOST_NAMES:] else ""
    groups = "".join(
        f" A group is the rows with one value in the column {name}." for name in table.named("group")
    )
    return f"{', '.join(names[:_MOST_NAMES])}{more}.{groups}"


def _limits(statement: Statement, result: Result | None) -> Grid:
    """Return the limits on the whole, with the figures on any test data."""
    tested = result.test_risks() if result else {}
    rows = [
        [
            each.metric.title,
            claims.limit_in_words(each),
            claims.measured_text(each.metric, each.measured),
            f"{each.n:,}",
            *([claims.risk_text(each.metric, each.scoring, tested)] if tested else []),
        ]
        for each in statement.overall.values()
    ]
    test = [f"On {result.data.n_test:,} separate test {result.data.noun}"] if result and tested else []
    return Grid(["", "Limit", "Measured", _units(statement), *test], rows, text_columns=1, title="Overall")


def _units(statement: Statement) -> str:
    return "Groups" if statement.population.is_grouped else "Cases"


def _subgroups(statement: Statement) -> Grid | None:
    """Return a row for each subgroup. Of too many, those that fail a requirement come first, and then the weakest."""
    names, metrics = list(statement.scoring.subgroups), statement.scoring.stated
    limits = {(each.subgroup, each.metric): each for each in statement.limits}
    title = "Limits by subgroup"
    if names[_MOST_SUBGROUPS:]:
        failing = {
            limit.subgroup
            for requirement in statement.requirements
            for limit in limits_for(requirement, statement.limits)
            if not limit.meets(requirement)
        }
        orders = [
            sorted(names, key=lambda name: -limits[name, metric].certificate.value) for metric in metrics
        ]
        names.sort(key=lambda name: (name not in failing, min(order.index(name) for order in orders)))
        title = f"The {_MOST_SUBGROUPS} weakest of {len(names):,} subgroups"
    rows = [
        [claims.subgroup_title(name), *(claims.limit_in_words(limits[name, metric]) for metric in metrics)]
        for name in names[:_MOST_SUBGROUPS]
    ]
    return (
        Grid(["Subgroup", *(each.title for each in metrics)], rows, text_columns=1, title=title)
        if rows
        else None
    )


def _classes(statement: Statement, result: Result | None) -> Grid | None:
    """Return the classes, each with its error if that was measured. Of too many, the weakest or else the commonest."""
    if not (result and result.data.class_counts) or result.comparison or statement.scoring.grading:
        return None
    data, by_class = result.data, statement.by_class
    counts = dict(zip(data.classes, data.class_counts, strict=True))
    commonest = sorted(counts, key=lambda label: -counts[label])[:_MOST_CLASSES]
    shown = (
        statement.weakest_classes(_MOST_CLASSES)
        if by_class
        else [each for each in counts if each in commonest]
    )

    def row(label: str, n: float) -> list[str]:
        # A group counts once, shared among its rows, so a rare class may have less than one.
        size = figure(n, 0) if n < 1 else f"{n:,.0f}"
        errors = ["", "too few cases"] if by_class else []
        if own := by_class.get(label):
            errors = [percent(own.main_term.empirical), f"at most {percent_up(own.value)}"]
        return [statement.population.title(label), size, percent(n / data.n_bound, 1), *errors]

    rows = [row(label, counts[label]) for label in shown]
    if not by_class and (rest := data.n_bound - sum(counts[label] for label in shown)) > 0.5:
        rows.append(row("all other labels", rest))
    title = "By true class"
    if by_class and len(shown) < len(counts):
        title = f"The {len(shown)} classes with the most errors, of {len(counts):,}"
    header = ["Class", _units(statement), "Share", "Measured error", "Limit on error"]
    return Grid(header[: len(rows[0])], rows, text_columns=1, title=title)


def _hashes(result: Result | None, export: Export | None) -> dict[str, str]:
    """Return the hashes besides that of the model's file."""
    if result and result.is_assessment:
        return {"Labels and predictions": result.data.sha256}
    hashes = (
        {name: digest for name, digest in export.files.items() if name != export.deployed} if export else {}
    )
    if result:
        if result.data.train_sha256:
            hashes["Training data"] = result.data.train_sha256
        if result.data.sha256 != result.data.train_sha256:
            hashes["Training and any test data"] = result.data.sha256
        hashes["Cases behind the limits"] = result.data.split_sha256
        if result.comparison:
            hashes["Unlabelled inputs"] = result.comparison.unlabelled_sha256
            if digest := result.comparison.data_sha256:
                hashes["The certified model's data"] = digest
    elif export:
        hashes |= {name.capitalize(): digest for name, digest in export.source.items()}
    return hashes
