"""Check the certificate of a run or an export against its weights and its training data.

The exit status is 1 if it fails.
"""

from collections.abc import Sequence

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.commands.stored import StoredExport, open_either
from pbb_cli.errors import InputError, RunError
from pbb_cli.report.claims import listed, named, paragraph
from pbb_cli.report.grid import printable
from pbb_cli.report.numbers import confidence_percent, percent_up, rounded_up
from pbb_cli.store.export_folder import GRAPH, TENSORS, Limit


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "verify", __doc__, "example:\n  pbb verify runs/mine/export dataset.path=my_copy.csv --full"
    )
    parser.add_run_and_data("the folder of a run or an export")
    parser.add_argument("--full", action="store_true", help="also train again, and compare the prior")
    parser.add_argument(
        "--draws", type=int, metavar="N", help="fresh draws for a run; more make the tolerance smaller"
    )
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
    sections = {
        "Established": verdict.established,
        "Not established": verdict.open_questions,
        "FAILED": verdict.failures,
    }
    for title, lines in sections.items():
        if lines:
            print(listed(title, lines), end="\n\n")
    if not verdict.passed:
        raise RunError(f"The certificate does not check out. {printable(verdict.failures[0])}")
    if isinstance(stored, StoredExport):
        record, file = stored.record, GRAPH if verdict.covers_graph else TENSORS
        closing = f"{_checks_out(record.certificate)} {named(file, record.files[file])}"
    else:
        result = stored.result
        closing = (
            f"{_checks_out(result.error_certificate)} {named('its weights', result.weights_sha256)} "
            f"The tolerance on its empirical risk was {rounded_up(verdict.tolerance)}."
        )
    if verdict.retrained_in_vain:
        closing += " --full did not confirm the prior."
    print(paragraph(closing))
    return 0


def _checks_out(limit: Limit) -> str:
    return (
        f"The certificate checks out: an error rate of at most {percent_up(limit.value)}, with "
        f"{confidence_percent(limit.confidence)} confidence, subject to all that is listed as not established."
    )
