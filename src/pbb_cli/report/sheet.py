"""The certificate of one run or one export on one page, for a reader who is no specialist."""

import shlex
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import PurePath

from pbb_cli.data.schema import DataSchema, Kind
from pbb_cli.errors import InputError, hydra_quoted
from pbb_cli.losses.guarantees import Guarantee
from pbb_cli.losses.scoring import Scoring
from pbb_cli.report.claims import (
    defined,
    dropped_columns,
    errors_and_n,
    has_source_tasks,
    in_period,
    left_out,
    named,
    new_data,
)
from pbb_cli.report.classes import ClassNames, class_names_of, class_title, class_titles
from pbb_cli.report.grid import Grid, as_html
from pbb_cli.report.metrics import joined, metrics_table, phrases, test_column
from pbb_cli.report.numbers import confidence_percent, figure, percent, percent_up
from pbb_cli.store.collection import Run
from pbb_cli.store.export_folder import DEFAULT_NAME, Export, ExportFolder, Limit
from pbb_cli.store.result import MODEL, Result, class_key
from pbb_cli.user_code import named_code

_QUOTES = ("'", '"')
_MOST_CLASSES = 12
_HASHES = (
    "A hash changes if what it stands for does. A file's is what sha256sum prints. The data's is taken of the "
    "examples as pbb reads them, and not of the file's bytes, so only the command above can check it. The split's "
    "adds which examples the bound was computed on."
)


def bullets(title: str, items: Sequence[str]) -> str:
    return (
        f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""
    )


def is_for_a_model(result: Result) -> bool:
    return bool(result.certificate) and result.main_certificate.predictor in ("stochastic", MODEL)


def certificate_sheet(run: Run) -> str:
    result, entry = run.result, run.result.main_certificate
    data, scoring = result.data, result.stated_scoring
    measured = "them" if entry.main_term.n == data.n_bound else f"the last {entry.main_term.n:,} of them"
    evidence = (
        f"The bound was computed on {data.n_bound:,} {result.data.noun}. On {measured} the model is wrong "
        f"{percent(entry.main_term.empirical)} of the time."
    )
    if (error := result.test_error()) is not None:
        evidence += (
            f" On {data.n_test:,} separate test {result.data.noun} it was wrong {percent(error)} of the time."
        )
    by_class = {name: limit for name in data.classes if (limit := result.certificate.get(class_key(name)))}
    table, model = "", {"Model: weights.safetensors": result.weights_sha256}
    if result.scoring:
        evidence = f"The bound was computed on {data.n_bound:,} {result.data.noun}."
        table = _metrics(result.guarantees, scoring, test_column(result))
    which = "The model draws fresh random weights for each prediction, as pbb predict does by default."
    if result.is_assessment:
        which = f"The model was made elsewhere. It is the one whose predictions are in {_source(result)}."
        model = {}
    elif entry.predictor == MODEL:
        which = " ".join(["The model is the one fixed predictor in weights.safetensors.", *result.remarks])
    return "\n".join(
        [
            _headline(result.guarantees, scoring, data.form, is_grouped=data.rows is not None),
            _paragraphs(
                " ".join(defined(result.guarantees, scoring, result)),
                f"{_task(data.form, class_names_of(result))} {_meaning(scoring, result)}",
                f"{which} {_scope(result.guarantees)}",
                _mention_of_export(run),
                _made(result.created, result.environment),
            ),
            bullets("Warnings", result.warnings),
            bullets("What it assumes", result.assumptions),
            _evidence(evidence, table, by_class, scoring, result),
            _how_to_check("run's", run.folder.path.absolute().name, result),
            _hashes(model | _data_hashes(result)),
        ]
    )


def export_sheet(record: Export, result: Result | None) -> str:
    """`result` is its run's, which an export of format 1 may have been parted from."""
    scoring, (errors, n), table = record.stated_scoring, errors_and_n(record.certificate), ""
    is_grouped = result.data.rows is not None if result else "groups" in record.claim
    evidence = (
        f"The bound was computed on {n:,} {'groups' if is_grouped else 'examples'}. On them the model is wrong "
        f"{percent(errors / n)} of the time."
    )
    if record.scoring:
        evidence = "The bound was computed on the examples that the table counts."
        table = _metrics(record.guarantees, scoring, {})
    sources = {name.capitalize(): digest for name, digest in record.source.items()}
    return "\n".join(
        [
            _headline(record.guarantees, scoring, record.form, is_grouped=is_grouped),
            _paragraphs(
                " ".join(defined(record.guarantees, scoring, result)) if result else "",
                f"{_task(record.form, class_names_of(result))} {_meaning(scoring, result) if result else record.claim}",
                f"The model is the one fixed network in {' and '.join(record.files)}, and no other. "
                f"{named(record.deployed, record.files[record.deployed])} {_scope(record.guarantees)}",
                _made(record.created, record.environment),
            ),
            bullets("Warnings", record.warnings),
            bullets("What it assumes", record.assumptions),
            _evidence(evidence, table, record.classes, scoring, result),
            _how_to_check("export's", record.folder, result),
            _hashes(
                {f"Model: {name}": digest for name, digest in record.files.items()}
                | (_data_hashes(result) if result else sources)
            ),
        ]
    )


def _paragraphs(*texts: str) -> str:
    return "\n".join(f"<p>{escape(text)}</p>" for text in texts if text)


def _source(result: Result) -> str:
    path = result.config["dataset"].get("path")
    return PurePath(str(path)).name if path else result.data.name


def _column(schema: DataSchema | None, kind: Kind) -> str | None:
    columns = schema.table.columns if schema and schema.table else ()
    return next((column.name for column in columns if column.kind == kind), None)


def _scope(guarantees: Sequence[Guarantee]) -> str:
    subgroup = "a subgroup that is not listed" if guarantees[-1].subgroup is not None else "a subgroup"
    return (
        f"The claim is about averages over many cases. It promises nothing for one prediction, for {subgroup}, or for "
        "changed data."
    )


def _metrics(
    guarantees: Sequence[Guarantee], scoring: Scoring, others: Mapping[str, Mapping[str, float]]
) -> str:
    together = f"All the limits in this table hold together, with {confidence_percent(scoring.confidence)} confidence."
    return as_html(metrics_table(guarantees, scoring, others)) + _paragraphs(
        together if len(guarantees) > 1 else ""
    )


def _headline(
    guarantees: Sequence[Guarantee], scoring: Scoring, schema: DataSchema | None, *, is_grouped: bool
) -> str:
    if not (proved := phrases(guarantees, scoring, emphasis="<b>{}</b>")):
        return '<p class="claim">Nothing could be proved of this model.</p>'
    claim = f"This model {joined(proved)}"
    if not is_grouped:
        return f'<p class="claim">{claim}.</p>'
    group = (
        f"A group is the rows with one value in the column {name}. "
        if (name := _column(schema, "group"))
        else ""
    )
    weights = (
        "Each group counts equally, whatever its size, so the share of all rows that are wrong may be higher."
    )
    return f'<p class="claim">{claim}, as a mean over groups.</p>{_paragraphs(group + weights)}'


def _task(schema: DataSchema | None, names: ClassNames) -> str:
    if schema is None:
        return ""
    if schema.target:
        target = _column(schema, "target")
        return f"It predicts {f'the number in the column {target}' if target else 'a number'}."
    classes = f"one of {len(schema.classes):,} classes"
    if 1 < len(schema.classes) <= _MOST_CLASSES:
        *others, last = class_titles(schema.classes, names)
        classes = f"{', '.join(others)} or {last}"
    target = _column(schema, "target")
    return f"It predicts {f'the column {target}' if target else 'the class of an example'}, as {classes}."


def _meaning(scoring: Scoring, result: Result) -> str:
    confidence = confidence_percent(scoring.confidence)
    start = (
        "The figure limits its error rate"
        if scoring.metrics == ("error",)
        else "The claim is about how it does"
    )
    source = "the target environment of" if has_source_tasks(result) else "the same source as"
    return (
        f"{start} on {new_data(result)} from {source} {_source(result)}{in_period(result)}, with "
        f"{confidence} confidence: a method like this makes a true claim for at least {confidence} of the data sets "
        "that could have been collected. It is a mathematical bound, and it holds if the assumptions below do."
    )


def _made(created: str | None, environment: Mapping[str, str | int]) -> str:
    version = environment.get("pbb", "0.1.0")
    if created is None:
        return f"Certified by pbb {version}, which did not record the date."
    return f"Certified on {created}, by pbb {version}."


def _mention_of_export(run: Run) -> str:
    folder = ExportFolder(run.folder.path / DEFAULT_NAME)
    try:
        record = folder.read()
    except InputError:
        return ""
    if record.predictor == MODEL:
        return ""
    limit = "" if record.scoring else f", of {percent_up(record.certificate.value)}"
    return (
        f"This page is not about the network in the folder {DEFAULT_NAME}. That is another model, with a certificate "
        f"of its own{limit}. If it is the one in use, hand over its page: "
        f"pbb report {shlex.quote(f'{run.folder.path.absolute().name}/{DEFAULT_NAME}')}"
    )


def _evidence(
    text: str, table: str, by_class: Mapping[str, Limit], whole: Scoring, result: Result | None
) -> str:
    if by_class:
        text += f" The limits for the classes hold together, with {confidence_percent(whole.confidence)} confidence."
    if result is None:
        return f"<h2>The evidence</h2>{_paragraphs(text)}{table}"
    classes = as_html(_classes(result, by_class)) if result.data.classes else ""
    return (
        f"<h2>The evidence</h2>{_paragraphs(text, left_out(result), dropped_columns(result))}{table}{classes}"
    )


def _classes(result: Result, by_class: Mapping[str, Limit]) -> Grid:
    data, names = result.data, class_names_of(result)
    counts = dict(zip(data.classes, data.class_counts, strict=False))
    shown = sorted(counts, key=lambda name: -counts[name])[:_MOST_CLASSES]
    rows = [
        (class_title(name, names), counts[name], percent_up(by_class[name].value) if name in by_class else "")
        for name in counts
        if name in shown
    ]
    if counts and (rest := data.n_bound - sum(counts[name] for name in shown)) > 0.5:
        rows.append(("all other labels", rest, ""))
    width = 4 if by_class else 3
    header = ("Class", result.data.noun.capitalize(), "Share", "Wrong at most")
    return Grid(
        header[:width],
        tuple((name, _count(n), percent(n / data.n_bound, 1), limit)[:width] for name, n, limit in rows),
        1,
    )


def _count(units: float) -> str:
    """A group counts once, shared among its rows, so a rare class may have less than one."""
    return figure(units, 0) if units < 1 else f"{units:,.0f}"


def _how_to_check(whose: str, folder: str, result: Result | None) -> str:
    command = ["pbb", "verify", folder]
    if result and result.config["dataset"].get("path"):
        name = _source(result)  # a path needs no quotes for Hydra, unless it seems to have some
        command.append(f"dataset.path={hydra_quoted(name) if name.startswith(_QUOTES) else name}")
    if result and named_code(result.config):
        command.append("--allow-code")
    needs = f"the {whose} folder" if result else f"the {whose} folder, its run's folder"
    data = "the table" if result and result.is_assessment else "the training data"
    return (
        f"<h2>How to check it</h2><p>Put {needs} and {data} side by side, and there run "
        f"<code>{escape(shlex.join(command))}</code></p>"
    )


def _data_hashes(result: Result) -> dict[str, str]:
    data = result.data
    if result.is_assessment:
        return {"Labels and predictions": data.sha256}
    hashes = {"Training data": data.train_sha256} if data.train_sha256 else {}
    if data.sha256 != data.train_sha256:
        hashes["Data as it is spelt, with any test set"] = data.sha256
    return hashes | {"Split": data.split_sha256}


def _hashes(hashes: Mapping[str, str]) -> str:
    return f'{as_html(Grid(("", "SHA-256"), tuple(hashes.items()), 2))}<p class="note">{escape(_HASHES)}</p>'
