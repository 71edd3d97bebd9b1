"""Check a run's certificate against its weights, its data and fresh draws. The exit status is 1 if it fails."""

import textwrap
from collections.abc import Sequence

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.errors import InputError, RunError
from pbb_cli.report.grid import printable
from pbb_cli.report.numbers import confidence_percent, percent_up, rounded_up
from pbb_cli.use.stored import open_run


def main(arguments: Sequence[str]) -> int:
    parser = Parser("verify", __doc__, "example:\n  pbb verify runs/mine dataset.path=my_copy.csv --full")
    parser.add_run_and_data()
    parser.add_argument("--full", action="store_true", help="also train again, and compare the prior")
    parser.add_argument("--draws", type=int, metavar="N", help="fresh draws; more make the tolerance smaller")
    options = parser.parse_intermixed_args(arguments)
    if options.draws is not None and not 1 <= options.draws <= 10**9:
        raise InputError("--draws must lie between 1 and 1000000000.")
    run = open_run(options.run, options.overrides, allow_code=options.allow_code)

    from pbb_cli.use.verify import verify  # torch takes seconds to import

    with showing_progress() as progress:
        verdict = verify(run, full=options.full, draws=options.draws, progress=progress)
    sections = {
        "Established": verdict.established,
        "Not established": verdict.open_questions,
        "FAILED": verdict.failures,
    }
    for title, lines in sections.items():
        if lines:
            items = (
                textwrap.fill(printable(line), 100, initial_indent="  - ", subsequent_indent="    ")
                for line in lines
            )
            print(f"{title}:", *items, "", sep="\n")
    if not verdict.passed:
        raise RunError(f"The certificate does not check out. {printable(verdict.failures[0])}")
    entry = run.result.certificate["zero_one"]
    print(
        f"The certificate checks out: an error rate of at most {percent_up(entry.value)}, "
        f"with {confidence_percent(entry.confidence)} confidence. The tolerance on its empirical risk was "
        f"{rounded_up(verdict.tolerance)}."
    )
    return 0
