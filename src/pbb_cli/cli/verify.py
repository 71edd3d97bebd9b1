"""Check the certificate of a run or an export against its weights and its training data.

The exit status is 1 if it fails.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pbb_cli.cli.arguments import MOVED_KEYS, Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.requirements import (
    add_require_and_json,
    exit_status,
    print_json,
    print_with_requirements,
    requiring,
)
from pbb_cli.commands.stored import StoredExport, StoredRun, open_either
from pbb_cli.commands.verdict import Verdict
from pbb_cli.errors import InputError, RunError
from pbb_cli.report import claims
from pbb_cli.report.claims import listed, paragraph
from pbb_cli.report.grid import printable
from pbb_cli.report.numbers import confidence_percent, rounded_up
from pbb_cli.statement import MODEL, PredictorId, Statement, certificate_key
from pbb_cli.store.export_folder import GRAPH, PAGE, TENSORS
from pbb_cli.store.result import WEIGHTS


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "verify", __doc__, "example:\n  pbb verify runs/mine/export dataset.path=my_copy.csv --full"
    )
    parser.add_run("the folder of a run or an export")
    parser.add_overrides(MOVED_KEYS)
    parser.add_argument("--full", action="store_true", help="also train again, and compare the prior")
    parser.add_argument(
        "--draws",
        type=int,
        metavar="N",
        help="fresh draws for a run, usually 150000; more make the tolerance smaller",
    )
    add_require_and_json(parser, has_subgroups=True)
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
    statement = _as_checked(requiring(stored.statement, options.require), stored, verdict)
    if options.json:
        print_json(_as_json(statement, verdict))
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
        print_with_requirements(paragraph(_closing(statement, verdict)), statement)
    return exit_status(statement)


def _as_json(statement: Statement, verdict: Verdict) -> dict[str, Any]:
    """Return the verdict as JSON. A certificate that does not check out claims nothing and meets no requirement."""
    stated = replace(statement, limits=())
    if verdict.passed:
        stated = replace(statement, assumptions=verdict.assumptions, warnings=verdict.warnings)
    return claims.as_json(stated) | {
        "passed": verdict.passed and statement.passed,
        "established": verdict.established,
        "not_established": verdict.open_questions,
        "failures": verdict.failures,
    }


def _as_checked(statement: Statement, stored: StoredRun | StoredExport, verdict: Verdict) -> Statement:
    """Return the statement that was checked. It names model.onnx only if that is the certified network (V12)."""
    if isinstance(stored, StoredExport):
        file = GRAPH if verdict.covers_graph else TENSORS
        statement = replace(statement, predictor=PredictorId(file, stored.record.files[file]))
    limits = [
        replace(each, uncapped=verdict.uncapped.get(certificate_key(each.metric.name, each.subgroup)))
        if each.uncapped is None
        else each
        for each in statement.limits
    ]
    return replace(statement, limits=limits)


def _closing(statement: Statement, verdict: Verdict) -> str:
    claim = f"the model {proved}" if (proved := claims.promises(statement)) else "it proves nothing"
    sentences = [
        f"The certificate checks out: {claim}, with {confidence_percent(statement.scoring.confidence)} confidence, "
        "subject to all that is listed as not established.",
        *claims.definitions(statement),
        claims.named(statement.predictor),
    ]
    if statement.predictor.file == WEIGHTS and statement.certificate.predictor != MODEL:
        sentences.append(f"The tolerance on its empirical risk was {rounded_up(verdict.tolerance)}.")
    if verdict.doubts_page:
        sentences.append(
            f"In place of its {PAGE}, read the page that `pbb report` writes from the checked record."
        )
    if verdict.retrained_in_vain:
        sentences.append("--full did not confirm the prior.")
    return " ".join(sentences)
