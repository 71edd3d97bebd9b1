"""The lowest of several certificates, with the union bound that makes it one (V9)."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.certificate import Certificate, confidence_after, total_delta
from pbb_cli.errors import InputError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.report.claims import definitions, named, new_data
from pbb_cli.report.grid import Grid, markdown_text, printable
from pbb_cli.report.notes import CAVEAT_COLUMNS, caveat_cells, caveats
from pbb_cli.report.numbers import confidence_percent, rounded_up
from pbb_cli.report.tables import with_notes
from pbb_cli.report.terminal import continued
from pbb_cli.statement import HOLDOUT, MODEL
from pbb_cli.store.collection import Collection, Run, count_launched
from pbb_cli.store.result import Result

_SETTINGS = "The winner's settings:"
_PREDICTORS = {"stochastic": "stochastic predictor", "prior": "prior's mean"}


@dataclass(frozen=True)
class Best:
    run: Run
    loss: str
    certificate: Certificate  # at the divided δs
    candidates: int
    confidence: float  # that all the candidates' certificates hold at once


def pick_best(collection: Collection, loss: str) -> Best:
    """Every run that was launched is a candidate, whether or not it ended with a certificate."""
    if collection.unreadable_sweeps:
        raise InputError(f"--best cannot count the candidates. {collection.unreadable_sweeps[0].reason}")
    certified = [run for run in collection.runs if loss in run.result.certificates]
    if not certified:
        can_have_one = any(run.result.has_bound and not run.result.certificate for run in collection.runs)
        remedy = "Run `pbb certify` first" if can_have_one else "Name runs of a method that gives it"
        raise InputError(f"None of these runs has a certificate for {loss}. {remedy}.")
    tasks = {_task_of(run.result): run.folder.path for run in certified}
    if len(tasks) > 1:
        first, second, *_ = tasks.values()
        raise InputError(
            f"--best needs runs of one task, but {first} and {second} differ in their data or classes. "
            "Name one task's runs at a time."
        )
    candidates = count_launched(collection)
    # Runs may have been given different δs. One budget must cover them all, so take the strictest.
    entries = [run.result.certificates[loss] for run in certified]
    whole = min(total_delta(entry.delta, entry.delta_mc) for entry in entries)

    def paid_for(run: Run) -> Certificate:
        try:
            entry = run.result.certificates[loss]
            share = whole / total_delta(entry.delta, entry.delta_mc) / candidates  # δ and δ′ keep their ratio
            return recompute(entry, delta=entry.delta * share, delta_mc=entry.delta_mc * share)
        except (ValueError, ZeroDivisionError) as error:
            raise InputError(f"The certificate in {run.folder.path} is damaged: {error}.") from None

    run, certificate = min(((run, paid_for(run)) for run in certified), key=lambda pair: pair[1].value)
    return Best(run, loss, certificate, candidates, confidence_after(whole))


def _task_of(result: Result) -> object:
    """Each assessed model has a table of its own, so those can be compared only by their labels' counts."""
    data = result.data
    if result.is_assessment:
        return data.n_bound, frozenset(
            pair for pair in zip(data.classes, data.class_counts, strict=False) if pair[1]
        )
    return data.sha256


def render_best(best: Best, form: str, *, settings: Sequence[str] = (), width: int | None = None) -> str:
    """`settings` are the winner's overrides, quoted for a shell. `width` is the terminal's."""
    words = ["pbb train", *settings] if settings else []
    command = " ".join(words)
    if form == "json":
        facts = {
            "folder": str(best.run.folder.path.absolute()),
            "loss": best.loss,
            "candidates": best.candidates,
        }
        facts |= {"confidence": best.confidence, "at_most": best.certificate.value, "statement": _note(best)}
        return json.dumps(facts | {"command": command or None}, indent=2)
    cells = {
        "run": str(best.run.folder.path),
        "loss": best.loss,
        "candidates": str(best.candidates),
        "confidence": repr(best.confidence),
        "certificate": rounded_up(best.certificate.value, 6 if form == "csv" else 4),
    }
    if form == "csv":
        cells |= zip(CAVEAT_COLUMNS, caveat_cells([best.run.result], pays_for_choice=True), strict=True)
        cells["command"] = command
    table, paragraphs = Grid(tuple(cells), (tuple(cells.values()),), text_columns=2), [_note(best)]
    if command and form == "tex":
        paragraphs.append(f"{_SETTINGS} {command}")
    text = with_notes([table], paragraphs, form, width)
    if command and form == "md":
        return f"{text}\n\n{markdown_text(_SETTINGS)}\n\n    {printable(command)}"
    if command and form == "text":
        return f"{text}\n\n{_SETTINGS}\n{continued(words, width)}"
    return text


def _note(best: Best) -> str:
    result, loss = best.run.result, ZERO_ONE.name if best.loss == HOLDOUT else best.loss
    statement, predictor = (
        result.statement(),
        _PREDICTORS.get(best.certificate.predictor, best.certificate.predictor),
    )
    # A hold-out bound is about a prior, and no prior may be tuned on the bound set (V9).
    is_holdout = best.loss == HOLDOUT or best.certificate.predictor == MODEL
    free_to_choose = "nothing" if is_holdout else "nothing but a posterior's settings"
    rule = "".join(f"{text} " for text in definitions(replace(statement, limits=())))
    return (
        f"With {confidence_percent(best.confidence)} confidence, this run's {predictor} has a {loss} risk of at "
        f"most {rounded_up(best.certificate.value)} on {new_data(statement.population)}. {rule}"
        f"{named(statement.predictor)} δ and δ′ were divided by the {best.candidates} runs launched. "
        "That is valid if those are all the runs that you tried, their number was fixed beforehand, and "
        f"{free_to_choose} was chosen after seeing a certificate. {caveats([result], pays_for_choice=True)}"
    )
