"""The lowest of several certificates, with the union bound that keeps it valid (V9)."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.certificate import Certificate, confidence_after, total_delta
from pbb_cli.errors import InputError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.report.claims import named, new_data, scoring_rule
from pbb_cli.report.grid import Grid, markdown_text, printable
from pbb_cli.report.notices import NOT_PICKED
from pbb_cli.report.numbers import confidence_percent, rounded_up
from pbb_cli.report.tables import with_notes
from pbb_cli.report.tables.notes import condition_cells
from pbb_cli.statement import HOLDOUT, MODEL, Statement
from pbb_cli.store.collection import Collection, Run, count_launched
from pbb_cli.store.result import Result

_SETTINGS = "The winner's settings:"
_PREDICTORS = {"stochastic": "stochastic predictor", "prior": "prior's mean", "exact_vote": "exact vote"}


@dataclass(frozen=True)
class Best:
    run: Run
    loss: str
    certificate: Certificate  # at the divided δs
    candidates: int
    confidence: float  # that all the candidates' certificates hold at once


def pick_best(collection: Collection, loss: str) -> Best:
    """Return the lowest certificate. Every run that was launched is a candidate, even if it has no certificate."""
    if collection.unreadable_sweeps:
        raise InputError(f"--best cannot count the candidates. {collection.unreadable_sweeps[0].reason}")
    certified = [run for run in collection.runs if loss in run.result.certificates]
    if not certified:
        can_have_one = any(run.result.awaits_certificate for run in collection.runs)
        remedy = "Run `pbb certify` first" if can_have_one else "Name runs of a method that gives it"
        raise InputError(f"None of these runs has a certificate for {loss}. {remedy}.")
    tasks = {_task_of(run.result): run.folder.path for run in certified}
    if len(tasks) > 1:
        first, second, *_ = tasks.values()
        raise InputError(
            f"--best needs runs of one task, but {first} and {second} differ in their data, classes or perturbation. "
            "Name one task's runs at a time."
        )
    candidates = count_launched(collection)
    # Runs may have been given different δs. One budget must cover them all, so take the strictest.
    entries = [run.result.certificates[loss] for run in certified]
    whole = min(total_delta(entry.delta, entry.delta_mc) for entry in entries)

    def with_union_bound(run: Run) -> Certificate:
        try:
            entry = run.result.certificates[loss]
            share = whole / total_delta(entry.delta, entry.delta_mc) / candidates  # δ and δ′ keep their ratio
            return recompute(entry, delta=entry.delta * share, delta_mc=entry.delta_mc * share)
        except (ValueError, ZeroDivisionError) as error:
            raise InputError(f"The certificate in {run.folder.path} is damaged: {error}.") from None

    run, certificate = min(
        ((run, with_union_bound(run)) for run in certified), key=lambda pair: pair[1].value
    )
    return Best(run, loss, certificate, candidates, confidence_after(whole))


def _task_of(result: Result) -> object:
    """Return what identifies a run's data. Assessments each have their own table, so only the labels' counts can."""
    data = result.data
    if result.is_assessment:
        return data.n_bound, frozenset(
            pair for pair in zip(data.classes, data.class_counts, strict=False) if pair[1]
        )
    compared = result.comparison and result.comparison.data_sha256
    return compared or data.sha256, result.scoring.perturbation


def render_best(best: Best, form: str, *, settings: Sequence[str] = (), width: int | None = None) -> str:
    """Return the winner in a format. `settings` are its overrides, quoted for a shell."""
    statement, folder = best.run.result.statement(), best.run.folder.path
    # The union bound takes the place of the assumption that the run was not picked.
    assumptions = [each for each in statement.assumptions if each.id != NOT_PICKED.id]
    statement = replace(statement, assumptions=assumptions)
    claim, command = _claim(best, statement), " ".join(["pbb train", *settings]) if settings else ""
    facts = {"loss": best.loss, "candidates": best.candidates, "confidence": best.confidence}
    if form == "json":
        facts |= {"at_most": best.certificate.value, "statement": claim, "command": command or None}
        return json.dumps({"folder": str(folder.absolute()), **facts}, indent=2)
    facts["certificate"] = rounded_up(best.certificate.value, 6 if form == "csv" else 4)
    if form == "csv":
        facts |= {**condition_cells([statement]), "command": command}
    table = Grid(["run", *facts], [[str(folder), *map(str, facts.values())]], text_columns=2)
    paragraphs = [claim, f"{_SETTINGS} {command}"] if command and form == "tex" else [claim]
    text = with_notes([table], paragraphs, form, width)
    if command and form == "md":
        return f"{text}\n\n{markdown_text(_SETTINGS)}\n\n    {printable(command)}"
    if command and form == "text":
        return f"{text}\n\n{_SETTINGS}\n{_continued_command(settings, width)}"
    return text


def _continued_command(settings: Sequence[str], width: int | None) -> str:
    """Return the command on as many lines as it needs, which a shell reads as one. No word is broken."""
    lines = ["  pbb train"]
    for word in map(printable, settings):
        if width and cell_len(f"{lines[-1]} {word} \\") > width:
            lines.append(f"    {word}")
        else:
            lines[-1] += f" {word}"
    return " \\\n".join(lines)


def _claim(best: Best, statement: Statement) -> str:
    loss, predictor = ZERO_ONE.name if best.loss == HOLDOUT else best.loss, best.certificate.predictor
    # A hold-out bound is about a prior, and no prior may be tuned on the bound set (V9).
    is_holdout = best.loss == HOLDOUT or predictor == MODEL or bool(best.certificate.step)
    free_to_choose = "nothing" if is_holdout else "nothing but a posterior's settings"
    sentences = [
        f"With {confidence_percent(best.confidence)} confidence, this run's {_PREDICTORS.get(predictor, predictor)} "
        f"has a {loss} risk of at most {rounded_up(best.certificate.value)} on {new_data(statement.population)}.",
        *scoring_rule(statement),
        named(statement.predictor),
        f"δ and δ′ were divided by the {best.candidates} runs launched. That is valid if those are all the runs that "
        f"you tried, their number was fixed beforehand, and {free_to_choose} was chosen after seeing a certificate.",
        *(["Assumed:", *map(str, statement.assumptions)] if statement.assumptions else []),
        *(f"Warning: {each}" for each in statement.warnings),
    ]
    return " ".join(sentences)
