"""How many labelled examples a model needs, to prove a limit on its error rate with `pbb assess`.

For a recall, give one minus the recall. The answer is then the number of positives.
"""

from collections.abc import Sequence

from pbb_cli.bounds.holdout import MOST_EXAMPLES, sample_size
from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.requirements import print_json
from pbb_cli.config.assessment import delta_of
from pbb_cli.errors import InputError
from pbb_cli.report.claims import paragraph
from pbb_cli.report.numbers import confidence_percent


def main(arguments: Sequence[str]) -> int:
    parser = Parser("plan", __doc__, "example:\n  pbb plan --error 0.03 --limit 0.05")
    add = parser.add_argument
    add("--error", type=float, required=True, metavar="E", help="the error rate that you expect")
    add("--limit", type=float, required=True, metavar="L", help="the limit that you need to prove")
    add("--confidence", type=float, default=0.965, metavar="P", help="of that limit; %(default)s by default")
    add("--power", type=float, default=0.8, metavar="P", help="the chance of success; %(default)s by default")
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)

    error, limit = options.error, options.limit
    for flag, is_sound in (
        ("--error", 0 <= error < 1),
        ("--limit", 0 < limit < 1),
        ("--power", 0 < options.power < 1),
    ):
        if not is_sound:
            raise InputError(f"{flag} is out of range. Give a share between 0 and 1, such as 0.05 for 5%.")
    if error >= limit:
        raise InputError("Only a limit above the error rate can be proved. Raise --limit.")
    size = sample_size(error=error, limit=limit, delta=delta_of(options.confidence), power=options.power)
    if size is None:
        raise InputError(f"That needs more than {MOST_EXAMPLES:,} examples. Raise --limit, or lower --power.")

    if options.json:
        asked = {"error": error, "limit": limit, "confidence": options.confidence}
        print_json({"n": size.n, "errors_allowed": size.errors, "power": size.power} | asked)
        return 0
    print(
        paragraph(
            f"You need {size.n:,} labelled examples that the model has never seen. If it gets no more than "
            f"{size.errors:,} of them wrong, its error rate is at most {100 * limit:g}%, with "
            f"{confidence_percent(options.confidence)} confidence. If its true error rate is {100 * error:g}%, the "
            f"chance of that is {size.power:.1%}. Fix the number before you look at any of them."
        )
    )
    return 0
