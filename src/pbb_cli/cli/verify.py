"""Check the certificate of a run or an export against its weights and its training data.

The exit status is 1 if it fails.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.requirements import add_require_and_json, exit_status, print_json, print_with_requirements
from pbb_cli.commands.stored import StoredExport, StoredRun, open_either
from pbb_cli.commands.verdict import Verdict
from pbb_cli.errors import InputError, RunError
from pbb_cli.report.claims import defined, listed, named, paragraph, predictor_named
from pbb_cli.report.grid import printable
from pbb_cli.report.metrics import joined, phrases
from pbb_cli.report.numbers import confidence_percent, percent_up, rounded_up
from pbb_cli.report.outcome import Outcome
from pbb_cli.store.export_folder import GRAPH, TENSORS, Export
from pbb_cli.store.result import MODEL, Result


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "verify", __doc__, "example:\n  pbb verify runs/mine/export dataset.path=my_copy.csv --full"
    )
    parser.add_run_and_data("the folder of a run or an export")
    parser.add_argument("--full", action="store_true", help="also train again, and compare the prior")
    parser.add_argument(
        "--draws",
        type=int,
        metavar="N",
        help="fresh draws for a run, usually 150000; more make the tolerance smaller",
    )
    add_require_and_json(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.draws is not None and not 1 <= options.draws <= 10**9:
        raise InputError("--draws must lie between 1 and 1000000000.")
    stored = open_either(options.run, options.overrides, allow_code=options.allow_code)

    from pbb_cli.commands.verify import verify, verify_export  # torch takes seconds to import

    with showing_progress() as progress:
        if isinstance(stored, StoredExport):
            verdict = verify_export(stored, full=options.full, progress=progress)
        else:
            verdict = verify(stored, full=options.full, draws=options.draws, progress=progress)
    if isinstance(stored, StoredExport):
        result = stored.run.result if stored.run else None
        outcome = Outcome.of_export(options.run, stored.record, result, options.require)
        outcome = replace(outcome, sha256=stored.record.files[_file_checked(verdict)])
    else:
        outcome = Outcome.of_run(options.run, stored.result, options.require)
    measured = [
        replace(each, uncapped=verdict.uncapped.get(each.metric.name)) if each.uncapped is None else each
        for each in outcome.guarantees
    ]
    outcome = replace(outcome, guarantees=measured)  # format 2 stored no uncapped means
    if options.json:
        print_json(_as_json(outcome, verdict))
    else:
        sections = {
            "Established": verdict.established,
            "Not established": verdict.open_questions,
            "FAILED": verdict.failures,
        }
        print("\n\n".join(listed(title, lines) for title, lines in sections.items() if lines), end="\n\n")
    if not verdict.passed:
        raise RunError(f"The certificate does not check out. {printable(verdict.failures[0])}")
    if not options.json:
        print_with_requirements(paragraph(_closing(stored, verdict)), outcome)
    return exit_status(outcome)


def _as_json(outcome: Outcome, verdict: Verdict) -> dict[str, Any]:
    """A certificate that does not check out claims nothing, and meets no requirement."""
    stated = outcome if verdict.passed else replace(outcome, guarantees=())
    return stated.as_json() | {
        "passed": verdict.passed and outcome.passed,
        "established": verdict.established,
        "not_established": verdict.open_questions,
        "failures": verdict.failures,
    }


def _file_checked(verdict: Verdict) -> str:
    """Of an export. Its graph is named only if that was shown to be the certified network (V12)."""
    return GRAPH if verdict.covers_graph else TENSORS


def _closing(stored: StoredRun | StoredExport, verdict: Verdict) -> str:
    if isinstance(stored, StoredExport):
        record, file = stored.record, _file_checked(verdict)
        closing = f"{_checks_out(record, stored.run.result if stored.run else None)} {named(file, record.files[file])}"
    else:
        result = stored.result
        closing = f"{_checks_out(result, result)} {predictor_named(result)}"
        if result.main_certificate.predictor != MODEL:
            closing += f" The tolerance on its empirical risk was {rounded_up(verdict.tolerance)}."
    return f"{closing} --full did not confirm the prior." if verdict.retrained_in_vain else closing


def _checks_out(record: Result | Export, result: Result | None) -> str:
    scoring, guarantees = record.stated_scoring, record.guarantees
    claim = f"an error rate of at most {percent_up(guarantees[0].certificate.value)}"
    if record.scoring:
        claim = (
            f"the model {joined(proved)}" if (proved := phrases(guarantees, scoring)) else "it proves nothing"
        )
    sentence = (
        f"The certificate checks out: {claim}, with {confidence_percent(scoring.confidence)} confidence, subject to "
        "all that is listed as not established."
    )
    return " ".join([sentence, *(defined(guarantees, scoring, result) if result else ())])
