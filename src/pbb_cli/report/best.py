"""The lowest of several certificates, with the union bound that makes it one (V9)."""

from dataclasses import dataclass

from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.certificate import Certificate, confidence_after, total_delta
from pbb_cli.errors import InputError
from pbb_cli.report.claims import caveats, new_data, units
from pbb_cli.report.grid import Grid
from pbb_cli.report.numbers import confidence_percent, rounded_up
from pbb_cli.report.tables import with_note
from pbb_cli.store.collection import Collection, Run, count_launched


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
    certified = [run for run in collection.runs if loss in run.result.certificate]
    if not certified:
        raise InputError("None of these runs has a certificate. Run `pbb certify` first.")
    tasks = {run.result.data.sha256: run.folder.path for run in certified}
    if len(tasks) > 1:
        first, second, *_ = tasks.values()
        raise InputError(
            f"--best needs runs of one task, but {first} and {second} differ in their data or classes. "
            "Name one task's runs at a time."
        )
    candidates = count_launched(collection)
    # Runs may have been given different δs. One budget must cover them all, so take the strictest.
    entries = [run.result.certificate[loss] for run in certified]
    whole = min(total_delta(entry.delta, entry.delta_mc) for entry in entries)

    def paid_for(run: Run) -> Certificate:
        try:
            entry = run.result.certificate[loss]
            share = whole / total_delta(entry.delta, entry.delta_mc) / candidates  # δ and δ′ keep their ratio
            return recompute(entry, delta=entry.delta * share, delta_mc=entry.delta_mc * share)
        except (ValueError, ZeroDivisionError) as error:
            raise InputError(f"The certificate in {run.folder.path} is damaged: {error}.") from None

    run, certificate = min(((run, paid_for(run)) for run in certified), key=lambda pair: pair[1].value)
    return Best(run, loss, certificate, candidates, confidence_after(whole))


def render_best(best: Best, form: str) -> str:
    cells = {
        "run": str(best.run.folder.path),
        "loss": best.loss,
        "candidates": str(best.candidates),
        "confidence": repr(best.confidence),
        "certificate": rounded_up(best.certificate.value, 6 if form == "csv" else 4),
    }
    note = (
        f"With {confidence_percent(best.confidence)} confidence, this run's "
        f"{best.certificate.predictor.replace('stochastic', 'stochastic predictor')} has a "
        f"{best.loss} risk of at most {cells['certificate']} on {new_data(best.run.result)} from "
        f"the source of which the {units(best.run.result)} are independent draws. "
        f"δ and δ′ were divided by the {best.candidates} runs launched. That is valid if those are all the runs "
        "that you tried, and none was chosen after seeing how another did on the bound set."
        + "".join(f" {text}" for text in caveats(best.run.result))
    )
    return with_note([Grid(tuple(cells), (tuple(cells.values()),), text_columns=2)], note, form)
