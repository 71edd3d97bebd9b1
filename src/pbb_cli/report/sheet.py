"""One run's certificate on one page, for a reader who is no specialist."""

import shlex
from collections.abc import Sequence
from html import escape
from pathlib import PurePath

from pbb_cli.bounds.certificate import class_key
from pbb_cli.report.claims import new_data, units
from pbb_cli.report.grid import Grid, as_html
from pbb_cli.report.numbers import confidence_percent, percent_up
from pbb_cli.store.collection import Run
from pbb_cli.store.result import Result
from pbb_cli.user_code import named_code

_MOST_CLASSES = 12


def bullets(title: str, items: Sequence[str]) -> str:
    return (
        f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""
    )


def is_for_a_model(result: Result) -> bool:
    return "zero_one" in result.certificate and result.certificate["zero_one"].predictor == "stochastic"


def _classes(result: Result) -> Grid:
    data, by_class = (
        result.data,
        {name: result.certificate.get(class_key(name)) for name in result.data.classes},
    )
    counts = dict(zip(data.classes, data.class_counts, strict=False))
    shown = sorted(counts, key=lambda name: -counts[name])[:_MOST_CLASSES]
    rest = data.n_bound - sum(counts[name] for name in shown)
    rows = [
        (name, counts[name], percent_up(entry.value) if (entry := by_class[name]) else "")
        for name in counts
        if name in shown
    ]
    rows += [("all other labels", rest, "")] * (rest > 0.5)
    width = 3 + any(by_class.values())
    header = ("Class", "Examples" if data.rows is None else "Groups", "Share", "Wrong at most")
    return Grid(
        header[:width],
        tuple((name, f"{n:,.0f}", f"{n / data.n_bound:.1%}", limit)[:width] for name, n, limit in rows),
        1,
    )


def certificate_sheet(run: Run) -> str:
    result, entry = run.result, run.result.certificate["zero_one"]
    data, path = result.data, result.config["dataset"].get("path")
    source = PurePath(str(path)).name if path else data.name
    command = f"pbb verify {shlex.quote(run.folder.path.absolute().name)}"
    command += f" {shlex.quote(f'dataset.path={source}')}" * bool(path) + " --allow-code" * bool(
        named_code(result.config)
    )
    noun, confidence = "examples" if data.rows is None else "groups", confidence_percent(entry.confidence)
    facts = {"Data": data.sha256, "Split": data.split_sha256, "Model": result.weights_sha256}
    paragraphs = [
        f"That is its error rate on {new_data(result)} from the same source as {source}, with {confidence} confidence: "
        f"a method like this makes a true claim for at least {confidence} of the data sets that could have been "
        f"collected. It is a mathematical bound, and it holds if the {units(result)} were drawn independently.",
        "The model draws fresh random weights for each prediction, as pbb predict does by default. The claim is "
        "about its average error. It promises nothing for one prediction, for a subgroup, or for changed data.",
    ]
    measured = "them" if entry.main_term.n == data.n_bound else f"the last {entry.main_term.n:,} of them"
    evidence = (
        f"The bound was computed on {data.n_bound:,} {noun}. On {measured} the model is wrong "
        f"{entry.main_term.empirical:.2%} of the time."
    )
    if result.test:
        error = result.test["stochastic"]["zero_one"]
        evidence += f" On {data.n_test:,} separate test {noun} it was wrong {error:.2%} of the time."
    if any(key.startswith(class_key("")) for key in result.certificate):
        evidence += f" The limits for the classes hold together, with {confidence} confidence."
    return "\n".join(
        [
            f'<p class="claim">This model is wrong at most <b>{percent_up(entry.value)}</b> of the time.</p>',
            *(f"<p>{escape(text)}</p>" for text in paragraphs),
            bullets("Warnings", result.warnings),
            bullets("What it assumes", result.assumptions),
            f"<h2>The evidence</h2><p>{escape(evidence)}</p>{as_html(_classes(result))}",
            f"<h2>How to check it</h2><p>With the run folder and the data, run <code>{escape(command)}</code></p>",
            as_html(Grid(("", "SHA-256"), tuple(facts.items()), 2)),
        ]
    )
